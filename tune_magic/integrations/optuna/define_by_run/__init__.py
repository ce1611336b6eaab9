"""Running an Optuna objective.

One real study, with the user's sampler, pruner and callbacks, lives in the searcher's process (`study_host.py`). The
objective gets a real `optuna.Trial`, whose sampler, pruner and storage pass their calls on to that study (`remote.py`).
"""

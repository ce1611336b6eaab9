import time


def until(condition, timeout=90):
    """Wait for `condition()` to be true, and return its value. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__ if hasattr(condition, "__code__") else None
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
            raise AssertionError(f"Still waiting for the condition at {where}")
        time.sleep(0.02)
    return value


def states(experiment):
    return [str(trial.state) for trial in experiment.trials]


def iteration(trial):
    return trial.last_result.get("training_iteration", 0)


def iterations(experiment, trial):
    history = experiment.history()
    return list(history[history.trial == trial].training_iteration)


GATE = """
def gate(path):
    import os, time
    while not os.path.exists(path):
        time.sleep(0.01)
"""
"""Source for a notebook. A trial waits in `gate(path)` until the test creates that file."""


def gate(path):
    import os

    while not os.path.exists(path):
        time.sleep(0.01)

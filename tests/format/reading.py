"""All that the public API tells of a run, as plain data, to be compared between versions."""

import json
from pathlib import Path

STORES = Path(__file__).parent / "stores"


def contents(experiment):
    history = experiment.history()
    trials = [
        {
            "state": trial.state,
            "config": {name: getattr(value, "__name__", value) for name, value in trial.config.items()},
            "history": history[history.trial == trial.id].to_csv(index=False).splitlines(),
            "checkpoints": [saved.iteration for saved in trial.checkpoints],
            "events": [event["kind"] for event in trial.events()],
            "error": trial.error,
            "logs": trial.logs(),
        }
        for trial in experiment.trials
    ]
    whole = {"state": experiment.state, "seed": experiment.seed, "best": experiment.best.id, "trials": trials}
    return json.loads(json.dumps(whole))

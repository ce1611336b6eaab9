"""The fields that a result has without being reported. Their names are Ray Tune's."""

from datetime import datetime
from typing import Any

from tune_magic.model.objectives import TIMED
from tune_magic.model.trial import UNFINISHED, Metrics, Timing, TrialRecord


def timed(iteration: int, total: float, step: float) -> dict[str, Any]:
    return dict(zip(TIMED, (iteration, total, step), strict=True))


def has_score(row: Metrics, metric: str | None) -> bool:
    """Whether a scheduler can judge the row: it has a value of the objective, or the run has no objective."""
    return metric is None or metric in TIMED or isinstance(row.get(metric), int | float)


def of_row(iteration: int, timing: Timing) -> dict[str, Any]:
    date = datetime.fromtimestamp(timing.at).strftime("%Y-%m-%d_%H-%M-%S")
    return timed(iteration, timing.total, timing.step) | {"timestamp": int(timing.at), "date": date}


def of_trial(trial: TrialRecord) -> dict[str, Any]:
    return of_row(trial.iteration, trial.timing) | {
        "trial_id": trial.id,
        "done": trial.state not in UNFINISHED,
        "node_ip": trial.attempt.node,
        "hostname": trial.attempt.host,
        "pid": trial.attempt.pid,
        "iterations_since_restore": trial.iteration - trial.attempt.restored[0],
        "time_since_restore": trial.timing.total - trial.attempt.restored[1],
    }


def combined(metrics: Metrics, automatic: dict[str, Any]) -> dict[str, Any]:
    """A full result. The metrics come first, and override automatic fields other than `training_iteration`."""
    return metrics | automatic | metrics | {"training_iteration": automatic["training_iteration"]}


def last_result(trial: TrialRecord) -> dict[str, Any]:
    return combined(trial.latest, of_trial(trial)) if trial.iteration else {}

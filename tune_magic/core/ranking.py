"""The one rule by which trials and checkpoints are ranked."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tune_magic.core.spec import Settings
from tune_magic.core.trial import FAILED, CheckpointRecord, TrialRecord


def cost(metrics: Mapping[str, Any], settings: Settings) -> float | None:
    """The objective, turned so that lower is better. None where it is missing, NaN or not a number."""
    value = metrics.get(settings.metric) if settings.metric else None
    if not isinstance(value, int | float) or value != value:
        return None
    try:
        value = float(value)
    except OverflowError:
        value = math.inf if value > 0 else -math.inf
    return value if settings.mode == "min" else -value


def rank(trial: TrialRecord, settings: Settings) -> tuple[bool, float, int] | None:
    """A sort key, best first: by last value, with failed trials last. None for a trial that cannot win."""
    value = cost(trial.latest, settings)
    return None if value is None else (trial.state is FAILED, value, trial.id)


def best_checkpoint(checkpoints: Iterable[CheckpointRecord], settings: Settings) -> CheckpointRecord | None:
    """The one whose own iteration had the best value; of equals, the newest."""
    best, lowest = None, math.inf
    for saved in checkpoints:
        value = cost(saved.row, settings)
        if value is not None and value <= lowest:
            best, lowest = saved, value
    return best

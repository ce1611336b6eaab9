"""How long steps and starts take, which turns a time budget into steps."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tune_magic.engine.plugin_messages import TrialSummary
from tune_magic.search.auto.encoding import Array

_RIDGE = 0.05
_DOUBT = 0.2
"""The scale of a predicted step time's error, as a logarithm."""


class Pace(NamedTuple):
    step: float
    """The seconds that a step takes."""
    start: float
    """The seconds that each start of a trial adds: its set-up, and its checkpoints."""


def step_seconds(trial: TrialSummary) -> float:
    """The first step's time includes the set-up, so the last one's is used if it is shorter than the mean."""
    return float(min(trial.automatic["time_this_iter_s"] or trial.seconds, trial.seconds / trial.iteration))


def measure(timed: Collection[TrialSummary]) -> Pace:
    training = sum(step_seconds(trial) * trial.iteration for trial in timed)
    others = sum(trial.seconds for trial in timed) - training
    return Pace(training / sum(trial.iteration for trial in timed), others / sum(trial.starts for trial in timed))


class StepTimes:
    """Predicts how long a config's step takes. Sizes multiply the time, so its logarithm is linear in the features."""

    def __init__(self, timed: list[TrialSummary], features: Array) -> None:
        seen, seconds = features[[trial.id for trial in timed]], np.log([step_seconds(trial) for trial in timed])
        self._centre, self._mean = seen.mean(axis=0), seconds.mean()
        seen = seen - self._centre
        self._weights = np.linalg.solve(seen.T @ seen + _RIDGE * np.eye(seen.shape[1]), seen.T @ (seconds - self._mean))

    def log_chance_within(self, seconds: float, features: Array) -> Array:
        """For each config, the logarithm of the chance that a step takes no longer than this."""
        excess = self._mean + (features - self._centre) @ self._weights - math.log(seconds)
        chance: Array = -np.logaddexp(0, excess / _DOUBT)
        return chance

"""Predicting whether a config would meet the run's requirements at its end."""

from typing import Any

import numpy as np

from tune_magic.search.auto.curves import LearningCurves
from tune_magic.search.auto.encoding import Array
from tune_magic.search.auto.surrogate import Inputs, Surrogate, normal_scores

_MOST_POINTS = 110


class Feasibility:
    """A surrogate of each trial's margin. As a penalty in the cost, a bound would be a jump right at the optimum."""

    def __init__(self, curves: LearningCurves, progress: Array, memory: dict[str, Any]) -> None:
        axes = curves.cube.axis_of_feature
        self._surrogate = Surrogate(axes, np.empty((0, len(axes))), memory.get("of margins"))
        trials = np.flatnonzero(~np.isnan(curves.margins) & (curves.levels >= 0))[-_MOST_POINTS:]
        *scores, self._bound = normal_scores(np.r_[curves.margins[trials], 0])
        seen, self._is_known = Inputs(curves.features[trials], progress[curves.levels[trials]], trials), bool(scores)
        if len(trials) >= max(6, 1.2 * memory.get("margins learnt at", 0)):
            self._surrogate.learn(seen, np.array(scores), rounds=6)
            memory |= {"margins learnt at": len(trials), "of margins": self._surrogate.parameters}
        if self._is_known:
            self._surrogate.observe(seen, np.array(scores))

    def log_chance(self, inputs: Inputs) -> Array:
        if not self._is_known:
            return np.zeros(len(inputs.trial))
        mean, deviation = self._surrogate.predict(inputs)
        chance: Array = -np.logaddexp(0, 1.7 * (mean - self._bound) / deviation)
        return chance

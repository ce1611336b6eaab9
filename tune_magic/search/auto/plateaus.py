"""Avoiding configs that would only repeat a learning curve, as they differ in nothing that has an effect there."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from tune_magic.search.auto.curves import LearningCurves
from tune_magic.search.auto.encoding import Array

_RECENT = 100
_TOLERANCE = 0.02


class Plateaus:
    """Each is a group of trials with the very same costs, and the places in which their configs agree.

    The surrogate allows for noise, so it would go on expecting a gain from another such trial.
    """

    def __init__(self, curves: LearningCurves) -> None:
        groups = defaultdict(list)
        for index in range(max(0, len(curves.trials) - _RECENT), len(curves.trials)):
            trial = curves.trials[index]
            if len(trial.costs) > 1 and not trial.trade_offs:
                groups[tuple(trial.costs[:2])].append(index)
        is_continuous = np.array([not axis.options for axis in curves.cube.axes], bool)
        self._centres: list[Array] = []
        for group in groups.values():
            longest = max((curves.trials[index].costs for index in group), key=len)
            if len(group) < 2 or any((own := curves.trials[index].costs) != longest[: len(own)] for index in group):
                continue
            points = curves.points[group]
            agrees = np.ptp(points, axis=0) <= _TOLERANCE
            if agrees.mean() >= 0.5 and (agrees & is_continuous).any():  # So that no whole option is ever ruled out.
                self._centres.append(np.where(agrees, points[0], np.nan))

    def hold(self, points: Array) -> NDArray[np.bool_]:
        found = np.zeros(len(points), bool)
        for centre in self._centres:
            found |= ~(np.abs(points - centre) > _TOLERANCE).any(axis=1)
        return found

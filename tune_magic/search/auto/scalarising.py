"""One cost for each result of a run with several objectives, as in ParEGO (Knowles, 2006)."""

import numpy as np

from tune_magic.search.auto.encoding import Array

_TIE_BREAK = 0.05
_CONCENTRATION = 0.8
"""Below 1, weights favour the ends of the front a little, which even ones would seldom reach."""


def scalarised(costs: Array, generator: np.random.Generator) -> Array:
    """Each row has a result's costs. They have new weights at each call, so that the search spreads along the front."""
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in costs.T]) / len(costs)
    weighted = ranks * generator.dirichlet(np.full(costs.shape[1], _CONCENTRATION))
    return np.where(np.isposinf(costs).any(axis=1), np.inf, weighted.max(axis=1) + _TIE_BREAK * weighted.sum(axis=1))

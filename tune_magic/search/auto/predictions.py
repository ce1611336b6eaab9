"""Asking the surrogate which trial is most promising, and which config to try next."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tune_magic.model.objectives import is_hopeless
from tune_magic.model.spaces.space import Params
from tune_magic.search.auto.curves import LearningCurves
from tune_magic.search.auto.encoding import Array, Ids
from tune_magic.search.auto.feasibility import Feasibility
from tune_magic.search.auto.plateaus import Plateaus
from tune_magic.search.auto.surrogate import Inputs, Surrogate, normal_scores

_MOST_POINTS = 110
"""The surrogate sees no more results than this, so that a decision takes as long after thousands of trials."""
_MOST_CANDIDATES = 200
_OPTIMISM = 1.3
_EXPLORATION = 1.5
_ENOUGH_AT_A_RUNG = 4
_PENALTY, _PENALTY_REACH = 3.0, 0.2
_DRAWS = 60
_KEPT = 4


def _without_late_divergence(costs: Array) -> Array:
    """Leave out what is worse than any start. The surrogate would learn from it that a good start ends badly."""
    starts = costs[:, 0]
    is_diverged = costs > starts[np.isfinite(starts)].max(initial=-math.inf)
    return np.where(is_diverged & np.isfinite(starts)[:, None], np.nan, costs)


class Predictions:
    """The surrogate, fitted to the results so far. `memory` is stored with the search, and holds what it has learnt."""

    def __init__(self, curves: LearningCurves, priors: list[Params], memory: dict[str, Any]) -> None:
        self._curves, cube, rungs = curves, curves.cube, np.array(curves.rungs)
        centres = np.array([cube.point_of(prior) for prior in priors]).reshape(len(priors), len(cube.axes))
        features = np.where(np.isnan(centres)[:, cube.axis_of_feature], np.nan, cube.features(centres))
        self._surrogate = Surrogate(cube.axis_of_feature, features, memory.get("parameters"))
        self._progress = np.log(rungs / rungs[0]) / math.log(rungs[-1] / rungs[0]) if len(rungs) > 1 else np.ones(1)
        self._costs = _without_late_divergence(curves.costs)
        self._diverged = curves.features[(np.isnan(self._costs) != np.isnan(curves.costs)).any(axis=1)][-_MOST_POINTS:]
        trials, levels = np.nonzero(~np.isnan(self._costs))
        scores, count = normal_scores(self._costs[trials, levels]), len(trials)
        self._all_scores = np.full(self._costs.shape, np.nan)
        self._all_scores[trials, levels] = scores
        if count > _MOST_POINTS:  # Those of the trials that got furthest, and an even sample of the others.
            order, head = np.lexsort((scores, -curves.levels[trials])), _MOST_POINTS * 2 // 3
            kept = order[np.r_[:head, np.linspace(head, count - 1, _MOST_POINTS - head).astype(int)]]
            trials, levels, scores = trials[kept], levels[kept], scores[kept]
        self._seen, self._scores = Inputs(curves.features[trials], self._progress[levels], trials), scores
        if count >= max(6, min(1.2 * memory.get("learnt at", 0), memory.get("learnt at", 0) + 50)):
            self._surrogate.learn(self._seen, scores, rounds=6)
            memory |= {"learnt at": count, "parameters": self._surrogate.parameters}
        self._surrogate.observe(self._seen, scores)
        has_margins = not np.isnan(curves.margins).all()
        self._feasibility = Feasibility(curves, self._progress, memory) if has_margins else None

    def _log_feasibility(self, features: Array, trials: Ids) -> Array:
        inputs = Inputs(features, np.ones(len(trials)), trials)
        return self._feasibility.log_chance(inputs) if self._feasibility else np.zeros(len(trials))

    def _predict(self, inputs: Inputs) -> tuple[Array, Array]:
        """The mean and the deviation, with a penalty for lying near a trial that began well and then diverged."""
        mean, deviation = self._surrogate.predict(inputs)
        squares = ((inputs.features[:, None] - self._diverged) ** 2).sum(axis=2) / len(self._curves.cube.axes)
        return mean + _PENALTY * np.exp(-squares / _PENALTY_REACH**2).max(axis=1, initial=0), deviation

    def _inputs(self, trials: Ids, level: int) -> Inputs:
        return Inputs(self._curves.features[trials], np.full(len(trials), self._progress[level]), trials)

    def most_promising(self, trials: Ids) -> int:
        """The trial that might end best. Doubt counts in its favour, so that a slow starter has a chance."""
        curves = self._curves
        if self._feasibility:
            has_hope = np.array([not is_hopeless(curves.trials[index].trade_offs) for index in trials.tolist()])
            trials = trials[has_hope] if has_hope.any() else trials
        last = curves.costs[trials, curves.levels[trials]]
        trials = trials[np.argsort(last, kind="stable")[:_MOST_CANDIDATES]]
        is_sound = ~np.isnan(self._costs[trials, curves.levels[trials]])
        trials = trials[is_sound] if is_sound.any() else trials
        unseen = np.setdiff1d(trials[: 4 * _KEPT], self._seen.trial)
        if len(unseen):
            self._observe_too(unseen)
        trials = trials[np.isin(trials, [*self._seen.trial, *unseen])]
        mean, deviation = self._predict(self._inputs(trials, -1))
        feasibility = self._log_feasibility(curves.features[trials], trials)
        return int(trials[np.argmin(mean - _OPTIMISM * deviation - feasibility)])

    def _observe_too(self, trials: Ids) -> None:
        """Add the last results of trials that were left out."""
        levels = np.where(np.isnan(self._all_scores[trials]), 0, np.arange(len(self._progress))).max(axis=1)
        inputs = Inputs(self._curves.features[trials], self._progress[levels], trials)
        self._add(inputs, self._all_scores[trials, levels])

    def _add(self, inputs: Inputs, scores: Array) -> None:
        joined = Inputs(*(np.concatenate(pair) for pair in zip(self._seen, inputs, strict=True)))
        self._surrogate.observe(joined, np.r_[self._scores, scores])

    def next_point(
        self, running: Ids, generator: np.random.Generator, log_weight: Callable[[Array], Array] | None
    ) -> Array:
        """The point with the greatest expected improvement, at the highest rung that has enough results.

        `log_weight` gives, from their features, the logarithm of a factor for the points' improvements.
        """
        curves, surrogate, cube = self._curves, self._surrogate, self._curves.cube
        counts = (~np.isnan(self._costs)).sum(axis=0)
        level, tried = int(max(np.flatnonzero(counts >= _ENOUGH_AT_A_RUNG), default=0)), np.unique(self._seen.trial)
        means, _ = self._predict(self._inputs(tried, level))
        means = np.where(curves.margins[tried] > 0, means.max(), means)  # What is infeasible is no mark to beat.
        if len(running):  # Each is taken to end as predicted, so that parallel trials differ.
            expected, _ = surrogate.predict(inputs := self._inputs(running, level))
            self._add(inputs, expected)

        plateaus = Plateaus(curves)

        def best_of(points: Array) -> Array:
            features = cube.features(cube.as_reached(points, curves.points[tried]))
            unknown = Inputs(features, np.full(len(points), self._progress[level]), np.full(len(points), -1))
            mean, deviation = self._predict(unknown)
            spread = _EXPLORATION * deviation
            # The softplus is close to the expected improvement, and needs no normal distribution function.
            gain = spread * np.logaddexp(0, 1.7 * (means.min() - mean) / spread)
            gain = np.log(gain + 1e-300) + self._log_feasibility(features, unknown.trial)
            gain += log_weight(features) if log_weight else 0
            gain[plateaus.hold(points)] = -math.inf
            return points[np.argsort(-gain, kind="stable")[:_KEPT]]

        def near(points: Array, distance: float) -> Array:
            chosen = points[generator.integers(len(points), size=_DRAWS)]
            moved = np.clip(chosen + distance * generator.normal(size=chosen.shape), 0, 1)
            is_redrawn = np.isnan(moved) | (cube.is_unordered & (generator.random(chosen.shape) < distance))
            return np.where(is_redrawn, generator.random(chosen.shape), np.where(cube.is_unordered, chosen, moved))

        leaders = curves.points[tried[np.argsort(means, kind="stable")[:_KEPT]]]
        best = best_of(np.r_[generator.random((_DRAWS, len(cube.axes))), near(leaders, 0.2)])
        for distance in (0.12, 0.03) if len(curves.points) > 5 * len(cube.axes) else (0.12,):
            best = best_of(np.r_[best, near(best, distance)])
        point: Array = best[0]
        return point

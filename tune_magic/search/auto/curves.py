"""What the search knows of its trials: where each lies in the space, and its cost at each rung."""

import bisect
import math
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from tune_magic.engine.plugin_messages import TrialSummary
from tune_magic.model.milestones import milestone_after
from tune_magic.model.spec import Spec
from tune_magic.model.trial import DONE, FAILED, PRUNED
from tune_magic.search.auto.encoding import Array, Cube, Ids
from tune_magic.search.auto.scalarising import scalarised

_GROWTH = 3
_LAST_TO_FIRST = 27
_LAST_TO_PREVIOUS = 1.8
_ENOUGH_TO_TIE = 6


class LearningCurves:
    """The arrays have a row for each trial. They are updated in place, so that no decision reads every trial."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.trials: dict[int, TrialSummary] = {}
        self.rungs: list[int] = []
        """The iterations at which trials are compared. The last stands for a trial's end."""
        self._dropped: Collection[int] = ()
        self._reported: Counter[int] = Counter()
        self._members: set[str] = set()
        self._changed: set[int] = set()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.space = self._spec.space.with_members(self._members)
        self.cube = Cube(self.space.parameters)
        self.points = np.empty((0, len(self.cube.axes)))
        self.features = self.cube.features(self.points)
        self.costs = np.empty((0, len(self.rungs)))
        """Infinite for NaN and for a failure, and NaN where the trial has not got that far."""
        self._results = np.empty((0, len(self.rungs), max(1, len(self._spec.settings.objectives.each))))
        """The cost of each objective, from which `costs` is made."""
        self.margins = np.empty(0)
        """How far each trial is beyond the requirement that it misses most. NaN if that is not known."""
        self.has_score, self.is_pruned = np.empty(0, bool), np.empty(0, bool)
        self._changed = set(self.trials)

    def learn(self, trials: Iterable[TrialSummary], dropped: Collection[int]) -> None:
        members = set(self._members)
        for trial in trials:
            if before := self.trials.get(trial.id):
                self._reported -= Counter(at for at, _ in before.costs)
            self._reported.update(at for at, _ in trial.costs)
            self.trials[trial.id] = trial
            self._changed.add(trial.id)
            self._members.update(filter(self._spec.space.family_of, trial.params))
        if members != self._members or dropped != self._dropped:
            self._dropped = dropped
            self._start_afresh()

    def set_rungs(self, length: int, earliest: float = 0) -> None:
        """Choose the rungs for trials of this length, and bring the arrays up to date."""
        # After a single step, trials are mostly ranked by chance.
        rung = max(2 if length > 4 else 1, length / _LAST_TO_FIRST, min(earliest, length / 4))
        reported, rungs = sorted(self._reported), list[int]()
        while (at := self._as_reported(rung, reported, length)) * _LAST_TO_PREVIOUS < length:
            rungs += [] if not rungs and self._is_tied(at) else [at]
            rung = max(at + 1, 0.85 * _GROWTH * at)
        if [*rungs, length] != self.rungs:
            self.rungs = [*rungs, length]
            self._start_afresh()
        self._update()

    def _as_reported(self, iteration: float, reported: list[int], length: int) -> int:
        """Where trials are really judged, at or after this iteration. They may not report the objective each step."""
        milestone = milestone_after(math.ceil(iteration) - 1)
        if (at := bisect.bisect_left(reported, milestone)) < len(reported):
            return reported[at]
        if any(trial.state is DONE and trial.iteration >= milestone for trial in self.trials.values()):
            return length
        period = max(after - before for before, after in zip([0, *reported], reported[:2] or [1], strict=False))
        return milestone + (reported[-1] - milestone) % period if reported else milestone

    def _is_tied(self, iteration: int) -> bool:
        """Whether the first trials nearly all have one cost there, as those that have not begun to learn do."""
        trials = (self.trials[index] for index in range(min(len(self.trials), 2 * _ENOUGH_TO_TIE)))
        first = (dict(zip(dict(t.costs), t.trade_offs, strict=True) if t.trade_offs else t.costs) for t in trials)
        costs = [found for curve in first if (found := curve.get(iteration)) is not None]
        return len(costs) >= _ENOUGH_TO_TIE and max(Counter(costs).values()) > 0.8 * len(costs)

    def _update(self) -> None:
        if added := len(self.trials) - len(self.points):
            self.points, self.features = (np.pad(each, ((0, added), (0, 0))) for each in (self.points, self.features))
            self.margins = np.pad(self.margins, (0, added))
            self._results = np.pad(self._results, ((0, added), (0, 0), (0, 0)))
            self.has_score, self.is_pruned = np.pad(self.has_score, (0, added)), np.pad(self.is_pruned, (0, added))
        for index in self._changed:
            trial = self.trials[index]
            used = self.space.visible(trial.params, trial.reached) if trial.iteration else trial.params
            self.points[index] = self.cube.point_of(used)
            self._results[index] = self._results_of(trial)
            self.margins[index] = self._margin_of(trial)
            has_score = trial.costs and trial.costs[-1][1] is not None and trial.version not in self._dropped
            self.has_score[index], self.is_pruned[index] = bool(has_score), trial.state is PRUNED
        changed = list(self._changed)
        self.features[changed] = self.cube.features(self.points[changed])
        self._changed = set()
        self.costs = self._results[:, :, 0]
        if self._results.shape[2] > 1 and (is_known := ~np.isnan(self.costs)).any():
            generator = np.random.default_rng(self._spec.settings.seed_for(int(is_known.sum()), "<weights>"))
            self.costs = self.costs.copy()
            self.costs[is_known] = scalarised(self._results[is_known], generator)

    def _margin_of(self, trial: TrialSummary) -> float:
        margins = self._spec.settings.objectives.margins(trial.scored)
        is_known = margins and trial.version not in self._dropped and (trial.costs or trial.state is DONE)
        return max(margins) if is_known else math.nan

    def _results_of(self, trial: TrialSummary) -> Array:
        results, objectives = np.full(self._results.shape[1:], np.nan), self._spec.settings.objectives
        if trial.version in self._dropped:
            return results
        for level, rung in enumerate(self.rungs[:-1]):
            if (place := bisect.bisect_left(trial.costs, rung, key=lambda result: result[0])) < len(trial.costs):
                found = trial.trade_offs[place][:-1] if trial.trade_offs else trial.costs[place][1]
                results[level] = math.inf if found is None else found
        is_missing = np.isnan(results[:, 0])
        if trial.state is DONE:
            last = objectives.vector(trial.scored)
            results[is_missing] = math.inf if last is None else last
        elif trial.state is FAILED:
            results[is_missing.argmax()] = math.inf
        return results

    @property
    def levels(self) -> Ids:
        """The highest rung that each trial has reached, or -1."""
        levels: Ids = (~np.isnan(self.costs)).sum(axis=1) - 1
        return levels

"""Where the trials stand on the rungs and what the budget has left, from which each decision follows."""

import bisect
import math
from itertools import pairwise
from typing import Any

import numpy as np

from tune_magic.engine.plugin_messages import Outlook, Promotion
from tune_magic.model.milestones import TO_THE_END
from tune_magic.model.trial import PRUNED, UNFINISHED
from tune_magic.search.auto import pace
from tune_magic.search.auto.allocation import Rung, next_rung
from tune_magic.search.auto.curves import LearningCurves
from tune_magic.search.auto.encoding import Array, Ids

_ROOM_FOR_BASELINE = 12
"""The user's own values are trained to the end, whatever their rank, if the budget is this many full trials."""
_TIME_MARGIN = 1.2
_FEW_TRIALS, _EARLY_SHARE = 8, 0.3
_RECENT = 100
_DEAR_START = 8
"""The price of a start, in steps, from which the first rung is moved up."""
_SHARE_FOR_ONE = 0.5
"""The share of the time left in which a new config should be able to run to its end."""


class RungPlan:
    """The state of the rungs and of the budget at one decision. All prices are in steps."""

    def __init__(self, curves: LearningCurves, outlook: Outlook, memory: dict[str, Any]) -> None:
        self._curves, self._outlook, trials = curves, outlook, curves.trials
        recent = [trials[index] for index in range(max(0, len(trials) - _RECENT), len(trials))]
        # Until a trial has ended or told its count, the others are taken to be a few times longer than it is now.
        length = outlook.length or 3 * max([9, *(trial.steps_made for trial in outlook.live.values())])
        self._timed = [trial for trial in recent if outlook.time_budget and trial.iteration and trial.seconds]
        # A config that is too slow to finish gets no more steps, so its pace says nothing of those to come.
        in_time = [trial for trial in self._timed if pace.step_seconds(trial) * length <= (outlook.time_budget or 0)]
        self._pace = pace.measure(in_time or self._timed) if self._timed else None
        self._start_price = self._pace.start / self._pace.step if self._pace else 0.0
        if len([trial for trial in recent if trial.state not in UNFINISHED]) >= 4 + outlook.workers:
            # It is settled once, as every trial so far must be started again if the first rung moves.
            memory.setdefault("start price", self._start_price * (self._start_price >= _DEAR_START))
        self._pruned = [trial for trial in recent if trial.state is PRUNED]
        curves.set_rungs(length, memory.get("start price", 0))
        self._levels = curves.levels
        self._is_promotable = curves.has_score & (curves.is_pruned | (np.arange(len(trials)) == outlook.waiting))
        self._goals = {
            index: min(bisect.bisect_left(curves.rungs, trial.goal), len(curves.rungs) - 1)
            for index, trial in outlook.live.items()
            if index != outlook.waiting and (trial.goal > trial.steps_made or not trials[index].waits_at)
        }
        self._total, self._left = self._budget()

    def _budget(self) -> tuple[float, float]:
        """The whole budget, and what is left of it once the running trials have reached their goals."""
        outlook, rungs, total, left = self._outlook, self._curves.rungs, math.inf, math.inf
        if outlook.step_budget:
            total, left = outlook.step_budget, outlook.step_budget - outlook.steps_made
        if outlook.time_budget and self._pace:
            rate = outlook.workers / self._pace.step / _TIME_MARGIN
            total, left = min(total, outlook.time_budget * rate), min(left, self._seconds_left * rate)
        for index, level in self._goals.items():
            trial = outlook.live[index]
            left -= max(0, min(rungs[level], trial.length or math.inf) - trial.steps_made)
        return total, left

    @property
    def _seconds_left(self) -> float:
        return (self._outlook.time_budget or math.inf) - self._outlook.elapsed

    def log_chance_to_finish(self, features: Array) -> Array:
        """For each new config, the logarithm of the chance that it is fast enough to be trained to its end."""
        if len(self._timed) < 2 or self._seconds_left <= 0:
            return np.zeros(len(features))
        most = _SHARE_FOR_ONE * self._seconds_left / self._curves.rungs[-1]
        return pace.StepTimes(self._timed, self._curves.features).log_chance_within(most, features)

    def goal_at(self, level: int) -> int:
        return self._curves.rungs[level] if level < len(self._curves.rungs) - 1 else TO_THE_END

    def required(self) -> Promotion | None:
        """A promotion that does not depend on how good the trial is."""
        outlook, curves, waiting = self._outlook, self._curves, self._outlook.waiting
        is_ample = self._total >= _ROOM_FOR_BASELINE * curves.rungs[-1] and self._left >= 2 * curves.rungs[-1]
        if waiting is None:
            is_owed = is_ample and outlook.baseline is not None and self._is_promotable[outlook.baseline]
            return Promotion(outlook.baseline, TO_THE_END) if is_owed and outlook.baseline is not None else None
        trial = curves.trials[waiting]
        finds_length = outlook.length is None and all(other.goal != TO_THE_END for other in outlook.live.values())
        is_at_end = trial.iteration >= min(curves.rungs[-1], trial.length or math.inf)
        if finds_length or is_at_end or (is_ample and waiting == outlook.baseline and self._is_promotable[waiting]):
            return Promotion(waiting, TO_THE_END)
        return Promotion(waiting, self.goal_at(0)) if self._levels[waiting] < 0 else None

    def pruned_too_early(self) -> int | None:
        """A trial that was pruned before what is now the first rung."""
        return min(np.flatnonzero(self._is_promotable & (self._levels < 0)).tolist(), default=None)

    def _unsaved_at(self, rung: int) -> int:
        """The most steps that a trial repeats if it is promoted from this rung."""
        if there := [trial.unsaved for trial in self._pruned if trial.iteration == rung]:
            return max(there)
        keep_nothing = self._pruned and all(trial.unsaved == trial.iteration for trial in self._pruned)
        most = max((trial.unsaved for trial in self._pruned), default=0)
        return rung if keep_nothing or self._outlook.waiting_starts_over else min(most, rung)

    def _steps_to_finish(self, index: int) -> float:
        trial = self._curves.trials[index]
        return min(self._curves.rungs[-1], trial.length or math.inf) - trial.iteration + trial.unsaved

    def _seconds_to_finish(self, index: int) -> float:
        trial = self._curves.trials[index]
        if not (self._pace and trial.seconds):
            return 0
        return self._steps_to_finish(index) * pace.step_seconds(trial) + self._pace.start

    def next(self) -> tuple[int | None, Ids]:
        """The rung to bring a trial to, and the trials to choose from. At rung 0, the trial is a new one."""
        outlook, curves, levels, top = self._outlook, self._curves, self._levels, len(self._curves.rungs) - 1
        can_win = np.isfinite(curves.costs[:, top]) & ~(curves.margins > 0)
        has_finalist = bool(top in self._goals.values() or can_win.any())
        free = self._in_time(np.flatnonzero(self._is_promotable & (levels >= 0) & (levels < top)), has_finalist)
        if outlook.time_budget and outlook.can_sample and not outlook.step_budget:
            # The first configs may be unusually slow, so their pace must not end the search.
            is_early = outlook.elapsed < _EARLY_SHARE * outlook.time_budget
            if is_early and len(curves.trials) < _FEW_TRIALS:
                return 0, free
        if len(leaders := self._furthest(free)) and not has_finalist:
            first = int(leaders[curves.costs[leaders, levels[leaders]].argmin()])
            if self._seconds_to_finish(first) * _TIME_MARGIN**2 >= self._seconds_left:
                return top, leaders
        total = math.inf if outlook.is_stopping else self._total  # So that the rest of the budget is not spent.
        level = next_rung(self._rungs(free), self._left, total, outlook.workers if self._pace else 1)
        if level is not None:
            return level, free[levels[free] == level - 1]
        # A time budget is no reason to leave workers idle before each has had a trial.
        is_first = len(curves.trials) < outlook.workers and self._pace and not outlook.step_budget
        if outlook.can_sample and (not curves.trials or is_first):
            return 0, free
        finalists = free[:0] if has_finalist or self._goals else self._last_resort(free)
        return (top if len(finalists) else None), finalists

    def _in_time(self, trials: Ids, has_finalist: bool) -> Ids:
        """Those that can still run to their end. If none can and the run has no winner yet, the nearest to it."""
        if not (self._pace and len(trials)):
            return trials
        seconds = np.array([self._seconds_to_finish(index) for index in trials.tolist()])
        is_in_time = seconds * _TIME_MARGIN**0.5 <= self._seconds_left
        kept: Ids = trials[is_in_time if has_finalist or is_in_time.any() else seconds == seconds.min()]
        return kept

    def _furthest(self, trials: Ids) -> Ids:
        furthest: Ids = trials[self._levels[trials] == self._levels[trials].max(initial=0)]
        return furthest

    def _rungs(self, free: Ids) -> list[Rung]:
        levels, goals = self._levels, [*self._goals.values()]
        return [
            Rung(
                after - before + self._unsaved_at(before) + self._start_price,
                int((levels >= at).sum()),
                goals.count(at),
                bool((levels[free] == at - 1).any()) if at else self._outlook.can_sample,
            )
            for at, (before, after) in enumerate(pairwise([0, *self._curves.rungs]))
        ]

    def _last_resort(self, free: Ids) -> Ids:
        """The trials of which one goes straight to its end, when the budget has no room for the rungs between."""
        budget = self._outlook.step_budget
        if not budget:
            return self._furthest(free)
        if self._outlook.steps_made >= budget:
            return free[:0]
        affordable = free[np.array([self._steps_to_finish(index) <= self._left for index in free.tolist()], bool)]
        # Until a trial has ended, one that seems too long is tried all the same, as it may stop before its count.
        return self._furthest(affordable if len(affordable) or np.isinf(self._curves.costs).any() else free)

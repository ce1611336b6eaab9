"""Which trials lead a run, and how many have ended since the last gain.

Trials count in the order of their numbers, and not of their endings. So the answer follows from the records alone, and
is the same whatever the number of workers, and after a crash.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence

from tune_magic.model.objectives import Vector, dominates
from tune_magic.model.run import RunRecord
from tune_magic.model.spec import PROMOTION
from tune_magic.model.trial import DONE, FAILED, PRUNED, Cause, TrialRecord
from tune_magic.model.versions import Validity

_AT_THE_END = 0
"""The key for the scores of finished trials, beside those of the milestones."""
_Entry = tuple[float, Vector]
"""By how much a score misses the requirements, and its costs."""


def settled(trial: TrialRecord) -> TrialRecord:
    """The trial with its own results, which are set aside while it runs again as a check of its score."""
    return trial.updates.backup or trial


class Standings:
    """An index over a run's trials. Call `update` with those that have changed."""

    def __init__(self, run: RunRecord, trials: Sequence[TrialRecord]) -> None:
        self._run, self._trials = run, trials
        self._fronts: dict[int, dict[int, _Entry]] = {}
        """At the end and at each milestone, the scores that no other beats, by trial."""
        self._ended: list[int] = []
        self.update(range(len(trials)))

    def update(self, changed: Iterable[int]) -> None:
        has_lost_leader = False
        for index in changed:
            entries = dict(self._entries(index))
            held = ((at, front[index]) for at, front in self._fronts.items() if index in front)
            has_lost_leader |= any(entry != entries.get(at) for at, entry in held)
            self._offer(index, entries.items())
            self._note_ending(index)
        if has_lost_leader:
            self._fronts = {}
            for index in range(len(self._trials)):
                self._offer(index, self._entries(index))

    def _stands(self, trial: TrialRecord) -> bool:
        return self._run.validity(trial.version) is not Validity.DROPPED

    def _entries(self, index: int) -> Iterator[tuple[int, _Entry]]:
        trial, settings = settled(self._trials[index]), self._run.spec.settings
        if not self._stands(trial):
            return
        if trial.state is DONE and (vector := settings.objectives.vector(trial.scored)):
            yield _AT_THE_END, (settings.objectives.violation(trial.scored), vector)
        if settings.scheduler != PROMOTION:
            return
        # The automatic search prunes nearly every trial for a while, so a new best at any milestone is a gain too.
        costs, trade_offs = trial.scheduling.costs, trial.scheduling.trade_offs
        for place, (iteration, cost) in enumerate(costs):
            if len(trade_offs) == len(costs) and trade_offs[place]:
                yield iteration, (trade_offs[place][-1], tuple(trade_offs[place][:-1]))
            elif cost is not None:
                yield iteration, (0, (cost,))

    def _offer(self, index: int, entries: Iterable[tuple[int, _Entry]]) -> None:
        for at, entry in entries:
            front = self._fronts.get(at, {})
            if not any(_beats(other, held, index, entry) for other, held in front.items()):
                kept = {other: held for other, held in front.items() if not _beats(index, entry, other, held)}
                self._fronts[at] = kept | {index: entry}

    def _note_ending(self, index: int) -> None:
        trial, place = settled(self._trials[index]), bisect.bisect_left(self._ended, index)
        has_ended = trial.config_state in (DONE, PRUNED, FAILED) or trial.cause is Cause.TIMEOUT
        has_ended &= not trial.replicate
        is_listed = self._ended[place : place + 1] == [index]
        self._ended[place : place + is_listed] = [index] * (has_ended and self._stands(trial))

    @property
    def leaders(self) -> list[TrialRecord]:
        """The best finished trial, or with several objectives their front. None leads unless it is feasible."""
        front = self._fronts.get(_AT_THE_END, {})
        return [settled(self._trials[index]) for index in sorted(front) if not front[index][0]]

    @property
    def last_gain(self) -> int | None:
        """The last trial that improved on all before it."""
        return max((index for front in self._fronts.values() for index in front), default=None)

    def count_ended_from(self, first: int) -> int:
        return len(self._ended) - bisect.bisect_left(self._ended, first)


def _beats(index: int, entry: _Entry, other: int, theirs: _Entry) -> bool:
    """Nearer to the requirements is better, whatever the costs. Of two equal scores, the earlier stands."""
    if entry[0] != theirs[0]:
        return entry[0] < theirs[0]
    return dominates(entry[1], theirs[1]) or (entry[1] == theirs[1] and index < other)

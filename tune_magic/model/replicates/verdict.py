"""What a confirmation's replicates show: the leaders' order, their intervals, and which cannot be told apart.

Only replicates count, as the score that made a trial a leader is biased upwards. The winner is picked from several
means, so the intervals are made to hold all at once: those of the means, and those of the differences of all pairs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from tune_magic.model.replicates import intervals
from tune_magic.model.replicates.records import mean_of
from tune_magic.model.run import RunRecord
from tune_magic.model.settings.quantities import plural
from tune_magic.model.trial import DONE, FAILED, UNFINISHED, Cause, Metrics, TrialRecord
from tune_magic.model.versions import Validity

_LEAST_SEEDS = 2


@dataclass
class Leader:
    """One confirmed trial. Its costs are on the seeds that it shares with the others, in order."""

    trial: int
    results: dict[int, Metrics]
    """The metrics of each replicate that ended with a finite score, by its seed's number."""
    failed: int
    """How many replicates failed, timed out, or gave no finite score."""
    unfinished: int
    costs: Sequence[float] = ()
    mean: Metrics | None = None
    margin: float | None = None
    """Half the width of its mean's interval. None if all seeds gave one score, which says nothing of the spread."""
    gap: float | None = None
    """How far it is behind the winner."""
    gap_margin: float | None = None
    is_feasible: bool = True

    @property
    def is_told_apart(self) -> bool:
        return self.gap is not None and self.gap_margin is not None and self.gap > self.gap_margin


def is_current(replicate: TrialRecord, run: RunRecord) -> bool:
    """Whether all its steps ran under code whose scores count, and with the seeding now in force."""
    assert replicate.replicate
    counts = all(run.validity(each) is Validity.COUNTS for each in (replicate.version, replicate.updates.first_version))
    return counts and replicate.replicate.keeps_seeds == run.spec.settings.keep_seeds


def _leader(trial: int, replicates: Sequence[TrialRecord], run: RunRecord) -> Leader:
    leader = Leader(trial, {}, 0, 0)
    for each in replicates:
        assert each.replicate
        cost = run.spec.settings.objectives.cost(each.own_scored)
        if each.state in UNFINISHED:
            leader.unfinished += 1
        elif not is_current(each, run):
            continue
        elif each.state is DONE and cost is not None and math.isfinite(cost):
            leader.results[each.replicate.number] = each.own_scored
        elif each.state in (DONE, FAILED) or each.cause is Cause.TIMEOUT:
            leader.failed += 1
    return leader


def _comparable(leaders: Sequence[Leader]) -> tuple[list[Leader], list[int]]:
    """The leaders to compare, and the seeds that all of them have.

    Leaving out a failed seed would reward an unstable config, so only those with the fewest failures are compared. One
    whose replicates are mostly missing is left out, so that it does not take the others' seeds away.
    """
    most = max((len(leader.results) for leader in leaders), default=0)
    ready = [leader for leader in leaders if len(leader.results) >= max(_LEAST_SEEDS, most / 2)]
    fewest = min((leader.failed for leader in ready), default=0)
    chosen = sorted((leader for leader in ready if leader.failed == fewest), key=lambda leader: -len(leader.results))
    while chosen and len(shared := set.intersection(*(set(leader.results) for leader in chosen))) < _LEAST_SEEDS:
        chosen.pop()
    return chosen, sorted(shared) if chosen else []


class Verdict:
    """`replicates` has those that `confirm` made, by the trial that they confirm, in the search's order."""

    def __init__(self, run: RunRecord, replicates: Mapping[int, Sequence[TrialRecord]]) -> None:
        self._run, objectives = run, run.spec.settings.objectives
        leaders = [_leader(trial, own, run) for trial, own in replicates.items()]
        compared, self.seeds = _comparable(leaders)
        for leader in compared:
            results = [leader.results[seed] for seed in self.seeds]
            leader.costs, leader.mean = [objectives.cost(result) or 0.0 for result in results], mean_of(results)
            leader.is_feasible = objectives.is_feasible(leader.mean)
            leader.margin = None if intervals.are_alike(leader.costs) else intervals.margin(leader.costs, len(compared))
        self.compared = sorted(compared, key=lambda leader: (not leader.is_feasible, fmean(leader.costs), leader.trial))
        self.others = sorted((leader for leader in leaders if not leader.mean), key=lambda leader: leader.failed)
        self.winner = next((leader for leader in self.compared if leader.is_feasible), None)
        self.rivals = [leader for leader in self.compared if leader.is_feasible and leader is not self.winner]
        for rival in self.rivals:
            self._measure_gap(self.compared[0], rival)

    def _measure_gap(self, winner: Leader, rival: Leader) -> None:
        """The seeds are shared, so the differences are taken seed by seed."""
        gaps = [theirs - ours for theirs, ours in zip(rival.costs, winner.costs, strict=True)]
        rival.gap = fmean(gaps)
        # Coarse scores, such as an accuracy on few examples, can give equal differences by chance.
        is_fine = len(gaps) > 3 and all(len(set(leader.costs)) == len(gaps) for leader in (winner, rival))
        pairs = math.comb(len(self.compared), 2)
        if not intervals.are_alike(gaps, max(map(abs, winner.costs))):
            rival.gap_margin = intervals.margin(gaps, pairs)
        elif is_fine and winner.margin is not None:
            rival.gap_margin = 0.0
        elif winner.margin is not None:
            rival.gap_margin = intervals.margin(winner.costs, pairs) * math.sqrt(2)  # As if they were not paired.

    @property
    def tied(self) -> list[int]:
        """The leaders that cannot be told apart from the winner."""
        return [rival.trial for rival in self.rivals if not rival.is_told_apart]

    def reorder(self, ranking: Sequence[int]) -> list[int]:
        """The search's ranking, with the compared leaders first. One whose mean misses a requirement has no place."""
        if not self.compared:
            return list(ranking)
        missing = {leader.trial for leader in self.compared if not leader.is_feasible}
        first = [leader.trial for leader in self.compared]
        first += [leader.trial for leader in self.others if self.winner and leader.trial in ranking]
        return [trial for trial in dict.fromkeys([*first, *ranking]) if trial not in missing]

    def interval(self, leader: Leader) -> tuple[float, float] | None:
        if leader.mean is None or leader.margin is None:
            return None
        mean = leader.mean[self._run.spec.settings.metric or ""]
        return mean - leader.margin, mean + leader.margin

    def summary(self) -> str:
        """What follows the best score in a line, such as "the mean of 5 fresh seeds (95% interval …); ahead of …"."""
        plan, leaders = self._run.confirmation, [*self.compared, *self.others]
        parts = self._about_winner(self.winner) if self.winner else ["not confirmed"]
        parts += [
            f"{self._name(leader)} failed or gave NaN on {plural(leader.failed, 'fresh seed')}"
            for leader in leaders
            if leader.failed
        ]
        if missing := [leader for leader in self.compared if not leader.is_feasible]:
            parts += [f"on fresh seeds, {self._names(missing, 'and')} missed the requirements"]
        if left := sum(leader.unfinished for leader in leaders):
            parts += [f"{plural(left, 'replicate')} to go"]
        elif plan and plan.is_due:
            parts += ["the leaders are confirmed when the search ends"]
        elif lacking := [each for each in leaders if plan and len(each.results) + each.failed < plan.seeds]:
            parts += [f"replicates of {self._names(lacking, 'and')} are missing, and confirm runs them"]
        return "; ".join(parts)

    def _about_winner(self, winner: Leader) -> list[str]:
        seeds = plural(len(self.seeds), "fresh seed")
        if all(leader.margin is None for leader in self.compared):
            return [
                f"{seeds} all gave the same score, so luck is not measured: "
                "either the code has no randomness, or the seeds do not reach it"
            ]
        if interval := self.interval(winner):
            parts = [f"the mean of {seeds} ({intervals.CONFIDENCE:.0%} interval {span(*interval)})"]
        else:
            parts = [f"the same on all {seeds}, so it has no interval"]
        if winner.trial == self._run.baseline:
            parts += ["no trial is ahead of your own values"]
        if tied := [rival for rival in self.rivals if not rival.is_told_apart]:
            parts += [f"cannot be told apart from {self._names(tied, 'or')}"]
        if beaten := [rival for rival in self.rivals if rival.is_told_apart]:
            parts += [f"ahead of {self._names(beaten, 'and')}"]
        return parts

    def _name(self, leader: Leader) -> str:
        name = f"trial {leader.trial}"
        return f"your own values ({name})" if leader.trial == self._run.baseline else name

    def _names(self, leaders: Sequence[Leader], joint: str) -> str:
        *others, last = map(self._name, leaders)
        return f"{', '.join(others)} {joint} {last}" if others else last


def span(low: float, high: float) -> str:
    """Such as "0.912 to 0.931", with enough digits for the ends to differ."""
    digits = next((digits for digits in range(3, 16) if f"{low:.{digits}g}" != f"{high:.{digits}g}"), 3) + 1
    return f"{low:.{digits}g} to {high:.{digits}g}"

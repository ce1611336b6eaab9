"""The one rule by which trials and checkpoints are ranked.

A trial that ran to its own end competes by its last value. One that was cut short, or is still on its way, may owe
its value to an easy early step. So it comes behind every DONE trial if one of those ran further, and it passes another
that ran further only if it is better than that one's last value and than its value at the step that both reached.
Failed trials come last.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from tune_magic.model.spec import Settings
from tune_magic.model.trial import DONE, FAILED, CheckpointRecord, TrialRecord

_PLACES_FROM_HISTORY = 100
"""How many places are decided with history. Further down, trials that were cut short go by how far they ran."""


class Score(NamedTuple):
    trial: int
    state: str
    cost: float
    step: int
    """The iteration that reported the cost."""


CostAt = Callable[[int, int], float | None]
"""Gives a trial's cost at a step: infinite for NaN, and None if it is not known."""


def scores_of(trials: Iterable[TrialRecord], settings: Settings) -> list[Score]:
    """The scores of those trials that could win: they have a value of each objective, and meet the requirements."""
    costs = ((trial, settings.objectives.standing_cost(trial.scored)) for trial in trials)
    return [Score(trial.id, trial.state, value, trial.scored_at) for trial, value in costs if value is not None]


def ranked(scores: Iterable[Score], cost_at: CostAt = lambda trial, step: None) -> Iterator[Score]:
    """The scores, best first. `cost_at` reads history, so it is called only as places are asked for."""
    done, contenders, behind, failed = _tiers(scores)
    waiting = deque(done)
    for contender in _in_order(contenders, cost_at):
        while waiting and _by_cost(waiting[0]) < _by_cost(contender):
            yield waiting.popleft()
        yield contender
    yield from waiting
    yield from behind
    yield from failed


def possible_winners(scores: Iterable[Score]) -> list[Score]:
    """The scores that may be best, as far as can be told without history. The lowest cost comes first."""
    done, contenders, _, failed = _tiers(scores)
    leaders = [level[0] for level in _promising(_by_step(contenders))]
    if done and not (leaders and _by_cost(leaders[0]) < _by_cost(done[0])):
        leaders = [done[0], *(leader for leader in leaders if _by_cost(leader) < _by_cost(done[0]))]
    return sorted(leaders, key=_by_cost) or failed[:1]


def comparable_costs(scores: Iterable[Score]) -> dict[int, float]:
    """One cost for each trial, for a searcher: a trial that was cut short is no better than any that ran further."""
    costs: dict[int, float] = {}
    worst = -math.inf
    for level in _by_step(sorted((score for score in scores if score.state != FAILED), key=_furthest_first)):
        floor = worst if worst == -math.inf else math.nextafter(worst, math.inf)
        costs |= {score.trial: score.cost if score.state == DONE else max(score.cost, floor) for score in level}
        worst = max([worst, *(costs[score.trial] for score in level if math.isfinite(score.cost))])
    return costs


def _by_cost(score: Score) -> tuple[float, int]:
    return score.cost, score.trial


def _furthest_first(score: Score) -> tuple[int, float, int]:
    return -score.step, score.cost, score.trial


def _tiers(scores: Iterable[Score]) -> tuple[list[Score], list[Score], list[Score], list[Score]]:
    """The DONE; those cut short that ran as far as any of them; the others that were cut short; and the failed."""
    done: list[Score] = []
    cut: list[Score] = []
    failed: list[Score] = []
    for score in scores:
        (done if score.state == DONE else failed if score.state == FAILED else cut).append(score)
    furthest = max((score.step for score in done), default=0)
    cut.sort(key=_furthest_first)
    count = sum(score.step >= furthest for score in cut)
    return sorted(done, key=_by_cost), cut[:count], cut[count:], sorted(failed, key=_furthest_first)


def _by_step(furthest_first: Sequence[Score]) -> list[deque[Score]]:
    return [deque(level) for _, level in groupby(furthest_first, lambda score: score.step)]


def _promising(levels: Sequence[deque[Score]]) -> list[deque[Score]]:
    """The levels whose best cost is below the last cost of every trial that ran further."""
    found: list[deque[Score]] = []
    for level in filter(None, levels):
        if not found or level[0].cost < found[-1][0].cost:
            found.append(level)
    return found


def _in_order(contenders: Sequence[Score], cost_at: CostAt) -> Iterator[Score]:
    levels = _by_step(contenders)

    lowest: dict[int, float] = {}
    """By step, the lowest cost that the trials that ran further had there. It only rises as they get their places."""

    def leads_at_its_step(score: Score) -> bool:
        if score.cost < lowest.get(score.step, -math.inf):
            return True
        bar = math.inf
        for other in (other for level in levels if level and level[0].step > score.step for other in level):
            then = cost_at(other.trial, score.step)
            if then is None or then <= score.cost:
                return False
            bar = min(bar, then)
        lowest[score.step] = bar
        return True

    for _ in islice(contenders, _PLACES_FROM_HISTORY):
        yield next(level for level in reversed(_promising(levels)) if leads_at_its_step(level[0])).popleft()
    for level in levels:
        yield from level


def best_checkpoint(checkpoints: Iterable[CheckpointRecord], settings: Settings) -> CheckpointRecord | None:
    """The checkpoint whose own iteration had the best value, or the newest of several equal ones."""
    best, lowest = None, (math.inf, math.inf)
    for saved in checkpoints:
        value = settings.objectives.step_order(saved.row)
        if value is not None and value <= lowest:
            best, lowest = saved, value
    return best

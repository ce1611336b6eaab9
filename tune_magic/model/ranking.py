"""The one rule by which trials and checkpoints are ranked.

A trial that ran to its own end competes by its score, which is in `TrialRecord.scored`. One that was cut short, or is
still on its way, may owe its value to an easy early step. So it comes behind every DONE trial if one of those ran
further, and it passes another that ran further only if it is better than that one's score and than its value at the
step that both reached. Failed trials come last. `front.py` has the order for several objectives.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from tune_magic.model.objectives import Objectives
from tune_magic.model.spec import Settings
from tune_magic.model.trial import DONE, FAILED, BestStep, CheckpointRecord, Metrics, TrialRecord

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
    return [Score(trial.id, trial.state, value, trial.ranked_at) for trial, value in costs if value is not None]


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


def penalised(costs: Mapping[int, float], violations: Mapping[int, float]) -> dict[int, float]:
    """The costs for a searcher that knows no constraints: a trial is the worse the more it misses the requirements."""
    finite = [cost for cost in costs.values() if math.isfinite(cost)] or [0.0]
    worst, spread = max(finite), (max(finite) - min(finite)) or 1.0
    missed = {trial: 1 - 1 / (1 + violation) for trial, violation in violations.items() if violation}
    return {trial: worst + spread * (0.1 + missed[trial]) if trial in missed else c for trial, c in costs.items()}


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
    best, lowest = None, None
    for saved in checkpoints:
        value = settings.objectives.step_order(saved.row)
        if value is not None and (lowest is None or value <= lowest):
            best, lowest = saved, value
    return best


def scored_checkpoint(
    trial: TrialRecord, checkpoints: Sequence[CheckpointRecord], settings: Settings
) -> CheckpointRecord | None:
    """The best checkpoint. If the run ranks by the best step, it is that very step's, should others tie with it."""
    own = [saved for saved in checkpoints if settings.by_best_step and saved.iteration == trial.best_iteration]
    return own[-1] if own else best_checkpoint(checkpoints, settings)


def best_step_after(trial: TrialRecord, iteration: int, row: Metrics, objectives: Objectives) -> BestStep | None:
    """The trial's `best_step` once it has this row. Code after a loop may report the last iteration's row again."""
    best = trial.best_step
    if iteration > trial.iteration and objectives.step_order(trial.row) is not None and not (best and best.is_ahead):
        best = BestStep(trial.iteration, trial.latest, False)
    if best is None:
        return None
    now, then = objectives.step_order(row), objectives.step_order(best.row)
    return best._replace(is_ahead=now is None or (then is not None and then <= now))

"""Any built-in scheduler, for a run with several objectives or with requirements."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tune_magic.engine.interfaces import Copy, Decision, IsExpected, TrialScheduler, WaitingTrial
from tune_magic.model.objectives import Vector, is_hopeless, pareto_ranks

_INFEASIBLE = 0.5
"""Where a scheduler must split a front, this puts the trials that miss a requirement behind the others."""


class ParetoScheduler(TrialScheduler):
    """Gives the scheduler each trial's Pareto front at a milestone, in place of a cost.

    The violation counts as one more objective, since a trial may still come to meet the requirements. A new result can
    move the others to other fronts, so each decision is made by a new scheduler that knows only that milestone.
    """

    def __init__(self, make: Callable[[], TrialScheduler]) -> None:
        self._make, self._plan = make, make()
        self.needs_checkpoints = self._plan.needs_checkpoints
        self._results: dict[int | None, dict[int, tuple[int, Vector | None]]] = defaultdict(dict)
        """Each trial's iteration and trade-off, by the milestone that follows. None stands for one that cannot win."""
        self._history: dict[int, list[Vector]] = defaultdict(list)

    def next_milestone(self, trial: int, iteration: int) -> int | None:
        return self._plan.next_milestone(trial, iteration)

    def record_trade_off(self, trial: int, trade_off: Vector) -> None:
        self._history[trial].append(trade_off)

    def record(self, trial: int, iteration: int, cost: float | None) -> None:
        history = self._history[trial]
        trade_off = None if cost is None or is_hopeless(history) else history[-1]
        self._results[self.next_milestone(trial, iteration)][trial] = iteration, trade_off

    def forget(self, trial: int, iteration: int, cost: float | None) -> None:
        self._history[trial].pop()
        self._results[self.next_milestone(trial, iteration)].pop(trial, None)

    def _places(self, following: int | None, scheduler: TrialScheduler, penalty: float) -> dict[int, float | None]:
        """Each trial's place at a milestone. They are also recorded with the scheduler."""
        results = self._results[following]
        vectors = {trial: vector for trial, (_, vector) in results.items() if vector}
        places: dict[int, float | None] = dict.fromkeys(results)
        for (trial, vector), front in zip(vectors.items(), pareto_ranks([*vectors.values()]), strict=True):
            places[trial] = front + penalty * bool(vector[-1])
        for trial, (iteration, _) in results.items():
            scheduler.record(trial, iteration, places[trial])
        return places

    def on_result(self, trial: int, iteration: int, cost: float | None) -> Decision:
        scheduler = self._make()
        places = self._places(self.next_milestone(trial, iteration), scheduler, 0)
        return scheduler.on_result(trial, iteration, places[trial])

    def decide_waiting(
        self, waiting: Sequence[WaitingTrial], is_expected: IsExpected
    ) -> Iterable[tuple[int, Decision | Copy]]:
        scheduler, following = self._make(), {w.trial: self.next_milestone(w.trial, w.iteration) for w in waiting}
        places = {milestone: self._places(milestone, scheduler, _INFEASIBLE) for milestone in set(following.values())}
        placed = [replace(waiter, cost=places[following[waiter.trial]].get(waiter.trial)) for waiter in waiting]
        return scheduler.decide_waiting(placed, is_expected)

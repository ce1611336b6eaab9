"""Hyperband (Li et al., 2018): brackets of synchronous successive halving, from the earliest pruning to the latest."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from tune_magic.engine.interfaces import Decision, IsExpected, TrialScheduler, WaitingTrial
from tune_magic.model.errors import DeclarationError
from tune_magic.model.spec import Spec
from tune_magic.schedulers.settings import SchedulerSettings


@dataclass(frozen=True, kw_only=True)
class HyperBand(SchedulerSettings):
    """Trials are dealt into brackets. At each rung they wait for their bracket, and one in `reduction_factor` goes on.

    The rungs are `max_steps` divided by powers of `reduction_factor`, none below `grace_period`. `max_steps`
    defaults to the step limit that the run begins with.
    """

    grace_period: int = 1
    reduction_factor: int = 3
    max_steps: int | None = None

    name = "hyperband"
    minimums = {"grace_period": 1, "reduction_factor": 2, "max_steps": 1}  # noqa: RUF012

    def check(self, steps: int | None) -> None:
        if not (self.max_steps or steps):
            raise DeclarationError(
                "The scheduler hyperband must know how long a trial is. Give --steps N, "
                "or use tune.HyperBand(max_steps=N)."
            )


class HyperBandScheduler(TrialScheduler):
    def __init__(self, spec: Spec, first_steps: int | None) -> None:
        settings = spec.settings.scheduler_settings
        grace_period, max_steps = settings["grace_period"], settings["max_steps"] or first_steps or 1
        self._factor = reduction_factor = settings["reduction_factor"]
        depth = 0
        while grace_period * reduction_factor ** (depth + 1) <= max_steps:
            depth += 1
        rungs = [round(max_steps / reduction_factor**halvings) for halvings in range(depth, 0, -1)]
        self._cycle = [
            (
                math.ceil((depth + 1) / (halvings + 1) * reduction_factor**halvings) * spec.settings.repeats,
                rungs[depth - halvings :],
            )
            for halvings in range(depth, -1, -1)
        ]
        """Each bracket's number of trials, replicates included, and its rungs."""
        self._costs: dict[tuple[int, int], dict[int, float | None]] = defaultdict(dict)
        """The costs, by a bracket's first trial and the rung, and then by trial."""

    def _bracket(self, trial: int) -> tuple[range, list[int]]:
        start = trial - trial % sum(size for size, _ in self._cycle)
        for size, rungs in self._cycle:
            if trial < start + size:
                return range(start, start + size), rungs
            start += size
        raise AssertionError

    def next_milestone(self, trial: int, iteration: int) -> int | None:
        return next((rung for rung in self._bracket(trial)[1] if rung > iteration), None)

    def _rung(self, trial: int, iteration: int) -> int:
        """The highest of the trial's rungs that this iteration has reached."""
        return max((rung for rung in self._bracket(trial)[1] if rung <= iteration), default=iteration)

    def record(self, trial: int, iteration: int, cost: float | None) -> None:
        self._costs[self._bracket(trial)[0].start, self._rung(trial, iteration)][trial] = cost

    def forget(self, trial: int, iteration: int, cost: float | None) -> None:
        self._costs[self._bracket(trial)[0].start, self._rung(trial, iteration)].pop(trial, None)

    def on_result(self, trial: int, iteration: int, cost: float | None) -> Decision:
        return Decision.PRUNE if cost is None else Decision.WAIT

    def decide_waiting(
        self, waiting: Sequence[WaitingTrial], is_expected: IsExpected
    ) -> Iterator[tuple[int, Decision]]:
        for members, group in groupby(waiting, lambda waiter: self._bracket(waiter.trial)[0]):
            arrived = {waiter.trial: self._rung(waiter.trial, waiter.iteration) for waiter in group}
            rung = min(arrived.values())
            if is_expected(members, rung):
                continue
            costs = self._costs[members.start, rung]
            ranked = sorted((cost, trial) for trial, cost in costs.items() if cost is not None)
            passing = {trial for _, trial in ranked[: math.ceil(len(costs) / self._factor)]}
            for trial, reached in arrived.items():
                if reached == rung:
                    yield trial, Decision.CONTINUE if trial in passing else Decision.PRUNE

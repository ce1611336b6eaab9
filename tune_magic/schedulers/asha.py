"""Asynchronous successive halving (Li et al., 2020), in the form that stops trials rather than promoting them."""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass

from tune_magic.core.policies import Decision, Rule, SchedulerSettings


@dataclass(frozen=True, kw_only=True)
class ASHA(SchedulerSettings):
    """At `grace_period` iterations, and at every `reduction_factor` times that, only the best so far go on.

    One trial in `reduction_factor` passes each rung. No trial ever waits for another.
    """

    grace_period: int = 1
    reduction_factor: int = 3

    name = "asha"
    least = {"grace_period": 1, "reduction_factor": 2}  # noqa: RUF012


class Halving(Rule):
    def __init__(self, grace_period: int, reduction_factor: int) -> None:
        self._first, self._factor = grace_period, reduction_factor
        self._rungs: dict[int, list[float]] = defaultdict(list)
        """The costs seen at each rung's iteration, in order."""

    def next_decision(self, trial: int, iteration: int) -> int:
        rung = self._first
        while rung <= iteration:
            rung *= self._factor
        return rung

    def learn(self, trial: int, iteration: int, cost: float | None) -> None:
        bisect.insort(self._rungs[iteration], math.inf if cost is None else cost)

    def forget(self, trial: int, iteration: int, cost: float | None) -> None:
        self._rungs[iteration].remove(math.inf if cost is None else cost)

    def decide(self, trial: int, iteration: int, cost: float | None) -> Decision:
        rung = self._rungs[iteration]
        passes = cost is not None and bisect.bisect_left(rung, cost) < math.ceil(len(rung) / self._factor)
        return Decision.CONTINUE if passes else Decision.PRUNE

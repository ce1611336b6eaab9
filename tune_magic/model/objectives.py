"""What a run optimises and requires, and the order that follows from it."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tune_magic.model.settings.stopping import StopRule

Vector = tuple[float, ...]
"""A cost for each objective, in order. Lower is better in each place."""
_LEAST_VIOLATION = 1e-12


def number(metrics: Mapping[str, Any], name: str) -> float | None:
    """A metric as a float. None where it is missing, NaN or not a number."""
    value = metrics.get(name)
    if not isinstance(value, int | float) or value != value:
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


class Objective(NamedTuple):
    metric: str
    mode: str

    def cost(self, metrics: Mapping[str, Any]) -> float | None:
        """Its value, negated if need be so that lower is better."""
        value = number(metrics, self.metric)
        return value if value is None or self.mode == "min" else -value

    def __str__(self) -> str:
        return f"--{self.mode} {self.metric}"


@dataclass(frozen=True)
class Objectives:
    """The objectives, and the requirements that a trial must meet to win. The first objective tells what a step is."""

    each: tuple[Objective, ...] = ()
    requirements: tuple[StopRule, ...] = ()

    @property
    def are_several(self) -> bool:
        return len(self.each) > 1

    @property
    def metrics(self) -> list[str]:
        """The names of all the metrics that decide a trial's place."""
        return list(dict.fromkeys([*(each.metric for each in self.each), *(rule.metric for rule in self.requirements)]))

    @property
    def have_trade_offs(self) -> bool:
        """Whether one cost is not enough to compare two trials."""
        return len(self.each) + len(self.requirements) > 1

    def cost(self, metrics: Mapping[str, Any]) -> float | None:
        """The first objective's cost."""
        return self.each[0].cost(metrics) if self.each else None

    def vector(self, metrics: Mapping[str, Any]) -> Vector | None:
        """None unless every objective has a value."""
        costs = [cost for objective in self.each if (cost := objective.cost(metrics)) is not None]
        return tuple(costs) if costs and len(costs) == len(self.each) else None

    def violation(self, metrics: Mapping[str, Any], if_missing: float = math.inf) -> float:
        """By how much the requirements are missed, each as a share of its bound. It is 0 only if all are met."""
        total = 0.0
        for rule in self.requirements:
            if (value := number(metrics, rule.metric)) is None:
                total += if_missing if metrics.get(rule.metric) is None else math.inf
            elif not rule.is_met_by(value):
                total += max(_LEAST_VIOLATION, abs(value - rule.bound) / (abs(rule.bound) or 1))
        return total

    def is_feasible(self, metrics: Mapping[str, Any]) -> bool:
        return not self.violation(metrics)

    def standing_cost(self, metrics: Mapping[str, Any]) -> float | None:
        """The first objective's cost, if these metrics could win: they have every objective, and are feasible."""
        vector = self.vector(metrics)
        return vector[0] if vector and self.is_feasible(metrics) else None

    def trade_off(self, metrics: Mapping[str, Any]) -> Vector | None:
        """The costs and then the violation, with infinity for NaN. None if a metric has not been reported yet."""
        if any(metrics.get(name) is None for name in self.metrics):
            return None
        costs = (objective.cost(metrics) for objective in self.each)
        return (*(math.inf if cost is None else cost for cost in costs), self.violation(metrics))

    def step_order(self, row: Mapping[str, Any]) -> tuple[float, float] | None:
        """What orders one trial's steps, lowest first. None for a step with no value of the first objective."""
        cost = self.cost(row)
        return None if cost is None else (self.violation(row, if_missing=0) if self.requirements else 0, cost)


def dominates(one: Vector, other: Vector) -> bool:
    return one != other and all(map(operator.le, one, other))


def pareto_ranks(vectors: Sequence[Vector]) -> list[int]:
    """For each vector, its front: 0 if none dominates it, 1 if only those of front 0 do, and so on."""
    fronts: list[list[Vector]] = []
    ranks = [0] * len(vectors)
    for index in sorted(range(len(vectors)), key=vectors.__getitem__):  # So none dominates an earlier one.
        vector, low, high = vectors[index], 0, len(fronts)
        while low < high:
            middle = (low + high) // 2
            if any(dominates(other, vector) for other in reversed(fronts[middle])):
                low = middle + 1
            else:
                high = middle
        if low == len(fronts):
            fronts.append([])
        fronts[low].append(vector)
        ranks[index] = low
    return ranks

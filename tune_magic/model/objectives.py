"""What a run optimises and requires, and the order that follows from it."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tune_magic.model.settings.stopping import StopRule

Vector = tuple[float, ...]
"""A cost for each objective, in order. Lower is better in each place."""
TIMED = ("training_iteration", "time_total_s", "time_this_iter_s")
"""The automatic fields that a stop rule or an objective may name."""
_LEAST_MARGIN = 1e-12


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

    def margins(self, metrics: Mapping[str, Any]) -> Vector:
        """How far each requirement's metric is beyond its bound, as a share of that. It is below 0 if it is met."""
        return tuple(_margin(rule, number(metrics, rule.metric)) for rule in self.requirements)

    def violation(self, metrics: Mapping[str, Any], if_missing: float = math.inf) -> float:
        """The sum of the margins by which requirements are missed. It is 0 only if all are met."""
        margins = zip(self.requirements, self.margins(metrics), strict=True)
        return float(sum(if_missing if metrics.get(rule.metric) is None else max(0, by) for rule, by in margins))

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

    def step_order(self, row: Mapping[str, Any]) -> Vector | None:
        """What orders one trial's steps, lowest first. None for a step with no value of the objectives.

        Feasible steps come first. Each objective breaks the ties of the one before, apart from those that count time.
        """
        if not self.have_trade_offs:
            return None if (cost := self.cost(row)) is None else (cost,)
        costs = [objective.cost(row) for objective in self.each if objective.metric not in TIMED]
        if all(cost is None for cost in costs):
            return None
        return (self.violation(row, if_missing=0), *(math.inf if cost is None else cost for cost in costs))


def _margin(rule: StopRule, value: float | None) -> float:
    if value is None:
        return math.inf
    gap = max(_LEAST_MARGIN, abs(value - rule.bound) / (abs(rule.bound) or 1))
    return -gap if rule.is_met_by(value) else gap


def is_hopeless(trade_offs: Sequence[Vector]) -> bool:
    """Whether a trial's violation has stayed exactly the same while its costs moved, as that of a model's size does."""
    return len(trade_offs) > 1 and 0 < trade_offs[-1][-1] == trade_offs[-2][-1] and trade_offs[-1] != trade_offs[-2]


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

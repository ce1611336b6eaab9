"""Rules such as `accuracy>=0.95`, which end a trial at the report that meets them, or are a search's target."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tune_magic.model.errors import DeclarationError
from tune_magic.model.settings import quantities

_COMPARE = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
_EXPECTED = "a rule such as 'accuracy>=0.95', a dictionary such as {'accuracy': 0.95}, or a function"
_TARGET = "a value of the objective, or a rule such as 'accuracy>=0.95'"


class StopRule(NamedTuple):
    metric: str
    comparison: str
    bound: int | float

    def __str__(self) -> str:
        return f"{self.metric}{self.comparison}{str(self.bound).removesuffix('.0')}"

    def is_met_by(self, value: float) -> bool:
        return bool(_COMPARE[self.comparison](value, self.bound))


class Bound(StopRule):
    """A rule from a dictionary, which gives no comparison. `directed` chooses one."""


def directed(rules: Iterable[StopRule], falls: Callable[[str], bool]) -> tuple[StopRule, ...]:
    """Give each `Bound` its comparison: `<=` if its metric `falls` as a trial gets better, and otherwise `>=`."""
    return tuple(
        StopRule(rule.metric, "<=" if isinstance(rule, Bound) and falls(rule.metric) else rule.comparison, rule.bound)
        for rule in rules
    )


def parse_rules(given: Any) -> tuple[StopRule, ...]:
    """Rules from text, a list of texts, or a dictionary of bounds to reach. Raises ValueError."""
    if isinstance(given, Mapping):
        return tuple(
            rule
            for metric, bound in given.items()
            for rule in (
                parse_rules({f"{metric}/{key}": inner for key, inner in bound.items()})
                if isinstance(bound, Mapping)
                else [(StopRule if isinstance(bound, bool) else Bound)(str(metric), ">=", _bound(bound))]
            )
        )
    if isinstance(given, list | tuple):
        return tuple(rule for item in given for rule in parse_rules(item))
    text = given.replace("≥", ">=").replace("≤", "<=") if isinstance(given, str) else ""
    found = re.fullmatch(r"\s*([^<>=]*[^<>=\s])\s*(>=|<=|==|>|<)([^<>=]+)", text)
    if not found:
        raise ValueError(_EXPECTED)
    return (StopRule(found[1].strip("'\""), found[2], _bound(found[3].strip())),)


def parse_target(given: Any) -> tuple[StopRule, ...]:
    """The rules of `--until`. A bare number is a `Bound` with no metric, which `aimed` fills in. Raises ValueError."""
    if isinstance(given, list | tuple):
        return tuple(rule for item in given for rule in parse_target(item))
    if isinstance(given, bool):
        raise ValueError(_TARGET)
    with suppress(ValueError):
        return (Bound("", ">=", _bound(given)),)
    try:
        return parse_rules(re.split(r",(?!\d{3}\b)|\s+and\s+|&+", given) if isinstance(given, str) else given)
    except ValueError:
        raise ValueError(_TARGET) from None


def aimed(target: Iterable[StopRule], objectives: Sequence[tuple[str, str]]) -> tuple[StopRule, ...]:
    """The target's rules, each with a metric and a comparison. `objectives` are pairs of a metric and its mode."""
    modes, rules = dict(objectives), []
    for rule in target:
        if not modes:
            raise DeclarationError("--until needs an objective. Give --max or --min.")
        if not rule.metric and len(modes) > 1:
            raise DeclarationError(f"With several objectives, --until needs a metric: '{objectives[0][0]}>=…'.")
        metric = rule.metric or objectives[0][0]
        if isinstance(rule, Bound) and metric not in modes:
            raise DeclarationError(f"{metric} is no objective, so --until needs a direction for it: '{rule}'.")
        better = {"min": "<=", "max": ">="}.get(modes.get(metric, ""), rule.comparison)
        if not isinstance(rule, Bound) and rule.comparison[0] not in ("=", better[0]):
            raise DeclarationError(
                f"--until '{rule}' would stop at a bad result, as the objective is --{modes[metric]} {metric}. "
                f"Did you mean '{rule._replace(comparison=better)}'?"
            )
        rules.append(StopRule(metric, better if isinstance(rule, Bound) else rule.comparison, rule.bound))
    return tuple(rules)


def listed(rules: Iterable[StopRule]) -> str:
    return " and ".join(map(str, rules))


def _bound(value: Any) -> float:
    if isinstance(value, bool | str) and str(value).lower() in ("true", "false"):
        return int(str(value).lower() == "true")
    return quantities.number(value.replace("\u2212", "-") if isinstance(value, str) else value, _EXPECTED)


def first_met(rules: Iterable[StopRule], result: Mapping[str, Any]) -> StopRule | None:
    for rule in rules:
        value = result.get(rule.metric)
        if isinstance(value, int | float) and rule.is_met_by(value):
            return rule
    return None

"""Families of hyperparameters: a distribution that a trial may draw many times, such as once for each layer.

A family's name is a pattern, as `width_*` is, and its members are the names that trials draw: `width_0`, `width_1`.
Nobody knows them before the code runs, so a member that a trial's params lack is sampled from the trial's own seed.
"""

import re
from collections.abc import Iterable
from typing import Any

from tune_magic.model.spaces.distributions import Distribution

SEED = "<seed>"
"""The key in a trial's params of the text that seeds its families' members."""
OUTSIDE = "outer"
"""What stands in a member's name, in place of numbers, when its function is called from outside the loop."""
ASKED = "asked"
"""The kind of a family that has no distribution. A trial gives one for each member, and its searcher the value."""


class Repeated(Distribution):
    """A family's distribution, in a declared space."""


DEFINE_BY_RUN = {"*": Repeated(ASKED, ())}
"""The declared space of code that defines all its hyperparameters as it runs."""


def wildcards(family: str, name: str) -> tuple[str, ...] | None:
    """The text that each `*` of `family` stands for in `name`, or None if that is not one of its members."""
    found = re.fullmatch("(.+?)".join(map(re.escape, family.split("*"))), name, re.DOTALL)
    return found.groups() if found else None


def family_of(name: str, families: Iterable[str]) -> str | None:
    """The pattern that fits the name best: `width_out_0` is of `width_out_*`, rather than of `width_*`."""
    fitting = (family for family in families if name != SEED and wildcards(family, name) is not None)
    return max(fitting, key=lambda family: len(family.replace("*", "")), default=None)


def renamed_member(name: str, old: str, new: str) -> str | None:
    """The name in the family `new` that corresponds to a member of the family `old`."""
    parts = None if name == SEED or "*" not in old or old.count("*") != new.count("*") else wildcards(old, name)
    return "".join(text + part for text, part in zip(new.split("*"), (*parts, ""), strict=True)) if parts else None


def natural_order(name: str) -> list[Any]:
    """A sort key under which `width_2` comes before `width_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]

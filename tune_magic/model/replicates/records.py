"""What is stored of a replicate, and of a run's confirmation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tune_magic.model.spec import Settings

DEFAULT_TOP, DEFAULT_SEEDS = 3, 5


class Replicate(NamedTuple):
    """Marks a trial that runs another's config on another seed."""

    of: int
    number: int
    """Which seed it has, from 1. Replicates of one kind with the same number have the same seed."""
    confirms: bool
    """Whether `confirm` made it. Otherwise it is one of a config's `--repeats`."""
    keeps_seeds: bool = False
    """Whether it leaves the code's own seeds as they are."""

    def seed(self, settings: Settings) -> int:
        return settings.seed_for(self.number, "<confirm>" if self.confirms else "<repeat>")


@dataclass
class ConfirmationPlan:
    """What `confirm` was asked for. It stands, so that a search that goes on is confirmed again as it ends."""

    top: int
    seeds: int
    leaders: list[int] = field(default_factory=list)
    """Every trial that has been chosen so far, the baseline included."""
    is_due: bool = True
    """Whether the leaders have yet to be chosen, since the request or since the search last moved."""


def mean_of(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The mean of each metric that is a number in all the results. Any other keeps the first result's value."""
    mean = {}
    for name, first in results[0].items():
        values = [result.get(name) for result in results]
        numbers = [value for value in values if isinstance(value, int | float)]
        if len(numbers) == len(values):
            mean[name] = first if len(set(numbers)) == 1 else sum(numbers) / len(numbers)
        elif not isinstance(first, int | float):
            mean[name] = first
    return mean

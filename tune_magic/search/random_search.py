"""Random draws, each crossed with the grid. A draw depends only on the seed, its number and its name."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from tune_magic.core.distributions import multiples
from tune_magic.core.policies import Searcher
from tune_magic.core.space import Draw, Parameter, identity
from tune_magic.core.spec import Spec


class RandomSearch(Searcher):
    lookahead = 1_000

    def __init__(self, spec: Spec, drawn: Sequence[Draw]) -> None:
        self._space, self._seed = spec.space, spec.settings.seed
        self._grid, self._grid_size = spec.space.grid, spec.space.grid_size
        self._options = [Counter(map(identity, parameter.args)) for parameter in self._grid]
        self._position = 0
        # After an update to the grid, trials that exist fill some of its places, and others lie outside it.
        self._taken = Counter(self._key(draw) for draw in drawn)
        places = spec.settings.samples * self._grid_size
        filled = sum(min(count, spec.settings.samples * self._multiplicity(key)) for key, count in self._taken.items())
        self.total = len(drawn) + places - filled

    def suggest(self) -> Draw:
        while True:
            sample, place = divmod(self._position, self._grid_size)
            self._position += 1
            point = {}
            for parameter in reversed(self._grid):
                place, index = divmod(place, len(parameter.args))
                point[parameter.name] = parameter.args[index]
            key = self._key(point)
            if not self._taken[key]:
                return self.complete(sample, point)
            self._taken[key] -= 1

    def complete(self, trial: int, draw: Draw) -> Draw:
        added = {
            parameter.name: sample(parameter, random.Random(f"{self._seed}/{trial}/{parameter.name}"))
            for parameter in self._space.parameters
            if parameter.name not in draw and parameter.kind != "sample_from"
        }
        return {**draw, **added}

    def _key(self, draw: Draw) -> tuple[str, ...]:
        return tuple(identity(draw.get(parameter.name)) for parameter in self._grid)

    def _multiplicity(self, key: tuple[str, ...]) -> int:
        return math.prod(options[value] for options, value in zip(self._options, key, strict=True))


def sample(parameter: Parameter, generator: random.Random) -> Any:
    kind, args = parameter.kind, parameter.args
    if kind == "qrandint" and args[2] == 1:
        kind = "randint"
    match kind:
        case "choice" | "grid_search":
            return generator.choice(args)
        case "randn":
            return generator.gauss(*args)
        case "uniform":
            return generator.uniform(*args)
        case "loguniform":
            return _log_uniform(generator, *args)
        case "randint":
            return generator.randrange(args[0], args[1])
        case "lograndint":
            return min(math.floor(_log_uniform(generator, *args)), args[1] - 1)
        case "qrandint":
            return generator.randint(*multiples(*args)) * args[2]
        case "quniform":
            return _times(generator.randint(*multiples(*args)), args[2])
        case "qloguniform":
            first, last = multiples(*args)
            nearest = round(_log_uniform(generator, args[0], args[1]) / args[2])
            return _times(min(max(nearest, first, 1), last), args[2])
    raise ValueError(f"Unknown distribution {kind}.")


def _log_uniform(generator: random.Random, lower: float, upper: float) -> float:
    return min(max(math.exp(generator.uniform(math.log(lower), math.log(upper))), lower), upper)


def _times(count: int, q: float) -> float:
    """3 times 0.1 as 0.3, not 0.30000000000000004."""
    return float(count * Decimal(repr(q)))

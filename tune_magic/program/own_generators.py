"""The random generators that a `sample_from` function brings with it from the notebook.

Each trial has a copy of them, all in the same state, and so every trial would draw the same value.
"""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tune_magic.program.reachable import reachable
from tune_magic.registry.generators import GENERATORS
from tune_magic.serialization.reducers.rebuild import global_generator


@contextmanager
def reseeded(function: Any, seed_for: Callable[[int], int]) -> Iterator[None]:
    """Meanwhile, each generator that `function` can reach is seeded by its number. Afterwards each is as it was."""
    with ExitStack() as undo:
        reseed(reachable([function]), seed_for, undo)
        yield


def reseed(items: Iterable[Any], seed_for: Callable[[int], int], undo: ExitStack | None = None) -> int:
    """Seed each generator among the items by its number, and count them. `undo` can put their states back."""
    import numpy.random

    undo = undo or ExitStack()
    libraries = [(sys.modules[name], support) for name, support in GENERATORS.imported().items()]
    bits = numpy.random.get_bit_generator()  # type: ignore[attr-defined]
    shared = {id(global_generator("random")), id(global_generator("numpy")), id(bits)}  # `generators.seed` seeds these.
    kinds = random.Random, numpy.random.RandomState, numpy.random.BitGenerator
    found = []
    for item in items:
        support = next((support for module, support in libraries if support.is_separate(module, item)), None)
        if support or (issubclass(type(item), kinds) and id(item) not in shared):
            found.append((item, support))
    for number, (generator, support) in enumerate(found):
        seed = seed_for(number)
        if support:
            undo.callback(support.reseed(generator, seed))
        elif isinstance(generator, random.SystemRandom):
            continue
        elif isinstance(generator, random.Random):
            undo.callback(generator.setstate, generator.getstate())
            generator.seed(seed)
        elif isinstance(generator, numpy.random.BitGenerator):  # The state of a `Generator` or a `RandomState`.
            undo.callback(setattr, generator, "state", generator.state)
            generator.state = type(generator)(seed).state
        else:  # A `RandomState` also keeps a spare normal value.
            undo.callback(generator.set_state, state := generator.get_state(legacy=False))
            generator.set_state({**state, "has_gauss": 0})
    return len(found)

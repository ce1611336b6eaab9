"""In a replicate, each seed that the code fixes is mixed with the replicate's own.

The same seed always gives the same mixed one, so code that seeds twice to get the same numbers still gets them.
"""

import functools
import inspect
import numbers
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from tune_magic.model.digests import seed_from
from tune_magic.program import generators
from tune_magic.program.local_modules.modules import is_installed
from tune_magic.serialization.reducers.rebuild import global_generator

_MOST_NAMED = 6


@dataclass
class _Mixing:
    seed: int | None = None
    """None outside a replicate, and while one loads the notebook's code and data."""
    replaced: dict[str, None] = field(default_factory=dict)
    """The calls and parameters whose seeds have been replaced, in order."""


_state = _Mixing()


def begin(seed: int) -> None:
    _state.seed = seed


def note(what: str) -> None:
    _state.replaced[what] = None


def remark() -> str | None:
    """One line on what has been replaced, if anything has."""
    if not _state.replaced:
        return None
    return (
        f"Replicates change the seeds that the code fixes: {', '.join([*_state.replaced][:_MOST_NAMED])}. "
        "To keep a split or a data set fixed, make it in an earlier cell. --keep-seeds leaves every seed as it is."
    )


def mixed(seed: Any, what: str) -> Any:
    """A seed of 31 bits, which every library takes. Anything that is no fixed seed comes back as it is."""
    is_list = isinstance(seed, list | tuple) and seed and all(isinstance(each, numbers.Integral) for each in seed)
    if _state.seed is None or generators.is_importing() or not (is_list or isinstance(seed, numbers.Integral | str)):
        return seed
    note(what)
    plain = [*map(int, seed)] if is_list else seed if isinstance(seed, str) else int(seed)
    return seed_from(f"{_state.seed}/{plain!r}") >> 1


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("tune_magic.")


def is_users(frame: FrameType) -> bool:
    name, file = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")
    return name == "__main__" or bool(file and not is_ours(frame) and not is_installed(file))


def mixing(function: Callable[..., Any], what: str, for_libraries: bool) -> Callable[..., Any]:
    """A function whose first argument is a seed, with that mixed. Seeding a global generator is `for_libraries` too.

    A library that makes a generator of its own may do so to split the data, so that is left alone.
    """
    try:
        name = next(iter(inspect.signature(function).parameters))
    except (ValueError, StopIteration):
        name = "seed"

    @functools.wraps(function)
    def seed(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1)
        if not is_ours(caller) if for_libraries else is_users(caller):
            arguments = (*(mixed(first, what) for first in arguments[:1]), *arguments[1:])
            options = {key: mixed(value, what) if key == name else value for key, value in options.items()}
        return function(*arguments, **options)

    return seed


def install() -> None:
    """Have `random.seed(42)` and `random.Random(42)` follow `begin`."""
    seed_python, shared = random.Random.seed, global_generator("random")

    @functools.wraps(seed_python)
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__") == "random":
            caller = caller.f_back
        if self is shared and not is_ours(caller):
            a = mixed(a, "random.seed")
        elif is_users(caller):
            a = mixed(a, "random.Random")
        seed_python(self, a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    random.seed = shared.seed

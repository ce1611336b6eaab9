"""Mixing a replicate's seed into those that the code gives NumPy. See `program/reseeding/mixing.py`."""

import sys
from typing import Any

import numpy.random

from tune_magic.program.reseeding import mixing


class _SeedMixer(type):
    """A compiled class cannot be patched. So the user's code gets a stand-in, whose instances are the real class's."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if cls.__module__ != __name__:  # The user's own subclass.
            return super().__call__(*arguments, **options)
        what = f"numpy.random.{cls.__name__}"
        arguments = (*(mixing.mixed(first, what) for first in arguments[:1]), *arguments[1:])
        options |= {name: mixing.mixed(options[name], what) for name in ("seed", "entropy") if name in options}
        return cls.__mro__[1](*arguments, **options)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.__mro__[1]) if cls.__module__ == __name__ else super().__instancecheck__(value)


class RandomState(numpy.random.RandomState, metaclass=_SeedMixer): ...


class SeedSequence(numpy.random.SeedSequence, metaclass=_SeedMixer): ...  # type: ignore[metaclass]


class PCG64(numpy.random.PCG64, metaclass=_SeedMixer): ...  # type: ignore[metaclass]


class MT19937(numpy.random.MT19937, metaclass=_SeedMixer): ...  # type: ignore[metaclass]


def install() -> None:
    seed = mixing.mixing(numpy.random.seed, "numpy.random.seed", for_libraries=True)
    default_rng = mixing.mixing(numpy.random.default_rng, "numpy.random.default_rng", for_libraries=False)
    for replacement in (seed, default_rng):  # Pickles name a function by the module that defines it.
        for module in {numpy.random, sys.modules[replacement.__module__]}:
            setattr(module, replacement.__name__, replacement)
    numpy.random.mtrand.seed = seed
    stand_ins = {cls.__name__: cls for cls in (RandomState, SeedSequence, PCG64, MT19937)}

    def look_up(name: str) -> type:
        if name not in stand_ins:
            raise AttributeError(f"module 'numpy.random' has no attribute {name!r}")
        return stand_ins[name] if mixing.is_users(sys._getframe(1)) else stand_ins[name].__mro__[1]

    for name in stand_ins:
        delattr(numpy.random, name)
    vars(numpy.random)["__getattr__"] = look_up

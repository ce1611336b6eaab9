"""Seeding, saving and restoring a trial's random generators.

That covers the global generators of Python, NumPy and the integrations, and any generator that is made without a seed.
"""

import functools
import os
import random
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from tune_magic.model.digests import digest_text
from tune_magic.registry.generators import GENERATORS, GeneratorSupport
from tune_magic.serialization.reducers.rebuild import global_generator


@dataclass
class _Seeding:
    """What this process's generators are seeded from."""

    seed: int | None = None
    restored: dict[str, Any] = field(default_factory=dict)
    """By library, the generators' state from a checkpoint. It is kept for a library that is imported later."""
    seeds_given: Counter[str] = field(default_factory=Counter)
    """How many generators each module has made without a seed. One library's therefore do not shift another's."""
    splitters: list[tuple[Any, Any]] = field(default_factory=list)
    """The notebook's splitters that shuffle and have no seed, each with the generator that it is given."""
    seeded_by_trial: bool = False
    """Whether the trial's code has called `numpy.random.seed`, which those splitters then follow."""


_state = _Seeding()
_thread = threading.local()
_of_libraries: "weakref.WeakKeyDictionary[random.Random, str]" = weakref.WeakKeyDictionary()
"""The generators that libraries made as they were imported, with the module that made each."""
_FORKS = "<fork>"


def seed(value: int) -> None:
    """Seed the global generators. Those of a library that is not loaded yet are seeded when it is imported."""
    random.seed(value)
    global_generator("numpy").seed(value)  # Not `numpy.random.seed`, which `install` watches for the trial's own calls.
    _state.seed, _state.restored, _state.seeds_given = value, {}, Counter()
    for generator, module in _of_libraries.items():
        random.Random.seed(generator, f"{value}/{module}")
    _prepare_libraries()


def seed_splitters(splitters: Iterable[Any], value: int) -> None:
    """Give each splitter a generator that is the same in all trials, as scores on different folds do not compare.

    Each call of `split` still shuffles anew.
    """
    import numpy.random

    _state.splitters = [(each, numpy.random.RandomState([value, index])) for index, each in enumerate(splitters)]
    _point_splitters(at_global=False)


def _point_splitters(at_global: bool) -> None:
    _state.seeded_by_trial = at_global
    for splitter, generator in _state.splitters:
        if splitter.random_state is None or splitter.random_state is generator:
            splitter.random_state = None if at_global else generator


@functools.cache
def _libraries() -> list[tuple[str, str, GeneratorSupport]]:
    """The integrations' generators, each after its key in a checkpoint and the name of its module."""
    return [(module.partition(".")[0], module, GENERATORS[module]) for module in GENERATORS.libraries]


def _prepare_libraries() -> None:
    for key, name, support in _libraries():
        if module := sys.modules.get(name):
            if saved := _state.restored.get(key):
                support.set_state(module, saved)
            else:
                support.seed(module, _state.seed)


def capture() -> dict[str, Any]:
    import numpy.random

    state: dict[str, Any] = {
        "python": random.getstate(),
        "numpy": numpy.random.get_state(legacy=False),
        "unseeded": (_state.seed, dict(_state.seeds_given)),
        "seeded_by_trial": _state.seeded_by_trial,
    }
    for key, name, support in _libraries():
        module = sys.modules.get(name)
        if saved := support.get_state(module) if module else _state.restored.get(key):
            state[key] = saved
    return state


def restore(state: dict[str, Any]) -> None:
    import numpy.random

    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    _state.seed, given = state.get("unseeded", (_state.seed, {}))
    _state.restored, _state.seeds_given = {key: state.get(key) for key, *_ in _libraries()}, Counter(given)
    if state.get("seeded_by_trial", False) != _state.seeded_by_trial:
        _point_splitters(at_global=not _state.seeded_by_trial)
    _prepare_libraries()


@contextmanager
def undisturbed() -> Iterator[None]:
    """Undo what an import draws from the generators, as a trial that finds the library preloaded sees no such draws."""
    before = None if _state.seed is None else capture()
    _thread.importing = True
    try:
        yield
    finally:
        _thread.importing = False
        if before:
            restore(before)


def is_importing() -> bool:
    """Whether this thread is importing a library."""
    return bool(getattr(_thread, "importing", False))


def _caller() -> str:
    frame = sys._getframe(2)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("random", "numpy.random")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def next_seed(module: str) -> int:
    """A seed of 128 bits for a generator that `module` makes, in place of the system's entropy."""
    _state.seeds_given[module] += 1
    trial = None if is_importing() else _state.seed
    return int(digest_text(f"{trial}/{module}/{_state.seeds_given[module]}"), 16)


def _after_fork() -> None:
    """Reseed a forked child, so that each of a data loader's workers, in each epoch, gets numbers of its own."""
    if _state.seed is not None:
        _state.seed = next_seed(_FORKS) % 2**32
        random.seed(_state.seed)  # Python has just seeded it from the system's entropy.


@functools.cache
def install() -> None:
    """From now on `numpy.random.default_rng()`, `random.Random()` and their relatives follow `seed`."""
    _libraries()  # Load them now: `undisturbed` needs them during every import, which would include their own.
    for holder, name, replacement in _replacements():
        setattr(holder, name, replacement)
    random.seed = global_generator("random").seed
    os.register_at_fork(after_in_parent=lambda: _state.seeds_given.update([_FORKS]), after_in_child=_after_fork)


@contextmanager
def as_in_trial(splitters: Iterable[Any], modules_seed: int) -> Iterator[None]:
    """For the kernel: `install` and `seed_splitters`, undone afterwards. The global generators stay where they get."""
    with ExitStack() as stack:
        for holder, name, replacement in _replacements():
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, replacement)
        stack.callback(vars(_state).update, vars(_Seeding()))
        seed_splitters(splitters, random.Random(modules_seed).getrandbits(32))
        stack.callback(_point_splitters, at_global=True)
        yield


def _replacements() -> list[tuple[Any, str, Any]]:
    """The functions that give a generator the system's entropy, by holder and name, each with one that does not."""
    import numpy.random.bit_generator

    seed_python, seed_numpy = random.Random.seed, numpy.random.seed

    @functools.wraps(seed_numpy)
    def seed_global(seed: Any = None) -> None:
        seed_numpy(seed)
        if seed is not None:
            _point_splitters(at_global=True)

    def seeded(self: random.Random, a: Any = None, version: int = 2) -> None:
        # The standard library's generators, such as tempfile's, make names that must differ between runs.
        if a is None and (module := _caller()).partition(".")[0] not in sys.stdlib_module_names:
            if is_importing():
                a, _of_libraries[self] = f"{_state.seed}/{module}", module
            else:
                a = next_seed(module)
        seed_python(self, a, version)

    return [
        (random.Random, "seed", seeded),
        (numpy.random, "seed", seed_global),
        (numpy.random.mtrand, "seed", seed_global),
        (numpy.random.bit_generator, "randbits", lambda bits: next_seed(_caller())),
    ]

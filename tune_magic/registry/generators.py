"""What an integration tells a trial about its library's random generators."""

from collections.abc import Callable
from typing import Any

from tune_magic.registry import Registry


class GeneratorSupport:
    """Seeds, saves and restores a library's generators. `module` is the imported module that it is registered for."""

    def seed(self, module: Any, seed: int | None) -> None:
        """Seed the global generators."""
        raise NotImplementedError

    def get_state(self, module: Any) -> Any:
        """The global generators' state as plain data, so that a checkpoint loads without importing the library."""
        raise NotImplementedError

    def set_state(self, module: Any, state: Any) -> None:
        raise NotImplementedError

    def global_generator(self, module: Any) -> Any:
        """The object that the library's functions draw from, if there is one."""

    def is_separate(self, module: Any, value: Any) -> bool:
        """Whether `value` is one of the library's generators, other than the global one."""
        return False

    def reseed(self, generator: Any, seed: int) -> Callable[[], object]:
        """Seed a separate generator, and return a function that puts its state back."""
        raise NotImplementedError


GENERATORS: Registry[GeneratorSupport] = Registry()
"""By the module that holds the generators. Checkpoints store their state under that module's top-level package."""
RESEEDING: Registry[Callable[[], None]] = Registry()
"""Each has the seeds that code gives a module mixed with a replicate's. A replicate calls it after the import."""

"""What an integration tells the pickler and the fingerprints about its library's objects."""

from collections.abc import Callable, Set
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tune_magic.registry import Registry
from tune_magic.registry.state import StateAdapter

if TYPE_CHECKING:
    from tune_magic.serialization.pickler import Pickler


class ObjectSupport:
    """Asked about each object whose class, or a base of it, is the library's. Override what the library needs.

    The `reduce` methods return what `__reduce__` would, or None to leave the object to the general rules.
    Every function of ours that such a reduction names needs a row in `serialization/stored_names.py`.
    """

    noise: Set[str] = frozenset()
    """Attributes that fingerprints ignore: addresses, wall-clock times, and caches that merely reading fills in."""
    private_state: Set[str] = frozenset()
    """Private attributes to store when they are set, although the library's own pickling drops them."""
    drops_only_handles = False
    """Whether all that the library's own pickling drops is tied to this process, and so must stay behind."""
    has_text_buffers = False
    """Whether the library's buffers can hold text, and so must be searched for secrets."""

    def reduce(self, value: Any, pickler: "Pickler") -> Any:
        """May also return NotImplemented, to have pickle store the instance with none of our rules."""

    def reduce_function(self, function: FunctionType) -> Any:
        """For a function whose globals are the library's, and that cannot be stored by name."""

    def reduce_class(self, cls: type) -> Any:
        """For a class whose metaclass is the library's."""

    def reduce_secret(self, value: Any, holds_secret: Callable[[Any], bool]) -> Any:
        """For an object that keeps a secret in a buffer: a reduction to separate strings, which can be masked."""

    def reduce_for_export(self, value: Any, pickler: Any) -> Any:
        """For an object of an exported model that the library cannot pickle. Functions of ours go by value."""

    def prepare_for_export(self, model: Any) -> str | None:
        """Make a loaded copy of a model ready for use. Returns a sentence on what was changed, if anything."""
        return None

    def needs_of_export(self) -> tuple[dict[str, str], list[str]]:
        """The environment variables and the further packages that loading the library's objects takes."""
        return {}, []

    def canonical(self, value: Any) -> Any:
        """The object to fingerprint in place of `value`, which must not be changed."""
        return value

    def without_noise(self, state: Any, kind: type) -> Any:
        """The pickled state of an instance of `kind`, less any noise that is not a whole attribute."""
        return state

    def state_adapter(self, cls: type) -> StateAdapter | None:
        """How a resume restores instances of `cls`. None leaves them to the general rules."""
        return None

    def array_types(self) -> tuple[type, ...]:
        """The library's array classes. Their instances have a `shape` and an `itemsize`."""
        return ()


OBJECTS: Registry[ObjectSupport] = Registry()
"""By the library's top-level package."""
GENERATED_PREFIXES: list[str] = []
"""How the names begin that a library adds to the user's globals. They are neither stored nor fingerprinted."""


def support_in(*modules: object) -> tuple[ObjectSupport, ...]:
    """The support for the libraries that the modules with these names belong to."""
    packages = dict.fromkeys(str(module).partition(".")[0] for module in modules)
    known = OBJECTS.libraries
    return tuple(OBJECTS[package] for package in packages if package in known)


def support_for(kind: type) -> tuple[ObjectSupport, ...]:
    """The support that is asked about instances of `kind`, with the most derived class's library first."""
    return support_in(*(getattr(base, "__module__", None) for base in kind.__mro__))

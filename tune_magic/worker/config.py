"""From a stored draw to the config that a trial sees."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tune_magic.core import plain
from tune_magic.core.errors import TuneError
from tune_magic.core.plain import Opaque, Slot
from tune_magic.core.space import Draw, Space
from tune_magic.worker import generators


def materialise(value: Any, objects: Mapping[str, Any]) -> Any:
    """A fresh copy of `value` with real objects in it. One that `sample_from` made is not stored, and stays a label."""
    return plain.replace_leaves(value, lambda leaf: objects.get(leaf.key, leaf) if isinstance(leaf, Opaque) else leaf)


class Values:
    """A trial's hyperparameters by name. Those from `sample_from` are computed when first asked for."""

    def __init__(self, space: Space, draw: Draw, objects: Mapping[str, Any], seed_for: Callable[[str], int]) -> None:
        self._space, self._draw, self._objects, self._seed_for = space, draw, objects, seed_for
        self._functions = {p.name: p.args[0] for p in space.parameters if p.kind == "sample_from"}
        self._values: dict[str, Any] = {}
        self._computing: list[str] = []
        self.computed: Draw = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            is_stored = name in self._draw and not (name in self._functions and isinstance(self._draw[name], Opaque))
            self._values[name] = materialise(self._draw[name], self._objects) if is_stored else self._compute(name)
        return self._values[name]

    def _compute(self, name: str) -> Any:
        if name in self._computing:
            raise TuneError(f"These sample_from functions need each other: {' → '.join([*self._computing, name])}.")
        self._computing.append(name)
        function = self._objects[self._functions[name].key]
        outer = generators.capture() if self._computing[:-1] else None
        generators.seed(self._seed_for(name))
        takes_none = getattr(getattr(function, "__code__", None), "co_argcount", 1) == 0
        value = function() if takes_none else function(_LazyConfig(self, self._space.template))
        if outer:
            generators.restore(outer)
        self._computing.pop()
        is_plain = plain.is_plain(value)
        self.computed[name] = (
            plain.replace_leaves(value, plain.unwrap_scalar) if is_plain else Opaque("", plain.label(value))
        )
        return materialise(self.computed[name], {}) if is_plain else value

    def fill(self, template: Any) -> Any:
        return plain.replace_leaves(
            template, lambda leaf: self[leaf.name] if isinstance(leaf, Slot) else materialise(leaf, self._objects)
        )


class _LazyConfig(Mapping[Any, Any]):
    """What a `sample_from` function gets. It answers to `config["a"]`, and to Ray Tune's older `spec.config.a`."""

    def __init__(self, values: Values, template: dict[Any, Any]) -> None:
        self.__values, self.__template = values, template

    def __getitem__(self, key: Any) -> Any:
        if key == "config" and key not in self.__template:
            return self
        item = self.__template[key]
        return _LazyConfig(self.__values, item) if isinstance(item, dict) else self.__values.fill(item)

    def __getattr__(self, name: str) -> Any:
        if name != "config" and name not in self.__template:
            raise AttributeError(f"The config has no {name}; it has {', '.join(map(str, self.__template))}.")
        return self[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.__template)

    def __len__(self) -> int:
        return len(self.__template)


class Drawn:
    """The cell's view of its hyperparameters, which notices the conditional ones that it reaches."""

    def __init__(self, values: dict[str, Any], conditional: set[str], on_reach: Callable[[str], None]) -> None:
        self._values, self._unreached, self._on_reach = values, conditional, on_reach

    def __getitem__(self, name: str) -> Any:
        if name in self._unreached:
            self._unreached.discard(name)
            self._on_reach(name)
        value = self._values[name]
        # A literal makes a new list each time that its line runs, and so does what stands in its place.
        return materialise(value, {}) if plain.is_plain(value) else value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._values,)

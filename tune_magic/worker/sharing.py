"""Which variables hold the same mutable objects, as an optimizer holds its model's parameters."""

import enum
import gc
import logging
import types
from collections.abc import Iterable, Mapping
from typing import Any

_NOT_STATE = (type, types.ModuleType, types.FunctionType, types.CodeType, enum.Enum, logging.Logger)
_MOST_OBJECTS = 200_000


def _state_in(values: Iterable[Any], namespace: dict[str, Any]) -> dict[int, Any]:
    found: dict[int, Any] = {}
    seen = {id(namespace)}
    todo = list(values)
    for value in todo:
        if id(value) in seen or isinstance(value, _NOT_STATE):
            continue
        seen.add(id(value))
        is_array = type(value).__name__ == "ndarray"
        if is_array or isinstance(value, list | dict | set | bytearray) or type(value).__dictoffset__:
            found[id(value)] = value
        if len(todo) < _MOST_OBJECTS:
            todo += [value.base] if is_array else gc.get_referents(value)
    return found


def sharing_with(these: Iterable[Any], others: Mapping[str, Any], namespace: dict[str, Any]) -> list[str]:
    """The names among `others` whose values have some mutable object in common with `these`."""
    state = _state_in(these, namespace) if others else {}
    return [name for name, value in others.items() if not state.keys().isdisjoint(_state_in([value], namespace))]

"""Configs as JSON. Tuples keep their type, and other objects appear as labels, so viewing needs no pickle."""

import re
from dataclasses import dataclass
from typing import Any

SCALARS = (type(None), bool, int, float, str)
_LABEL_WIDTH = 60


@dataclass(frozen=True)
class Opaque:
    """Stands for an object that is stored with the run's code, under `key`."""

    key: str
    label: str

    def __repr__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Slot:
    """The place in a config where the named hyperparameter goes."""

    name: str


def unwrap_scalar(value: Any) -> Any:
    """A NumPy number or string as its Python counterpart; anything else as it is."""
    kind = type(value)
    if kind.__module__ == "numpy" and kind.__name__.startswith(("bool", "int", "uint", "float", "str")):
        return value.item()
    return value


def is_plain(value: Any, scalars: tuple[type, ...] = SCALARS, containers: tuple[type, ...] = (list, tuple)) -> bool:
    """Whether `value` is a scalar, or a small nest of built-in containers holding only scalars."""
    room, todo = 1_000, [value]
    while todo:
        item = unwrap_scalar(todo.pop())
        if type(item) is dict or type(item) in containers:
            room -= len(item)
            if room < 0:
                return False
            todo.extend(item)
            if type(item) is dict:
                todo.extend(item.values())
        elif type(item) not in scalars:
            return False
    return True


def label(value: Any) -> str:
    """A short name for any object, the same in every process."""
    name = getattr(value, "__name__", None)
    if isinstance(name, str):
        return name
    text = " ".join(re.sub(r"( object)? at 0x[0-9a-fA-F]+|__main__\.", "", repr(value)).split())
    return text if len(text) <= _LABEL_WIDTH else text[: _LABEL_WIDTH - 1] + "…"


def encode(value: Any) -> Any:
    """`value` in a form that `json` writes and `decode` reads back exactly."""
    value = unwrap_scalar(value)
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"$": "tuple", "of": [encode(item) for item in value]}
    if isinstance(value, dict):
        if "$" not in value and all(type(key) is str for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$": "dict", "of": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, Opaque):
        return {"$": "object", "of": [value.key, value.label]}
    if isinstance(value, Slot):
        return {"$": "slot", "of": [value.name]}
    return value


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: decode(item) for key, item in data.items()}
    items = decode(data["of"])
    match data["$"]:
        case "tuple":
            return tuple(items)
        case "dict":
            return dict(items)
        case "object":
            return Opaque(*items)
        case _:
            return Slot(*items)


def replace_leaves(value: Any, replace: Any) -> Any:
    """A copy of a nest of dictionaries, lists and tuples, with `replace` applied to each leaf."""
    if type(value) is dict:
        return {key: replace_leaves(item, replace) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(replace_leaves(item, replace) for item in value)
    return replace(value)

"""The values that a refit puts in place of a run's own, as they are stored, and putting them there in a trial."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

Kind = Literal["variable", "config", "argument", "global"]
"""A notebook variable; a constant of the space; an argument of the trainable's; or a global of its local module."""


class RefitRecord(TypedDict):
    """What a refit adds to the stored code of the trial that it trains again."""

    experiment: str
    run: int
    trial: int
    archive: str
    """The digest of a stored program whose objects are the new values, by name."""
    kinds: dict[str, Kind]
    module: str


def unwrapped(trainable: Any) -> Any:
    """The function inside the class that gives it its resources, or else the trainable itself."""
    is_sized = isinstance(trainable, type) and any(base.__name__ == "SizedFunction" for base in trainable.__mro__)
    return trainable.function if is_sized else trainable


def bound_arguments(trainable: Any) -> dict[str, Any] | None:
    """The dictionary in which a wrapper of ours keeps further arguments for the user's code, if it is one."""
    read = getattr(unwrapped(trainable), "__tune_arguments__", None)
    return read() if read else None


def apply(record: RefitRecord, values: Mapping[str, Any], namespace: dict[str, Any], entry: dict[str, Any]) -> None:
    """`namespace` and `entry` are the trial's, with the run's own values loaded."""
    for name, kind in record["kinds"].items():
        if kind == "variable":
            namespace[name] = values[name]
        elif kind == "config":
            entry["objects"][name] = values[name]
        elif kind == "global":
            setattr(importlib.import_module(record["module"]), name, values[name])
        elif (arguments := bound_arguments(entry["trainable"])) is not None:
            arguments[name] = values[name]
        else:
            entry["trainable"] = functools.partial(entry["trainable"], **{name: values[name]})

"""Taking `with_parameters` and `with_resources` apart.

The first keeps its data in one cluster's object store, under keys that hold a memory address. The second hides a
request in the code, where changing it would look like an edit.
"""

import copy
import inspect
import types
from dataclasses import dataclass, field
from typing import Any

import ray

from tune_magic.compat.private import private, unsupported_ray
from tune_magic.core.errors import DeclarationError

_FETCH_SECONDS = 120


@dataclass
class Unwrapped:
    trainable: Any
    parameters: dict[str, Any] = field(default_factory=dict)
    resources: Any = None
    """A factory of Ray's, or a function from a config to one."""


def unwrap(trainable: Any) -> Unwrapped:
    found = Unwrapped(trainable)
    while (inner := _peel(found)) is not found.trainable:
        found.trainable = inner
    return found


def _peel(found: Unwrapped) -> Any:
    """What lies under the outermost wrapper, whose arguments go into `found`."""
    outer = found.trainable
    is_class = isinstance(outer, type)
    if not is_class and (asked := getattr(outer, "__dict__", {}).get("_resources")) is not None:
        found.resources = found.resources or asked
    maker = _made_by(outer)
    if maker == "with_parameters":
        closure = _closure(vars(outer).get("setup") if is_class else outer, "parameter_registry", "prefix", "keys")
        for key in sorted(closure["keys"]):
            found.parameters.setdefault(key, _fetch(closure["parameter_registry"], closure["prefix"], key))
    elif maker == "with_resources" and is_class:
        asked = _closure(private(vars(outer).get("default_resource_request"), "__func__"), "pgf")["pgf"]
        found.resources = found.resources or asked
    if maker:
        return outer.__bases__[0] if is_class else _closure(outer, "trainable")["trainable"]
    return outer if is_class or found.resources is None else _without_resources(outer)


def _made_by(trainable: Any) -> str | None:
    """A decorator copies the names of the function that it wraps, so those of its code are used."""
    if isinstance(trainable, types.FunctionType):
        module, name = trainable.__globals__.get("__name__"), trainable.__code__.co_qualname
    elif isinstance(trainable, type):
        module, name = trainable.__module__, trainable.__qualname__
    else:
        return None
    maker = name.partition(".<locals>")[0]
    return maker if str(module).startswith("ray.") and maker in ("with_parameters", "with_resources") else None


def _closure(function: Any, *names: str) -> dict[str, Any]:
    held = dict(inspect.getclosurevars(function).nonlocals) if inspect.isfunction(function) else {}
    for name in names:
        if name not in held:
            raise DeclarationError(unsupported_ray(f"its with_parameters or with_resources keeps no {name}"))
    return held


def _fetch(registry: Any, prefix: str, key: str) -> Any:
    waiting = private(registry, "to_flush")
    value = waiting[prefix + key] if prefix + key in waiting else private(registry, "references")[prefix + key]
    if type(value).__name__ not in ("ObjectRef", "ClientObjectRef"):
        return value
    gone = DeclarationError(
        f"with_parameters put {key} in a Ray cluster that this process has since left. "
        "Call with_parameters again, with the data itself."
    )
    if not ray.is_initialized():  # Asking for it would start a new cluster in this process.
        raise gone
    try:
        return ray.get(value, timeout=_FETCH_SECONDS)
    except (ray.exceptions.RayError, ValueError):
        raise gone from None


def _without_resources(function: Any) -> Any:
    """`with_resources` marks the user's own function. One that is stored by name leaves that mark behind anyway."""
    if "_resources" not in getattr(function, "__dict__", {}) or isinstance(function, types.MethodType):
        return function
    if not isinstance(function, types.FunctionType):
        bare = copy.copy(function)
    elif function.__module__ != "__main__" and "<" not in function.__qualname__:
        return function
    else:
        parts = function.__name__, function.__defaults__, function.__closure__
        bare = types.FunctionType(function.__code__, function.__globals__, *parts)
        bare.__kwdefaults__, bare.__qualname__ = function.__kwdefaults__, function.__qualname__
    bare.__dict__ = {name: value for name, value in vars(function).items() if name != "_resources"}
    return bare

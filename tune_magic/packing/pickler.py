"""cloudpickle, taught about notebooks: one namespace for all functions, and nothing saved as a lookalike."""

import functools
import gc
import io
import marshal
import os
import pathlib
import pickle
import random
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from tune_magic.packing import rebuild
from tune_magic.packing.tensors import reduce_torch
from tune_magic.packing.views import Views

_NAMESPACE = type("Namespace", (), {})()
_CACHED = type(functools.cache(len))
_PATHS = (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
_DICT_VIEWS = {type(getattr({}, method)()): method for method in ("keys", "values", "items")}
_TYPE_ALIAS = getattr(typing, "TypeAliasType", None)
_STARS = {typing.TypeVar: "", typing.TypeVarTuple: "*", typing.ParamSpec: "**"}
_PARTS_OF_A_SPEC = {typing.ParamSpecArgs: "args", typing.ParamSpecKwargs: "kwargs"}
_RAY_HANDLES = {"ObjectRef", "ActorHandle", "PlacementGroup", "ClientObjectRef", "ClientActorHandle"}


@dataclass(frozen=True)
class Scope:
    """Where the objects being pickled live."""

    namespaces: Sequence[dict[str, Any]] = ()
    """Functions with one of these as their globals are bound, on loading, to the namespace being filled."""
    definitions: Mapping[int, str] = field(default_factory=dict)
    """Names, by `id`, of the functions and classes to store by name alone."""

    def shares_globals(self, function: types.FunctionType) -> bool:
        return any(function.__globals__ is namespace for namespace in self.namespaces)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, scope: Scope, on_buffer: Callable[[Any], None], views: Views | None = None) -> None:
        super().__init__(file, protocol=5, buffer_callback=on_buffer)
        self.used_namespace = False
        self._scope, self._views = scope, views
        self._torch = sys.modules.get("torch")
        self._array_type = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._known: dict[int, Any] = {id(_NAMESPACE): (rebuild.namespace, ())}
        # `from random import gauss` binds a method of the global generator, which must not become a copy.
        for library, module in (("random", random), ("numpy", sys.modules.get("numpy.random")), ("torch", self._torch)):
            if module is not None:
                self._known[id(rebuild.global_generator(library))] = rebuild.global_generator, (library,)
        for stream in ("stdout", "stderr"):
            self._known[id(getattr(sys, stream))] = rebuild.standard_stream, (stream,)
        # A copy of the environment would put secrets in the store.
        self._known[id(os.environ)] = rebuild.environment, ()
        self._cells: dict[int, tuple[types.CellType, types.CellType]] = {}
        for key, name in scope.definitions.items():
            self._known[key] = rebuild.definition, (name,)

    def reducer_override(self, value: Any) -> Any:
        if known := self._known.get(id(value)):
            self.used_namespace |= known[0] in (rebuild.namespace, rebuild.definition)
            return known
        kind = type(value)
        if kind is self._array_type:
            return self._views.reduce(value) if self._views else NotImplemented
        if kind is types.FunctionType:
            return self._reduce_function(value)
        if kind is types.CodeType:  # cloudpickle would drop the file name, which tracebacks need.
            python = tuple(sys.version_info[:2])
            return rebuild.code, (marshal.dumps(value), python, value.co_qualname, len(value.co_freevars))
        if issubclass(kind, type):
            return self._reduce_class(value)
        if kind in _PATHS:
            return rebuild.path, (kind.__name__, str(value))
        # These three would be stored by name, and no worker has the notebook's names.
        if kind is _TYPE_ALIAS and value.__module__ == "__main__":
            return _reduce_type_alias(value)
        if kind in (typing.ParamSpec, typing.TypeVarTuple):
            return kind, (value.__name__,)
        if kind in _PARTS_OF_A_SPEC:
            return getattr, (value.__origin__, _PARTS_OF_A_SPEC[kind])
        if kind in _DICT_VIEWS:  # cloudpickle would store a copy, which no longer follows its dictionary.
            return getattr(dict, _DICT_VIEWS[kind]), tuple(gc.get_referents(value))
        if kind is _CACHED and value.__module__ == "__main__":
            return rebuild.cached, (value.__wrapped__, *value.cache_parameters().values())
        if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO):
            # cloudpickle would store the text of a file that is open for reading.
            raise pickle.PicklingError("a file object cannot be pickled")
        module = str(kind.__module__)
        if kind.__name__ in _RAY_HANDLES and module.startswith("ray"):
            raise pickle.PicklingError(f"a Ray {kind.__name__} does not outlive its cluster")
        if kind.__name__ == "_ParameterRegistry" and module.startswith("ray"):
            raise pickle.PicklingError("Ray Tune's with_parameters works only as the outermost wrapper of a trainable")
        if self._views and self._array_type and module.startswith(("pandas.core.internals", "pandas.core.indexes")):
            reduced = value.__reduce_ex__(5)
            self._views.keep_apart(reduced, self._array_type)
            return reduced
        if hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__") and self._is_ordinary(kind):
            return _reduce_forwarder(value)
        return reduce_torch(self._torch, value) if self._torch else NotImplemented

    def _is_ordinary(self, kind: type) -> bool:
        return kind not in self.dispatch_table and not issubclass(kind, types.ModuleType)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        reduced = super().reducer_override(function)
        if reduced is NotImplemented:
            return reduced
        make, (code, scope, *others, _), (attributes, slots), *rest = reduced
        # cloudpickle gives each function cells of its own, which would part closures that share a `nonlocal`.
        cells = tuple(self._cells.setdefault(id(c), (c, types.CellType()))[1] for c in function.__closure__ or ())
        if self._scope.shares_globals(function):
            scope, slots = _NAMESPACE, {**slots, "__globals__": {}}
        return make, (code, scope, *others, cells or None), (attributes, slots), *rest

    def _reduce_class(self, cls: type) -> Any:
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or not reduced[0].__name__.startswith("_make_skeleton"):
            return reduced
        # With its tracking id, a warm worker would hand one trial the class that another had changed.
        make, (*args, _, extra), *rest = reduced
        return make, (*args, None, extra), *rest


def _reduce_type_alias(alias: Any) -> Any:
    """What a `type` statement made. Its value follows it, as that may mention the alias."""
    parameters = ", ".join(_STARS[type(parameter)] + parameter.__name__ for parameter in alias.__type_params__)
    box: list[Any] = []
    arguments = alias.__name__, parameters, box
    return rebuild.type_alias, arguments, (box, alias.__value__), None, None, rebuild.fill_type_alias


def _reduce_forwarder(value: Any) -> Any:
    """pickle asks an empty object for `__setstate__`, and a wrapper's `__getattr__` then recurses for ever."""
    reduced = value.__reduce_ex__(5)
    if isinstance(reduced, str) or len(reduced) > 5:
        return reduced
    return *(*reduced, None, None, None)[:5], rebuild.set_state

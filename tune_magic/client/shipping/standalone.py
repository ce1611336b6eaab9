"""Pickling a model so that the standard `pickle` loads it where neither tune_magic nor the user's code is installed.

A library's objects are stored as the library stores them. The user's classes and functions go by value, through
cloudpickle, with the globals that they read. Those that only training reads are left out if they are data.
"""

import copyreg
import dis
import functools
import io
import itertools
import operator
import re
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from tune_magic.client.shipping.training_data import TrainingData
from tune_magic.model.errors import TuneError
from tune_magic.program.cell import PARAMS_VARIABLE
from tune_magic.program.reachable import is_users
from tune_magic.registry.objects import support_for
from tune_magic.serialization import bytecode, portable
from tune_magic.serialization.reducers import cloudpickle_internals, wrappers
from tune_magic.serialization.secrets import Secrets

_FOR_TRAINING = re.compile(
    r"__init__|(partial_)?fit(_.*)?|train(?!able).*|validat.*|evaluate.*|test.*|score|setup|prepare_data|configure_.*"
    r"|on_(train|validation|test|fit)_.*|.*_dataloader"
)
_DESCRIPTIONS = ("shape", "ndim", "dtype", "columns")
_OURS_BY_VALUE = ("tune_magic.integrations", "tune_magic.checkpoints.partial_copies")
"""Where the functions and classes of ours are that a model may need for loading, and that need nothing else of ours."""
_STAND_IN = """
def report(*metrics, **named): pass
def get_checkpoint(): pass
def steps(*bounds, **options): return bounds[0] if hasattr(bounds[0], "__iter__") else range(*bounds)
class Trainable: pass
"""
"""What takes the place of tune_magic in the user's code."""


def _is_ours(module: Any) -> bool:
    return str(module).partition(".")[0] == "tune_magic"


def _is_local(module: Any) -> bool:
    return isinstance(module, types.ModuleType) and module.__name__ != "__main__" and is_users(module)


class StandalonePickle:
    """A value's pickle, as `content`, and what was found while making it."""

    def __init__(self, value: Any, data: TrainingData, policy: str | None) -> None:
        """`policy` is `keep` or `drop`. With none, data is dropped as well, and the caller refuses if any was held."""
        self.data, self.keeps_data = data, policy == "keep"
        self.mentioned: set[str] = set()
        """The names in the code that is stored by value. A local module's other members are left out."""
        self.needed: set[int] | None = None
        """The functions that can be reached without training, by `id`. The first pass finds them."""
        self.stand_ins: dict[str, Any] = {"__name__": "tune"}
        exec(_STAND_IN, self.stand_ins)
        pickler = self._settled(value)
        if pickler.functions:
            self.needed = set(pickler.functions)
            pickler = self._settled(value)
        self.content, self.held_data, self.packages = pickler.file.getvalue(), pickler.held_data, pickler.packages
        self.has_code = pickler.has_code

    def _settled(self, value: Any) -> "_StandalonePickler":
        while True:  # What a module's members mention may be further members.
            pickler = _StandalonePickler(self)
            with _local_code_by_value():
                pickler.dump(value)
            if not pickler.left_out & self.mentioned:
                return pickler


@contextmanager
def _local_code_by_value() -> Iterator[None]:
    wanted = [module for module in list(sys.modules.values()) if _is_local_by_name(module)]
    wanted += [sys.modules[name] for name in _OURS_BY_VALUE if name in sys.modules]
    added = {module for module in wanted if module.__name__ not in cloudpickle.list_registry_pickle_by_value()}
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _is_local_by_name(module: Any) -> bool:
    is_source = type(module) is types.ModuleType and str(vars(module).get("__file__")).endswith(".py")
    return is_source and _is_local(module) and sys.modules.get(module.__name__) is module


class _StandalonePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, job: StandalonePickle) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=5)
        self._job, self._secrets = job, Secrets()
        self._reducers: dict[int, tuple[Any, Callable[[Any], Any]]] = {}
        self.functions: dict[int, Any] = {}
        self.left_out: set[str] = set()
        self.packages: set[str] = set()
        self.held_data: set[str] = set()
        self.has_code = False

    def set_reducer(self, value: Any, reducer: Callable[[Any], Any]) -> None:
        self._reducers[id(value)] = value, reducer

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, types.ModuleType):
            return self._reduce_module(value)
        if kind is portable.PortableFunction:
            return value.unwrapped()
        if kind is wrappers.CACHED and is_users(value.__wrapped__):
            return functools.lru_cache, (value.__wrapped__,)
        if kind is types.FunctionType or issubclass(kind, type):
            return self._reduce_definition(value)
        if kind is types.CodeType:
            self._job.mentioned.update(value.co_names, (item for item in value.co_consts if type(item) is str))
            self.packages |= {name.partition(".")[0] for name in bytecode.imports(value)}
        elif name := self._job.data.name_of(value):
            self.held_data.add(name)
            if not self._job.keeps_data:
                return _as(None)
        if id(value) in self._reducers:
            return self._reducers[id(value)][1](value)
        for library in support_for(kind):
            if (reduced := library.reduce_for_export(value, self)) is not None:
                return reduced
        if copyreg.dispatch_table.get(kind) is portable.reduce_instance:  # That would hide its class from us.
            return value.__reduce_ex__(5)
        return NotImplemented

    def _reduce_module(self, module: types.ModuleType) -> Any:
        if _is_ours(module.__name__):
            members = self._job.stand_ins
        elif portable.is_private(module) or _is_local(module):
            members = vars(module)
        else:
            self.packages.add(module.__name__.partition(".")[0])
            return NotImplemented
        self.has_code = True
        members = {name: item for name, item in members.items() if not name.startswith("__")}
        self.left_out |= members.keys() - self._job.mentioned
        kept = {name: self._screened(name, item) for name, item in members.items() if name in self._job.mentioned}
        return types.ModuleType, (module.__name__.replace("tune_magic", "tune"),), kept

    def _reduce_definition(self, value: Any) -> Any:
        module = str(value.__module__)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and _is_ours(module):
            if value.__name__ in self._job.stand_ins:
                return _as(self._job.stand_ins[value.__name__])
            raise TuneError(f"it holds tune_magic's {value.__qualname__}, which it would need in order to load")
        if reduced is NotImplemented:
            self.packages.add(module.partition(".")[0])
            return reduced
        self.has_code = True
        if not isinstance(value, type):
            self.functions[id(value)] = value
            self._screen_globals(value, cloudpickle_internals.globals_in(reduced))
            return reduced
        # With its tracking id, loading it in the notebook would replace the methods of the notebook's class.
        return cloudpickle_internals.untracked(reduced) if cloudpickle_internals.is_by_value(reduced) else reduced

    def _screen_globals(self, function: types.FunctionType, stored: dict[str, Any]) -> None:
        needed, code = self._job.needed, function.__code__
        is_training = "." in function.__qualname__ and bool(_FOR_TRAINING.fullmatch(function.__name__))
        is_training |= needed is not None and id(function) not in needed
        if is_training and needed is None:
            stored.clear()
        for name, value in list(stored.items()):
            if name == PARAMS_VARIABLE:
                drawn = {item for inner in bytecode.nested(code) for item in inner.co_consts if type(item) is str}
                values = value if type(value) is dict else {}
                kept = [key for key in values if key in drawn and not (is_training and _is_ours_too(values[key]))]
                stored[name] = {key: values[key] for key in kept}
            elif self._job.keeps_data or not self._job.data.name_of(value, name):
                stored[name] = self._screened(name, value)
            elif _is_only_described(code, name):
                stored[name] = _description(value)
            elif is_training:
                del stored[name]
            else:
                stored[name] = self._screened(name, value)

    def _screened(self, name: str, value: Any) -> Any:
        """A global as it is exported: with no secret, and with no data unless that was asked for."""
        if data := self._job.data.name_of(value, name):
            self.held_data.add(data)
            return value if self._job.keeps_data else _description(value)
        return self._secrets.mask_leaf(value, name)


def _description(data: Any) -> Any:
    """A stand-in for a global's data, with only its shape. Functions share their globals, and another may read that."""
    return types.SimpleNamespace(**{name: getattr(data, name) for name in _DESCRIPTIONS if hasattr(data, name)})


def _is_ours_too(value: Any) -> bool:
    return _is_ours(getattr(value, "__module__", None))


def _as(value: Any) -> Any:
    """A reduction that loads as `value`."""
    return operator.getitem, ([value], 0)


def _is_only_described(code: types.CodeType, name: str) -> bool:
    """Whether the code reads no more of this global than its shape, as in `X_train.shape[1]`."""
    for inner in bytecode.nested(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for step, after in itertools.pairwise(steps):
            is_read = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == name
            if is_read and not (after.opname == "LOAD_ATTR" and after.argval in _DESCRIPTIONS):
                return False
    return True

"""Ray Tune's functions and `Trainable` classes, as trainables of ours. Stored programs name the classes here."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

from ray import tune

from tune_magic.integrations.ray_tune import internals, resources, session
from tune_magic.integrations.ray_tune.options import UNNAMED_METRIC
from tune_magic.model.errors import DeclarationError
from tune_magic.model.settings.resources import Request
from tune_magic.worker.trial import api
from tune_magic.worker.trial.trainable import PARTS, SizedFunction, Trainable

_AUTOMATIC = frozenset({
    "config", "date", "timestamp", "pid", "hostname", "node_ip", "trial_id", "time_this_iter_s", "time_total_s",
    "time_since_restore", "iterations_since_restore", "timesteps_since_restore",
})  # fmt: skip
"""`train()` adds these to each result. They describe one attempt, and would differ after a resume."""


def name_of(trainable: Any) -> str:
    return str(getattr(trainable, "__name__", None) or getattr(getattr(trainable, "func", None), "__name__", "train"))


def _parts(trainable: Any, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The user's objects inside a wrapper of ours, each under the name that a message gives it."""
    own = {getattr(trainable, "__name__", "the trainable"): trainable}
    return own | {f"the parameter {name}": value for name, value in parameters.items()}


def _check_arguments(function: Any, name: str, *args: Any, **parameters: Any) -> None:
    try:
        inspect.signature(function).bind(*args, **parameters)
    except TypeError as error:
        wanted = ", ".join(["config", *parameters])
        raise DeclarationError(f"{name} must take ({wanted}), and does not: {error}.") from None
    except ValueError:
        pass  # Compiled functions may have no signature.


class Function:
    """A function with its parameters. As in Ray Tune, it may yield its results, and they may be bare numbers."""

    def __init__(self, function: Any, parameters: dict[str, Any]) -> None:
        self.__name__ = name_of(function)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise DeclarationError(f"{self.__name__} must be a plain function that calls tune.report, with no async.")
        _check_arguments(function, self.__name__, {}, **parameters)
        self._function, self._parameters = function, parameters
        setattr(self, PARTS, _parts(function, parameters))

    def __tune_arguments__(self) -> dict[str, Any]:
        return self._parameters

    def __call__(self, config: dict[Any, Any]) -> Any:
        returned = self._function(config, **self._parameters)
        if not inspect.isgenerator(returned):
            return _as_row(returned, _name_for_number)
        name = cache(_name_for_number)  # Or the second number would take the first for the trial's own report.
        for result in returned:
            if row := _as_row(result, name):
                session.BRIDGE.report(row)
        return None


def _name_for_number() -> str:
    """The metric that a bare number counts as: the objective, unless the trial has just reported that itself."""
    current = api.current_session("report")
    metric = current.orders.settings.metric
    return metric if metric and metric not in current.row else UNNAMED_METRIC


def _as_row(result: Any, name: Callable[[], str]) -> Any:
    if isinstance(result, numbers.Real):
        return {name(): result}
    return session.to_row(result, api.current_session("report")) if isinstance(result, Mapping) and result else None


class ClassTrainable(Trainable):
    """Drives an instance of a `ray.tune.Trainable`."""

    original: ClassVar[Any]
    parameters: ClassVar[dict[str, Any]]

    @classmethod
    def __tune_arguments__(cls) -> dict[str, Any]:
        return cls.parameters

    def setup(self, config: dict[Any, Any]) -> None:
        self._inner = internals.make_trainable(self.original, config, self.parameters, session.BRIDGE)

    def step(self) -> dict[str, Any]:
        result = {name: value for name, value in self._inner.train().items() if name not in _AUTOMATIC}
        if not result.get("done"):
            result.pop("done", None)
        return session.to_row(result, api.current_session("report"))

    def cleanup(self) -> None:
        self._inner.stop()


class ResumableClassTrainable(ClassTrainable):
    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        return self._inner.save_checkpoint(checkpoint_dir)

    def load_checkpoint(self, checkpoint: Any) -> None:
        internals.restore_trainable(self._inner, checkpoint, self.iteration, api.current_session("get_checkpoint").row)


def defines(cls: type, method: str) -> bool:
    return next(base for base in cls.__mro__ if method in vars(base)) is not tune.Trainable


def adapt_class(cls: Any, parameters: dict[str, Any]) -> type:
    """A `Trainable` of ours that drives Ray's class. Its resources are left to `with_request`."""
    internals.check_trainable()
    name = cls.__name__
    if not (defines(cls, "step") or defines(cls, "train")):
        raise DeclarationError(f"{name} needs a step() method, which trains for one iteration.")
    if defines(cls, "save_checkpoint") != defines(cls, "load_checkpoint"):
        raise DeclarationError(f"{name} needs both save_checkpoint and load_checkpoint, or neither.")
    _check_arguments(cls.setup, f"{name}.setup", None, {}, **parameters)
    base = ResumableClassTrainable if defines(cls, "save_checkpoint") else ClassTrainable
    members = {"original": cls, "parameters": parameters, PARTS: _parts(cls, parameters)}
    return type(name, (base,), {**members, "__module__": "__main__"})


class _Sized(Trainable):
    """Adds the request of `with_resources` to a trainable class."""

    request: ClassVar[Any]

    @classmethod
    def default_resource_request(cls, config: dict[Any, Any]) -> Request | None:
        asked = cls.request if isinstance(cls.request, Request) else cls.request(config)
        return None if asked is None else resources.from_ray(asked)


def with_request(trainable: Any, request: Any) -> type:
    """`trainable`, asking for `request`: one of ours, or a function from a config to one of Ray's."""
    parts = {**getattr(trainable, PARTS, _parts(trainable, {})), "the resource request": request}
    members = {"request": staticmethod(request), PARTS: parts, "__module__": "__main__"}
    if isinstance(trainable, type):
        return type(trainable.__name__, (_Sized, trainable), members)
    return type(trainable.__name__, (_Sized, SizedFunction), {**members, "function": staticmethod(trainable)})

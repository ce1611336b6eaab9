"""Pickling Keras' models. Its own way loads only the layers, losses and metrics that have been registered with it."""

import sys
import types
from typing import TYPE_CHECKING, Any

from tune_magic.integrations.keras import internals
from tune_magic.program.reachable import is_users, reachable
from tune_magic.registry.objects import ObjectSupport
from tune_magic.registry.state import Refused, StateAdapter

if TYPE_CHECKING:
    from tune_magic.serialization.pickler import Pickler


_ON_TENSORFLOW = Refused(
    "a Keras model on TensorFlow, which hides the state of its data pipelines. With KERAS_BACKEND=torch it can resume"
)


class KerasObjects(ObjectSupport):
    def state_adapter(self, cls: type) -> StateAdapter | None:
        keras = sys.modules["keras"]
        return _ON_TENSORFLOW if issubclass(cls, keras.Model) and keras.backend.backend() == "tensorflow" else None

    def reduce(self, value: Any, pickler: "Pickler") -> Any:
        """An object that holds code of the user's is stored as its attributes, and so is all of Keras' inside it."""
        if internals.is_tracked_container(value):
            kind = next(base for base in type(value).__mro__ if not base.__module__.startswith("keras"))
            return type(value), (kind(value),), vars(value)
        if not internals.has_own_pickling(value):
            return None
        held = list(reachable(internals.attributes_of(value).values()))
        if not any(isinstance(item, type | types.FunctionType) and is_users(item) for item in (type(value), *held)):
            return None
        for item in filter(internals.has_own_pickling, held):
            pickler.set_reducer(item, _as_attributes)
        return _as_attributes(value)

    reduce_for_export = reduce

    def needs_of_export(self) -> tuple[dict[str, str], list[str]]:
        backend = sys.modules["keras"].backend.backend()
        return {"KERAS_BACKEND": backend}, [backend]


def _as_attributes(value: Any) -> Any:
    return internals.blank, (type(value),), internals.attributes_of(value), None, None, internals.set_attributes

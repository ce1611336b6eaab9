"""Pickling what goes between a trial and its workers."""

import io
import pickle
import threading
from collections.abc import Mapping
from typing import Any

import cloudpickle

from tune_magic.core.errors import TuneError
from tune_magic.packing import rebuild
from tune_magic.packing.culprit import find_culprit
from tune_magic.packing.pickler import Pickler, Scope

_state = threading.local()


def is_wrapping() -> bool:
    return getattr(_state, "wrapping", False)


class _Pickler(Pickler):
    def __init__(self, file: io.BytesIO, known_there: frozenset[str]) -> None:
        super().__init__(file, Scope(), lambda buffer: True)  # type: ignore[arg-type]
        self._known_there = known_there

    def _reduce_class(self, cls: type) -> Any:
        # A class that came back by value would overwrite the trial's own, and give its methods other globals.
        if cls.__module__ == "__main__" and cls.__qualname__ in self._known_there:
            return rebuild.definition, (cls.__qualname__,)
        return cloudpickle.Pickler.reducer_override(self, cls)  # With its tracking id: one class for every call.


def wrap(label: str, value: Any, known_there: frozenset[str] = frozenset()) -> bytes:
    """A function takes with it the values that its globals have now."""
    file = io.BytesIO()
    _state.wrapping = True
    try:
        _Pickler(file, known_there).dump(value)
    except Exception:
        raise TuneError(
            f"This cannot be sent between a trial and its workers: {find_culprit(label, value, Scope())}."
        ) from None
    finally:
        _state.wrapping = False
    return file.getvalue()


def unwrap(parcel: bytes, definitions: Mapping[str, Any]) -> Any:
    with rebuild.loading({}, definitions):
        return pickle.loads(parcel)

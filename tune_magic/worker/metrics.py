"""Turning what a trial reports into a flat row of plain values."""

import math
import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from tune_magic.core import limits
from tune_magic.core.errors import TuneError
from tune_magic.core.trial import Metrics

_AS_THEY_ARE = frozenset({float, bool, type(None)})


def to_row(reported: Any) -> Metrics:
    """Nested dictionaries become names such as `val/loss`."""
    if not isinstance(reported, Mapping) and getattr(reported, "ndim", 0) == 1 and hasattr(reported, "to_dict"):
        reported = reported.to_dict()  # A pandas Series, such as the means of `cross_validate`.
    if not isinstance(reported, Mapping):
        raise TuneError(
            f"Metrics need names, as in tune.report(loss=0.1) or tune.report({{'loss': 0.1}}); got {reported!r:.60}."
        )
    row: Metrics = {}
    _flatten(reported, "", 0, row)
    row.pop("training_iteration", None)  # Ours to count.
    return row


def check_width(row: Metrics) -> None:
    if len(row) > limits.METRICS_PER_REPORT:
        raise TuneError(f"A report may hold at most {limits.METRICS_PER_REPORT:,} metrics, and this one has more.")


def _flatten(reported: Mapping[Any, Any], prefix: str, depth: int, row: Metrics) -> None:
    if depth >= limits.NESTING:
        raise TuneError(f"The metric {prefix[:60]}… is nested more than {limits.NESTING} deep.")
    for key, value in reported.items():
        name = f"{prefix}{key}"
        if type(value) in _AS_THEY_ARE:
            row[name] = value
        elif isinstance(value, Mapping):
            _flatten(value, f"{name}/", depth + 1, row)
        else:
            row[name] = _Value(name).plain(value, depth)
        check_width(row)


class _Value:
    """One metric, and how much it has held so far, at whatever depth."""

    def __init__(self, name: str) -> None:
        self._name, self._size = name, 0

    def plain(self, value: Any, depth: int) -> Any:
        if type(value) in _AS_THEY_ARE:
            return value
        if isinstance(value, int | numbers.Integral):
            whole = int(value)  # Beyond a float's range, it could be neither ranked nor shown.
            return whole if abs(whole) <= sys.float_info.max else math.inf if whole > 0 else -math.inf
        if isinstance(value, numbers.Real | Decimal):
            return float(value)
        if depth >= limits.NESTING:
            raise TuneError(f"The metric {self._name} is nested more than {limits.NESTING} deep.")
        if isinstance(value, str | list | tuple | Mapping):
            self._check_room(len(value))
            self._size += len(value)
            if isinstance(value, str):
                return "".join(value)
            if isinstance(value, Mapping):
                return {str(key): self.plain(item, depth + 1) for key, item in value.items()}
            return [self.plain(item, depth + 1) for item in value]
        if hasattr(value, "shape") and (hasattr(value, "tolist") or hasattr(value, "numpy")):
            array = value if hasattr(value, "tolist") else value.numpy()
            size = math.prod(array.shape)
            self._check_room(size)
            return self.plain(array.item() if size == 1 else array.tolist(), depth + 1)
        raise TuneError(
            f"The metric {self._name} is of type {type(value).__name__}. Report numbers, text, None, or lists and "
            "dictionaries of those. To keep an object, pass it as checkpoint=."
        )

    def _check_room(self, more: int) -> None:
        if self._size + more > limits.VALUES_PER_METRIC:
            raise TuneError(
                f"The metric {self._name} has {self._size + more:,} values or more, and at most "
                f"{limits.VALUES_PER_METRIC:,} fit in a report. Report a summary, and keep the rest in a checkpoint."
            )

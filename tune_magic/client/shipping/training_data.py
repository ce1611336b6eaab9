"""Telling a run's data from its model, so that an export does not take the data along by accident."""

import re
import sys
from collections.abc import Mapping
from typing import Any

from tune_magic.model.digests import digest_text
from tune_magic.serialization.fingerprint import fingerprint
from tune_magic.serialization.pickler import Scope

_LEAST_ROWS = 20
_DATA_NAME = re.compile(
    r"(?i)(.*_)?([xy]s?|[xy](tr|te|va)\w*|df|data|dataset|ds|dl|features|labels|targets|images|inputs|texts)\d*(_.*)?"
)
_SPLIT_NAME = re.compile(r"(?i)(.*_)?(train|training|val|valid|validation|test)(set|loader)?(_.*)?")
_LEARNED = re.compile(r"(?i)[wub]_.*|.*(mean|std|var|min|max|scale|weights?|names|columns)$")


def digest_of(value: Any) -> str | None:
    """The digest that a run records for a variable with this content."""
    try:
        found = fingerprint(value, Scope([vars(sys.modules["__main__"])]))
    except Exception:
        return None
    return digest_text(repr((found.content, found.data)))


def _shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array, a table or a data set. It is empty for anything else."""
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(value, data.Dataset | data.DataLoader):
        return _LEAST_ROWS, 1
    shape = getattr(value, "shape", None) if hasattr(type(value), "shape") else None
    return tuple(shape) if isinstance(shape, tuple) and all(isinstance(size, int) for size in shape) else ()


def has_rows(value: Any) -> bool:
    return _shape_of(value)[:1] >= (_LEAST_ROWS,)


def is_named_as_data(name: str) -> bool:
    return bool(_DATA_NAME.fullmatch(name) or _SPLIT_NAME.fullmatch(name)) and not _LEARNED.fullmatch(name)


class TrainingData:
    """Recognises whole copies of a run's data: the notebook's tables, and the variables that are named as data."""

    def __init__(self, inputs: Mapping[str, str], variables: Mapping[str, Any]) -> None:
        """`inputs` has the digests of the notebook's variables, and `variables` are those of the checkpoint."""
        self._inputs = {digest: name for name, digest in inputs.items()}
        data = {name: value for name, value in variables.items() if is_named_as_data(name) and has_rows(value)}
        self._made = {digest: name for name, value in data.items() if (digest := digest_of(value))}

    def is_input(self, value: Any) -> bool:
        return bool(self._inputs) and digest_of(value) in self._inputs

    def name_of(self, value: Any, variable: str = "") -> str | None:
        """The name of the data that `value` is, if it is any. `variable` is the global through which code reads it."""
        is_long_list = type(value) in (list, tuple) and len(value) >= _LEAST_ROWS
        if variable and is_named_as_data(variable) and (is_long_list or has_rows(value)):
            return variable
        if not (has_rows(value) and (self._inputs or self._made)):
            return None
        digest = digest_of(value) or ""
        name = self._inputs.get(digest)
        is_data = name is not None and (len(_shape_of(value)) > 1 or is_named_as_data(name))
        return name if is_data else self._made.get(digest)

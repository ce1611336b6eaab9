"""Records as the JSON that the store and the runner's socket hold, and back.

A record is an object with its fields' names as keys, and a named tuple is an array. These keys are part of the folder
format, so a field that is renamed needs an entry in `STORED_AS`, and any other change needs the next `FORMAT` and a
step in `store/migration.py`. The text is written by `json`, which keeps NaN and the infinities.
"""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, TypeVar

import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.strategies import configure_union_passthrough

from tune_magic.model.run import RunRecord
from tune_magic.model.settings.resources import Request
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.space import Parameter, Params
from tune_magic.model.trial import (
    AttemptRecord,
    Metrics,
    Origin,
    Replication,
    Retries,
    Scheduling,
    TrialRecord,
    Updates,
)

T = TypeVar("T")

FORMAT = 2
STORED_AS: dict[type, dict[str, str]] = {RunRecord: {"awaits_plugins": "advising", "ending_sent": "ending_told"}}
"""The keys of the fields that are stored under another name than their own."""
SPARSE = (TrialRecord, Origin, AttemptRecord, Retries, Scheduling, Updates, Replication)
"""The records that leave out fields with default values, as a run may hold a million of them."""
ERRORS = (ValueError, TypeError, LookupError, AttributeError, cattrs.ForbiddenExtraKeysError)
"""What decoding raises when a record is damaged."""

to_text = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode

_converter = cattrs.Converter(detailed_validation=False, forbid_extra_keys=True)
configure_union_passthrough(str | int | float | bool | None, _converter)


def _register(kind: Any, write: Callable[[Any], Any], read: Callable[[Any], Any]) -> None:
    _converter.register_unstructure_hook_func(lambda other: other == kind, write)
    _converter.register_structure_hook_func(lambda other: other == kind, lambda data, _: read(data))


def _keys(record: type) -> dict[str, Any]:
    return {name: override(rename=key) for name, key in STORED_AS.get(record, {}).items()}


def _writer(record: type, **fields: Any) -> Callable[[Any], dict[str, Any]]:
    return make_dict_unstructure_fn(record, _converter, record in SPARSE, **_keys(record), **fields)


_converter.register_unstructure_hook_factory(dataclasses.is_dataclass, lambda record: _writer(record))
_converter.register_structure_hook_factory(
    dataclasses.is_dataclass, lambda record: make_dict_structure_fn(record, _converter, **_keys(record))
)
_register(Metrics, lambda metrics: metrics, lambda data: data)
_register(Params, plain.encode, plain.decode)
_register(dict[Any, Any], plain.encode, plain.decode)  # A config's template.
_register(Request, lambda request: [request.bundles, request.strategy], lambda data: Request(*data))
_register(
    Parameter,
    lambda p: [p.name, p.kind, plain.encode(list(p.args)), p.conditional],
    lambda data: Parameter(data[0], data[1], tuple(plain.decode(data[2])), data[3]),
)
_write_run = _writer(RunRecord, spec=override(omit=True))
_write_trial = _writer(TrialRecord, checkpoints=override(omit=True))


def encode(record: Any) -> Any:
    """The record as data that `json` can write."""
    return _converter.unstructure(record)


def decode(kind: type[T], data: Any) -> T:
    return _converter.structure(data, kind)


def encode_run(run: RunRecord) -> dict[str, Any]:
    """The run without its spec, which seldom changes and is stored apart."""
    return _write_run(run)


def decode_run(data: dict[str, Any], spec: Any) -> RunRecord:
    """`spec` is the encoded `Spec`."""
    return decode(RunRecord, data | {"spec": spec})


def encode_trial(trial: TrialRecord) -> dict[str, Any]:
    """The trial without its checkpoints, which are stored one by one. A `row` that equals `latest` is None."""
    data = _write_trial(trial)
    if trial.row and [*trial.row.items()] == [*trial.latest.items()]:
        data["row"] = None
    return data


def decode_trial(data: dict[str, Any]) -> TrialRecord:
    trial = decode(TrialRecord, data)
    if data.get("row", {}) is None:
        trial.row = trial.latest
    return trial

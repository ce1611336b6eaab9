"""A run as an Optuna study."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    check_distribution_compatibility,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from tune_magic.integrations.optuna import conversion, internals
from tune_magic.integrations.optuna.dimensions import dimension
from tune_magic.model.errors import TuneError
from tune_magic.model.objectives import Objectives
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.families import ASKED
from tune_magic.model.spaces.plain import Opaque
from tune_magic.model.spaces.space import Parameter, identity
from tune_magic.model.trial import PENDING, Metrics, TrialRecord
from tune_magic.model.versions import Validity
from tune_magic.store.reader import RunView

_COPY_OF = "tune_magic:copy_of"
"""The study's system attribute that says which run it copies, and with how many trials."""
_LISTED = ("choice", "grid_search")


class _TrialValue(NamedTuple):
    trial: int
    parameter: Parameter
    value: Any


class StudyCopy:
    """All that a study needs, read from a view, so that the store is not held while another database is written."""

    def __init__(self, view: RunView) -> None:
        self._run, self._objectives = view.record, view.record.spec.settings.objectives
        if not self._objectives.each:
            raise TuneError("The run has no objective, and a study needs one. Give --max or --min.")
        self._names = [objective.metric for objective in self._objectives.each]
        records = [record for record in view.trials() if not record.replicate]
        rows = defaultdict[int, list[Metrics]](list)
        for row in () if self._objectives.are_several else view.history():
            rows[row.trial].append(row.metrics)
        started = {entry.trial: entry.time for entry in reversed(view.events(None)) if entry.kind == "running"}
        self._trials = [self._frozen(record, rows[record.id], started.get(record.id)) for record in records]
        draws = defaultdict[str, list[_TrialValue]](list)
        for number, record in enumerate(records):
            if records[-1].id >= len(records):  # Replicates have left gaps, which a study's numbers cannot have.
                self._trials[number].user_attrs["trial_id"] = record.id
            values, space = view.values(record), view.spec(record.version).space
            for each in record.definition.distributions if record.definition else space.with_members(values).parameters:
                if each.name in values and each.kind != ASKED:
                    draws[each.name].append(_TrialValue(number, each, _scalar(values[each.name])))
        for name, drawn in draws.items():
            for draw, distribution in _distributions(drawn, self._run.spec.space.is_define_by_run):
                trial = self._trials[draw.trial]
                trial.params[name], trial.distributions[name] = draw.value, distribution
        for trial in self._trials:
            if trial.state is OptunaState.WAITING:  # It is an enqueued trial, which has yet to ask for its values.
                trial.system_attrs.setdefault(conversion.FIXED, trial.params)
                trial.params, trial.distributions = {}, {}

    def _frozen(self, record: TrialRecord, rows: list[Metrics], started: float | None) -> FrozenTrial:
        """The trial, without its params."""
        run, metric = self._run, self._names[0]
        state = conversion.ENDINGS.get(
            record.config_state, OptunaState.WAITING if record.state is PENDING else OptunaState.RUNNING
        )
        values = conversion.values_of(record.scored, self._names)
        counts = run.validity(record.version) is Validity.COUNTS
        if (state is OptunaState.COMPLETE and values is None) or (state.is_finished() and not counts):
            state = OptunaState.FAIL
        if record.definition:
            user = dict(record.definition.user_attributes)
            system = {
                key: plain.replace_leaves(value, _scalar) for key, value in record.definition.system_attributes.items()
            }
        else:
            user, system = {name: value for name, value in record.scored.items() if name not in self._names}, {}
        if run.spec.space.is_define_by_run:
            reports = conversion.intermediate_values(rows, metric)
        else:
            reports = {
                step: float(row[metric]) for step, row in enumerate(rows, 1) if isinstance(row.get(metric), int | float)
            }
        has_values = state in (OptunaState.COMPLETE, OptunaState.PRUNED)
        trial = optuna.trial.create_trial(
            state=state,
            values=values if has_values else None,
            user_attrs=user,
            system_attrs=system,
            intermediate_values=reports if counts else {},
            constraints=_constraints(self._objectives, record, system) if has_values else None,
        )
        if state is not OptunaState.WAITING:
            trial.datetime_start = datetime.fromtimestamp(started or run.created)
        if state.is_finished() and trial.datetime_start:
            took = max(record.timing.at - started, record.elapsed) if started else record.timing.total
            trial.datetime_complete = trial.datetime_start + timedelta(seconds=took)
        return trial

    def write(self, storage: Any, name: str) -> optuna.Study:
        storage = _opened(storage)
        self._remove_old_copy(storage, name)
        directions = [
            StudyDirection.MINIMIZE if each.mode == "min" else StudyDirection.MAXIMIZE for each in self._objectives.each
        ]
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))  # Optuna would log into the notebook.
        try:
            study = optuna.create_study(storage=storage, study_name=name, directions=directions)
        finally:
            optuna.logging.set_verbosity(verbosity)
        mark = [self._run.created, len(self._trials)]
        internals.storage_of(study).set_study_system_attr(internals.study_id(study), _COPY_OF, mark)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            study.set_metric_names(self._names)
        for key, value in self._run.attributes.items():
            study.set_user_attr(key, value)
        study.add_trials(self._trials)
        return study

    def _remove_old_copy(self, storage: optuna.storages.BaseStorage, name: str) -> None:
        for old in storage.get_all_studies():
            if old.study_name == name:
                index = storage.get_study_id_from_name(name)
                created, count = old.system_attrs.get(_COPY_OF, (None, 0))
                if created != self._run.created or storage.get_n_trials(index) > count:
                    raise TuneError(
                        f"The storage has a study named {name} with other trials than this run's. Give another name=."
                    )
                storage.delete_study(index)


def _opened(storage: Any) -> optuna.storages.BaseStorage:
    if isinstance(storage, os.PathLike) or (isinstance(storage, str) and "://" not in storage):
        path = Path(storage).expanduser().absolute()
        if path.is_dir() or not path.parent.is_dir():
            raise TuneError(f"storage must name a file in a folder that exists, such as 'studies.db', not {path}.")
        storage = f"sqlite:///{path}"
    if not (storage is None or isinstance(storage, str | optuna.storages.BaseStorage)):
        raise TuneError(
            f"storage must be a file's path, a URL or one of Optuna's storages, not {plain.label(storage)}."
        )
    return optuna.storages.get_storage(storage)


def _constraints(objectives: Objectives, record: TrialRecord, system: dict[str, Any]) -> dict[str, float]:
    """For each requirement that the trial has no constraint for yet, a value that is above 0 if it is not met."""
    rules = (rule for rule in objectives.requirements if rule.metric != conversion.VIOLATION or not record.definition)
    unknown = (rule for rule in rules if f"constraints:{rule}" not in system)
    return {str(rule): Objectives((), (rule,)).violation(record.scored) for rule in unknown}


def _scalar(value: Any) -> Any:
    """Optuna's databases and plots take only scalars as choices, so any other value is its text."""
    if isinstance(value, plain.SCALARS):
        return value
    return value.label if isinstance(value, Opaque) else repr(value)


def _distributions(draws: Sequence[_TrialValue], are_optunas: bool) -> list[tuple[_TrialValue, BaseDistribution]]:
    """Each draw of one name with its own distribution, or if Optuna would refuse those, with one that holds them all.

    A default or a mutation may lie outside its range, and an update may have changed the options.
    """
    with suppress(ValueError):
        own = {id(draw.parameter): draw.parameter for draw in draws}
        made = {key: _own_distribution(parameter, are_optunas) for key, parameter in own.items()}
        pairs = [(draw, made[id(draw.parameter)]) for draw in draws]
        for distribution in made.values():
            check_distribution_compatibility(pairs[0][1], distribution)
        if all(internals.contains(distribution, draw.value) for draw, distribution in pairs):
            return pairs
    kinds = {draw.parameter.kind for draw in draws}
    numeric = [draw for draw in draws if type(draw.value) in (int, float) and math.isfinite(draw.value)]
    is_range = not kinds.intersection(_LISTED) and (len(numeric) == len(draws) or "sample_from" not in kinds)
    if not (numeric and is_range):
        options = [option for p in own.values() if p.kind in _LISTED for option in map(_scalar, p.args)]
        choices = {identity(value): value for value in (*options, *(draw.value for draw in draws))}
        listed = CategoricalDistribution(list(choices.values()))
        return [(draw, listed) for draw in draws]
    ranges: list[Any] = [
        _own_distribution(p, are_optunas) for p in own.values() if p.kind not in ("randn", "sample_from")
    ]
    ends = [*(draw.value for draw in numeric), *(end for each in ranges for end in (each.low, each.high))]
    is_log = all("log" in kind for kind in kinds) and min(ends) > 0
    wide = (IntDistribution if all(type(end) is int for end in ends) else FloatDistribution)(
        min(ends), max(ends), is_log
    )
    return [(draw, wide) for draw in numeric]  # A default of None has no place in a range.


def _own_distribution(parameter: Parameter, is_optunas: bool) -> BaseDistribution:
    if parameter.kind in _LISTED:
        return CategoricalDistribution([*map(_scalar, parameter.args)])
    if parameter.kind in ("randn", "sample_from"):
        raise ValueError(f"Optuna has nothing like {parameter.kind}.")
    return conversion.to_distribution(parameter) if is_optunas else dimension(parameter).distribution

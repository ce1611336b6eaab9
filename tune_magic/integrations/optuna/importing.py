"""Reading the finished trials of an Optuna study, for a run that is to begin with them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from tune_magic.integrations.optuna import conversion
from tune_magic.model import codec
from tune_magic.model.digests import digest_text
from tune_magic.model.errors import DeclarationError
from tune_magic.model.objectives import Objective
from tune_magic.model.settings.quantities import plural
from tune_magic.model.spaces import plain, points
from tune_magic.model.spaces.space import Params, Space
from tune_magic.model.trial import DONE, FAILED, PRUNED, ImportedTrial, Metrics

_STATES = {OptunaState.COMPLETE: DONE, OptunaState.PRUNED: PRUNED, OptunaState.FAIL: FAILED}


def checked_study(study: Any) -> optuna.Study:
    if not isinstance(study, optuna.Study):
        hint = " Use its to_optuna()." if hasattr(type(study), "to_optuna") else " Open one with optuna.load_study."
        raise DeclarationError(f"study must be an Optuna study, not {plain.label(study)}.{hint}")
    return study


def modes_of(study: optuna.Study) -> list[str]:
    return [direction.name[:3].lower() for direction in study.directions]


def import_study(
    options: Mapping[str, Any], space: Space, objects: Mapping[str, Any]
) -> tuple[list[ImportedTrial], str, str]:
    """The trials of the option `study` that fit the space, a digest of them, and a line that says what was taken."""
    study = checked_study(options["study"])
    if "metric" not in options:
        raise DeclarationError("--study needs an objective, to name the study's values. Give --max or --min.")
    objectives = [Objective(options["metric"], options["mode"]), *options.get("other_objectives", ())]
    if (theirs := modes_of(study)) != (ours := [objective.mode for objective in objectives]):
        raise DeclarationError(
            f"The study's directions are {', '.join(theirs)}, and this run's are {', '.join(ours)}. They must agree."
        )
    names, taken, misfits = [objective.metric for objective in objectives], [], []
    is_constrained = any(rule.metric == conversion.VIOLATION for rule in options.get("require", ()))
    for trial in study.get_trials(deepcopy=False, states=list(_STATES)):
        values, definition = conversion.definition_of(trial, are_stored=False)
        rows = _rows(trial, names, definition.user_attributes, space.is_define_by_run, is_constrained)
        seconds = trial.duration.total_seconds() if trial.duration else 0.0
        imported = ImportedTrial(_STATES[trial.state], values, rows, seconds)
        if space.is_define_by_run:
            taken.append(replace(imported, definition=definition))
        elif trial.state is not OptunaState.FAIL:
            try:
                taken.append(replace(imported, params=_fitted(trial, space, objects)))
            except DeclarationError as misfit:
                misfits.append(str(misfit))
    if misfits and not taken:
        raise DeclarationError(f"No trial of the study fits this search space. {misfits[0]}")
    if not taken:
        return [], "", ""
    remark = f"The run begins with {plural(len(taken), 'finished trial')} of the study, which will not run again."
    if misfits:
        remark += f" It leaves out {len(misfits):,} that the space does not hold. {misfits[0]}"
    outcomes = [[trial.state, plain.encode(trial.params), trial.rows] for trial in taken]
    return taken, digest_text(codec.to_text(outcomes)), remark


def _fitted(trial: FrozenTrial, space: Space, objects: Mapping[str, Any]) -> Params:
    what = f"Its trial {trial.number}"
    params = points.to_params(trial.params, space, objects, what)
    if lacking := [p.name for p in space.parameters if not p.conditional and p.name not in params]:
        raise DeclarationError(f"{what} has no {lacking[0]}.")
    return params


def _rows(
    trial: FrozenTrial, names: list[str], attributes: Params, has_steps: bool, is_constrained: bool
) -> list[Metrics]:
    """The trial's history, as it would be had the trial run here."""
    reports = sorted(trial.intermediate_values.items())
    rows: list[Metrics] = [
        {names[0]: float(value)} | ({conversion.STEP: int(step)} if has_steps else {}) for step, value in reports
    ]
    last = conversion.attribute_metrics(attributes, names)
    if trial.state is OptunaState.COMPLETE:
        values = dict(zip(names, map(float, trial.values), strict=True))
        rows += [] if rows[-1:] == [values] else [values]
        last |= {conversion.VIOLATION: conversion.violation_of(trial)} if is_constrained else {}
    return [*rows[:-1], rows[-1] | last] if rows else [last] * bool(last)

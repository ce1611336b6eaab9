"""`tune.optimize`, which takes what Optuna's `create_study` and `Study.optimize` take."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import optuna

from tune_magic.client import api
from tune_magic.client.capture.trial_code import Code
from tune_magic.client.declaration.declare import Declaration
from tune_magic.client.experiment import Experiment
from tune_magic.client.studies.reached import ReachedStudies
from tune_magic.integrations.optuna import conversion, internals
from tune_magic.integrations.optuna.define_by_run.live_study import LiveStudy
from tune_magic.integrations.optuna.define_by_run.objective import OptunaObjective, StudySetup
from tune_magic.integrations.optuna.importing import checked_study, modes_of
from tune_magic.model.errors import DeclarationError
from tune_magic.model.plugins import Callback
from tune_magic.model.settings.options import BY_SPELLING, check_name, read_keywords
from tune_magic.model.settings.stopping import StopRule
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.families import DEFINE_BY_RUN
from tune_magic.program.reachable import is_users, mentioned_names, reachable

_WITHOUT_EFFECT = ("gc_after_trial", "show_progress_bar", "load_if_exists")
"""Each trial has a process of its own, the panel shows the progress, and a run that exists is always attached to."""
_INSTEAD = {
    "storage": "A run is kept in its store. To open it with Optuna's tools, call to_optuna(storage) on it.",
    "search": "Give one of Optuna's samplers as sampler=.",
    "mode": "Give direction='minimize' or 'maximize'.",
    "repeats": "Each trial asks for its own values. Average over seeds in the objective, or use confirm().",
}


def optimize(
    objective: Callable[..., Any],
    n_trials: int | None = None,
    timeout: float | str | None = None,
    *,
    direction: Any = None,
    directions: Sequence[Any] | None = None,
    sampler: Any = None,
    pruner: Any = None,
    study: Any = None,
    n_jobs: int | None = None,
    catch: Any = (),
    callbacks: Any = None,
    name: str | None = None,
    **options: Any,
) -> Experiment:
    """Run an Optuna objective `f(trial)` as it is, and return at once.

    The arguments mean what they do in Optuna, but as many trials run at once as fit, unless `n_jobs` is given, and an
    exception fails only its own trial. Those that `catch` names never halt the run. `study` is one to go on from: it
    gives its finished and enqueued trials, and is the default for the directions, the sampler and the pruner. Where the
    objective or a callback uses it, it is the run's own study. `metric` names the objective's values, and the other
    options are those of `tune.run`, such as `seed`.
    """
    catch = tuple(catch) if isinstance(catch, Iterable) and not isinstance(catch, str) else (catch,)
    _check_objective(objective, catch)
    listed = [callbacks] if callable(callbacks) or not isinstance(callbacks, Iterable | None) else [*(callbacks or ())]
    reached = ReachedStudies([objective, *listed, sampler, pruner])
    study, remarks = reached.running(None if study is None else checked_study(study))
    name = name or options.pop("study_name", None) or _default_name(objective, study)
    modes = _modes(direction, directions, study)
    given = _with_our_names(options, n_trials, timeout, n_jobs)
    given.setdefault("metric", (study and study.metric_names) or _metric_names(len(modes)))
    given["callbacks"] = [each for each in listed if isinstance(each, Callback) or not callable(each)] or None
    waiting = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.WAITING]) if study else []
    if study:
        points = given.get("points") or []
        enqueued = [trial.system_attrs.get(conversion.FIXED, {}) for trial in waiting]
        given["points"] = [*enqueued, *(points if isinstance(points, list | tuple) else [points])]
    parsed = read_keywords(given | {"mode": modes, "study": study})

    default_pruner = optuna.pruners.NopPruner() if "scheduler" in parsed else optuna.pruners.MedianPruner()
    pruner = _checked("pruner", pruner, study.pruner if study and "scheduler" not in parsed else default_pruner)
    sampler = _checked("sampler", sampler, study and study.sampler)
    theirs = [each for each in listed if callable(each) and not isinstance(each, Callback)]
    attributes, progress = (study.user_attrs, sorted(internals.sampler_progress(study).items())) if study else ({}, [])
    places = reached.places_of(study)
    setup = StudySetup(
        name, sampler and _stored(sampler), pruner, theirs, attributes, progress, _enqueued(waiting), places
    )
    if _has_constraints(objective, sampler):
        parsed["require"] = (*parsed.get("require", ()), StopRule(conversion.VIOLATION, "<=", 0))
    trainable = OptunaObjective(objective, name, type(pruner) is not optuna.pruners.NopPruner, catch, places)
    code = Code([vars(sys.modules["__main__"])], trainable=trainable)
    with internals.stored_as(study, LiveStudy):
        return api.submit(Declaration(name, code, DEFINE_BY_RUN, parsed | {"search": setup}, remarks=remarks))


def _stored(sampler: Any) -> Any:
    """The sampler as the study's process needs it, where a choice that is an object is its label."""
    for name, values in internals.listed_values(sampler).items():
        choices = conversion.stored_choices(values)
        for choice in choices:
            if conversion.has_namesake(choice, choices):
                raise DeclarationError(conversion.namesake_message(name, choice))
    unlocked = internals.without_locks(sampler)
    return internals.with_stored_values(unlocked, conversion.stored_choice, conversion.stored_system_attribute)


def _enqueued(waiting: list[optuna.trial.FrozenTrial]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """What `StudySetup.enqueued` holds."""
    return [
        (
            {
                name: conversion.stored_choice(value)
                for name, value in trial.system_attrs.get(conversion.FIXED, {}).items()
            },
            conversion.enqueued_attributes(trial.user_attrs),
        )
        for trial in (waiting if any(each.user_attrs for each in waiting) else ())
    ]


def _check_objective(objective: Any, catch: tuple[Any, ...]) -> None:
    if not callable(objective) or isinstance(objective, type):
        hint = f" Pass an instance: {objective.__name__}(…)." if isinstance(objective, type) else ""
        raise DeclarationError(f"The objective must be a function f(trial), not {plain.label(objective)}.{hint}")
    if inspect.iscoroutinefunction(objective) or inspect.isgeneratorfunction(objective):
        raise DeclarationError("The objective must be a plain function that returns its value, with no async or yield.")
    try:
        inspect.signature(objective).bind(None)
    except TypeError:
        raise DeclarationError(
            "The objective must take one argument, the trial. Bind any others: lambda trial: objective(trial, X, y)."
        ) from None
    except ValueError:
        pass  # Compiled functions may have no signature.
    if not all(isinstance(kind, type) for kind in catch):
        raise DeclarationError(f"catch must be classes of exceptions, not {plain.label(catch)}.")


def _default_name(objective: Any, study: optuna.Study | None) -> str:
    """The study's name, if the user chose it and a folder can have it, or else the objective's."""
    try:
        if study and not study.study_name.startswith("no-name-"):
            return check_name(study.study_name)
    except DeclarationError:
        pass
    function = getattr(objective, "func", objective)
    found = getattr(function, "__name__", type(function).__name__)
    return "objective" if found == "<lambda>" else found


def _modes(direction: Any, directions: Any, study: optuna.Study | None) -> list[str]:
    if direction is not None and directions is not None:
        raise DeclarationError("Give direction or directions, not both.")
    if (given := directions if direction is None else direction) is None:
        return modes_of(study) if study else ["min"]
    words = [
        str(getattr(each, "name", each)).lower() for each in (given if isinstance(given, list | tuple) else [given])
    ]
    if not words or not all(re.fullmatch("(min|max)(imi[sz]e)?", word) for word in words):
        raise DeclarationError(f"A direction must be 'minimize' or 'maximize', not {given!r}.")
    return [word[:3] for word in words]


def _metric_names(count: int) -> list[str]:
    """The names that Optuna's `trials_dataframe` gives the values."""
    return ["value"] if count == 1 else [f"values_{index}" for index in range(count)]


def _with_our_names(options: dict[str, Any], n_trials: Any, timeout: Any, n_jobs: Any) -> dict[str, Any]:
    """The keywords for `tune.run`'s table of options."""
    given = {key: value for key, value in options.items() if key not in _WITHOUT_EFFECT and value is not None}
    for key in given:
        if advice := _INSTEAD.get(BY_SPELLING[key].name if key in BY_SPELLING else key):
            raise DeclarationError(f"tune.optimize has no option {key}. {advice}")
    optunas = {"n_trials": n_trials, "timeout": timeout, "n_jobs": None if n_jobs == -1 else n_jobs}
    for (key, value), ours in zip(optunas.items(), ("samples", "time_budget", "concurrency"), strict=True):
        if value is not None and ours in given:
            raise DeclarationError(f"Give {key} or {ours}, not both.")
        if value is not None:
            given[ours] = BY_SPELLING[ours].read(value, key)
    return given


def _checked(what: str, given: Any, default: Any) -> Any:
    base, example = (
        (optuna.samplers.BaseSampler, "samplers.TPESampler")
        if what == "sampler"
        else (optuna.pruners.BasePruner, "pruners.MedianPruner")
    )
    if given is None or isinstance(given, base):
        return default if given is None else given
    if isinstance(given, type):
        raise DeclarationError(f"The {what} must be an object, not a class. Call it: {given.__name__}().")
    hint = " Give a scheduler of ours as scheduler=." * (what == "pruner")
    raise DeclarationError(f"The {what} must be Optuna's, such as optuna.{example}(), not {plain.label(given)}.{hint}")


def _has_constraints(objective: Any, sampler: Any) -> bool:
    if sampler is not None and internals.has_constraints(sampler):
        return True
    functions = (item for item in reachable([objective]) if inspect.isfunction(item) and is_users(item))
    return "set_constraint" in mentioned_names(function.__code__ for function in functions)

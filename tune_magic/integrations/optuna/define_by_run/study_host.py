"""The searcher of a run whose trials define their space as they go.

The run's records are the study's storage. Each reply carries the trials that have changed, and a new process builds
the study again from the records. So the stored state is only the sampler, the pruner and the callbacks.
"""

import copy
import pickle
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from tune_magic.engine.instructions import Row
from tune_magic.engine.plugin_messages import PluginRequest, StudyNews, TrialSummary, TrialUpdate
from tune_magic.integrations.optuna import conversion, internals
from tune_magic.integrations.optuna.define_by_run import live_study
from tune_magic.integrations.optuna.define_by_run.hosted_trial import HostedStudy, HostedTrial
from tune_magic.integrations.optuna.define_by_run.messages import Call, StudyResult
from tune_magic.integrations.optuna.define_by_run.objective import StudySetup
from tune_magic.model.spaces.families import SEED
from tune_magic.model.spaces.space import Params, identity
from tune_magic.model.spec import Spec
from tune_magic.model.trial import ENQUEUED_WITH, PRUNED, UNFINISHED, Definition


class StudyHost:
    def __init__(self, spec: Spec, setup: StudySetup, state: dict[str, Any]) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        warnings.filterwarnings("ignore", "Choices for a categorical")  # They are the labels of the user's objects.
        settings, self._state = spec.settings, state
        self._names = [objective.metric for objective in settings.objectives.each]
        seed = (settings.seed or 0) % 2**32
        sampler = state.get("sampler") or setup.sampler or optuna.samplers.TPESampler(seed=seed)
        internals.seed_if_unseeded(sampler, seed)
        pruner = state.get("pruner") or setup.pruner
        internals.detach(sampler, pruner)
        self._code = spec.program.archive
        self._callbacks = (
            state.get("callbacks", setup.callbacks) if state.get("code") == self._code else setup.callbacks
        )

        self._storage = optuna.storages.InMemoryStorage()
        directions = [
            StudyDirection.MINIMIZE if each.mode == "min" else StudyDirection.MAXIMIZE
            for each in settings.objectives.each
        ]
        self._id = self._storage.create_new_study(directions, setup.name)
        for key, value in state.get("system_attrs", dict(setup.system_attrs)).items():
            self._storage.set_study_system_attr(self._id, key, value)
        self._study = HostedStudy(setup.name, self._storage, sampler, pruner)
        live_study.connect(self._study, setup.places)
        self._given = conversion.stored_attributes(setup.user_attrs)
        before = state.get("given", self._given)
        edited = {key for key, value in self._given.items() if identity(value) != identity(before.get(key))}
        kept = {key: value for key, value in state.get("user_attrs", {}).items() if key not in edited}
        for key, value in (setup.user_attrs | kept).items():
            self._study.set_user_attr(key, value)
        self._study.queue = state.get("queue", [])
        self._enqueued: dict[int, Params] = state.get("enqueued", {})
        """The user attributes of enqueued trials that the runner has yet to tell of."""
        self._points = setup.enqueued
        self._begun_points: set[int] = state.get("begun_points", set())
        self._refit: Params | None = settings.search_settings.get(ENQUEUED_WITH)
        """In a refit, the user attributes that its trial begins with. The study takes that trial for a replicate."""
        self._unfinished: dict[int, HostedTrial] = {}
        self._count = 0

    def state(self) -> dict[str, Any]:
        study, unfinished = self._study, self._unfinished
        return {
            "sampler": internals.without_locks(study.sampler),
            "pruner": study.pruner,
            "callbacks": self._callbacks,
            "code": self._code,
            "system_attrs": self._storage.get_study_system_attrs(self._id),
            "user_attrs": self._storage.get_study_user_attrs(self._id),
            "given": self._given,
            "begun_points": self._begun_points,
            "queue": study.queue,
            "enqueued": self._enqueued,
            "begun": {number: internals.joint_sample(each.trial) for number, each in unfinished.items() if each.trial},
            "spared": [number for number, each in unfinished.items() if each.is_spared],
        }

    def answer(self, request: PluginRequest, rows: Mapping[int, list[Row]]) -> tuple[Params | None, StudyNews]:
        changed, self._study.is_stopped = set(), False
        updates = request.updates
        if self._refit is not None:
            updates = [replace(each, trial=replace(each.trial, replicate_of=each.trial.id)) for each in updates]
        for update in updates:
            if update.trial.id == self._count:
                self._add(update, rows.get(self._count, []), update.trial.version in request.dropped)
                changed |= {update.trial.id} if update.before is None and not update.after.ending else set()
        for update in updates:
            if update.trial.state in UNFINISHED:
                hosted = self._unfinished.setdefault(update.trial.id, HostedTrial(self._study, update.trial))
                hosted.summary = update.trial
                hosted.is_spared |= bool(update.before and update.before.ending.startswith(PRUNED))
            elif _is_news(update) and update.trial.version not in request.dropped:
                self._end(update.trial)
                changed.add(update.trial.id)
        answers = {each.trial: self._carry_out(each.trial, pickle.loads(each.content)) for each in request.questions}
        suggestion = None if request.suggest is None else self._next_values(request.suggest)
        trials = {
            n: conversion.definition_of(self._storage.get_trial(n), are_stored=True) for n in {*changed, *answers}
        }
        attributes = conversion.stored_attributes(self._storage.get_study_user_attrs(self._id))
        return suggestion, StudyNews(answers, trials, attributes)

    def _add(self, update: TrialUpdate, rows: list[Row], is_dropped: bool) -> None:
        """Put a trial in the study as its record has it. If the study has yet to hear of its end, it is running."""
        summary, number = update.trial, update.trial.id
        given = {name: value for name, value in summary.params.items() if name != SEED}
        known = summary.definition or Definition()
        if summary.is_replicate or not summary.definition:
            attributes = self._enqueued_with(summary, given)
            system = {conversion.FIXED: given} if given or summary.is_replicate else {}
            system |= {ENQUEUED_WITH: attributes} if attributes else {}
            known = Definition(known.distributions, attributes | known.user_attributes, system)
        used = {p.name: conversion.to_distribution(p) for p in known.distributions if p.name in summary.reached}
        state, values = OptunaState.RUNNING if summary.starts else OptunaState.WAITING, None
        if summary.state not in UNFINISHED and is_dropped:
            state = OptunaState.FAIL
        elif summary.state not in UNFINISHED and not _is_news(update):
            state, values = self._outcome(summary)
        trial = optuna.trial.create_trial(
            state=state,
            values=values,
            user_attrs=known.user_attributes,
            system_attrs=known.system_attributes,
            intermediate_values=conversion.intermediate_values(
                (row.metrics for row in rows if not is_dropped), self._names[0]
            ),
        )
        trial.number, trial.params, trial.distributions = number, {name: given[name] for name in used}, used
        internals.replace_trial(self._study, trial)
        self._count += 1
        if summary.state in UNFINISHED:
            hosted = self._unfinished[number] = HostedTrial(self._study, summary)
            hosted.is_spared = number in self._state.get("spared", ())
            if sample := self._state.get("begun", {}).get(number):
                hosted.trial = internals.continue_trial(self._study, number, sample)

    def _enqueued_with(self, summary: TrialSummary, given: Params) -> Params:
        """The user attributes that a new trial begins with. A replicate has those of the trial that it repeats."""
        if self._refit is not None:
            return self._refit
        if summary.replicate_of is not None:
            return dict(self._storage.get_trial(summary.replicate_of).system_attrs.get(ENQUEUED_WITH, {}))
        if summary.id in self._enqueued or summary.is_added:
            return self._enqueued.pop(summary.id, {})
        for index, (values, attributes) in enumerate(self._points):
            if index not in self._begun_points and identity(sorted(values.items())) == identity(sorted(given.items())):
                self._begun_points.add(index)
                return attributes
        return {}

    def _outcome(self, summary: TrialSummary) -> tuple[OptunaState, list[float] | None]:
        if summary.is_replicate:  # It is no part of the search, so the sampler and the pruner must not learn from it.
            return OptunaState.FAIL, None
        state, values = conversion.ENDINGS[summary.state], conversion.values_of(summary.scored, self._names)
        if state is OptunaState.FAIL or (state is OptunaState.COMPLETE and values is None):
            return OptunaState.FAIL, None
        return state, values

    def _end(self, summary: TrialSummary) -> None:
        """Make the study agree with how the run says that a trial ended, and call the callbacks.

        The trial has told the study already, unless it crashed, or the user, a limit or a scheduler ended it.
        """
        self._unfinished.pop(summary.id, None)
        (state, values), trial = self._outcome(summary), self._storage.get_trial(summary.id)
        values = values if state is OptunaState.COMPLETE else None
        if trial.state is not state or (values and trial.values != values):
            internals.replace_trial(self._study, _reopened(trial))
            self._study.tell(summary.id, values, state)
        for callback in self._callbacks if summary.starts and not summary.is_replicate else ():
            callback(self._study, copy.deepcopy(self._storage.get_trial(summary.id)))

    def _carry_out(self, number: int, calls: list[Call]) -> bytes:
        """An error of the sampler's or the pruner's is raised in the objective, as it would be under Optuna."""
        hosted = self._unfinished[number]
        try:
            values = [getattr(hosted, call.method)(*call.arguments) for call in calls]
            return pickle.dumps(StudyResult(values[-1]))
        except Exception as error:
            traceback.print_exc()
            is_portable = type(error).__module__ == "builtins" and all(isinstance(part, str) for part in error.args)
            return pickle.dumps(
                StudyResult(error=error if is_portable else RuntimeError(f"{type(error).__name__}: {error}"))
            )

    def _next_values(self, number: int) -> Params | None:
        """The values that the next trial is given beforehand, which are none unless they were enqueued."""
        if self._study.is_stopped:
            return None
        if self._study.queue:
            values, self._enqueued[number] = self._study.queue.pop(0)
            return values
        waiting = (each.frozen.system_attrs for each in self._unfinished.values())
        promised = sum(not {conversion.FIXED, "grid_id"} & attrs.keys() for attrs in waiting)
        return None if internals.is_grid_taken(self._study, promised) else {}


def _is_news(update: TrialUpdate) -> bool:
    """Whether the trial has ended since the study last heard of it. An imported one had ended before the run began."""
    if update.before is None:
        return bool(update.after.ending and update.trial.starts)
    return update.after.ending not in ("", update.before.ending)


def _reopened(trial: FrozenTrial) -> FrozenTrial:
    running = copy.copy(trial)
    running.state, running.values, running.datetime_complete = OptunaState.RUNNING, None, None
    return running

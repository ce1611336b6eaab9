"""The study in the searcher's process, and what a running trial may ask of it."""

from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from tune_magic.engine.plugin_messages import TrialSummary
from tune_magic.integrations.optuna import conversion, internals
from tune_magic.model.errors import TuneError
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.space import Parameter, Params
from tune_magic.model.trial import ENQUEUED_WITH
from tune_magic.worker.trial.api import stop_search


class HostedStudy(optuna.Study):
    """A study whose trials only the runner makes, so that their numbers are the run's ids."""

    is_stopped = False
    """Whether `stop` was called during the present request. From then on it is the run that knows."""
    queue: list[tuple[Params, Params]]
    """The values and user attributes that were enqueued, and have no trial yet."""

    _bars: tuple[int, dict[int, float] | None] = -1, None

    def pruning_bars(self) -> dict[int, float] | None:
        """`internals.pruning_bars`, which change only as trials complete."""
        count = len(self.get_trials(deepcopy=False, states=[OptunaState.COMPLETE]))
        if count != self._bars[0]:
            self._bars = count, internals.pruning_bars(self)
        return self._bars[1]

    def stop(self) -> None:
        self.is_stopped = True
        stop_search("its study was told to stop")

    def enqueue_trial(
        self, params: dict[str, Any], user_attrs: dict[str, Any] | None = None, skip_if_exists: bool = False
    ) -> None:
        values = {name: conversion.stored_choice(value) for name, value in params.items()}
        trials = self.get_trials(deepcopy=False) if skip_if_exists else ()
        known = [
            *(queued for queued, _ in self.queue),
            *(t.system_attrs.get(conversion.FIXED, t.params) for t in trials),
        ]
        if not (skip_if_exists and values in known):
            self.queue.append((values, conversion.enqueued_attributes(user_attrs)))

    def add_trial(self, trial: FrozenTrial) -> None:
        raise TuneError("A running study takes no finished trials. Add them beforehand, and pass it as study=.")


class HostedTrial:
    """One unfinished trial. Its public methods are the calls that the trial's process makes."""

    def __init__(self, study: HostedStudy, summary: TrialSummary) -> None:
        self._study, self._number, self.summary = study, summary.id, summary
        self.trial: Any = None
        """Optuna's `Trial`, once the trial has begun."""
        self.is_spared = False
        """Whether the pruner has no say, as the user has resumed the trial after it was pruned."""

    @property
    def frozen(self) -> FrozenTrial:
        frozen: FrozenTrial = internals.storage_of(self._study).get_trial(self._number)
        return frozen

    @property
    def _repeats_config(self) -> bool:
        return self.summary.is_check or self.summary.is_replicate

    def begin(self) -> Params:
        """An attempt has started. It keeps what the sampler decided, and returns the enqueued user attributes."""
        old = self.frozen
        attrs = {key: value for key, value in old.system_attrs.items() if not internals.is_of_one_attempt(key)}
        given: Params = attrs.get(ENQUEUED_WITH, {})
        blank = optuna.trial.create_trial(state=OptunaState.RUNNING, user_attrs=dict(given), system_attrs=attrs)
        blank.number = self._number
        internals.replace_trial(self._study, blank)
        if self.trial is None:
            self.trial = optuna.Trial(self._study, self._number)
        else:
            self.trial = internals.continue_trial(self._study, self._number, internals.joint_sample(self.trial))
        return given

    def suggest(self, parameter: Parameter) -> Any:
        """A number, or the index of a choice. An earlier attempt's value stands, unless an update has ruled it out.

        A check of an old score or a replicate keeps even such a value, as it must run the same config.
        """
        name, distribution, params = parameter.name, conversion.to_distribution(parameter), self.summary.params
        given = self.frozen.system_attrs.get(conversion.FIXED, {})
        is_users = not self._repeats_config and (name in given or name in internals.listed_values(self._study.sampler))
        if name in params and (self._repeats_config or internals.contains(distribution, params[name])):
            given = params
        value = internals.suggest(self.trial, name, distribution, given)
        if isinstance(distribution, CategoricalDistribution):
            if is_users and conversion.has_namesake(value, distribution.choices):
                raise ValueError(conversion.namesake_message(name, value))
            return int(distribution.to_internal_repr(value))
        return plain.unwrap_scalar(value)

    def report(self, value: float, step: int) -> None:
        if step not in self.frozen.intermediate_values:  # A new process has read it from the history already.
            self.trial.report(value, step)

    def should_prune(self) -> bool:
        return not (self.is_spared or self._repeats_config) and bool(self.trial.should_prune())

    def pruning_bars(self) -> dict[int, float] | None:
        return self._study.pruning_bars()

    def set_user_attrs(self, attributes: Params) -> None:
        for key, value in attributes.items():
            self.trial.set_user_attr(key, value)

    def set_system_attr(self, key: str, value: Any) -> None:
        internals.storage_of(self._study).set_trial_system_attr(self._number, key, value)

    def read(self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return getattr(internals.storage_of(self._study), method)(*arguments, **keywords)

    def call_study(self, method: str, *arguments: Any) -> None:
        getattr(self._study, method)(*arguments)

    def finish(self, state: OptunaState, values: list[float] | None) -> float:
        """Tell the study, unless `state` is RUNNING. Returns by how much the trial breaks its constraints."""
        if state.is_finished():
            self._study.tell(self._number, values, state)
        return conversion.violation_of(self.frozen)

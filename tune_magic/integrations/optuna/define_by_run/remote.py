"""The study as a trial's process sees it. Whatever needs no answer waits, and goes with the next question.

The classes hold nothing of the process, as libraries copy and pickle a trial along with their callbacks. A copy in
another process reports to nobody and is never pruned, as a copy of one of Optuna's own trials would be.
"""

import math
import pickle
import time
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar, cast

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from tune_magic.integrations.optuna import conversion
from tune_magic.integrations.optuna.define_by_run.messages import Call, StudyResult
from tune_magic.model.errors import TuneError
from tune_magic.model.spaces.plain import Opaque
from tune_magic.worker.trial.session import Session

_BARS_SECONDS = 1.0
_ELSEWHERE = (
    "This is a copy of the trial in another process, which cannot reach its study. "
    "Call suggest_ in the objective's own process, and pass the values on."
)


class StudyLink:
    """One attempt's line to the study."""

    current: ClassVar["StudyLink | None"] = None

    def __init__(self, session: Session) -> None:
        self.session = session
        self.user_attributes: dict[str, Any] = {}
        """The trial's user attributes, as the objects that they are."""
        self._waiting: list[Call] = []

    @classmethod
    def here(cls) -> "StudyLink | None":
        return cls.current if cls.current and cls.current.session.is_own_process else None

    def tell(self, method: str, *arguments: Any) -> None:
        with self.session.lock:
            self._waiting.append(Call(method, arguments))

    def ask(self, method: str, *arguments: Any) -> Any:
        with self.session.lock:
            calls, self._waiting = [*self._waiting, Call(method, arguments)], []
            result: StudyResult = pickle.loads(self.session.ask_searcher(pickle.dumps(calls)))
        if result.error:
            raise result.error
        return result.value


def _ask(method: str, *arguments: Any) -> Any:
    if not (link := StudyLink.here()):
        raise TuneError(_ELSEWHERE)
    return link.ask(method, *arguments)


class RemoteSampler(optuna.samplers.BaseSampler):
    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Only a choice's index travels, so the objective gets its own object."""
        value = _ask("suggest", conversion.to_parameter(param_name, param_distribution))
        return param_distribution.choices[value] if isinstance(param_distribution, CategoricalDistribution) else value


class RemotePruner(optuna.pruners.BasePruner):
    def __init__(self, may_prune: bool) -> None:
        self._may_prune = may_prune
        self._bars: dict[int, float] | None = {}
        self._fetched_at = -math.inf

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if not (self._may_prune and StudyLink.here()):
            return False
        return not self._is_ahead(study.direction, trial) and bool(_ask("should_prune"))

    def _is_ahead(self, direction: StudyDirection, trial: FrozenTrial) -> bool:
        """Whether the study need not be asked. A boosting round may take far less time than a question does."""
        if self._bars is not None and time.monotonic() - self._fetched_at > _BARS_SECONDS:
            self._bars, self._fetched_at = _ask("pruning_bars"), time.monotonic()
        values = [value for value in trial.intermediate_values.values() if not math.isnan(value)]
        if self._bars is None or trial.last_step is None or not values:
            return False
        bar = self._bars.get(trial.last_step, math.nan)
        return not (max(values) < bar if direction is StudyDirection.MAXIMIZE else min(values) > bar)


class RemoteStorage:
    """The part of Optuna's storage interface that a running trial uses. Its other `get_` methods ask the study."""

    def __init__(self, number: int, directions: list[StudyDirection], attributes: dict[str, Any]) -> None:
        self._directions = directions
        self._trial = optuna.trial.create_trial(state=OptunaState.RUNNING, user_attrs=attributes)
        self._trial.number = number
        self._params: dict[str, Any] = {}
        self._objects: dict[tuple[str, Opaque], Any] = {}
        """The choices that the study knows only by their labels, of the parameters that this trial has asked for."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name.startswith("get_"):
            raise AttributeError(f"A trial of tune.optimize cannot use its storage's {name}.")
        return partial(self._read, name)

    def _read(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        found = _ask("read", method, arguments, keywords)
        for trial in (
            each for each in (found if isinstance(found, list) else [found]) if isinstance(each, FrozenTrial)
        ):
            for (name, label), choice in self._objects.items():
                if trial.params.get(name) == label:
                    trial.params[name] = choice
        link = StudyLink.here()
        if method == "get_all_trials" and link and link.session.assignment.replicate:
            # An objective that skips repeated configs must not take its replicate for one.
            return [trial for trial in found if trial.params != self._params or not trial.state.is_finished()]
        return found

    def get_study_id_from_name(self, study_name: str) -> int:
        return 0

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        return self._directions

    def get_trial(self, trial_id: int) -> Any:
        return self._trial if trial_id == self._trial.number else self._read("get_trial", trial_id)

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        return dict(self.get_trial(trial_id).system_attrs)

    def set_trial_param(self, trial_id: int, name: str, value: float, distribution: BaseDistribution) -> None:
        self._params[name] = distribution.to_external_repr(value)
        if isinstance(distribution, CategoricalDistribution):
            pairs = zip(conversion.stored_choices(distribution.choices), distribution.choices, strict=True)
            self._objects |= {(name, label): choice for label, choice in pairs if isinstance(label, Opaque)}
        if distribution.single() and (link := StudyLink.here()):  # The sampler has not been asked about it.
            link.tell("suggest", conversion.to_parameter(name, distribution))

    def set_trial_intermediate_value(self, trial_id: int, step: int, value: float) -> None:
        if link := StudyLink.here():
            link.tell("report", value, step)
            metric = str(link.session.orders.settings.metric)
            numbers = {key: item for key, item in link.user_attributes.items() if isinstance(item, Real)}
            row = {metric: value, conversion.STEP: step} | conversion.attribute_metrics(numbers, [metric])
            link.session.report(row, None)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        if link := StudyLink.here():
            link.user_attributes[key] = value
            link.tell("set_user_attrs", conversion.stored_attributes({key: value}))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._trial.system_attrs[key] = value
        if link := StudyLink.here():
            link.tell("set_system_attr", key, value)

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        _ask("call_study", "set_user_attr", *conversion.stored_attributes({key: value}).popitem())


class RemoteStudy(optuna.Study):
    def stop(self) -> None:
        _ask("call_study", "stop")

    def enqueue_trial(
        self, params: dict[str, Any], user_attrs: dict[str, Any] | None = None, skip_if_exists: bool = False
    ) -> None:
        values = {name: conversion.stored_choice(value) for name, value in params.items()}
        _ask("call_study", "enqueue_trial", values, conversion.enqueued_attributes(user_attrs), skip_if_exists)


def remote_trial(name: str, number: int, modes: list[str], may_prune: bool, attributes: dict[str, Any]) -> optuna.Trial:
    directions = [StudyDirection.MINIMIZE if mode == "min" else StudyDirection.MAXIMIZE for mode in modes]
    storage = cast(optuna.storages.BaseStorage, RemoteStorage(number, directions, attributes))
    return optuna.Trial(RemoteStudy(name, storage, RemoteSampler(), RemotePruner(may_prune)), number)

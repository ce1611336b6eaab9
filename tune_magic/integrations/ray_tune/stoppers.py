"""Ray Tune's stoppers, as limits, stop functions and a callback that stops the search."""

from collections.abc import Mapping
from typing import Any

from ray.tune import stopper as rays

from tune_magic.integrations.ray_tune import internals, session
from tune_magic.integrations.ray_tune.callbacks import trial_name
from tune_magic.integrations.ray_tune.options import Options
from tune_magic.model.errors import TuneError, did_you_mean
from tune_magic.model.plugins import Callback, TrialInfo
from tune_magic.model.search_stop import WindDown
from tune_magic.serialization import bytecode
from tune_magic.worker.trial import api


class Stoppers:
    """Ray Tune's stoppers as one stop function. Each trial has its own copy, which sees that trial's results alone."""

    def __init__(self, stoppers: list[Any]) -> None:
        self._stoppers = stoppers
        # With a name it counts as code, so other settings start a new run, as another stop function does.
        self.__name__ = self.__qualname__ = "stoppers"

    def __call__(self, result: Mapping[str, Any]) -> bool:
        trial_id = session.BRIDGE.trial_id
        whole = {"done": False, "trial_id": trial_id, "config": api.get_context().config, **result}
        return any(stopper(trial_id, whole) for stopper in self._stoppers)


class SearchStopper(Callback):
    """Shows one of Ray Tune's stoppers the results of all trials, and stops the search when its `stop_all` says so."""

    def __init__(self, stopper: Any) -> None:
        self.stopper = stopper
        self.metric_needed = internals.argument(stopper, "metric") if _is_plateau(stopper) else None
        self.has_asked = False
        """It asks once, until `stop_all` has been false again. So a search that the user resumes goes on."""

    def on_result(self, trial: TrialInfo, result: dict[str, Any]) -> None:
        if self.metric_needed is None or result.get(self.metric_needed) is not None:
            name = trial_name(trial.id)
            self.stopper(name, {"done": False, **result, "trial_id": name, "config": trial.config})
        self._ask()

    def on_trial_end(self, trial: TrialInfo) -> None:
        metric = self.metric_needed
        if metric and trial.state == "DONE" and trial.iteration and metric not in trial.last_result:
            hint = did_you_mean(metric, trial.last_result)
            raise TuneError(f"{type(self.stopper).__name__} needs {metric}, which trial {trial.id} lacks.{hint}")
        self._ask()

    def _ask(self) -> None:
        had_asked, self.has_asked = self.has_asked, bool(self.stopper.stop_all())
        if self.has_asked and not had_asked:
            api.stop_search(f"{type(self.stopper).__name__}.stop_all returned True", WindDown.CUT)


def _is_plateau(stopper: Any) -> bool:
    """Whether the stopper says of each trial only what it says of the whole experiment."""
    return type(stopper).__call__ is rays.ExperimentPlateauStopper.__call__


def translate(options: Options) -> None:
    if not isinstance(options.get("stop"), rays.Stopper):
        return
    todo, left, watchers = [options.pop("stop")], [], []
    for stopper in todo:
        kind = type(stopper)
        if kind is rays.CombinedStopper:
            todo += internals.argument(stopper, "stoppers")
        elif kind is rays.MaximumIterationStopper:
            options.limit("steps", internals.argument(stopper, "max_iter"), "the max_iter of MaximumIterationStopper")
        elif kind is rays.TimeoutStopper:
            options.limit("time_budget", internals.argument(stopper, "timeout"), "the timeout of TimeoutStopper")
        elif _may_stop_all(kind):
            watchers.append(SearchStopper(stopper))
            left += [] if _is_plateau(stopper) else [stopper]
        elif kind.__name__ != "NoopStopper":
            left.append(stopper)
    if left or watchers:  # Even with none left, it tells the declaration that trials have an end.
        options["stop"] = Stoppers(left)
    if watchers:
        options["callbacks"] = [*options.get("callbacks", ()), *watchers]


def _may_stop_all(kind: Any) -> bool:
    if kind.stop_all is rays.Stopper.stop_all:
        return False
    code = getattr(kind.stop_all, "__code__", None)
    harmless = (bytecode.meaning(function.__code__)[1] for function in (lambda self: False, lambda self: None))
    return code is None or bytecode.meaning(code)[1] not in harmless

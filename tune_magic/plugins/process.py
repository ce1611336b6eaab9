"""Answering a run's requests by calling the user's searcher, scheduler or callbacks, or a named search."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tune_magic.engine.instructions import Row
from tune_magic.engine.plugin_messages import PluginReply, PluginRequest, Promotion, Role, TrialSummary, TrialUpdate
from tune_magic.model import results
from tune_magic.model.digests import seed_from
from tune_magic.model.errors import TuneError
from tune_magic.model.plugins import Callback, Plugin, Scheduler, Searcher, TrialInfo
from tune_magic.model.spaces import points
from tune_magic.model.spaces.distributions import Distribution
from tune_magic.model.spaces.sampling import quantised
from tune_magic.model.spaces.space import Params, Space, identity
from tune_magic.model.spec import AUTO, Spec
from tune_magic.model.trial import Cursor
from tune_magic.plugins import saved_state
from tune_magic.plugins.adapted_searcher import AdaptedSearcher
from tune_magic.plugins.messages import SCHEDULER, SEARCH, PluginCall, callback_key
from tune_magic.plugins.numbering import ConfigNumbers
from tune_magic.program import generators
from tune_magic.registry.search import SamplerSearch, StudySearch, sampler_searches, study_searches
from tune_magic.search.auto.search import AutoSearch
from tune_magic.worker.trial.api import stop_requests
from tune_magic.worker.trial.config import materialise

_START = Cursor(False, 0, "")
_SET_UP = "set-up"
"""The key in the saved state for the code that set the attributes up, and a digest of what it gave each."""
_STARTED = "met"
_SUGGESTED = "suggested"
_DROPPED = "dropped"
"""The key in the saved state for the versions whose scores were kept from the searcher."""


class PluginProcess:
    """The plug-ins of one role. `entry` and `namespace` are the run's loaded code; a named searcher needs neither."""

    def __init__(
        self, role: Role, spec: Spec, entry: Mapping[str, Any], namespace: dict[str, Any], state: bytes | None
    ) -> None:
        self._spec, self._namespace, self._objects = spec, namespace, entry.get("objects", {})
        given, saved = entry.get("policies", {}), saved_state.unpack(state, namespace)
        self._search: SamplerSearch | None = None
        self._study: StudySearch | None = None
        self._plugins: dict[str, Plugin] = {}
        """The user's objects, by the key under which each one's attributes are stored."""
        if role is Role.CALLBACKS:
            self._plugins = {key: given[callback_key(index)] for index, key in enumerate(spec.settings.callbacks)}
        elif isinstance(own := given.get(SEARCH if role is Role.SEARCH else SCHEDULER), Plugin):
            self._plugins = {type(own).__name__: own}
        elif spec.space.is_define_by_run:
            self._study = study_searches["optuna"](spec, own, saved)
        elif spec.settings.search == AUTO:
            self._search = AutoSearch(spec, dict(saved))
        else:
            self._search = sampler_searches["optuna"](spec, own, saved)
        self._run_fields = self._gather_run_fields()
        for plugin in self._plugins.values():
            vars(plugin).update(
                {
                    name: given_value
                    for name, given_value in self._run_fields.items()
                    if getattr(plugin, name, None) is None
                }
            )
            self._seed("setup")
            plugin.setup()
        self._baseline = {name: saved_state.digest(value, namespace) for name, value in self._attributes().items()}
        # The trials whose start each plug-in has heard of, or None for one that has been there from the beginning. A
        # callback that an update added has missed some.
        started = saved.pop(_STARTED, dict.fromkeys(self._plugins))
        self._started: dict[str, set[int] | None] = {key: started.get(key, set()) for key in self._plugins}
        self._suggested: dict[int, dict[str, str]] = saved.pop(_SUGGESTED, {})
        """The identities of the values that an `AdaptedSearcher` suggested, by trial, until it hears of that trial."""
        self._saved: dict[str, Any] | None = saved if self._plugins else {}
        self._spaces: dict[int, Space] = {}
        self._unsaved: set[str] = set()
        self._numbers = ConfigNumbers()

    def _attributes(self) -> dict[str, Any]:
        return {
            f"{key}.{name}": value
            for key, plugin in self._plugins.items()
            for name, value in vars(plugin).items()
            if name not in self._run_fields or value is not self._run_fields[name]
        }

    def _restore(self, saved: dict[str, Any], request: PluginRequest) -> PluginRequest:
        """Restore the saved attributes. A searcher cannot unlearn, so when other scores count it
        starts afresh instead.
        """
        self._saved = None
        if saved.pop(_DROPPED, []) == request.dropped or request.role is not Role.SEARCH:
            self._put_back(saved)
            return request
        return replace(request, updates=[replace(update, before=None) for update in request.updates])

    def _put_back(self, saved: dict[str, Any]) -> None:
        """Set the saved attributes. After an update, an attribute that no call had changed keeps its new value."""
        code, baseline = saved.pop(_SET_UP, (None, {}))
        for name, value in saved.items():
            key, _, attribute = name.rpartition(".")
            before = baseline.get(name)
            is_edited = code != self._spec.program.archive and self._baseline.get(name) not in (None, before)
            if key in self._plugins and not (
                is_edited and before and saved_state.digest(value, self._namespace) == before
            ):
                vars(self._plugins[key])[attribute] = value
                self._baseline[name] = before

    def _gather_run_fields(self) -> dict[str, Any]:
        settings, defaults = self._spec.settings, materialise(self._spec.space.defaults, self._objects)
        space = {
            p.name: Distribution(p.kind, materialise(p.args, self._objects), p.name, defaults.get(p.name, ...))
            for p in self._spec.space.parameters
            if p.kind not in ("grid_search", "sample_from")
        }
        return {"space": space, "metric": settings.metric, "mode": settings.mode, "seed": settings.seed}

    def _seed(self, occasion: object) -> None:
        """Seed the global generators, so that a plug-in that uses them does the same with and without a crash."""
        generators.seed(seed_from(f"{self._spec.settings.seed}/desk/{occasion}"))

    def answer(self, call: PluginCall) -> PluginReply:
        request = call.request
        pruned: list[int] = []
        promotion = news = None
        stop_requests.clear()
        self._spaces |= call.spaces
        if self._saved is not None:
            request = self._restore(self._saved, request)
        if self._study:
            suggestion, news = self._study.answer(request, call.rows)
            values = self._study.state()
        elif self._search:
            request = self._numbers.in_request(request)
            self._search.learn((self._with_present_reach(update.trial) for update in request.updates), request.dropped)
            if request.outlook and isinstance(self._search, AutoSearch):
                decision = self._search.decide(request.outlook)
                suggestion, promotion = (None, decision) if isinstance(decision, Promotion) else (decision, None)
            else:
                suggestion = None if request.suggest is None else self._search.suggest(request.suggest)
            values, promotion = self._search.state(), self._numbers.by_id(promotion)
        else:
            infos = {update.trial.id: self._describe(update.trial, request) for update in request.updates}
            for update in request.updates:
                self._check_suggestion(update.trial)
                self._notify(update, infos[update.trial.id], call.rows.get(update.trial.id, []))
            suggestion, pruned = self._ask(request, infos)
            values = self._attributes() | {
                _SET_UP: (self._spec.program.archive, self._baseline),
                _STARTED: self._started,
                _SUGGESTED: self._suggested,
            }
            values[_DROPPED] = request.dropped
            _flush_files(values.values())
        state, left_out = saved_state.pack(values, self._namespace)
        notices = [_unsaved(name) for name in left_out if name not in self._unsaved]
        self._unsaved.update(left_out)
        may_repeat = any(not isinstance(each, AdaptedSearcher) or each.may_repeat for each in self._plugins.values())
        decisions = suggestion, pruned, notices, may_repeat, promotion, next(iter(stop_requests), None)
        return PluginReply(request.role, request.number, state, *decisions, study=news)

    def _with_present_reach(self, trial: TrialSummary) -> TrialSummary:
        """An older version's trial has reached all that were not conditional then, or that have another name now."""
        if (space := self._spaces.get(trial.version)) is None:
            return trial
        conditional = {p.name for p in space.with_members(trial.params).parameters if p.conditional}
        return replace(trial, reached=sorted({*trial.reached, *(trial.params.keys() - conditional)}))

    def _check_suggestion(self, trial: TrialSummary) -> None:
        """Tell another library's searcher if the trial does not run what it suggested."""
        suggested = self._suggested.pop(trial.id, {})
        actual = {name: trial.params[name] for name in suggested if name in trial.params}
        if any(identity(value) != suggested[name] for name, value in actual.items()):
            (plugin,) = self._plugins.values()
            assert isinstance(plugin, AdaptedSearcher)
            plugin.note_replaced(trial.id, materialise(actual, self._objects))

    def _describe(self, trial: TrialSummary, request: PluginRequest) -> TrialInfo:
        space, settings = self._spaces.get(trial.version, self._spec.space), self._spec.settings

        def as_reported(signed: float | None) -> float | None:
            return signed if signed is None or settings.mode == "min" else -signed

        if request.role is Role.SEARCH:
            trial = replace(trial, latest=trial.scored, of_best_step={})
        if request.role is Role.SEARCH and trial.version in request.dropped:
            trial = replace(trial, latest={k: v for k, v in trial.latest.items() if k != settings.metric}, costs=[])
        elif settings.metric and trial.id in request.costs:
            trial = replace(trial, latest=trial.latest | {settings.metric: as_reported(request.costs[trial.id])})
        return TrialInfo(
            trial.id,
            str(trial.state),
            trial.reason,
            materialise(space.config(space.visible(trial.params, trial.reached)), self._objects),
            trial.iteration,
            results.combined(trial.latest, trial.automatic) if trial.iteration else {},
            as_reported(settings.objectives.cost(trial.scored)),
            {iteration: as_reported(signed) for iteration, signed in trial.costs},
            trial.error,
        )

    def _notify(self, update: TrialUpdate, info: TrialInfo, rows: list[Row]) -> None:
        before, after = update.before or _START, update.after
        if before == after:
            return
        for key, plugin in self._plugins.items():
            started = self._started[key]
            if after.started and not (before.started if started is None else info.id in started):
                if started is not None:
                    started.add(info.id)
                self._seed((info.id, "start"))
                plugin.on_trial_start(info)
            for row in rows:
                assert isinstance(plugin, Callback) and row.timing
                automatic = results.of_row(row.iteration, row.timing) | {"trial_id": info.id}
                plugin.on_result(info, results.combined(row.metrics, automatic))
            for rung in (at for at in info.values if before.iteration < at <= after.iteration):
                if isinstance(plugin, Searcher):
                    self._seed((info.id, "rung", rung))
                    plugin.on_rung(replace(info, iteration=rung, value=info.values[rung]))
            if after.ending and after.ending != before.ending:
                self._seed((info.id, "end"))
                plugin.on_trial_end(info)

    def _ask(self, request: PluginRequest, infos: dict[int, TrialInfo]) -> tuple[Params | None, list[int]]:
        plugins = list(self._plugins.values())
        for plugin in plugins if request.ending else ():
            assert isinstance(plugin, Callback)
            plugin.on_experiment_end(list(infos.values()))
        suggestion = None if request.suggest is None else self._suggest(plugins[0], request.suggest)
        return suggestion, [index for index in request.decide if self._prunes(plugins[0], infos[index])]

    def _suggest(self, searcher: Plugin, trial: int) -> Params | None:
        assert isinstance(searcher, Searcher)
        self._seed(trial)
        config = searcher.suggest(trial)
        what = f"What {type(searcher).__name__}.suggest returned"
        if config is None:
            return None
        params = quantised(points.to_params(config, self._spec.space, self._objects, what), self._spec.space)
        if isinstance(searcher, AdaptedSearcher) and not searcher.may_repeat:
            self._suggested[trial] = {name: identity(value) for name, value in params.items()}
        return params

    def _prunes(self, scheduler: Plugin, trial: TrialInfo) -> bool:
        assert isinstance(scheduler, Scheduler)
        self._seed((trial.id, trial.iteration))
        decision: object = scheduler.decide(trial)
        if not isinstance(decision, str) or decision.lower() not in ("continue", "prune"):
            raise TuneError(f"{type(scheduler).__name__}.decide must return 'continue' or 'prune', not {decision!r}.")
        return decision.lower() == "prune"


def _flush_files(values: Iterable[Any]) -> None:
    """Flush the plug-ins' open files, as the reply says that they have handled everything."""
    for value in values:
        if isinstance(value, io.IOBase) and not value.closed:
            value.flush()


def _unsaved(name: str) -> str:
    owner, _, attribute = name.rpartition(".")
    what = f"{owner.partition('#')[0]}.{attribute}" if owner else f"The {attribute}"
    return f"{what} cannot be pickled, so after an interruption it is as it was made, or as setup() leaves it."

"""Search with an Optuna sampler. Its study lives in memory, and is rebuilt from the run's trials."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import optuna
from optuna import samplers
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState as OptunaState

from tune_magic.engine.plugin_messages import TrialSummary
from tune_magic.integrations.optuna import internals
from tune_magic.integrations.optuna.dimensions import dimension
from tune_magic.model.digests import seed_from
from tune_magic.model.objectives import Vector
from tune_magic.model.ranking import Score, comparable_costs, penalised
from tune_magic.model.spaces.families import SEED
from tune_magic.model.spaces.sampling import member_value, middle
from tune_magic.model.spaces.space import Params, identity
from tune_magic.model.spec import Spec
from tune_magic.model.trial import DONE, FAILED, UNFINISHED

_STUDY_NAME = "tune_magic"
_FAR = 10.0
"""What stands for an infinite margin, which a Gaussian process could not fit."""


class _TrialOutcome(NamedTuple):
    state: OptunaState
    cost: float = 0
    iteration: int = 0
    """The iteration of that cost."""
    other_costs: Vector = ()
    constraints: Vector = ()
    """For each requirement, a number that is above 0 if it is missed."""


_Entry = tuple[dict[str, Any], _TrialOutcome]
"""A trial as Optuna sees it: its params and its outcome."""
_NOTHING: _Entry = {}, _TrialOutcome(OptunaState.FAIL)
"""Keeps the place of a trial from which the sampler should learn nothing."""


class _StoppableStudy(optuna.Study):
    """A sampler that has tried everything calls `stop`, which Optuna's own study allows only inside `optimize`."""

    is_exhausted = False

    def stop(self) -> None:
        self.is_exhausted = True


class OptunaSearch:
    """Suggests params with `sampler`, the user's object, or if that is None with the sampler that the run names.

    A named sampler is made anew for each suggestion, with a seed of its own. So its only state is the system
    attributes that it sets on the study and the trials.
    """

    def __init__(self, spec: Spec, sampler: samplers.BaseSampler | None, state: dict[str, Any]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR if sampler is None else optuna.logging.WARNING)
        self._settings = spec.settings
        self._declared, self._grid = spec.space, {parameter.name for parameter in spec.space.grid}
        self._space = identity([[p.name, p.kind, list(p.args)] for p in spec.space.declared])
        if state.get("space") != self._space:  # A sampler's state from other ranges would mislead it.
            state = {}
        self._set_members(state.get("members", []))
        self._trials: dict[int, TrialSummary] = {}
        """The trials so far, if the space has families. They are learnt again when a new member appears."""
        self._given, self._sampler = sampler, state.get("sampler", sampler)
        self._dropped: list[int] = state.get("dropped", [])
        self._study_attrs: dict[str, Any] = state.get("study", {})
        self._trial_attrs: dict[int, dict[str, Any]] = state.get("trials", {})
        self._centre: int | None = state.get("centre")
        """The trial around which CMA-ES last began, if any."""
        self._first_sampled = len(spec.first_samples) * spec.space.grid_size
        self._from_user: set[int] = set()
        """The trials whose values the user gave: the defaults, the points, and those added by hand."""
        self._known: dict[int, _Entry] = {}
        self._scores: dict[int, Score] = {}
        """The scores of ended trials, for a sampler that needs them put on one scale."""
        self._rebuild()

    def state(self) -> dict[str, Any]:
        self._study_attrs = self._storage.get_study_system_attrs(self._study_id)
        own = {} if self._sampler is None else {"sampler": self._sampler}
        return {
            "space": self._space,
            "study": self._study_attrs,
            "trials": self._trial_attrs,
            "dropped": self._dropped,
            "members": self._members,
            "centre": self._centre,
            **own,
        }

    def _set_members(self, names: list[str]) -> None:
        """Search over these members of the space's families, beside its other hyperparameters."""
        parameters = self._declared.with_members(names).parameters
        self._members, self._parameters = names, {parameter.name: parameter for parameter in parameters}
        self._dimensions = {p.name: dimension(p) for p in parameters if p.kind != "sample_from"}

    def _add_members(self, trials: list[TrialSummary]) -> list[TrialSummary]:
        """Start to search over the members that these trials are the first to have. Returns the trials to learn."""
        self._trials |= {trial.id: trial for trial in trials}
        names = {name for trial in trials for name in trial.params if name not in self._parameters}
        if not (added := sorted(filter(self._declared.family_of, names))):
            return trials
        self._set_members([*self._members, *added])
        self._study_attrs, self._trial_attrs = {}, {}  # They describe a space with fewer dimensions.
        self._rebuild()
        return list(self._trials.values())

    def _with_members(self, params: Params) -> Params:
        """`params`, with the value that the trial would have drawn for each member that it did not reach."""
        names = self._members if SEED in params else ()
        return params | {n: member_value(f, n, params) for n in names if (f := self._declared.family_of(n))}

    def _rebuild(self) -> None:
        """Start an empty study. It is alone in its storage, so a trial's id there is its number."""
        self._storage = optuna.storages.InMemoryStorage()
        directions = [StudyDirection.MINIMIZE] * max(1, len(self._settings.objectives.each))
        self._study_id = self._storage.create_new_study(directions, _STUDY_NAME)
        self._study = _StoppableStudy(_STUDY_NAME, self._storage, self._sampler or samplers.RandomSampler())
        internals.detach(self._sampler)
        for key, value in self._study_attrs.items():
            self._storage.set_study_system_attr(self._study_id, key, value)
        self._in_study: list[_Entry] = []

    @property
    def _is_tpe(self) -> bool:
        return self._settings.search == "tpe" or isinstance(self._sampler, samplers.TPESampler)

    @property
    def _knows_constraints(self) -> bool:
        known = samplers.GPSampler | samplers.NSGAIISampler | samplers.NSGAIIISampler
        return self._is_tpe or self._settings.search == "gp" or isinstance(self._sampler, known)

    def learn(self, trials: Iterable[TrialSummary], dropped: Collection[int] = ()) -> None:
        """Take in trials that are new or have changed. Their ids have no gaps, and are the study's numbers.

        The scores of the `dropped` versions teach nothing.
        """
        if list(dropped) != self._dropped:  # The sampler's state may rest on scores that no longer count.
            self._dropped, self._sampler, self._study_attrs, self._trial_attrs = list(dropped), self._given, {}, {}
            self._rebuild()
        changed = {}
        for trial in self._add_members(list(trials)) if self._declared.families else trials:
            self._scores.pop(trial.id, None)
            if trial.is_added or trial.id < self._first_sampled:
                self._from_user.add(trial.id)
            if trial.version in dropped:
                changed[trial.id] = self._entry(replace(trial, costs=[])) if trial.state in UNFINISHED else _NOTHING
            else:
                changed[trial.id] = self._entry(trial)
            _, (state, *_) = changed[trial.id]
            is_scaled = state is OptunaState.COMPLETE and not self._is_tpe and self._settings.search != "qmc"
            step, value = self._result(trial)
            if is_scaled and value is not None:
                self._scores[trial.id] = Score(trial.id, trial.state, value, step)
        costs = comparable_costs(self._scores.values())
        if self._settings.require and not self._knows_constraints:
            outcomes = {index: (changed.get(index) or self._known[index])[1] for index in costs}
            costs = penalised(costs, {i: sum(max(0, by) for by in each.constraints) for i, each in outcomes.items()})
        for index, value in costs.items():
            values, outcome = changed.get(index) or self._known[index]
            if outcome.cost != value:
                changed[index] = values, outcome._replace(cost=value)
        self._known |= changed
        if any(index < len(self._in_study) and not self._can_become(index, entry) for index, entry in changed.items()):
            self._study_attrs = self._storage.get_study_system_attrs(self._study_id)
            self._rebuild()  # The study keeps track of its best trial, so a complete one cannot be changed.
            changed = self._known
        self._enter(changed)

    def _enter(self, changed: dict[int, _Entry]) -> None:
        for index in sorted(changed):
            if index == len(self._in_study):
                self._add(index, changed[index][0])
        for index in sorted(changed):
            if self._in_study[index] != changed[index]:
                values, outcome = changed[index]
                internals.reopen_trial(self._storage, index, values, self._distributions(values))
                if outcome[0] is not OptunaState.RUNNING:
                    self._finish(index, outcome)
                self._in_study[index] = changed[index]

    def _can_become(self, index: int, entry: _Entry) -> bool:
        _, (state, *_) = self._in_study[index]
        return self._in_study[index] == entry or state in (OptunaState.RUNNING, OptunaState.PRUNED)

    def _result(self, trial: TrialSummary) -> tuple[int, float | None]:
        """The iteration and the cost that a trial counts with: its last, or while it goes on, its last rung's."""
        if trial.state in UNFINISHED and trial.costs:
            return trial.costs[-1]
        return trial.scored_at, None if trial.state is FAILED else self._settings.objectives.cost(trial.scored)

    def _only_reached(self, values: dict[str, Any], trial: TrialSummary) -> dict[str, Any]:
        """Without the values that the trial never used. Only TPE can model a gap, so others get a constant there."""
        unreached = {n: p for n in values if (p := self._parameters[n]).conditional and n not in trial.reached}
        if self._is_tpe:
            return {name: value for name, value in values.items() if name not in unreached}
        return values | {name: self._dimensions[name].to_optuna(middle(p)) for name, p in unreached.items()}

    def _entry(self, trial: TrialSummary) -> _Entry:
        try:
            params = self._with_members(trial.params)
            used = self._dimensions.keys() & params  # An update may have added others since.
            values = {name: known.to_optuna(params[name]) for name, known in self._dimensions.items() if name in used}
        except (ValueError, TypeError):
            return _NOTHING  # The trial lies outside the present ranges.
        if len(values) < len(self._dimensions) and not self._is_tpe:
            return _NOTHING  # Other samplers model only the hyperparameters that every trial has.
        if trial.state in UNFINISHED and not (trial.costs and self._settings.metric):
            return values, _TrialOutcome(OptunaState.RUNNING)
        if self._settings.metric is None:
            return values, _TrialOutcome(OptunaState.COMPLETE)
        values = self._only_reached(values, trial)
        step, reached = self._result(trial)
        if trial.state not in (DONE, FAILED) and trial.latest.get(self._settings.metric or "") is None:
            return values, _TrialOutcome(OptunaState.FAIL)
        objectives = self._settings.objectives
        constraints = tuple(
            math.copysign(_FAR, by) if math.isinf(by) else by for by in objectives.margins(trial.scored)
        )
        if objectives.are_several:
            vector = objectives.vector(trial.scored) if trial.state is DONE else None
            if vector is None:  # Optuna takes no intermediate values here. With NaN, TPE goes by how far it got.
                return values, _TrialOutcome(
                    OptunaState.PRUNED, math.nan, step * (reached is not None), (), constraints
                )
            return values, _TrialOutcome(OptunaState.COMPLETE, vector[0], 0, vector[1:], constraints)
        # TPE ranks a trial that stopped early by how far it got. Other samplers would ignore it, so get a value.
        if self._is_tpe and (trial.state is not DONE or reached is None):
            result = (math.inf, 0) if reached is None else (reached, step)
            return values, _TrialOutcome(OptunaState.PRUNED, *result, (), constraints)
        return values, _TrialOutcome(OptunaState.COMPLETE, math.inf if reached is None else reached, 0, (), constraints)

    def _distributions(self, names: Iterable[str]) -> dict[str, BaseDistribution]:
        return {name: self._dimensions[name].distribution for name in names}

    def _add(self, index: int, values: dict[str, Any]) -> None:
        distributions, attrs = self._distributions(values), self._trial_attrs.get(index, {})
        self._study.add_trial(
            optuna.trial.create_trial(
                state=OptunaState.RUNNING, params=values, distributions=distributions, system_attrs=attrs
            )
        )
        self._in_study.append((values, _TrialOutcome(OptunaState.RUNNING)))

    def _finish(self, index: int, outcome: _TrialOutcome) -> None:
        if outcome.state is OptunaState.PRUNED:
            self._storage.set_trial_intermediate_value(index, outcome.iteration, outcome.cost)
        holder = optuna.trial.create_trial(state=OptunaState.RUNNING)
        for place, value in enumerate(outcome.constraints if self._knows_constraints else ()):
            holder.set_constraint(f"requirement {place}", value)
        for key, value in holder.system_attrs.items():
            self._storage.set_trial_system_attr(index, key, value)
        costs = [outcome.cost, *outcome.other_costs] if outcome.state is OptunaState.COMPLETE else None
        self._study.tell(index, costs, outcome.state)
        self._keep_attrs(index)

    def _keep_attrs(self, index: int) -> None:
        trial = self._storage.get_trial(index)
        finished = trial.state.is_finished()
        # Keeping a finished trial's temporary attributes would make the stored state grow with every trial.
        attrs = {k: v for k, v in trial.system_attrs.items() if not (finished and internals.is_for_running_trial(k))}
        self._trial_attrs.pop(index, None)
        if attrs:
            self._trial_attrs[index] = attrs

    def suggest(self, trial_id: int) -> Params | None:
        if self._study.is_exhausted:
            return None
        sampler = self._sampler or self._named(trial_id)
        sampler = self._centred(sampler) if isinstance(sampler, samplers.CmaEsSampler) else sampler
        self._study.sampler = sampler
        if self._grid:  # The sample's first trial, whose number this is, takes the grid's first point.
            self._study.enqueue_trial(
                {name: self._dimensions[name].distribution.to_external_repr(0) for name in sorted(self._grid)}
            )
        asked = self._study.ask(self._distributions(self._dimensions))
        self._in_study.append((asked.params, _TrialOutcome(OptunaState.RUNNING)))
        self._keep_attrs(trial_id)
        return {n: self._dimensions[n].from_optuna(value) for n, value in asked.params.items() if n not in self._grid}

    def _centred(self, sampler: samplers.CmaEsSampler) -> samplers.BaseSampler:
        """CMA-ES learns only from its own draws. So it begins again at a trial of the user's that takes the lead."""
        complete = {i: value for i, (_, (state, value, *_)) in self._known.items() if state is OptunaState.COMPLETE}
        best = min(complete, key=lambda index: (complete[index], index), default=None)
        if best is not None and best in self._from_user and best != self._centre and complete[best] < math.inf:
            self._centre, self._trial_attrs = best, {}
            self._rebuild()
            self._enter(self._known)
        if self._centre not in complete:
            return sampler
        centred: samplers.BaseSampler = internals.starting_at(sampler, self._known[self._centre][0])
        return centred

    def _named(self, trial_id: int) -> samplers.BaseSampler:
        run_seed, seed = (seed_from(f"{self._settings.seed}/{key}") for key in ("run", trial_id))
        match self._settings.search:
            case "tpe" if self._settings.scheduler == "asha":
                # Modelled jointly, the one or two best trials give near copies, which pass every rung and gain little.
                return samplers.TPESampler(seed=seed, constant_liar=True, multivariate=False)
            case "tpe":
                return samplers.TPESampler(seed=seed, constant_liar=True)
            case "gp":
                return samplers.GPSampler(seed=seed)
            case "cmaes":
                return samplers.CmaEsSampler(seed=seed)
            case _:
                first = samplers.RandomSampler(seed)
                return samplers.QMCSampler(scramble=True, seed=run_seed, independent_sampler=first)

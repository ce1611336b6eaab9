"""How the hyperparameters bear on the objective: parallel coordinates, and importance."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from tune_magic.model.ranking import comparable_costs, scores_of
from tune_magic.model.spaces.space import Parameter, Params, identity
from tune_magic.model.trial import DONE, PRUNED
from tune_magic.store import queries
from tune_magic.store.reader import RunView
from tune_magic.ui.charts.choosing import choose, finite, spread
from tune_magic.ui.charts.curves import NO_OBJECTIVE, NOTHING_YET
from tune_magic.ui.rows import show
from tune_magic.ui.view import Axis, Importance, Parallel, ParallelLine

_MOST_AXES = 12
_MOST_LABELS = 12
_MOST_LINES = 200
_LEAST_FOR_IMPORTANCE = 8
_MOST_FOR_IMPORTANCE = 500


def _axis(parameter: Parameter, all_params: Sequence[Params]) -> tuple[Axis, Callable[[Any], float | None]]:
    """A hyperparameter's axis, and a function that places a value on it.

    The axis follows the values, since those may have left the declared range, or there may be no range.
    """
    listed = parameter.kind in ("choice", "grid_search")
    # A range's default of None, or of 0 on a log scale, is left out, so that the other values keep their scale.
    gaps = () if listed or parameter.kind == "sample_from" else (None, 0) if "log" in parameter.kind else (None,)
    values = [params[parameter.name] for params in all_params if parameter.name in params]
    values = [value for value in values if value not in gaps]
    distinct = {identity(value): value for value in (*(parameter.args[:1000] if listed else ()), *values)}
    numbers = all(type(value) in (int, float) and finite(value) is not None for value in distinct.values())
    if numbers and not (listed and len(distinct) <= _MOST_LABELS):
        log = "log" in parameter.kind and all(value > 0 for value in values)
        axis: Axis = {"name": parameter.name, "scale": "log" if log else "linear", "labels": []}
        return axis, lambda value: None if value in gaps else finite(value)
    if len(distinct) > _MOST_LABELS:
        distinct = {identity(value): value for value in values}
    order = sorted(distinct, key=distinct.__getitem__) if numbers else list(distinct)
    places = {key: float(place) for place, key in enumerate(order)}
    labels = [show(distinct[key]) for key in order]
    return {"name": parameter.name, "scale": "categorical", "labels": labels}, lambda v: places.get(identity(v))


def parallel(view: RunView, wanted: Sequence[int]) -> Parallel:
    space, metric = view.drawn_space(view.record.version), view.record.spec.settings.metric
    ids, note = choose(view, queries.standings(view), wanted, _MOST_LINES)
    trials = queries.records(view, ids) if space.declared else []
    all_params = [view.values(trial) for trial in trials]
    placed = [_axis(parameter, all_params) for parameter in space.parameters[:_MOST_AXES]]
    if len(space.parameters) > _MOST_AXES:
        note = f"{note} The first {_MOST_AXES} of {len(space.parameters)} hyperparameters.".strip()
    lines: list[ParallelLine] = [
        {
            "trial": trial.id,
            "state": str(trial.state),
            "values": [place(params[axis["name"]]) if axis["name"] in params else None for axis, place in placed]
            + ([finite(trial.scored.get(metric))] if metric else []),
        }
        for trial, params in zip(trials, all_params, strict=True)
    ]
    axes = [axis for axis, _ in placed]
    if metric:
        reached = [value for line in lines if (value := line["values"][-1]) is not None]
        wide = bool(reached) and 0 < 100 * min(reached) < max(reached)
        axes.append({"name": metric, "scale": "log" if wide else "linear", "labels": []})
    if not lines:
        note = (note or NOTHING_YET) if space.declared else "This run has no hyperparameters."
    return {"kind": "parallel", "note": note, "axes": axes, "lines": lines}


def importance(view: RunView) -> Importance:
    """Importance by PED-ANOVA (Watanabe et al., 2023): how much the best trials' values differ from all trials'."""
    spec = view.record.spec
    ended = [
        s.trial
        for s in queries.standings(view)
        if s.counts and s.state in (DONE, PRUNED) and finite(s.cost) is not None
    ]
    if spec.settings.metric is None or len(ended) < _LEAST_FOR_IMPORTANCE:
        needs = f"This needs {_LEAST_FOR_IMPORTANCE} finished trials with a value, and there are {len(ended)}."
        return {"kind": "importance", "note": needs if spec.settings.metric else NO_OBJECTIVE, "shares": []}
    trials = queries.records(view, spread(ended, _MOST_FOR_IMPORTANCE))
    comparable = comparable_costs(scores_of(trials, spec.settings))
    costs = [comparable[trial.id] for trial in trials]
    parameters = view.drawn_space(view.record.version).parameters
    shares = _ped_anova(parameters, [view.values(trial) for trial in trials], costs)
    note = f"Estimated from {len(trials)} finished trials." if shares else "The finished trials do not differ enough."
    return {"kind": "importance", "note": note, "shares": shares[:30]}


def _ped_anova(
    parameters: Sequence[Parameter], all_params: list[Params], costs: list[float]
) -> list[tuple[str, float]]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {}
    values: list[dict[str, Any]] = [{} for _ in all_params]
    for parameter in parameters:
        (axis, place), name = _axis(parameter, all_params), parameter.name
        for params, point in zip(all_params, values, strict=True):
            if name in params and (placed := place(params[name])) is not None:
                point[name] = placed
        seen = sorted({point[name] for point in values if name in point})
        if len(seen) > 1:
            ranged = FloatDistribution(seen[0], seen[-1], log=axis["scale"] == "log")
            distributions[name] = CategoricalDistribution(seen) if axis["scale"] == "categorical" else ranged
    if not distributions or len(set(costs)) < 2:
        return []
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # Optuna would log into the notebook.
    try:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
        for point, value in zip(values, costs, strict=True):
            used = {name: distributions[name] for name in point if name in distributions}
            params = {name: point[name] for name in used}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=used, value=value))
        with warnings.catch_warnings(action="ignore"):
            best_share = max(0.1, 3 / len(costs))
            found = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=best_share).evaluate(study)
    finally:
        optuna.logging.set_verbosity(verbosity)
    whole = sum(found.values())
    return [(name, round(share / whole, 4)) for name, share in found.items()] if 0 < whole < math.inf else []

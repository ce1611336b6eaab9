"""Optuna's distributions, attributes and states in the form that a run stores, and back."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from tune_magic.integrations.optuna import internals
from tune_magic.model.errors import DeclarationError, TuneError
from tune_magic.model.objectives import number
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.plain import Opaque
from tune_magic.model.spaces.space import Parameter, Params
from tune_magic.model.trial import DONE, FAILED, KILLED, PRUNED, Definition, Metrics, TrialState
from tune_magic.serialization.secrets import Secrets
from tune_magic.worker.trial.metrics import to_row

STEP = "reported_step"
"""The metric that marks a row as one of `trial.report`, and holds its step."""
VIOLATION = "constraint_violation"
"""The metric that holds the sum of a trial's constraints that are above 0."""
FIXED = "fixed_params"
"""The system attribute in which Optuna keeps the values that a trial was enqueued with."""
ENDINGS: dict[TrialState, OptunaState] = {
    DONE: OptunaState.COMPLETE,
    PRUNED: OptunaState.PRUNED,
    FAILED: OptunaState.FAIL,
    KILLED: OptunaState.FAIL,
}


def stored_choices(choices: Iterable[Any]) -> tuple[Any, ...]:
    """The choices without secrets, and with a label for each object."""
    labels, mask = Counter[str](), Secrets().mask

    def stored(choice: Any) -> Any:
        if plain.is_plain(choice):
            return plain.replace_leaves(plain.unwrap_scalars(choice), lambda v: mask(v) if type(v) is str else v)
        labels[label := plain.label(choice, mask)] += 1
        return Opaque("", label if labels[label] == 1 else f"{label} #{labels[label]}")

    return tuple(map(stored, choices))


def stored_choice(value: Any) -> Any:
    """A value that the user gave for a parameter, as it is among `stored_choices`."""
    return value if isinstance(value, Opaque) else stored_choices([value])[0]


def has_namesake(choice: Any, choices: Iterable[Any]) -> bool:
    """Whether a stored choice is the first of several objects that have the same label."""
    return isinstance(choice, Opaque) and Opaque("", f"{choice.label} #2") in choices


def namesake_message(name: str, choice: Any) -> str:
    return (
        f"Several choices of {name} look like {choice}, so a grid or an enqueued trial cannot say which it means. "
        "Choose among names, and look the object up in a dictionary."
    )


def enqueued_attributes(attributes: Mapping[str, Any] | None) -> Params:
    """The user attributes of an enqueued trial. The objective reads them, so a label cannot stand for an object."""
    values: Params = plain.unwrap_scalars(dict(attributes or {}))
    for key, value in values.items():
        try:
            json.dumps(value)
        except (TypeError, ValueError):
            raise DeclarationError(
                f"An enqueued trial's user attributes must be numbers, text, or lists and dictionaries of them, but "
                f"{key} is {plain.label(value, Secrets().mask)}. Give a name, and look the object up in the objective."
            ) from None
    masked: Params = Secrets().mask_nested(values)
    return masked


def to_parameter(name: str, distribution: BaseDistribution) -> Parameter:
    if isinstance(distribution, CategoricalDistribution):
        return Parameter(name, "choice", stored_choices(distribution.choices), True)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    is_whole, step = isinstance(distribution, IntDistribution), plain.unwrap_scalar(distribution.step)
    low, high = map(int if is_whole else float, (distribution.low, distribution.high))
    kind = "randint" if is_whole else "uniform"
    if step is not None and not (is_whole and step == 1):
        return Parameter(name, f"q{kind}", (low, high, step), True)
    return Parameter(name, "log" * distribution.log + kind, (low, high + is_whole), True)


def to_distribution(parameter: Parameter) -> BaseDistribution:
    """The inverse of `to_parameter`."""
    kind, args = parameter.kind, parameter.args
    if kind == "choice":
        return CategoricalDistribution(args)
    low, high, *step = args
    if "int" in kind:
        return IntDistribution(low, high - (not step), "log" in kind, *step)
    return FloatDistribution(low, high, "log" in kind, *step)


def stored_value(value: Any, distribution: BaseDistribution, parameter: Parameter) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return parameter.args[int(distribution.to_internal_repr(value))]
    return plain.unwrap_scalar(value)


def stored_attributes(attributes: Mapping[str, Any]) -> Params:
    """User attributes as JSON, with a label for each object."""
    stored: Params = {}
    for key, value in attributes.items():
        try:
            stored[str(key)] = to_row(
                {key if type(key) is str and key != "training_iteration" else "": [value]}
            ).popitem()[1][0]
        except TuneError:
            stored[str(key)] = plain.label(value, Secrets().mask)
    return stored


def attribute_metrics(attributes: Params, taken: Iterable[str]) -> Metrics:
    """Stored user attributes as the metrics of a row. One whose name is `taken` gets a prefix."""
    reserved = {*taken, STEP, VIOLATION, "training_iteration"}
    with suppress(TuneError):  # They are too many for a row. The trial's definition still has them all.
        return to_row({f"user_attrs/{key}" if key in reserved else key: value for key, value in attributes.items()})
    return {}


def definition_of(trial: FrozenTrial, are_stored: bool) -> tuple[Params, Definition]:
    """A trial's values and definition. `are_stored` says that its choices and user attributes need no converting."""
    values, parameters = {}, []
    for name, distribution in trial.distributions.items():
        is_listed = are_stored and isinstance(distribution, CategoricalDistribution)
        choices = getattr(distribution, "choices", ())
        parameters.append(Parameter(name, "choice", choices, True) if is_listed else to_parameter(name, distribution))
        values[name] = stored_value(trial.params[name], distribution, parameters[-1])
    system = {
        key: stored_system_attribute(value)
        for key, value in trial.system_attrs.items()
        if not (trial.state.is_finished() and internals.is_for_running_trial(key))
    }
    user = trial.user_attrs if are_stored else stored_attributes(trial.user_attrs)
    return values, Definition(tuple(parameters), dict(user), system)


def stored_system_attribute(value: Any) -> Any:
    return plain.replace_leaves(value, _stored_leaf)


def _stored_leaf(leaf: Any) -> Any:
    leaf = plain.unwrap_scalar(leaf)
    return leaf if isinstance(leaf, (*plain.SCALARS, Opaque)) else Opaque("", plain.label(leaf))


def violation_of(trial: FrozenTrial) -> float:
    return sum((max(0.0, float(value)) for value in trial.constraints.values()), 0.0)


def intermediate_values(rows: Iterable[Metrics], metric: str) -> dict[int, float]:
    """What a trial gave to `trial.report`, by step."""
    reports = (row for row in rows if type(row.get(STEP)) is int and isinstance(row.get(metric), float))
    return {row[STEP]: row[metric] for row in reports}


def values_of(metrics: Metrics, names: Iterable[str]) -> list[float] | None:
    """The objectives' values, or None unless each is a number."""
    values = [number(metrics, name) for name in names]
    return None if None in values else [value for value in values if value is not None]

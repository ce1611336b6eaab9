"""Choosing which of a checkpoint's variables make up the model."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tune_magic.model.errors import TuneError, did_you_mean
from tune_magic.program.reachable import reachable
from tune_magic.serialization.fingerprint import is_code

_PREDICTS = ("predict", "predict_proba", "forward", "generate")
_WEIGHTS = re.compile(r"(?i)(?!(best|grad|d)_|.*_grads?$)(.*_)?([wb]|weights?|bias(es)?|params|theta|beta|coefs?)_?\d*")


class ChosenModel(NamedTuple):
    model: Any
    names: list[str]
    """The variables that `model` is, or is a dictionary of."""
    beside: dict[str, Any] = {}  # noqa: RUF012
    """Fitted transformers that the model does not hold, and so may need."""
    rivals: Sequence[str] = ()
    """The other variables that could have been meant."""


def named(variables: Mapping[str, Any], given: Any, explain: Callable[[str], str]) -> ChosenModel:
    """The user's choice: a name, or several. `explain` says why a variable is missing."""
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
        raise TuneError(f"model takes the name of a variable, or a list of names, not {given!r:.60}.")
    for name in names:
        if name not in variables:
            hint = explain(name) or did_you_mean(name, map(str, variables)) or f" It has {_listed(variables)}."
            raise TuneError(f"The checkpoint has no {name}.{hint}")
    is_one = isinstance(given, str) and len(names) == 1
    return ChosenModel(variables[names[0]] if is_one else {name: variables[name] for name in names}, list(names))


def inferred(variables: Mapping[str, Any], is_input: Callable[[Any], bool]) -> ChosenModel:
    """`is_input` tells a value that the notebook gave the trial, and that the trial left as it was."""
    objects = {name: value for name, value in variables.items() if not is_code(value) and name[:1] != "_"}
    trained = {name: value for name, value in objects.items() if _is_fitted(value) and not is_input(value)}
    outermost = _outermost(trained)
    models = [name for name in outermost if any(callable(getattr(type(trained[name]), m, None)) for m in _PREDICTS)]
    if models := models or outermost:
        if len(models) > 1 and "model" not in models:
            raise TuneError(f"The model may be {' or '.join(models)}. Say which, as in model={models[0]!r}.")
        main = "model" if len(models) > 1 else models[0]
        beside = {name: trained[name] for name in outermost if name not in models}
        return ChosenModel(trained[main], [main], beside, [name for name in models if name != main])
    arrays = [name for name, value in objects.items() if _holds_only_arrays(value) and not is_input(value)]
    weights = ["model"] if "model" in objects else [name for name in arrays if _WEIGHTS.fullmatch(name)]
    if not weights:
        raise TuneError(f"No variable looks like a model. Name it with model=, from among {_listed(objects)}.")
    chosen = named(variables, weights[0] if len(weights) == 1 else weights, lambda name: "")
    return chosen._replace(rivals=[name for name in arrays if name not in weights])


def _listed(variables: Mapping[str, Any]) -> str:
    return ", ".join(sorted(str(name) for name, value in variables.items() if not isinstance(value, type(sys))))


def _is_fitted(value: Any) -> bool:
    """Whether it predicts or transforms, and has something learned to do that with. A trainer only holds a model."""
    kind = type(value)
    if not any(hasattr(kind, method) for method in (*_PREDICTS, "transform")) or kind.__name__.endswith("Trainer"):
        return False
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.nn.Module):
        return next(value.parameters(), None) is not None
    if (validation := sys.modules.get("sklearn.utils.validation")) and hasattr(kind, "__sklearn_tags__"):
        try:
            validation.check_is_fitted(value)
        except Exception:
            return not kind.__module__.startswith(("sklearn.", "xgboost.", "lightgbm."))
    return hasattr(kind, "fit") or any(hasattr(kind, method) for method in _PREDICTS)


def _outermost(values: Mapping[str, Any]) -> list[str]:
    """The names of the values that no other holds. Of two names for one value, `model` or else the first stands."""
    names = sorted(values, key=lambda name: name != "model")
    held = {name: set(map(id, reachable([values[name]]))) for name in names} if len(names) > 1 else {}

    def is_inside(name: str, other: str) -> bool:
        is_mutual = id(values[other]) in held[name]
        return id(values[name]) in held[other] and (not is_mutual or names.index(other) < names.index(name))

    return [name for name in names if not any(is_inside(name, other) for other in names if other != name)]


def _holds_only_arrays(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return bool(value) and all(map(_holds_only_arrays, value.values() if type(value) is dict else value))
    return isinstance(value, float) or hasattr(type(value), "dtype")

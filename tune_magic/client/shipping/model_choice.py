"""Choosing which of a checkpoint's variables make up the model."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tune_magic.client.shipping.cell_fits import CellFits
from tune_magic.client.shipping.spelling import HintSpelling
from tune_magic.client.shipping.training_data import has_rows, is_named_as_data
from tune_magic.model.errors import TuneError, did_you_mean
from tune_magic.program.reachable import is_users, reachable
from tune_magic.serialization.fingerprint import is_code

_PREDICTS = ("predict", "predict_proba", "forward", "generate")
_FINAL = re.compile(r"(?i)(.*_)?(final|full|refit|refitted)(_.*|model)?")
_WEIGHTS = re.compile(r"(?i)(?!(best|grad|d)_|.*_grads?$)(.*_)?([wb]|weights?|bias(es)?|params|theta|beta|coefs?)_?\d*")


class ChosenModel(NamedTuple):
    model: Any
    names: list[str]
    """The variables that `model` is, or is a dictionary of."""
    beside: dict[str, Any] = {}  # noqa: RUF012
    """Fitted transformers that the model does not hold, and so may need."""
    rivals: Sequence[str] = ()
    """The other variables that could have been meant."""


class UnfittedModel(TuneError):
    """The estimator in this variable has learned nothing. The export adds what to do about it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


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


def inferred(
    variables: Mapping[str, Any], is_input: Callable[[Any], bool], fits: CellFits, spelling: HintSpelling
) -> ChosenModel:
    """`is_input` tells a value that the notebook gave the trial, and that the trial left as it was."""
    objects = {name: value for name, value in variables.items() if not is_code(value) and name[:1] != "_"}
    unfitted = [name for name, value in objects.items() if _predicts(value) and is_unfitted(value, name, fits)]
    trained = {name: v for name, v in objects.items() if name not in unfitted and _is_fitted(v) and not is_input(v)}
    outermost = _outermost(trained)
    models = [name for name in outermost if _predicts(trained[name])]
    # What was cross-validated is what was scored. Only a fitted model of its kind can stand for it.
    scored = [each.name for each in fits.cross_validations if each.name in unfitted]
    kinds = set(map(type, reachable([trained[name] for name in models]))) if scored else set()
    if (unfitted and not models) or (scored and kinds.isdisjoint(type(objects[name]) for name in scored)):
        raise UnfittedModel(next(iter(scored), None) or _outermost({name: objects[name] for name in unfitted})[0])
    if models := models or outermost:
        main = _main({name: trained[name] for name in models}, fits, spelling)
        beside = {name: trained[name] for name in outermost if name not in models}
        return ChosenModel(trained[main], [main], beside, [name for name in models if name != main])
    arrays = [name for name, value in objects.items() if _holds_only_arrays(value) and not is_input(value)]
    weights = ["model"] if "model" in objects else [name for name in arrays if _WEIGHTS.fullmatch(name)]
    if any(map(fits.is_updated_in_a_loop, weights)):
        weights = [name for name in weights if not _is_prepared_data(name, objects[name], fits)]
    if not weights:
        raise TuneError(
            "No variable looks like a model. Fit one in a variable of the cell, "
            f"or name it with {spelling.name('model')}, from among {_listed(objects)}."
        )
    chosen = named(variables, weights[0] if len(weights) == 1 else weights, lambda name: "")
    return chosen._replace(rivals=[name for name in arrays if name not in weights])


def is_made_later(at_best: Mapping[str, Any], at_end: Mapping[str, Any], given: Any) -> bool:
    """Whether the model is one that the code makes after its loop: the `given` one, or else one named as final."""
    later = at_end.keys() - at_best.keys()
    if given is None:
        return any(_FINAL.fullmatch(name) and _predicts(at_end[name]) for name in later)
    names = given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else []
    return any(str(name).strip() in later for name in names)


def _is_prepared_data(name: str, value: Any, fits: CellFits) -> bool:
    """Whether an array with a weight's name, as in `A, B = scaled(X_train), scaled(X_val)`, is only data."""
    is_from_data = any(map(is_named_as_data, fits.sources_of(name)))
    return has_rows(value) and is_from_data and not fits.is_updated_in_a_loop(name)


def _main(models: Mapping[str, Any], fits: CellFits, spelling: HintSpelling) -> str:
    """Of several models, one that is fitted after the folds or is named as final, or else `model`.

    One that no hyperparameter reaches is a baseline.
    """
    tuned = fits.tuned_names()
    names = [name for name in models if name in tuned] or list(models)
    final = [name for name in names if _FINAL.fullmatch(name) and not fits.loop_of(name)]
    later = {name: [other for other in names if fits.follows_loop_of(name, other)] for name in names}
    if after_folds := [name for name in names if later[name]]:
        alike = [name for name in after_folds if any(type(models[name]) is type(models[n]) for n in later[name])]
        meant = final or [name for name in after_folds if name == "model"] or alike
    else:
        meant = final or (["model"] if "model" in names else names)
    meant = [name for name in meant if name.startswith("best")] or meant
    if len(meant) != 1:
        example = spelling.given("model", (meant or after_folds)[0])
        raise TuneError(f"The model may be {' or '.join(names)}. Say which, as in {example}.")
    return meant[0]


def _predicts(value: Any) -> bool:
    return any(hasattr(type(value), method) for method in _PREDICTS)


def is_transformer(value: Any) -> bool:
    return not is_code(value) and hasattr(type(value), "transform") and _is_fitted(value)


def is_unfitted(value: Any, name: str, fits: CellFits) -> bool:
    """Whether the value of the variable `name` is an estimator that is certain to have learned nothing."""
    kind, validation = type(value), sys.modules.get("sklearn.utils.validation")
    if kind.__module__.startswith("catboost.") and hasattr(kind, "is_fitted"):
        return not value.is_fitted()
    if not (validation and hasattr(kind, "fit") and hasattr(kind, "get_params")):
        return False
    if kind.__name__ == "Pipeline" and hasattr(value, "steps"):
        return is_unfitted(value.steps[-1][1], name, fits)
    with suppress(Exception):
        validation.check_is_fitted(value)
        return False
    if str(getattr(kind.fit, "__module__", "")).startswith(("sklearn.", "xgboost.", "lightgbm.")):
        return True
    # Other estimators may not follow the convention of a trailing underscore, and the user's may need no fitting.
    settings = value.get_params(deep=False)
    has_learned = any(item is not None and key not in settings for key, item in vars(value).items())
    return not has_learned and (not is_users(kind) or any(each.name == name for each in fits.cross_validations))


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

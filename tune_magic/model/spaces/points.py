"""Turning a config that the user or a searcher gave into checked params."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tune_magic.model.errors import DeclarationError, did_you_mean
from tune_magic.model.settings import quantities
from tune_magic.model.spaces import fields, plain
from tune_magic.model.spaces.families import ASKED
from tune_magic.model.spaces.plain import Opaque, Slot
from tune_magic.model.spaces.space import OBJECT, Parameter, Params, Space, full_name, identity


def to_params(config: Any, space: Space, objects: Mapping[str, Any], what: str) -> Params:
    """Check a config, which errors call `what`. It may be nested, have names such as `optimizer/lr`, or be partial."""
    if not isinstance(config, Mapping):
        raise DeclarationError(f"{what} must be a dictionary of hyperparameters' values, not {config!r:.60}.")
    config = _with_lists_spread(config, space)
    space = space.with_members(key for key in config if isinstance(key, str))
    parameters = {parameter.name: parameter for parameter in space.declared}
    try:
        given = dict(_by_name(config, space.template, parameters, ()))
        # A default may lie outside its range, and the best config may hold it.
        own = {n: v for n, v in space.defaults.items() if n in given and _is_option(given[n], v, objects)}
        return {n: own[n] if n in own else _checked(value, parameters[n], objects) for n, value in given.items()}
    except ValueError as error:
        raise DeclarationError(f"{what} {error}") from None


def _with_lists_spread(config: Mapping[Any, Any], space: Space) -> Mapping[Any, Any]:
    """The config with `widths_0` and `widths_1` in place of a list of two `widths`, if `widths_*` is a family."""
    stems = {family.name.removesuffix("_*") for family in space.families} - {p.name for p in space.declared}
    spread: dict[Any, Any] = {}
    for key, value in config.items():
        is_listed = key in stems and isinstance(value, list | tuple)
        spread |= {f"{key}_{index}": item for index, item in enumerate(value)} if is_listed else {key: value}
    return spread


def _by_name(
    config: Mapping[Any, Any], template: Mapping[Any, Any], known: Mapping[str, Parameter], path: tuple[str, ...]
) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name, place = "/".join((*path, str(key))), template.get(key)
        if isinstance(place, Slot) or name in known:
            yield place.name if isinstance(place, Slot) else name, value
        elif isinstance(place, dict) and OBJECT in place and type(value) is not dict:
            tuned = {field: item for field, item in fields.fields_of(value).items() if field in place}
            if not tuned:
                raise ValueError(f"has {name}={value!r:.60}, which has none of its hyperparameters.")
            yield from _by_name(tuned, place, known, (*path, str(key)))
        elif isinstance(place, dict) and isinstance(value, Mapping):
            yield from _by_name(value, place, known, (*path, str(key)))
        elif isinstance(place, list | tuple) and isinstance(value, list | tuple) and len(value) == len(place):
            yield from _by_name(dict(enumerate(value)), dict(enumerate(place)), known, (*path, str(key)))
        elif key not in template and isinstance(value, Mapping) and any(k.startswith(f"{name}/") for k in known):
            yield from _by_name(value, {}, known, (*path, str(key)))  # A cell's template is flat.
        elif key not in template and (full := full_name(name, known)):
            yield full, value
        elif key not in template:
            hint = did_you_mean(name, known) or f" The space has {', '.join(known) or 'none'}."
            raise ValueError(f"has {name}, which is not a hyperparameter.{hint}")
        elif not _is_option(value, place, {}):
            raise ValueError(f"has {name}={value!r:.60}, but that is a constant of the space: {place!r:.60}.")


def _is_option(value: Any, option: Any, objects: Mapping[str, Any]) -> bool:
    if isinstance(option, Opaque):
        is_label = isinstance(value, str) and value == option.label
        return objects.get(option.key, option) is value or is_label or option.label == plain.label(value)
    return plain.is_plain(value) and identity(_loosely(value)) == identity(_loosely(option))


def _loosely(value: Any) -> Any:
    """A form for comparing values: people write [64, 64] for (64, 64), and `results()` has 32.0 for 32."""
    value = plain.unwrap_scalar(value)
    if isinstance(value, list | tuple):
        return [_loosely(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _checked(value: Any, parameter: Parameter, objects: Mapping[str, Any]) -> Any:
    name, kind, args = parameter.name, parameter.kind, parameter.args
    given = f"has {name}={plain.unwrap_scalar(value)!r:.60}"
    if kind in ("choice", "grid_search"):
        for option in args:
            if (objects.get(option.key, option) if isinstance(option, Opaque) else option) is value:
                return option
        labels = [option.label for option in args if isinstance(option, Opaque)]
        if not plain.is_plain(value) and (second := f"{plain.label(value)} #2") in labels:
            raise ValueError(f"{given}, and several options look like that. Name one in quotes, such as {second!r}.")
        for option in args:
            if _is_option(value, option, objects):
                return option
        for option in args:  # As `results()` spells a file name that is not UTF-8.
            if isinstance(value, str) and isinstance(option, str) and value == plain.escape_surrogates(option):
                return option
        raise ValueError(f"{given}, which is not among its options: {', '.join(map(repr, args)):.200}.")
    if kind == ASKED:  # Its distribution is known only once the trial asks for it.
        return plain.unwrap_scalars(value) if plain.is_plain(value) else Opaque("", plain.label(value))
    if kind == "sample_from":
        if not plain.is_plain(value):
            raise ValueError(f"{given}. Leave it out, to have its sample_from function make it.")
        return plain.unwrap_scalars(value)
    whole = "int" in kind
    if not quantities.is_finite(value) or (whole and not float(value).is_integer()):
        raise ValueError(f"{given}, which is not a {'whole' if whole else 'finite'} number.")
    number = int(value) if whole else float(value)
    lower, upper = bounds(parameter)
    nearest = min(max(number, lower), upper)
    # The tolerance is because exp(log(x)) may not be x.
    if not math.isclose(number, nearest, rel_tol=0 if whole else 1e-9):
        raise ValueError(f"{given}, which is outside its range, from {lower:g} to {upper:g}.")
    return nearest


def bounds(parameter: Parameter) -> tuple[float, float]:
    """The least and the greatest value of a numeric hyperparameter."""
    kind, args = parameter.kind, parameter.args
    if kind == "randn":
        return -math.inf, math.inf
    leaves_out_upper = kind in ("randint", "lograndint") or (kind == "qrandint" and args[2] == 1)
    return args[0], args[1] - leaves_out_upper

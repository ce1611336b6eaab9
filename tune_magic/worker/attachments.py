"""State that hangs on code, not on a variable: class attributes, default arguments, a local module's globals.

Code is stored by name, so this state has to be saved beside it.
"""

import enum
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

from tune_magic.packing.fingerprint import is_code

_NAMED_TUPLES_OWN = ("_fields", "_field_defaults")


class Attachments:
    """Names them as `Net.count`, `predict(model=)` and `augment.rng`. None of these can be a variable's name."""

    def __init__(self, definitions: Mapping[str, Any], modules: Mapping[str, types.ModuleType]) -> None:
        self._definitions = {name: item for name, item in definitions.items() if not isinstance(item, enum.EnumMeta)}
        self._modules = {f"the module {name}": module for name, module in modules.items()}
        self._functions = dict(_functions_in(self._definitions))

    def attributes(self) -> dict[str, Any]:
        """Those of the user's classes and functions."""
        return {
            f"{owner}.{name}": value
            for owner, definition in self._definitions.items()
            for name, value in vars(definition).items()
            if not (name.startswith(("__", "_abc_")) or name in _NAMED_TUPLES_OWN)
            and not (isinstance(value, type) or hasattr(type(value), "__get__"))
        }

    def delicate(self) -> dict[str, Any]:
        """Default arguments and modules' globals. Many are markers, compared by identity, which a copy would break."""
        defaults = {
            f"{owner}({name}=)": value
            for owner, function in self._functions.items()
            for name, value in _defaults(function).items()
        }
        return defaults | {
            f"{owner}.{name}": value
            for owner, module in self._modules.items()
            for name, value in vars(module).items()
            if not name.startswith("__") and not is_code(value)
        }

    def assign(self, name: str, value: Any) -> None:
        """Does nothing if the code no longer has that place."""
        if name.endswith("=)"):
            owner, _, parameter = name.removesuffix("=)").partition("(")
            if owner in self._functions:
                _set_default(self._functions[owner], parameter, value)
            return
        owner, _, attribute = name.rpartition(".")
        if (holder := self._definitions.get(owner, self._modules.get(owner))) is not None:
            setattr(holder, attribute, value)


def _functions_in(definitions: Mapping[str, Any]) -> Iterator[tuple[str, types.FunctionType]]:
    for owner, definition in definitions.items():
        if isinstance(definition, types.FunctionType):
            yield owner, definition
        elif isinstance(definition, type):
            for name, member in vars(definition).items():
                function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
                if inspect.isfunction(function) and function.__module__ == definition.__module__:
                    yield f"{owner}.{name}", function


def _positional_defaults(function: types.FunctionType) -> dict[str, Any]:
    code, values = function.__code__, function.__defaults__ or ()
    return dict(zip(code.co_varnames[code.co_argcount - len(values) : code.co_argcount], values, strict=False))


def _defaults(function: types.FunctionType) -> dict[str, Any]:
    return _positional_defaults(function) | (function.__kwdefaults__ or {})


def _set_default(function: types.FunctionType, name: str, value: Any) -> None:
    if name in (positional := _positional_defaults(function)):
        function.__defaults__ = tuple((positional | {name: value}).values())
    elif function.__kwdefaults__ and name in function.__kwdefaults__:
        function.__kwdefaults__[name] = value

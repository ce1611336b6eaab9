"""All that we use of cloudpickle's internals. `tests/serialization/test_internals.py` checks them.

cloudpickle has no public way to store an importable function by value, or to change how it stores one.
"""

import types
from typing import Any

from tune_magic.serialization import bytecode
from tune_magic.serialization.reducers import classes


def reduce_function(pickler: Any, function: types.FunctionType, cells: tuple[Any, ...], namespace: Any) -> Any:
    """`function` by value, to be loaded with these closure cells.

    With a `namespace`, that becomes its globals, and none of its present globals are stored.
    """
    make, (code, own_globals, *others, _), (attributes, slots), *rest = pickler._dynamic_function_reduce(function)
    if namespace is not None:
        own_globals, slots = namespace, {**slots, "__globals__": {}}
    return make, (bytecode.ORIGINALS.get(code, code), own_globals, *others, cells or None), (attributes, slots), *rest


def globals_in(reduced: Any) -> dict[str, Any]:
    """The globals that the reduction of a function by value stores. Changing them changes what is stored."""
    stored: dict[str, Any] = reduced[2][1]["__globals__"]
    return stored


def is_by_value(reduced: Any) -> bool:
    """Whether this reduction of a class stores its definition, as opposed to its name."""
    return reduced is not NotImplemented and bool(reduced[0].__name__.startswith("_make_skeleton"))


def members(reduced: Any) -> dict[str, Any]:
    """The attributes that the reduction of a class by value stores."""
    return dict(reduced[2][0])


def untracked(reduced: Any) -> Any:
    """The reduction of a class by value, without the id by which cloudpickle reuses a class that it has seen."""
    make, (*arguments, _, extra), *rest = reduced
    return make, (*arguments, None, extra), *rest


def through_skeleton(cls: type, reduced: Any) -> Any:
    """The reduction of `cls` by value, changed so that `classes.skeleton` makes the class, unless it is an enum."""
    make, arguments, *rest = reduced
    if make.__name__ != "_make_skeleton_class":
        return reduced
    arguments = *arguments[:3], arguments[3] | classes.needed_at_creation(cls), *arguments[4:]
    return classes.skeleton, (make, arguments), *rest

"""Finding hyperparameters that nothing reads. Their trials differ only by chance, yet one would be named best.

They are found in the source when the run is declared, so that a trial's config can stay an ordinary dictionary.
"""

import ast
import functools
import gc
import inspect
import re
import types
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from tune_magic.client.capture.trial_code import Code
from tune_magic.client.declaration.dataflow import Dataflow, Keys
from tune_magic.client.declaration.stray_attributes import is_plain_object
from tune_magic.integrations.distributions import Variates
from tune_magic.model.spaces import fields
from tune_magic.model.spaces.plain import Slot
from tune_magic.model.spaces.space import OBJECT, Space
from tune_magic.program.cell import PARAMS_VARIABLE, rewritten
from tune_magic.program.reachable import is_users, reachable
from tune_magic.program.syntax_trees import Function, called, last_name, name_nodes, positional_parameters, walk_all
from tune_magic.serialization import bytecode
from tune_magic.worker.trial.trainable import PARTS

_MOST_OBJECTS = 200_000
_LOOK_UP_BY_NAME = {"globals", "locals", "eval", "exec", "_getframe", "currentframe", "get_ipython"}
_MODEL_METHODS = ("fit", "partial_fit", "named_parameters")


def unread_notice(code: Code, space: Space, objects: Mapping[str, Any], stop: Any, metrics: list[str]) -> str | None:
    """A warning that names the unread hyperparameters, or None if there are none or the source cannot tell."""
    if not space.parameters:
        return None
    namespace = code.namespaces[0]
    taken = {read.name: namespace[read.name] for read in code.cell.reads if read.name in namespace} if code.cell else {}
    entries = list(getattr(code.trainable, PARTS, {"": code.trainable}).values())
    reached = list(islice(reachable([*taken.values(), *entries, *objects.values(), stop]), _MOST_OBJECTS))
    if len(reached) == _MOST_OBJECTS:
        return None
    functions = [item for item in reached if type(item) is types.FunctionType and is_users(item)]
    cell = rewritten(code.cell.source) if code.cell else None
    flow = Dataflow(cell, functions, namespace, metrics)
    flow.unshared = _unshared(taken, namespace, reached)
    holders = [node for node in name_nodes(cell) if node.id == PARAMS_VARIABLE] if cell else _config_in(entries, flow)
    samplers = [_first_parameter(objects[p.args[0].key], flow) for p in space.parameters if p.kind == "sample_from"]
    if holders is None or None in samplers or reads_indirectly(flow.nodes):
        return None
    given = [parameter for parameters in samplers for parameter in parameters or ()]
    unseen = {name for f in functions if flow.definitions[f] is None for name in bytecode.global_reads(f.__code__)}
    if code.cell and (unseen | _named_in_text(flow.nodes)) & code.cell.sets:
        return None
    names = [
        name
        for name, path in _paths(space.template, objects, ())
        if not code.cell or name in code.cell.source["sites"]  # Any other is read in an earlier cell's function.
        if name not in metrics
        if not flow.any_uses(holders, path) and not any(flow.any_uses(given, keys) for keys in _spellings_of(path))
    ]
    if not names:
        return None
    if not code.cell:
        own = (f for f in functions if f.__globals__ is namespace)
        taken = {n: namespace[n] for f in own for n in bytecode.global_reads(f.__code__) if n in namespace}
    return _notice_text(names, [name for name, value in taken.items() if _is_model(value)], is_cell=bool(code.cell))


def _unshared(taken: Mapping[str, Any], namespace: Mapping[str, Any], reached: list[Any]) -> set[str]:
    kinds = (dict, *fields.NAMESPACES)
    records = {name: value for name, value in taken.items() if type(value) in kinds or is_plain_object(value)}
    if not records:
        return set()
    # A class's own `__dict__` and `__weakref__` descriptors point back at it.
    holders = (item for item in reached if item is not namespace and type(item) is not types.GetSetDescriptorType)
    held = set(map(id, gc.get_referents(*holders)))
    names = Counter(id(value) for name, value in namespace.items() if not name.startswith("_"))
    return {name for name, value in records.items() if id(value) not in held and names[id(value)] == 1}


def _notice_text(names: list[str], models: list[str], is_cell: bool) -> str:
    listed = names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"
    text = f"Nothing uses {listed}, so {'it has' if len(names) == 1 else 'they have'} no effect on the results."
    if not models:
        return f"{text} Look for a misspelt name, or a constant that stands in its place."
    where = "the cell" if is_cell else "the trainable"
    return (
        f"{text} {models[0]} comes from the notebook, already built, with the settings and the training that it had "
        f"there. Build it in {where}."
    )


def _is_model(value: Any) -> bool:
    is_transformer = hasattr(type(value), "transform") and not hasattr(type(value), "predict")
    return any(hasattr(type(value), method) for method in _MODEL_METHODS) and not is_transformer


def _paths(template: Any, objects: Mapping[str, Any], path: Keys, ends: bool = False) -> Iterator[tuple[str, Keys]]:
    """Each hyperparameter with its keys, which stop at a sequence, or at an object whose methods may read it."""
    if isinstance(template, Slot):
        yield template.name, path
    elif isinstance(template, dict):
        ends |= OBJECT in template and type(objects[template[OBJECT].key]) not in fields.NAMESPACES
        for key, item in template.items():
            is_end = ends or not isinstance(key, str)
            yield from _paths(item, objects, path if is_end else (*path, key), is_end)
    elif isinstance(template, list | tuple):
        for item in template:
            yield from _paths(item, objects, path, True)


def _spellings_of(path: Keys) -> list[Keys]:
    """The keys by which a `sample_from` function may read the hyperparameter at `path`."""
    parts = tuple(part for key in path for part in key.split("/"))
    return [(*start, *keys) for start in ((), ("config",)) for keys in (path, parts, parts[-1:])]


def _config_in(entries: list[Any], flow: Dataflow) -> list[ast.AST] | None:
    """The parameters and expressions through which a trainable gets its config, or None if some cannot be found."""
    if len([entry for entry in entries if callable(entry)]) > 1:
        return None
    return _config_in_class(entries[0], flow) if isinstance(entries[0], type) else _first_parameter(entries[0], flow)


def _first_parameter(function: Any, flow: Dataflow) -> list[ast.AST] | None:
    if isinstance(function, Variates):
        return []
    if isinstance(function, functools.partial) and not function.args:
        function = function.func
    definition = flow.definitions.get(function) if inspect.isfunction(function) else None
    if definition is None or definition.args.vararg:
        return None
    return [*positional_parameters(definition.args)[:1]]


def _config_in_class(cls: type, flow: Dataflow) -> list[ast.AST] | None:
    """The reads of `self.config`, and the config parameters of the methods that tune_magic calls."""
    own = [base for base in cls.__mro__ if base.__name__ not in ("Trainable", "object") or is_users(base)]
    if not all(map(is_users, own)) or not any("step" in vars(base) for base in own):
        return None
    holders: list[ast.AST] = []
    for name, member in (item for base in own for item in vars(base).items()):
        function = getattr(member, "__func__", member)
        if not inspect.isfunction(function):
            continue
        definition = flow.definitions.get(function)
        if definition is None or (definition.args.vararg and name in ("__init__", "setup")):
            return None
        parameters = positional_parameters(definition.args)
        if name in ("__init__", "setup", "default_resource_request", "reset_config"):
            holders += parameters[0 if isinstance(member, staticmethod) else 1 :][:1]
        if parameters and not isinstance(member, staticmethod) and _passes_on(definition, parameters[0].arg, flow):
            return None
    flow.follows_self = True
    return None if flow.attributes("get_config") or flow.attributes("__dict__") else holders + flow.attributes("config")


def _passes_on(method: Function, instance: str, flow: Dataflow) -> bool:
    """Whether the method uses `self` other than for an attribute, and so may pass it on."""
    return any(node.id == instance and not isinstance(flow.parents[node], ast.Attribute) for node in name_nodes(method))


def reads_indirectly(nodes: list[ast.AST]) -> bool:
    """Whether the code looks variables up by name, or takes the config from the trial's context."""
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    words = set(map(last_name, nodes))
    return (
        {"get_context", "config"} <= words
        or any(isinstance(node, ast.Name) and node.id in _LOOK_UP_BY_NAME for node in nodes)
        or not attributes.isdisjoint(("_getframe", "currentframe", "f_locals", "f_globals"))
        or any(called(node) == "vars" and not getattr(node, "args", ()) for node in nodes)
        or any(isinstance(node, ast.alias) and node.name == "__main__" for node in nodes)
        or any(isinstance(node, ast.ImportFrom) and node.module == "__main__" for node in nodes)
        or ("modules" in attributes and "sys" in words)
    )


def _named_in_text(nodes: list[ast.AST]) -> set[str]:
    """The words in queries and model formulas, which libraries evaluate among their caller's variables."""
    evaluated = set(walk_all(node for node in nodes if called(node) in ("query", "evaluate", "sql")))
    texts = (node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    code = (str(text.value) for text in texts if text in evaluated or re.search("[@~]", str(text.value)))
    return {word for text in code for word in re.findall(r"\w+", text)}

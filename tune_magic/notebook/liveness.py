"""Which hyperparameters a `tune.steps()` loop reads for itself.

One that only went into an object, such as an optimizer, is overridden when that object is restored from a
checkpoint. Population based training could change its label, and nothing else.
"""

import ast
import types
from collections.abc import Iterable, Iterator

from tune_magic.notebook.hyperparameters import Hyperparameters
from tune_magic.notebook.syntax import Body
from tune_magic.packing import bytecode
from tune_magic.worker.cell import span

_GIVE_PLAIN_VALUES = {"abs", "bool", "dict", "float", "int", "list", "max", "min", "pow", "round", "str", "tuple"}
_GIVE_PLAIN_VALUES |= {"ceil", "clip", "exp", "floor", "log", "log2", "log10", "power", "sqrt"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def holders(body: Body, found: Hyperparameters) -> list[str]:
    """What `sample_from` makes may differ from trial to trial with no one having changed it, so it is left out."""
    drawn = [site for name, site in found.sites.items() if found.space[name].kind != "sample_from"]
    return sorted({name for name, value in _assignments(body.tree.body) if span(value) in drawn})


def read_by_loop(body: Body, found: Hyperparameters, index: int) -> frozenset[str]:
    set_up, loop = body.tree.body[:index], body.tree.body[index]
    sites = {tuple(site): name for name, site in found.sites.items()}
    changed = {node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    changed.difference_update(holders(body, found))
    carried: dict[str, set[str]] = {}

    def carried_by(node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return carried.get(node.id, set())
        if isinstance(node, ast.Call):
            if name := sites.get(tuple(span(node))):
                return {name}
            if getattr(node.func, "id", getattr(node.func, "attr", None)) not in _GIVE_PLAIN_VALUES:
                return set()
        return set().union(*map(carried_by, ast.iter_child_nodes(node)))

    for name, value in _assignments(set_up):
        carried[name] = carried.get(name, set()) | carried_by(value)
    names, nodes = _reached_from(loop, set_up, body.namespace)
    called = {sites.get(tuple(span(node))) for node in nodes if isinstance(node, ast.Call)}
    return frozenset(filter(None, called.union(*(carried.get(name, ()) for name in names - changed))))


def _assignments(statements: Iterable[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Each global name with a value that it is given, in order. `settings["lr"] = …` counts for `settings`."""
    for node in statements:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from _pairs(target, node.value)
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Lambda)):
            yield from _assignments(ast.iter_child_nodes(node))


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    match target, value:
        case ast.Name(id=name), _:
            yield name, value
        case ast.Subscript(value=ast.Name(id=name)), _:
            yield name, ast.copy_location(ast.List([value], ast.Load()), target)
        case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
            for pair in zip(targets, values, strict=True):
                yield from _pairs(*pair)


def _reached_from(
    loop: ast.stmt, set_up: list[ast.stmt], namespace: dict[str, object]
) -> tuple[set[str], list[ast.AST]]:
    """The names that the loop reads, itself or through the user's functions, and the cell's code that it runs."""
    everything = [node for statement in set_up for node in ast.walk(statement)]
    classes = [node for node in everything if isinstance(node, ast.ClassDef)]
    methods = [node for owner in classes for node in owner.body if isinstance(node, _FUNCTIONS)]
    functions: dict[str, list[ast.stmt]] = {
        node.name: node.body for node in everything if isinstance(node, _FUNCTIONS) and node not in methods
    }
    # There is no telling whose methods the loop calls, so all count but the one that built the object.
    running = [loop, *(statement for method in methods if method.name != "__init__" for statement in method.body)]
    nodes = [node for statement in running for node in ast.walk(statement)]
    names: set[str] = set()
    todo = _names_in(nodes)
    while todo:
        if (name := todo.pop()) in names:
            continue
        names.add(name)
        if name in functions:
            inner = [node for statement in functions[name] for node in ast.walk(statement)]
            nodes += inner
            todo += _names_in(inner)
        elif isinstance(held := namespace.get(name), types.FunctionType) and held.__globals__ is namespace:
            todo += bytecode.global_reads(held.__code__)
    return names, nodes


def _names_in(nodes: list[ast.AST]) -> list[str]:
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]

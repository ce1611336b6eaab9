"""Whether varying a constant would change what a trial does. What cannot be followed counts as an effect."""

import ast
import types
from functools import cached_property
from itertools import islice
from typing import Any

from tune_magic.client.declaration.dataflow import Dataflow
from tune_magic.client.declaration.unread import reads_indirectly
from tune_magic.notebook.vary.constants import Constant
from tune_magic.notebook.vary.history import History, key_of
from tune_magic.notebook.vary.running import RunningCode
from tune_magic.program.cell import span
from tune_magic.program.reachable import is_users, reachable
from tune_magic.program.syntax_trees import Function, access_path, called, last_name, name_nodes
from tune_magic.program.varied.places import follow
from tune_magic.serialization.reducers import wrappers

_MOST_OBJECTS = 200_000
_READ_ALL = {"vars", "asdict", "astuple", "getattr", "__dict__"}
_UNUSED = "is never used, unless to be printed or overwritten"


class EffectChecker:
    def __init__(self, running: RunningCode, constants: list[Constant], objective: str | None) -> None:
        self._running, self._constants, self._objective = running, constants, objective
        self._code, self._parents = running.code, running.parents
        self._history = History(running.body.namespace)

    @cached_property
    def _functions(self) -> list[types.FunctionType]:
        """The user's functions that the cell can get at."""
        reached = islice(reachable(self._running.variables.values()), _MOST_OBJECTS)
        return [item for item in reached if type(item) is types.FunctionType and is_users(item)]

    @cached_property
    def _flow(self) -> Dataflow:
        body = self._running.body
        return Dataflow(body.tree, self._functions, body.namespace, [self._objective] if self._objective else [])

    @cached_property
    def _counterparts(self) -> dict[tuple[Any, ...], ast.AST]:
        """The nodes of `_flow`, which parses the earlier cells itself, by file, type and span."""
        trees = [(f.__code__.co_filename, tree) for f, tree in self._flow.definitions.items() if tree]
        nodes = ((file, node) for file, tree in trees for node in ast.walk(tree))
        return {(file, type(n), *span(n)): n for file, n in nodes if isinstance(n, ast.expr | ast.arg)}  # type: ignore[arg-type]

    def _is_used(self, nodes: list[Any], keys: tuple[str, ...] = ()) -> bool:
        own: list[Any] = []
        for node in nodes:
            file = self._code.file_of(node)
            own.append(node if file.kind == "cell" else self._counterparts.get((file.name, type(node), *span(node))))
        return None in own or reads_indirectly(self._flow.nodes) or self._flow.any_uses(own, keys)

    def obstacle(self, constant: Constant) -> str:
        """Why varying it would have no effect, or only part of its effect. Empty if nothing is in the way."""
        return (
            constant.obstacle
            or self._stale(constant)
            or self._cached(constant)
            or self._bounds_a_distribution(constant)
            or self._later_change(constant)
            or self._overwritten(constant)
            or ("" if self._has_use(constant) else _UNUSED)
        )

    def _has_use(self, constant: Constant) -> bool:
        scores = (node for node in self._running.nodes if isinstance(node, ast.Assign))
        if any((last_name(n.targets[0]), last_name(n.value)) == (self._objective, constant.name) for n in scores):
            return True
        if constant.is_attribute and not self._is_attribute_read(constant):
            return False
        functions = [scope for scope in constant.scopes if isinstance(scope, Function)]
        parameters = [n for f in functions for n in ast.walk(f.args) if getattr(n, "arg", "") == constant.name]
        if constant.kind in ("argument", "default") and parameters and len(parameters) == len(functions):
            # A decorator may read the argument itself.
            return self._is_used(parameters) or any(getattr(f, "decorator_list", ()) for f in functions)
        if not constant.paths:
            return self._is_used([constant.node])
        if constant.paths[-1][-1][0] in ("default", "argument"):
            return True
        variable, *keys = (str(key) for kind, key in constant.paths[0] if kind != "class")
        is_shared = bool(keys) and self._is_held_elsewhere(constant)
        return is_shared or self._is_used(self._running.reads_of(variable), tuple(keys))

    def _is_held_elsewhere(self, constant: Constant) -> bool:
        """Whether another of the variables leads to the object that holds it."""
        variables, path = self._running.variables, constant.paths[0]
        holder = follow(variables, path[:-1])
        others = [value for name, value in variables.items() if name != path[0][1] and not callable(value)]
        return any(item is holder for item in islice(reachable(others), _MOST_OBJECTS))

    def _is_attribute_read(self, constant: Constant) -> bool:
        nodes, name = self._running.nodes, constant.name
        reads = [node for node in nodes if key_of(node) == name]
        changes = (node.target for node in nodes if isinstance(node, ast.AugAssign))
        if (reads and self._is_used(reads)) or name in map(last_name, changes):
            return True
        holders: list[ast.AST] = [node for node in nodes if isinstance(node, ast.Name) and node.id in constant.owners]
        if constant.node and isinstance(word := self._parents[constant.node], ast.keyword):
            holders.append(self._parents[word])  # The object may be passed on as it is made.
        for holder in holders:
            call = self._parents[holder]
            call = self._parents[call] if isinstance(call, ast.keyword) else call
            is_passed = isinstance(call, ast.Call) and call.func is not holder and called(call) != "print"
            if is_passed and not any(call in calls for calls in self._running.calls.values()):
                return True  # A library may read it.
        return not _READ_ALL.isdisjoint(map(last_name, nodes))

    def _stale(self, constant: Constant) -> str:
        if not constant.paths or constant.kind == "default":
            return ""
        (_, variable), *steps = path = constant.paths[0]
        if stale := self._stale_among(self._history.built_from(variable, str(steps[-1][1]) if steps else None)):
            return stale
        holder = follow(self._running.variables, path[:-1])
        if steps and (statement := self._history.derives_from(type(holder).__name__, constant.name)):
            return f"went into {_quoted(statement)} when {variable} was built. Build {variable} in this cell"
        return ""

    def _cached(self, constant: Constant) -> str:
        """A filled cache goes to the trials with its function, whose body then does not run."""
        is_variable = constant.kind == "variable" and constant.scopes[0] in (None, self._running.body.tree)
        nodes = self._running.reads_of(constant.name) if is_variable else [constant.node]
        for outer in (outer for node in nodes if node for outer in self._parents.ancestors(node)):
            held: Any = self._running.variables.get(outer.name) if isinstance(outer, ast.FunctionDef) else None
            if type(held) is wrappers.CACHED and held.cache_info().currsize:
                return f"is read by {held.__name__}(), whose results are cached. Call its cache_clear() first"
        return ""

    def _bounds_a_distribution(self, constant: Constant) -> str:
        reads = self._running.reads_of(constant.name) if constant.kind == "variable" else []
        for read in self._running.in_distributions.intersection(reads):
            if not any(isinstance(outer, ast.Lambda) for outer in self._parents.ancestors(read)):
                return "is an argument of a distribution, and those are evaluated once, before any trial runs"
        return ""

    def _stale_among(self, built: dict[str, ast.stmt]) -> str:
        for name, statement in built.items():
            if name in self._running.variables:
                return (
                    f"went into {name} in an earlier cell, and trials get {name} as it is. "
                    f"Move {_quoted(statement)} into this cell, with whatever is built from that"
                )
        return ""

    def unseen(self, name: str) -> str:
        """Why a name that the running code does not have cannot be varied, if an earlier cell explains it."""
        namespace = self._running.body.namespace
        variable = next((key for key in namespace if str(key).casefold() == name.casefold()), None)
        built = self._history.built_from(variable, None) if variable else {}
        if stale := self._stale_among(built | self._history.built_with(name)):
            return stale
        return "is a variable of the notebook that this cell does not read" if variable else ""

    def _later_change(self, constant: Constant) -> str:
        """Such as the floor in `if epsilon < 0.01: epsilon = 0.01`, where the setting is the value at the start."""
        if constant.node is None or constant.kind not in ("variable", "entry"):
            return ""
        around = [*self._parents.ancestors(constant.node)]
        if not isinstance(around[0], ast.Assign):
            return ""
        tests = [node for outer in around if isinstance(outer, ast.If) for node in ast.walk(outer.test)]
        is_bound = any(isinstance(node, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for node in tests)
        loops = [outer for outer in around if isinstance(outer, ast.For | ast.While)]
        earlier = (
            other
            for other in self._constants
            if other is not constant and other.label == constant.label and other.value is not ...
            if other.node is None or (set(other.scopes) == set(constant.scopes) and loops)
            if other.node is None or loops[0] not in self._parents.ancestors(other.node)
        )
        if (is_bound and constant.name in map(last_name, tests)) or (loops and any(earlier)):
            return "only changes it once training is under way"
        return ""

    def _overwritten(self, constant: Constant) -> str:
        """Such as a config's default, where the code goes on to say `config.lr = 0.1` before any read."""
        if constant.kind != "entry":
            return ""
        reads = [node for node in self._running.nodes if key_of(node) == constant.name]
        for other in self._constants:
            if other is constant or other.node is None or (other.kind, other.name) != ("entry", constant.name):
                continue
            statement, scope = self._parents[other.node], self._code.scope_of(other.node)
            if other.obstacle or not isinstance(statement, ast.Assign) or self._parents[statement] is not scope:
                continue
            variable, steps = access_path(statement.targets[0])
            if not variable or not steps or not constant.belongs_to((variable.id,)):
                continue
            is_before = constant.node is None or self._code.scope_of(constant.node) is not scope
            is_before = is_before or (constant.node is not None and span(constant.node) < span(statement))
            used = [n for n in name_nodes(scope, ast.Load) if n.id == variable.id and span(n) < span(statement)]
            is_whole = any(not isinstance(self._parents[n], ast.Attribute | ast.Subscript) for n in used)
            is_read = any(self._code.scope_of(n) is scope and n.lineno <= statement.lineno for n in reads)  # type: ignore[attr-defined]
            if is_before and not is_read and not is_whole:
                return f"is overwritten on {other.where}"
        return ""


def _quoted(statement: ast.stmt) -> str:
    text = ast.unparse(statement)
    return f"`{text if len(text) <= 90 else text[:89] + '…'}`"

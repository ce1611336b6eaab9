"""Following a value through the user's source, to tell whether anything uses it.

Whatever cannot be followed counts as a use, so a value is never wrongly called unused. A value is followed inside its
container, with `rest` as the keys that lead from the container to the value.
"""

import ast
import inspect
import linecache
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from tune_magic.client.declaration import stray_attributes
from tune_magic.program import syntax_trees
from tune_magic.program.cell import span
from tune_magic.program.reachable import is_users
from tune_magic.program.syntax_trees import Comprehension, Function, called, name_nodes

Keys = tuple[str, ...]
_CASTS = {"int", "float", "bool", "str", "round"}
_RECORDS = {"dict", "Namespace", "SimpleNamespace"}
_SHOWING = {"print", "pprint", "display"}
_READING_ARGUMENTS = {"locals", "save_hyperparameters"}
"""The calls that read their caller's arguments from its frame. The second is Lightning's."""
_DEEPEST = 8


class Dataflow:
    """Follows values through the rewritten `cell`, if any, and all the user's `functions` that a trial can reach."""

    def __init__(
        self,
        cell: ast.Module | None,
        functions: Iterable[types.FunctionType],
        namespace: Mapping[str, Any],
        metrics: Collection[str],
    ) -> None:
        """`metrics` are those of the objectives and the requirements. A value that becomes one is used."""
        self._cell, self._namespace, self._metrics = cell, namespace, metrics
        self._metric_names = {name for metric in metrics for name in (metric, metric.rpartition(".")[2])}
        self.parents = syntax_trees.Parents()
        self._files: dict[str, list[Function]] = {}
        self._label = ""
        """The last part of the name of the hyperparameter that is being followed."""
        self.unshared: set[str] = set()
        """The notebook's dictionaries, namespaces and plain objects that can be reached only by their names."""
        self.follows_self = False
        """Whether `self` is a trainable that is never passed on, so that each use of an attribute can be seen."""
        self._followed: set[tuple[ast.AST, Keys]] = set()
        self._globals: dict[ast.AST, Mapping[str, Any]] = {}
        self.definitions = {function: self._find(function) for function in functions}
        """The syntax tree of each function, or None if its source cannot be found."""
        self._outside_reads = [
            node
            for function, definition in self.definitions.items()
            if definition and function.__globals__ is namespace
            for statement in _listed(definition.body)  # Its defaults and decorators have been evaluated already.
            for node in name_nodes(statement)
        ]
        self.nodes = syntax_trees.walk_all(tree for tree in (cell, *self.definitions.values()) if tree)
        """Every node of the cell and the functions."""
        if cell:
            self.parents.add(cell)
        without_source = (function for function, definition in self.definitions.items() if not definition)
        self._mentions = stray_attributes.Mentions(self.nodes, without_source)

    def _find(self, function: types.FunctionType) -> Function | None:
        code = function.__code__
        if code.co_filename not in self._files:
            tree = syntax_trees.parse_or_empty("".join(linecache.getlines(code.co_filename)))
            self._files[code.co_filename] = [node for node in ast.walk(tree) if isinstance(node, Function)]
            self.parents.add(tree)
        found = [
            node
            for node in self._files[code.co_filename]
            if getattr(node, "name", "<lambda>") == code.co_name
            and syntax_trees.first_line(node) == code.co_firstlineno
        ]
        if len(found) != 1:
            return None
        # The file may have been edited since it was imported, so check that it still has the code's strings.
        texts = {node.value for node in ast.walk(found[0]) if isinstance(node, ast.Constant)}
        keys = (item for item in code.co_consts if isinstance(item, str) and item.isidentifier())
        if not texts.issuperset(key for key in keys if key not in code.co_names + code.co_varnames + ("return",)):
            return None
        self._globals[found[0]] = function.__globals__
        return found[0]

    def attributes(self, name: str) -> list[ast.AST]:
        """Every read of an attribute of this name, on any object."""
        attributes = (node for node in self.nodes if isinstance(node, ast.Attribute) and node.attr == name)
        return [node for node in attributes if self._is_read(node)]

    def _is_read(self, node: ast.Name | ast.Attribute) -> bool:
        return isinstance(node.ctx, ast.Load) or isinstance(self.parents[node], ast.AugAssign)

    def any_uses(self, nodes: Iterable[ast.AST], rest: Keys) -> bool:
        """Whether the value is used, given the expressions and parameters that hold its container."""
        self._followed.clear()
        self._label = rest[-1].rpartition("/")[2] if rest else ""
        return any(self._uses(node, rest) for node in nodes)

    def _uses(self, node: ast.AST, rest: Keys) -> bool:
        if (node, rest) in self._followed:
            return False
        self._followed.add((node, rest))
        if len(rest) > _DEEPEST:
            return True
        if isinstance(node, ast.arg):
            function = self.parents[self.parents[node]]
            if any(called(inner) in _READING_ARGUMENTS for inner in _inside(function)):
                return True
            reads = self._reads(node.arg, function)
            if not isinstance(function, ast.Lambda):
                reads = self._until_overwritten(reads, function, getattr(function, "body", []), (node.arg, *rest))
            return any(self._uses(read, rest) for read in reads)
        if rest and rest[-1] != self._label and rest[-1] in self._metric_names:
            return True  # It is the entry of a dictionary that the metric may be read from.
        parent = self.parents[node]
        match parent:
            case ast.Expr():
                return False
            case ast.Subscript(value=owner, slice=ast.Constant(value=key)) if owner is node and rest:
                return self._entry_used(parent, str(key), rest)
            case ast.Attribute(attr=name) if rest:
                return self._attribute_used(parent, name, rest)
            case ast.Assign(targets=targets, value=value) if value is node:
                return any(self._stored_used(target, parent, rest) for target in targets)
            case ast.AnnAssign(target=target, value=value) if value is node:
                return self._stored_used(target, parent, rest)
            case ast.Tuple(elts=items) if isinstance(statement := self.parents[parent], ast.Assign):
                match statement.targets:
                    case [ast.Tuple(elts=targets)] if len(targets) == len(items):
                        return self._stored_used(targets[items.index(node)], statement, rest)  # type: ignore[arg-type]
            case ast.Dict(keys=keys, values=values) if node in values:
                label = keys[values.index(node)]
                if label is None or isinstance(label, ast.Constant):
                    return self._uses(parent, rest if label is None else (str(label.value), *rest))
            case ast.FormattedValue(value=value) if value is node:
                return self._uses(self.parents[parent], ())
            case ast.IfExp(test=test) if test is not node:
                return self._uses(parent, rest)
            case ast.keyword() if isinstance(call := self.parents[parent], ast.Call):
                return self._argument_used(call, parent, rest)
            case ast.Call(func=function) if function is not node:
                return self._argument_used(parent, node, rest)
        return True

    def _entry_used(self, entry: ast.Subscript | ast.Attribute, key: str, rest: Keys) -> bool:
        if key != rest[0]:
            return False
        if isinstance(self.parents[entry], ast.AugAssign):
            return True
        return isinstance(entry.ctx, ast.Load) and self._uses(entry, rest[1:])

    def _attribute_used(self, attribute: ast.Attribute, name: str, rest: Keys) -> bool:
        call = self.parents[attribute]
        if name == rest[0] or not isinstance(attribute.ctx, ast.Load):
            return self._entry_used(attribute, name, rest)
        if not (isinstance(call, ast.Call) and call.func is attribute):
            return name.startswith("__") or hasattr(dict, name)
        match name, call.args:
            case "get" | "pop" | "setdefault", [ast.Constant(value=key), *_]:
                return str(key) == rest[0] and self._uses(call, rest[1:])
            case "copy", []:
                return self._uses(call, rest)
        return True

    def _argument_used(self, call: ast.Call, argument: ast.AST, rest: Keys) -> bool:
        name, keyword = called(call), argument.arg if isinstance(argument, ast.keyword) else None
        inside = (keyword, *rest) if keyword else rest
        if definition := self._callee(call):
            return self._parameter_used(definition, call, argument, rest)
        match call:
            case ast.Call(ast.Name("getattr"), [owner, ast.Constant(key), *_]) if owner is argument and rest:
                return key == rest[0] or str(key).startswith("__")
        if name in _SHOWING and isinstance(call.func, ast.Name):
            return any(other.arg == "file" for other in call.keywords)
        if name == "report" and ast.unparse(call.func) in ("tune.report", "tune_magic.report"):
            # Under another name, or as the objective, the value is the trial's result.
            return inside[-1:] != (self._label,) or inside[0] == "checkpoint" or "/".join(inside) in self._metrics
        if name in _RECORDS and (isinstance(argument, ast.keyword) or rest):
            return self._uses(call, inside)
        is_cast = name in _CASTS and isinstance(call.func, ast.Name) and call.args[:1] == [argument] and not rest
        return self._uses(call, ()) if is_cast else True

    def _globals_at(self, node: ast.AST) -> Mapping[str, Any]:
        around = self.parents.ancestors(node)
        return next((self._globals[outer] for outer in around if outer in self._globals), self._namespace)

    def _callee(self, call: ast.Call) -> Function | None:
        """The source of the user's function that is called, if it is certain which one that is."""
        if not isinstance(call.func, ast.Name):
            return None
        name, scope = call.func.id, self._scope_of(call.func)
        around = self._globals_at(call)
        is_modules = scope is self._cell and around is not self._namespace
        bound = [] if scope is None or is_modules else [*self._bindings(name, scope)]
        if bound:
            only = bound[0] if len(bound) == 1 else None
            return only if isinstance(only, ast.FunctionDef) and not only.decorator_list else None
        value = around.get(name)
        return self.definitions.get(value) if inspect.isfunction(value) and is_users(value) else None

    def _parameter_used(self, callee: Function, call: ast.Call, argument: ast.AST, rest: Keys) -> bool:
        positional = syntax_trees.positional_parameters(callee.args)
        named = {parameter.arg: parameter for parameter in (*callee.args.args, *callee.args.kwonlyargs)}
        if isinstance(argument, ast.keyword):
            keys = (argument.arg, *rest) if argument.arg else rest
            if keys and keys[0] in named:
                return self._uses(named[keys[0]], keys[1:])
            return not keys or callee.args.kwarg is None or self._uses(callee.args.kwarg, keys)
        index = call.args.index(argument)  # type: ignore[arg-type]
        is_placed = index < len(positional) and not any(isinstance(other, ast.Starred) for other in call.args)
        return self._uses(positional[index], rest) if is_placed else True

    def _stored_used(self, target: ast.expr, statement: ast.stmt, rest: Keys) -> bool:
        variable, keys = _place(target)
        if variable is None or (not rest and (variable.id, *keys)[-1] in self._metric_names):
            return True
        if self.follows_self and variable.id == "self" and isinstance(target, ast.Attribute) and len(keys) == 1:
            return any(self._uses(read, rest) for read in self.attributes(target.attr))
        scope = self._scope_of(variable)
        if scope is self._cell and self._globals_at(variable) is not self._namespace:
            return True
        if isinstance(scope, ast.ClassDef):  # A class that only holds settings is a record like any other.
            is_record = all(isinstance(line, ast.Assign | ast.AnnAssign | ast.Expr) for line in scope.body)
            outer = self._scope_of(scope, scope.name)
            if keys or not is_record or scope.bases or scope.decorator_list or outer is not self._cell:
                return True
            if any(self._uses(read, rest) for read in self._reads(variable.id, scope)):
                return True
            return any(self._uses(read, (variable.id, *rest)) for read in self._reads(scope.name, outer))
        if scope is not self._cell and not isinstance(scope, Function):
            return True
        if scope is self._cell and isinstance(target, ast.Attribute) and len(keys) == 1:
            owner = self._owner(variable.id)
            if self._mentions.may_read(target.attr):
                if stray_attributes.is_plain_object(owner):  # A method may read it, through `self` or `cls`.
                    return True
            elif stray_attributes.is_misspelt(target.attr, owner):
                return False
            elif stray_attributes.is_plain_object(owner) and hasattr(type(owner), target.attr):
                return True  # It may be a property.
        if scope is None or (keys and not self._is_own_record(variable.id, scope, keys[:-1])):
            return True
        reads = self._reads(variable.id, scope)
        return any(self._uses(read, keys + rest) for read in self._able_to_see(reads, statement, target, rest))

    def _owner(self, name: str) -> Any:
        """The object in one of the cell's variables, or the library's class that the cell makes it from. Else None."""
        if self._cell is None:
            return None
        bound = [self.parents[node] for node in self._bindings(name, self._cell)]
        if not bound:
            return self._namespace.get(name)
        call = bound[0].value if len(bound) == 1 and isinstance(bound[0], ast.Assign) else None
        return stray_attributes.class_called(call, self._cell, self._namespace)

    def _is_own_record(self, name: str, scope: ast.AST, keys: Keys) -> bool:
        """Whether the variable and the record under `keys` are made in this scope, so that nothing else holds them."""
        bound = [self.parents[node] for node in self._bindings(name, scope)]
        if not bound:
            return scope is self._cell and not keys and name in self.unshared
        values = [node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None for node in bound]
        for key in keys:
            values = [(_entries(value) or {}).get(key) for value in values]
        return all(_entries(value) is not None for value in values)

    def _able_to_see(self, reads: list[ast.Name], statement: ast.stmt, target: ast.expr, rest: Keys) -> list[ast.Name]:
        """Leave out the reads that come before the assignment, or after the value has been overwritten."""
        variable, keys = _place(target)
        assert variable
        scope, around = self._scope_of(variable), [*self.parents.ancestors(statement)]
        if self._nearest_scope(statement) is not scope or any(isinstance(n, ast.Try | ast.TryStar) for n in around):
            return reads
        start, end = span(statement)[:2], span(statement)[2:]
        earlier = [read for read in reads if self._nearest_scope(read) is scope and span(read)[:2] < end]
        if not keys and not any(isinstance(node, ast.For | ast.While) for node in around):
            reads = [read for read in reads if read not in earlier]
        if keys and any(span(read)[:2] < start for read in earlier):
            return reads  # An earlier read may have kept a reference to the container.
        block = next(part for _, part in ast.iter_fields(around[0]) if isinstance(part, list) and statement in part)
        return self._until_overwritten(reads, scope, block[block.index(statement) + 1 :], (variable.id, *keys, *rest))

    def _until_overwritten(
        self, reads: list[ast.Name], scope: ast.AST | None, following: list[ast.stmt], path: Keys
    ) -> list[ast.Name]:
        between: set[ast.AST] = set()
        for statement in following:
            is_overwritten = _overwrites(statement, path)
            between.update(ast.walk(statement.iter if is_overwritten and isinstance(statement, ast.For) else statement))
            if any(isinstance(node, ast.Break | ast.Continue | ast.Return) for node in between):
                break
            if is_overwritten:
                runs_code = any(isinstance(node, ast.Call) and called(node) != "print" for node in between)
                return [r for r in reads if r in between or (runs_code and self._nearest_scope(r) is not scope)]
        return reads

    def _reads(self, name: str, scope: ast.AST | None) -> list[ast.Name]:
        names = name_nodes(scope) if scope else []
        return [
            node
            for node in (names + self._outside_reads if scope is self._cell else names)
            if node.id == name
            and self._is_read(node)
            and self._may_refer_to(node, scope)
            and not self._is_never_called(node)
        ]

    def _may_refer_to(self, node: ast.Name, scope: ast.AST | None) -> bool:
        own = self._scope_of(node)
        return own is scope or isinstance(own, ast.ClassDef)  # A class body may read a name before it sets it.

    def _is_never_called(self, node: ast.AST) -> bool:
        """Whether the node is inside a function of the cell's that nothing mentions."""
        *_, outermost, top = node, node, *self.parents.ancestors(node)
        if top is not self._cell or not isinstance(outermost, ast.FunctionDef) or outermost.decorator_list:
            return False
        if node in ast.walk(outermost.args):
            return False
        return all(other.id != outermost.name for other in name_nodes(top) + self._outside_reads)

    def _scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """The scopes around a node, innermost first. Defaults, decorators and a first iterable are outside theirs."""
        line = [node, *self.parents.ancestors(node)]
        for child, scope in pairwise(line):
            if isinstance(scope, Comprehension):
                if scope.generators[0].iter not in line:
                    yield scope
            elif isinstance(scope, Function | ast.ClassDef) and child in _listed(scope.body):
                yield scope

    def _nearest_scope(self, node: ast.AST) -> ast.AST | None:
        """The nearest scope around a node, not counting comprehensions that run at once, in the order written."""
        eager = (ast.ListComp, ast.SetComp, ast.DictComp)
        return next((scope for scope in self._scopes(node) if not isinstance(scope, eager)), self._cell)

    def _scope_of(self, node: ast.AST, name: str = "") -> ast.AST | None:
        """The scope that a variable belongs to. The cell stands for the globals."""
        name = name or getattr(node, "id", "")
        for depth, scope in enumerate(self._scopes(node)):
            declared = [n for n in _inside(scope) if isinstance(n, ast.Global | ast.Nonlocal) and name in n.names]
            if any(isinstance(statement, ast.Global) for statement in declared):
                break
            if not declared and not (depth and isinstance(scope, ast.ClassDef)) and any(self._bindings(name, scope)):
                return scope
        return self._cell

    def _bindings(self, name: str, scope: ast.AST) -> Iterator[ast.AST]:
        for node in _inside(scope):
            match node:
                case ast.Name(id=bound, ctx=ast.Store()) | ast.arg(arg=bound) if bound == name:
                    yield node
                case ast.FunctionDef(name=bound) | ast.ClassDef(name=bound) if bound == name:
                    yield node
                case ast.alias() if (node.asname or node.name) == name:
                    yield node


def _listed(body: ast.expr | list[ast.stmt]) -> list[Any]:
    return body if isinstance(body, list) else [body]


def _inside(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope, without those of the scopes in it."""
    todo = list(ast.iter_child_nodes(scope))
    for node in todo:
        yield node
        if not isinstance(node, Comprehension | Function | ast.ClassDef):
            todo += ast.iter_child_nodes(node)


def _place(target: ast.expr) -> tuple[ast.Name | None, Keys]:
    """Split `cfg["opt"].lr` into the variable `cfg` and the keys `opt` and `lr`."""
    variable, steps = syntax_trees.access_path(target)
    return variable, tuple(str(key) for _, key in steps)


def _entries(node: ast.AST | None) -> dict[str, ast.expr] | None:
    """The entries of a dictionary or namespace that is written out in full, or None for any other expression."""
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {str(getattr(key, "value", "")): value for key, value in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.Call) and called(node) in _RECORDS and not node.args and all(k.arg for k in node.keywords):
        return {str(keyword.arg): keyword.value for keyword in node.keywords}
    return None


def _overwrites(statement: ast.stmt, path: Keys) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    if isinstance(statement, ast.For) or (isinstance(statement, ast.AnnAssign) and statement.value):
        targets = [statement.target]
    places = [_place(part) for target in targets for part in getattr(target, "elts", [target])]
    return any(variable and (variable.id, *keys) == path[: len(keys) + 1] for variable, keys in places)

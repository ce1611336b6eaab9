"""Rewriting the planned loops, so that they call `LoopHooks` between their passes.

A resume must be able to skip a loop that has ended, however it ended. So its `else` clause moves below it, and so
does a copy of any `return`.
"""

import ast
import copy
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

from tune_magic.program.loops.plan import LoopPlan, SourcePlace, factors_of
from tune_magic.program.syntax_trees import Function, walk_all
from tune_magic.serialization import bytecode

HOOKS_VARIABLE = "__tune_loops__"


def files_of(plan: LoopPlan) -> set[str]:
    loops = (loop["place"] for loop in plan["loops"] if loop["role"] != "fit")
    files = {place["file"] for place in (*plan["assignments"], *plan["saves"], *plan.get("records", ()), *loops)}
    return files.union(*map(files_of, plan.get("others", ())))


def _instrument(tree: ast.Module, file: str, plan: LoopPlan) -> ast.Module:
    for number, other in enumerate(plan.get("others", ())):
        tree = _Instrumenter(file, other, partial(_hook, other=number)).visit(tree)
    result: ast.Module = _Instrumenter(file, plan, _hook).visit(tree)
    return ast.fix_missing_locations(result)


def instrumented(tree: ast.Module, file: str, plan: LoopPlan) -> ast.Module:
    """A copy of the tree of `file`, with the calls."""
    return _instrument(copy.deepcopy(tree), file, plan)


def compile_instrumented(tree: ast.Module, file: str, plan: LoopPlan, filename: str) -> CodeType:
    """It changes the tree."""

    def compiled(source: ast.Module) -> CodeType:
        code: CodeType = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return code

    plain = compiled(tree)
    if file not in files_of(plan):
        return plain
    note_originals(code := compiled(_instrument(tree, file, plan)), plain)
    return code


def note_originals(code: CodeType, plain: CodeType) -> None:
    """Have copies of the functions, as for `load()`, hold the code that the user wrote."""
    written = {(inner.co_qualname, inner.co_firstlineno): inner for inner in bytecode.nested(plain)}
    for inner in bytecode.nested(code):
        if calls_hooks(inner) and inner.co_name[0] != "<":
            bytecode.ORIGINALS[inner] = written[inner.co_qualname, inner.co_firstlineno]


def calls_hooks(code: CodeType) -> bool:
    return any(HOOKS_VARIABLE in inner.co_names for inner in bytecode.nested(code))


def _hook(name: str, *arguments: ast.expr, other: int | None = None) -> ast.Call:
    """A call of a hook, or with `other` of one of that further variable's."""
    owner = ast.Name(HOOKS_VARIABLE, ast.Load()) if other is None else _hook("other", ast.Constant(other))
    return ast.Call(ast.Attribute(owner, name, ast.Load()), [*arguments], [])


def _on_first_line(node: Any, of: ast.stmt) -> Any:
    """`node`, placed so that a traceback through it shows the statement's first line."""
    node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = of.lineno, of.lineno, -1, -1
    return node


class _Returns(ast.NodeTransformer):
    """Has a loop's `return` statements tell the hooks. A bare one stays bare, as an asynchronous generator needs."""

    def __init__(self) -> None:
        self.found: list[ast.Return] = []

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.Return):
            return node if isinstance(node, Function | ast.expr) else self.generic_visit(node)
        self.found.append(node)
        if node.value is None:
            return [_on_first_line(ast.Expr(_hook("returning", ast.Constant(None))), node), node]
        node.value = _on_first_line(_hook("returning", node.value), node)
        return node


class _Weights(ast.NodeTransformer):
    """Passes on the weights of a running mean's term as they are computed, since computing one may have an effect."""

    def __init__(self, powers: dict[ast.expr, int], hook: Callable[..., ast.Call]) -> None:
        self._powers, self._hook = powers, hook

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and node in self._powers:
            return ast.copy_location(self._hook("weighed", node, ast.Constant(self._powers[node])), node)
        return self.generic_visit(node)


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, file: str, plan: LoopPlan, hook: Callable[..., ast.Call]) -> None:
        """`hook` makes the calls that concern the plan's variable."""
        self._hook = hook

        def key(place: SourcePlace) -> tuple[int, int] | None:
            return (place["line"], place["column"]) if place["file"] == file else None

        self._loops = {key(loop["place"]): number for number, loop in enumerate(plan["loops"]) if loop["role"] != "fit"}
        self._targets, self._resets = set(map(key, plan["assignments"])), set(map(key, plan["resets"]))
        self._plan = plan
        self._before: dict[Any, ast.expr] = {}
        self._after: dict[Any, ast.expr] = {key(place): _hook("note_save") for place in plan["saves"]}
        self._after |= {key(place): _hook("note_record") for place in plan.get("records", ())}
        if mean := plan["running_mean"]:
            self._before[key(mean["loop"])] = self._hook("begin_terms")
            self._after[key(mean["statement"])] = self._hook("add_term", ast.parse(mean["value"], mode="eval").body)
        self._terms: dict[Any, int] = {key(mean["statement"]): mean["term"]} if mean else {}

    def visit(self, node: ast.AST) -> Any:
        visited = super().visit(node)
        place = (node.lineno, node.col_offset) if isinstance(node, ast.stmt) else ()
        if place in self._terms:
            factors = factors_of(node)
            del factors[self._terms[place]]
            _Weights(dict(factors), hook=self._hook).visit(node)
        if not isinstance(node, ast.stmt) or (place not in self._before and place not in self._after):
            return visited
        before, after = ([ast.Expr(calls[place])] if place in calls else [] for calls in (self._before, self._after))
        for part in walk_all([*before, *after]):
            _on_first_line(part, node)
        return [*before, *(visited if isinstance(visited, list) else [visited]), *after]

    def _notes(self, statement: ast.stmt, *targets: ast.expr) -> list[ast.stmt]:
        """The calls that pass on the metric, if it is one of the targets."""
        parts = [*targets]
        for part in parts:
            parts += part.elts if isinstance(part, ast.Tuple | ast.List) else ()
        found = [part for part in parts if self._is_metric(part)]
        reads = [ast.parse(ast.unparse(part), mode="eval").body for part in found]
        for node in (node for read in reads for node in ast.walk(read)):
            _on_first_line(node, statement)
        return [_on_first_line(ast.Expr(self._hook("assigned", read)), statement) for read in reads]

    def _is_metric(self, target: ast.expr) -> bool:
        is_single = isinstance(target, ast.Name | ast.Attribute | ast.Subscript)
        return is_single and (target.lineno, target.col_offset) in self._targets

    def visit_Assign(self, node: ast.Assign) -> list[ast.AST]:
        if any((target.lineno, target.col_offset) in self._resets for target in node.targets):
            return [node, _on_first_line(ast.Expr(self._hook("note_reset")), node)]
        return [self.generic_visit(node), *self._notes(node, *node.targets)]

    def visit_AugAssign(self, node: ast.AugAssign | ast.AnnAssign) -> list[ast.AST]:
        return [self.generic_visit(node), *self._notes(node, node.target)]

    visit_AnnAssign = visit_AugAssign

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(items, "append"), [item]) if (node.lineno, node.col_offset) in self._targets:
                call = (
                    self._hook("collected", items, item)
                    if self._plan["averages_list"]
                    else self._hook("assigned", item)
                )
                node.args = [ast.copy_location(call, item)]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        is_read = isinstance(node.ctx, ast.Load) and getattr(node.slice, "value", None) == self._plan["metric"]
        is_named = is_read and (node.lineno, node.col_offset) in self._targets and self._plan["reads_entry"]
        return ast.copy_location(self._hook("assigned", node), node) if is_named else node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        self.generic_visit(node)
        for at, key in enumerate(node.keys):
            if isinstance(key, ast.Constant) and (key.lineno, key.col_offset) in self._targets:
                node.values[at] = ast.copy_location(self._hook("assigned", node.values[at]), node.values[at])
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(self._hook("assigned", node), node) if self._is_metric(node.target) else node

    def visit_For(self, node: ast.For | ast.While) -> ast.AST | list[ast.AST]:
        self.generic_visit(node)
        if isinstance(node, ast.For):
            node.body[:0] = self._notes(node, node.target)
        if (number := self._loops.get((node.lineno, node.col_offset))) is None:
            return node
        otherwise, node.orelse = node.orelse, [_on_first_line(ast.Expr(_hook("note_exhausted")), node)]
        if isinstance(node, ast.For):
            node.iter = _on_first_line(_hook("items", node.iter), node)
        else:
            node.test = _on_first_line(ast.BoolOp(ast.And(), [_hook("may_go_on"), _hook("goes_on", node.test)]), node)
        returns = _Returns()
        returns.visit(node)
        statements: list[ast.AST] = [ast.With([ast.withitem(_hook("enter", ast.Constant(number)))], [node])]
        if returns.found:
            value = _hook("returned_value") if any(inner.value for inner in returns.found) else None
            statements.append(ast.If(_hook("has_returned"), [_on_first_line(ast.Return(value), node)], []))
        if otherwise:
            statements.append(ast.If(_hook("was_exhausted"), otherwise, []))
        return [_on_first_line(statement, node) for statement in statements]

    visit_While = visit_For

"""The questions about Python's syntax trees that the analyses of the user's code have in common."""

import ast
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
CONSTRUCTOR_METHODS = ("__init__", "__post_init__")


class Parents(dict[ast.AST, ast.AST]):
    """The parent of each node, in the trees that have been added."""

    def add(self, tree: ast.AST) -> None:
        self.update({child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)})

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Each enclosing node, innermost first."""
        while node in self:
            node = self[node]
            yield node

    def upwards(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each step towards the root, as a child and its parent."""
        return pairwise([node, *self.ancestors(node)])


def parse_or_empty(source: str) -> ast.Module:
    """The tree of `source`, or an empty one if it is not valid in this Python."""
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def walk_all(trees: Iterable[ast.AST]) -> list[ast.AST]:
    return [node for tree in trees for node in ast.walk(tree)]


def name_nodes(tree: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> list[ast.Name]:
    """Every use of a variable in the tree. With `ast.Load` or `ast.Store`, only the reads or the writes."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)]


def last_name(node: ast.AST | None) -> str:
    """The `log` of both `log` and `np.log`, or '' for any other node."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def called(node: ast.AST) -> str:
    """The `last_name` of the function that a call calls, or '' for any other node."""
    return last_name(node.func) if isinstance(node, ast.Call) else ""


def access_path(node: ast.expr) -> tuple[ast.Name | None, tuple[tuple[str, Any], ...]]:
    """Split `cfg["opt"].lr` into the variable `cfg`, if there is one, and steps: the item `opt`, the attribute `lr`."""
    match node:
        case ast.Attribute(value=owner, attr=key) | ast.Subscript(value=owner, slice=ast.Constant(value=key)):
            variable, steps = access_path(owner)
            return variable, (*steps, ("attribute" if isinstance(node, ast.Attribute) else "item", key))
    return node if isinstance(node, ast.Name) else None, ()


def unpacked(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """The single assignments that one makes: `a, b = 1, 2` gives `a` with `1`, and `b` with `2`."""
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        return [pair for pairs in map(unpacked, target.elts, value.elts) for pair in pairs]
    return [(target, value)]


def positional_parameters(arguments: ast.arguments) -> list[ast.arg]:
    return [*arguments.posonlyargs, *arguments.args]


def parameter_defaults(arguments: ast.arguments) -> list[tuple[str, ast.expr | None]]:
    """The positional parameters that have defaults, last first, and then all the keyword-only ones."""
    pairs = (
        *zip(positional_parameters(arguments)[::-1], arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    )
    return [(parameter.arg, value) for parameter, value in pairs]


def bound_arguments(function: Function, calls: Iterable[ast.AST]) -> dict[str, ast.expr]:
    """What the calls pass for each parameter, or else a positional one's default. A later call's value wins."""
    names = [parameter.arg for parameter in positional_parameters(function.args)]
    values = dict(zip(names[::-1], function.args.defaults[::-1], strict=False))
    for call in calls:
        if isinstance(call, ast.Call):
            values |= zip([name for name in names if name != "self"], call.args, strict=False)
            values |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return values


def parameter_names(tree: ast.AST) -> list[str]:
    """The names of the parameters of every function in the tree."""
    return [node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)]


def first_line(node: ast.stmt | ast.expr) -> int:
    """The line on which a node starts, counting its decorators as `co_firstlineno` does."""
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def walk_scope(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run as part of `root`, in the order written. A definition counts, but its body does not."""
    todo = list(ast.iter_child_nodes(root))[::-1]
    if isinstance(root, Function):
        todo = [root.body] if isinstance(root, ast.Lambda) else [*root.body[::-1]]
    while todo:
        yield (node := todo.pop())
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, Function):
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            children = [*getattr(node, "decorator_list", ()), *defaults]
        elif isinstance(node, ast.ClassDef):
            children = [*node.decorator_list, *node.bases]
        todo += children[::-1]


def blocks_around(node: ast.AST, parents: Parents) -> Iterator[tuple[list[ast.stmt], int]]:
    """Each block of the node's scope that leads to it, innermost first, and the place in it of the way there."""
    for child, parent in parents.upwards(node):
        for _, block in ast.iter_fields(parent):
            if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
                yield block, block.index(child)
        if isinstance(parent, Function):
            return


def statements_before(node: ast.AST, parents: Parents) -> list[ast.stmt]:
    """The statements of the node's scope that run before it, in order."""
    return [statement for block, at in [*blocks_around(node, parents)][::-1] for statement in block[:at]]


def statements_after(node: ast.AST, parents: Parents) -> list[ast.stmt]:
    return [statement for block, at in blocks_around(node, parents) for statement in block[at + 1 :]]


def bindings(nodes: Iterable[ast.AST], statement: ast.AST | None = None) -> Iterable[tuple[str, ast.AST]]:
    """Each name that is set in this scope, with the statement that sets it."""
    for node in nodes:
        owner = node if isinstance(node, ast.stmt) or statement is None else statement
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
            yield from ((name, node) for n in ast.walk(node) if isinstance(n, ast.Global) for name in n.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, owner
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0], owner
        elif isinstance(node, ast.comprehension):
            yield from bindings([node.iter, *node.ifs], owner)
        elif not isinstance(node, ast.Lambda):
            if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
                yield node.name, owner
            yield from bindings(ast.iter_child_nodes(node), owner)

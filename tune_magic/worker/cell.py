"""A stored cell, ready to run: its distributions replaced by look-ups, and its code split at the steps loop."""

import __future__

import ast
from types import CodeType
from typing import TypedDict

DRAWN = "__tune_drawn__"
"""The global through which the cell reads its hyperparameters."""


class CellSource(TypedDict):
    filename: str
    source: str
    sites: dict[str, list[int]]
    """Where each hyperparameter's call starts and ends."""
    loop: int | None
    """The index of the `tune.steps()` loop among the top-level statements."""
    holders: list[str]
    """The variables to which a hyperparameter is assigned as it is."""


def span(node: ast.expr | ast.stmt) -> list[int]:
    return [node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0]


class _Substitute(ast.NodeTransformer):
    def __init__(self, sites: dict[str, list[int]]) -> None:
        self._names = {tuple(where): name for name, where in sites.items()}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = self._names.get(tuple(span(node)))
        if name is None:
            return self.generic_visit(node)
        return ast.copy_location(ast.Subscript(ast.Name(DRAWN, ast.Load()), ast.Constant(name), ast.Load()), node)


def rewritten(cell: CellSource) -> ast.Module:
    tree: ast.Module = _Substitute(cell["sites"]).visit(ast.parse(cell["source"], cell["filename"]))
    return ast.fix_missing_locations(tree)


def future_flags(body: list[ast.stmt]) -> int:
    """What the cell's `from __future__` imports ask for, so that it holds in every piece that is compiled apart."""
    imports = [node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return sum({getattr(__future__, alias.name).compiler_flag for node in imports for alias in node.names})


class CompiledCell:
    """With no loop, `before` is the whole cell. The other parts are None where they are empty."""

    def __init__(self, cell: CellSource) -> None:
        def compiled(statements: list[ast.stmt]) -> CodeType | None:
            if not statements:
                return None
            code: CodeType = compile(ast.Module(statements, []), cell["filename"], "exec", flags, dont_inherit=True)
            return code

        body, index = rewritten(cell).body, cell["loop"]
        flags = future_flags(body)
        self.before = compiled(body[:index])
        self.loop = self.otherwise = self.after = None
        self.targets: list[str] = []
        self.holders = cell["holders"]
        if index is not None:
            loop = body[index]
            assert isinstance(loop, ast.For)
            self.targets = [node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)]
            self.otherwise, loop.orelse = compiled(loop.orelse), []
            self.loop, self.after = compiled([loop]), compiled(body[index + 1 :])

"""What the notebook has assigned in its local modules, as in `config.BATCH = 64`. A fresh import would lose it."""

import ast
import functools
import types
from collections.abc import Mapping
from typing import Any


def assigned_in_modules(namespace: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    """The present values, by module and attribute, of what the cells run so far have assigned to."""
    history = namespace.get("_ih")
    found = {}
    for source in history if isinstance(history, list) else ():
        for root, *attributes in _targets(source):
            holder = namespace.get(root)
            for attribute in attributes:
                if not isinstance(holder, types.ModuleType) or attribute not in vars(holder):
                    break
                module, holder = holder.__name__, vars(holder)[attribute]
                if not isinstance(holder, types.ModuleType):
                    found[module, attribute] = holder
    return dict(sorted(found.items()))


@functools.lru_cache(maxsize=4096)
def _targets(source: str) -> list[list[str]]:
    """`config.rates["a"] = 1` gives `["config", "rates"]`."""
    try:
        todo: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError):
        return []
    found = []
    for node in todo:
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            found.append(_path(node))
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            todo += ast.iter_child_nodes(node)
    return found


def _path(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*_path(node.value), node.attr]
    if isinstance(node, ast.Subscript):
        return _path(node.value)
    return [node.id if isinstance(node, ast.Name) else ""]

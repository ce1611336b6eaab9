"""Finding each `if … elif` or `match` that has a branch for every option of a choice.

Without this, a `model` that each branch sets would count as one that the cell may take from the notebook, and
`model = mlp.best.load().model` in a later cell would look like an edit.
"""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tune_magic.model.spaces import plain
from tune_magic.model.spaces.distributions import Distribution
from tune_magic.program.cell import PARAMS_VARIABLE
from tune_magic.program.syntax_trees import bindings

_SIMPLE = (ast.Compare, ast.BoolOp, ast.UnaryOp, ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Name)


def close_branches(tree: ast.Module, space: Mapping[str, Distribution]) -> None:
    """Give each such statement of a rewritten cell a last branch that raises. The tree is then for analysis only."""
    options = _options_by_variable(tree, space)
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.If):
            chain = [node]
            while len(chain[-1].orelse) == 1 and isinstance(following := chain[-1].orelse[0], ast.If):
                chain.append(following)
            if not chain[-1].orelse and _covers([link.test for link in chain], options):
                chain[-1].orelse = [ast.copy_location(ast.Raise(), node)]
        elif isinstance(node, ast.Match) and isinstance(node.subject, ast.Name) and node.subject.id in options:
            matched = [value for case in node.cases if not case.guard for value in _constants(case.pattern)]
            if all(option in matched for option in options[node.subject.id]):
                node.cases.append(ast.match_case(ast.MatchAs(), None, [ast.copy_location(ast.Raise(), node)]))


def _options_by_variable(tree: ast.Module, space: Mapping[str, Distribution]) -> dict[str, Sequence[Any]]:
    """The options of each variable that is set once, straight from a choice between plain values."""
    times_set = Counter(name for name, _ in bindings(tree.body))
    options: dict[str, Sequence[Any]] = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(id=variable)], ast.Subscript(ast.Name(id=owner), ast.Constant(str(name)))):
                listed = owner == PARAMS_VARIABLE and space[name].kind in ("choice", "grid_search")
                if listed and times_set[variable] == 1 and plain.is_plain(space[name].args):
                    options[variable] = space[name].args
    return options


def _covers(tests: list[ast.expr], options: Mapping[str, Sequence[Any]]) -> bool:
    """Whether the tests read only one choice's variable, and each of its options passes one of them."""
    parts = [part for test in tests for part in ast.walk(test) if isinstance(part, ast.expr)]
    names = {part.id for part in parts if isinstance(part, ast.Name)}
    if len(names) != 1 or not names <= options.keys() or not all(isinstance(part, _SIMPLE) for part in parts):
        return False
    (variable,) = names
    compiled = [compile(ast.Expression(test), "<cell>", "eval") for test in tests]
    try:
        return all(any(eval(test, {variable: option}) for test in compiled) for option in options[variable])
    except TypeError:  # Such as `None < 3`, which the trial will report on its own line.
        return False


def _constants(pattern: ast.pattern) -> list[Any]:
    match pattern:
        case ast.MatchValue(value=ast.Constant(value=value)) | ast.MatchSingleton(value=value):
            return [value]
        case ast.MatchOr(patterns=alternatives):
            return [value for alternative in alternatives for value in _constants(alternative)]
    return []

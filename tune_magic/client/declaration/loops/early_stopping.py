"""Finding where a loop keeps its best step's weights, and whether the code goes back to them afterwards."""

import ast
import re
from collections.abc import Sequence

from tune_magic.client.declaration.loops.fit_calls import FitCall
from tune_magic.client.declaration.loops.metric_variable import own_name
from tune_magic.client.declaration.loops.trace import LoopUse, NodeUse, Trace
from tune_magic.program.syntax_trees import called, last_name, walk_all
from tune_magic.registry.fits import FITS

_COPYING = {"state_dict", "deepcopy", "copy", "clone", "get_weights", "save", "save_weights"}
_WRITING = {"dump", "savez", "save_model", "save_pretrained", "save_checkpoint", "save_state", "save_file"}
_RESTORING = {"load_state_dict", "set_weights", "load_weights"}
_LOADING_A_FIT = {"load_weights", "load_model", "load_from_checkpoint", "restore_best_weights", "ckpt_path"}
_BEST_MODEL = re.compile(r"(?i)_?best_?(model|net|clf|estimator|state|params|weights|wts|coefs?|theta|[wb]\d?)(_|$)")


def saves(loop: LoopUse, trace: Trace) -> list[NodeUse]:
    """The statements that copy weights in some steps. Empty unless the code goes back to that copy after the loop."""
    found = [use for use in _conditional(loop, trace) if _copies(use.node) and not _is_alias(use.node)]
    names = {own_name(part) for use in found for target in getattr(use.node, "targets", ()) for part in _items(target)}
    later = [use.node for use in trace.nodes[loop.end : trace.called_until]]
    taken = (node.value for node in later if isinstance(node, ast.Assign | ast.Return) and node.value)
    goes_back = any(called(node) in _RESTORING for node in later)
    goes_back |= any(own_name(item) in names - {""} for value in taken for item in _items(value))
    return found if goes_back else []


def keeps_best(loop: LoopUse, trace: Trace) -> list[NodeUse]:
    """The statements that keep a model whenever a step sets a record."""
    return [use for use in _conditional(loop, trace) if _keeps(use.node) and _is_at_record(use, loop, trace)]


def may_keep_best(nodes: Sequence[ast.AST]) -> bool:
    """A quick look, which spares most functions the full analysis."""
    return any(isinstance(node, ast.If) and any(map(_keeps, walk_all(node.body + node.orelse))) for node in nodes)


def best_checkpoint_callback(calls: list[FitCall], trace: Trace) -> ast.Call | None:
    """The `ModelCheckpoint` that keeps the best epoch of one fit, if the code never loads that."""
    nodes = [use.node for use in trace.nodes if isinstance(use.node, ast.Call)]
    given = {node: {w.arg for w in node.keywords if getattr(w.value, "value", True)} for node in nodes}
    if len(calls) != 1 or any(_LOADING_A_FIT & {called(node), *given[node]} for node in nodes):
        return None
    needed = "save_best_only" if FITS["keras"] in calls[0].libraries else "monitor"
    return next((node for node in nodes if called(node) == "ModelCheckpoint" and needed in given[node]), None)


def _conditional(loop: LoopUse, trace: Trace) -> list[NodeUse]:
    return [u for u in trace.inside(loop) if u.around.branches != loop.around.branches and u.around.loops[-1] is loop]


def _calls(node: ast.AST) -> set[str]:
    return set(map(called, ast.walk(node))) if isinstance(node, ast.Assign | ast.Expr) else set()


def _copies(node: ast.AST) -> bool:
    return bool(_calls(node) & _COPYING) and not _calls(node) & _RESTORING


def _is_alias(node: ast.AST) -> bool:
    """PyTorch's `state_dict()` holds the live weights, and so does a shallow copy of it. Training goes on in them."""
    calls = _calls(node)
    return isinstance(node, ast.Assign) and "state_dict" in calls and not calls & {"deepcopy", "clone", "tolist"}


def _keeps(node: ast.AST) -> bool:
    names = (own_name(part) for target in getattr(node, "targets", ()) for part in _items(target))
    is_checkpoint = isinstance(node, ast.Expr | ast.Assign) and any(
        isinstance(part, ast.keyword) and part.arg == "checkpoint" for part in ast.walk(node)
    )
    return _copies(node) or bool(_calls(node) & _WRITING) or is_checkpoint or any(map(_BEST_MODEL.match, names))


def _is_at_record(use: NodeUse, loop: LoopUse, trace: Trace) -> bool:
    """Whether it is in a branch that sets what its test compares with, as `if loss < best: best = loss` does."""
    for statement, number in use.around.branches[len(loop.around.branches) :]:
        if not isinstance(statement, ast.If):
            continue
        block = statement.orelse if number else statement.body
        assigned = {last_name(n) for n in walk_all(block) if isinstance(getattr(n, "ctx", None), ast.Store)}
        tested = set(map(last_name, ast.walk(statement.test))) - {""}
        is_ordered = any(isinstance(n, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for n in ast.walk(statement.test))
        is_named = any(re.search(r"(?i)^(is_|has_)?(new_)?(best|better)$|improved", name) for name in tested)
        is_counter = any(isinstance(n, ast.AugAssign) and last_name(n.target) in tested for n in walk_all(block))
        is_record = any(re.search(r"(?i)best|min|max|lowest|highest|top", name) for name in tested & assigned)
        if is_named or (is_ordered and is_record and not is_counter):
            return True
    return False


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]

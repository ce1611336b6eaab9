"""Finding where a loop keeps its best step's weights, and whether the code goes back to them afterwards."""

import ast
import re
from collections.abc import Iterator, Sequence

from tune_magic.client.declaration.loops.fit_calls import FitCall
from tune_magic.client.declaration.loops.metric_variable import own_name
from tune_magic.client.declaration.loops.trace import LoopUse, NodeUse, Trace
from tune_magic.program.syntax_trees import Function, called, walk_all
from tune_magic.registry.fits import FITS

_COPYING = {"state_dict", "deepcopy", "copy", "clone", "get_weights", "save", "save_weights"}
_WRITING = {"dump", "dumps", "savez", "savez_compressed", "savetxt", "copyfile", "copy2", "copytree"}
_WRITING |= {"save_model", "save_pretrained", "save_checkpoint", "save_state", "save_file"}
_RESTORING = {"load_state_dict", "set_weights", "load_weights"}
_READING = {"load", "loads", "loadtxt", "load_model", "load_from_checkpoint", "from_pretrained"}
_LOADING_A_FIT = {"load_weights", "load_model", "load_from_checkpoint", "restore_best_weights", "ckpt_path"}
_PICKING = {"argmin", "argmax", "nanargmin", "nanargmax", "idxmin", "idxmax", "index", "min", "max"}
_SORTING = {"sort", "sorted", "argsort", "heappush", "heappushpop", "heapreplace", "nsmallest", "nlargest", "insort"}
_PHASE = re.compile(r"(?i)phase|mode|split|stage|subset")
_SAVING = {"save", "save_weights"}
_MODELS = re.compile(r"(?i)model|weight|snap|state|check|ckpt|param")
_NO_MODEL = re.compile(r"(?i)metric|score|result|logs?$|hist|stats|report")
_BEST_MODEL = re.compile(r"(?i)_?best_?(model|net|clf|estimator|state|params|weights|wts|coefs?|theta|[wb]\d?)(_|$)")
_IS_BEST = re.compile(r"(?i)^_?(is_|has_)?(new_)?(best|better)$|improved|is_improvement")
_RECORD = re.compile(r"(?i)best|lowest|highest")
_EXTREME = re.compile(r"(?i)(?<![a-z])(min|max|top)(?![a-z])")
_COUNTER = re.compile(r"(?i)epoch|step|iter|patience|wait|count|round|since")


def saves(loops: Sequence[LoopUse], metric: str, trace: Trace) -> list[NodeUse]:
    """The statements that copy weights in some steps. Empty unless the code goes back to that copy after the loops."""
    loop = loops[-1]
    conditional = (use for use in _own(loop, trace) if use.around.branches != loop.around.branches)
    candidates = keeps_best(loops, metric, trace) or conditional
    found = [use for use in candidates if (_copies(use.node) or _writes(use.node)) and not _is_alias(use.node)]
    names = {own_name(part) for use in found for part in _targets(use.node)} - {""}
    trained = {use.node.id for use in trace.inside(loop) if isinstance(use.node, ast.Name)}
    for node in _after(loop, trace):
        value = node.value if isinstance(node, ast.Assign | ast.Return) else None
        is_read_back = _calls(node) & _READING and trained.intersection(map(own_name, _targets(node)))
        is_taken = value and any(names & {own_name(item), own_name(_holder(item))} for item in _items(value))
        if called(node) in _RESTORING or is_read_back or is_taken:
            return found
    return []


def keeps_start(found: list[NodeUse], loop: LoopUse, trace: Trace) -> bool:
    """Whether the code makes the same copy before the loop, and so goes back to that if no step is better."""
    names = {own_name(part) for use in found for part in _targets(use.node)}
    texts = {ast.unparse(use.node) for use in found}
    before = (use.node for use in trace.nodes[: loop.start] if _copies(use.node) or _writes(use.node))
    return any(ast.unparse(node) in texts or names.intersection(map(own_name, _targets(node))) for node in before)


def keeps_best(loops: Sequence[LoopUse], metric: str, trace: Trace) -> list[NodeUse]:
    """The statements that keep a model whenever a step sets a record. Earlier phases count if the last one keeps any.

    Of several records, it is that of the objective, or else those that are not of the training data.
    """
    tested = {
        use: names
        for loop in loops
        for use in _own(loop, trace)
        if _keeps(use.node) and (names := _record_tests(use, loop, trace))
    }
    if not any(loops[-1] in use.around.loops for use in tested):
        return []
    own = set().union(*(names for names in tested.values() if metric.rpartition(".")[2] in names))
    found = [
        use for use, names in tested.items() if any(_RECORD.search(name) or name == metric for name in names & own)
    ]
    return found or [use for use, names in tested.items() if "train" not in " ".join(names).lower()] or [*tested]


def picks_best(loop: LoopUse, trace: Trace) -> ast.AST | None:
    """Where the code takes the best of the models that its loop has collected, as in `models[np.argmin(losses)]`."""
    uses = [use for use in _own(loop, trace) if isinstance(use.node, ast.Expr | ast.Assign)]
    inside = [use.node for use in uses if isinstance(use.node, ast.Expr | ast.Assign)]
    for node in inside:  # As in `best = min(best, (loss, weights.copy()))`.
        if _calls(node) & {"min", "max"} and _copies(node) and _names(node.value) & {*map(own_name, _targets(node))}:
            return node
    stores = {name for node in inside if (name := _store_of(node))}
    has_files = any(isinstance(node, ast.Expr) and (_writes(node) or _calls(node) & _SAVING) for node in inside)
    picked = {name for node in inside if _calls(node) & _SORTING for name in stores & _names(node)}
    picked |= {own_name(part) for use in uses for part in _targets(use.node) if _record_tests(use, loop, trace)}
    for later in (node for node in _after(loop, trace) if isinstance(node, ast.Assign | ast.Expr | ast.Return)):
        calls = set(map(called, ast.walk(later)))
        if calls & (_PICKING | _SORTING) or _names(later) & picked:
            takes = not isinstance(later, ast.Expr) or calls & _RESTORING
            if takes and (_names(later) & stores or (has_files and calls & (_READING | _RESTORING))):
                return later
            picked |= {*map(own_name, _targets(later)), *(stores & _names(later) if "sort" in calls else ())}
    return None


def replaces_model(loop: LoopUse, trace: Trace) -> ast.AST | None:
    """Where the code loads other weights after the loop, or sets a variable of the loop's from a record."""
    trained = {use.node.id for use in trace.inside(loop) if isinstance(use.node, ast.Name)}
    for node in _after(loop, trace):
        is_set = any(own_name(part) in trained and not _RECORD.search(own_name(part)) for part in _targets(node))
        is_taken = is_set and (_calls(node) & _READING or any(map(_RECORD.search, _names(node))))
        if is_taken or called(node) in _RESTORING:
            return node
    return None


def _store_of(node: ast.Expr | ast.Assign) -> str:
    """The name of the list, heap or dictionary to which the statement adds a model."""
    match node:
        case ast.Assign([ast.Subscript(store)], item) | ast.Expr(ast.Call(ast.Attribute(store, "append"), [item])):
            pass
        case ast.Expr(ast.Call(_, [store, item]) as call) if called(call).startswith(("heap", "insort")):
            pass
        case _:
            return ""
    return own_name(store) if _MODELS.search(own_name(store)) or _copies(ast.Expr(item)) else ""


def _after(loop: LoopUse, trace: Trace) -> list[ast.AST]:
    return [use.node for use in trace.nodes[loop.end : trace.called_until]]


def _names(node: ast.AST) -> set[str]:
    return set(map(own_name, ast.walk(node))) - {""}


def may_keep_best(nodes: Sequence[ast.AST]) -> bool:
    """A quick look, which spares most functions the full analysis."""
    return any(isinstance(node, ast.If) for node in nodes) and any(map(_keeps, nodes))


def best_checkpoint_callback(calls: list[FitCall], trace: Trace) -> ast.Call | None:
    """The `ModelCheckpoint` that keeps the best epoch of one fit, if the code never loads that."""
    nodes = [use.node for use in trace.nodes if isinstance(use.node, ast.Call)]
    given = {node: {w.arg for w in node.keywords if getattr(w.value, "value", True)} for node in nodes}
    if len(calls) != 1 or any(_LOADING_A_FIT & {called(node), *given[node]} for node in nodes):
        return None
    needed = "save_best_only" if FITS["keras"] in calls[0].libraries else "monitor"
    return next((node for node in nodes if called(node) == "ModelCheckpoint" and needed in given[node]), None)


def _own(loop: LoopUse, trace: Trace) -> list[NodeUse]:
    """The loop's nodes, less those of its inner loops. One over the phases of an epoch counts as part of it."""
    depth = len(loop.around.loops) + 1
    return [use for use in trace.inside(loop) if all(map(_is_over_phases, use.around.loops[depth:]))]


def _is_over_phases(loop: LoopUse) -> bool:
    if not isinstance(loop.node, ast.For):
        return False
    is_listed = isinstance(loop.node.iter, ast.List | ast.Tuple)
    return is_listed or any(map(_PHASE.fullmatch, _names(loop.node.target)))


def _calls(node: ast.AST) -> set[str]:
    return set(map(called, ast.walk(node))) if isinstance(node, ast.Assign | ast.Expr) else set()


def _copies(node: ast.AST) -> bool:
    """Whether the statement copies or saves anything but a step's metrics."""
    if not _calls(node) & _COPYING or _calls(node) & _RESTORING:
        return False
    calls = (part for part in ast.walk(node) if isinstance(part, ast.Call) and called(part) in _COPYING)
    subjects = (call.args[-1] if call.args else getattr(call.func, "value", None) for call in calls)
    return not all(isinstance(subject, ast.Name) and _NO_MODEL.search(subject.id) for subject in subjects)


def _writes(node: ast.AST) -> bool:
    return bool(_calls(node) & _WRITING)


def _is_alias(node: ast.AST) -> bool:
    """PyTorch's `state_dict()` holds the live weights, and so does a shallow copy of it. Training goes on in them."""
    calls = _calls(node)
    is_copied = calls & {"deepcopy", "clone", "tolist", "dumps"}
    return isinstance(node, ast.Assign) and "state_dict" in calls and not is_copied


def _keeps(node: ast.AST) -> bool:
    is_checkpoint = isinstance(node, ast.Expr | ast.Assign) and any(
        isinstance(part, ast.keyword) and part.arg == "checkpoint" for part in ast.walk(node)
    )
    return (
        _copies(node) or _writes(node) or is_checkpoint or any(_BEST_MODEL.match(own_name(n)) for n in _targets(node))
    )


def _record_tests(use: NodeUse, loop: LoopUse, trace: Trace) -> set[str]:
    """The names in the tests for a record that decide whether the statement runs."""
    calls = use.around.calls[len(loop.around.calls) :]
    guards = (guard for node in (use.node, *calls) for guard in _guards(node, loop, trace))
    return set().union(*(_names(statement.test) for statement, block in guards if _tests_for_record(statement, block)))


def _guards(node: ast.AST, loop: LoopUse, trace: Trace) -> Iterator[tuple[ast.If, list[ast.stmt]]]:
    """Each `if` that decides whether the node runs, with the statements that run along with the node.

    That includes an `if` that leaves the pass or the function before it.
    """
    while node is not loop.node and not isinstance(node, Function | ast.Module):
        parent = trace.code.parents[node]
        for block in (getattr(parent, "body", None), getattr(parent, "orelse", None)):
            if isinstance(block, list) and node in block:
                if isinstance(parent, ast.If):
                    yield parent, block
                for place, earlier in enumerate(block[: block.index(node)]):
                    if isinstance(earlier, ast.If) and isinstance(
                        earlier.body[-1], ast.Continue | ast.Return | ast.Break
                    ):
                        yield earlier, block[place + 1 :]
        node = parent


def _tests_for_record(statement: ast.If, block: list[ast.stmt]) -> bool:
    """Whether the block runs at a new record, as that of `if loss < best: best = loss` does."""
    parts = [*ast.walk(statement.test)]
    tested = _names(statement.test)
    records = {name for name in tested if (_RECORD.search(name) or _EXTREME.search(name)) and not _COUNTER.search(name)}
    if any(isinstance(part, ast.Compare) for part in parts):
        if records & _assigned(block):
            return True
        is_against_history = any(called(part) in ("min", "max") for part in parts) and not any(
            map(_COUNTER.search, tested)
        )
        is_set_elsewhere = any(map(_RECORD.search, records)) and not records & _assigned([statement])
        leaves = isinstance(block[-1], ast.Break)
        if block is statement.body and (is_against_history or is_set_elsewhere) and not leaves:
            return True
    is_negated = isinstance(statement.test, ast.UnaryOp)
    is_flag = not any(isinstance(part, ast.Compare) for part in parts) and any(map(_IS_BEST.search, tested))
    return is_flag and (block is statement.body) != is_negated


def _assigned(block: Sequence[ast.stmt]) -> set[str]:
    stored = [node for node in walk_all(block) if isinstance(getattr(node, "ctx", None), ast.Store)]
    stored += [n.value for n in walk_all(block) if isinstance(n, ast.Attribute) and n.attr == "update"]
    return {*map(own_name, stored), *(own_name(_holder(node)) for node in stored)}


def _holder(node: ast.AST) -> ast.AST | None:
    """The `best` of `best["weights"]`."""
    return node.value if isinstance(node, ast.Subscript) else None


def _targets(node: ast.AST) -> list[ast.expr]:
    return [part for target in getattr(node, "targets", ()) for part in _items(target)]


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]

"""What a refit's new values mean for how long it trains."""

import ast
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tune_magic.client.shipping.training_data import has_rows, is_named_as_data
from tune_magic.model.trial import DONE, Cause, Metrics, TrialRecord
from tune_magic.program.stored_program import StoredProgram
from tune_magic.program.syntax_trees import bound_arguments, called, last_name, parse_or_empty, unpacked, walk_all

_COUNT = re.compile(
    r"(?i)((n|nb|num|max|total)_?)?(train_|boost_)?(epochs?|rounds?|iters?|iterations|estimators|trees|steps|episodes)"
)
_HELD_OUT = re.compile(
    r"(?i)(?<![a-z])((val|valid|validation|test|eval|dev|holdout)(set|loader|data)?|[xy]_?(v|va|val|te|test))(?![a-z])"
)
_PLACE = re.compile(r"(?i)path|file|dir|folder|csv")
_STOPS_EARLY = re.compile(r"(?i)patience|early_?stop|no_?improve|bad_epochs")


def _sources(program: StoredProgram) -> dict[str, str]:
    return program.sources | {name: module["source"] or "" for name, module in program.manifest["modules"].items()}


def sets_count(program: StoredProgram, record: TrialRecord, values: Mapping[str, Any]) -> bool:
    """Whether one of the new values says how many steps the code makes."""
    counts = {name for name, value in values.items() if isinstance(value, numbers.Integral)}
    if not counts:
        return False
    fits = program.manifest["loops"]["fits"]
    has_own_end = record.state is DONE and record.cause in (Cause.ITSELF, Cause.COUNT)
    has_own_end |= bool(fits and fits["makes_steps"])
    return bool(counts & _behind_counts(program) or (has_own_end and any(map(_COUNT.fullmatch, counts))))


def _behind_counts(program: StoredProgram) -> set[str]:
    """The variables, attributes and keys that the headers of the step loops depend on."""
    trees = {file: parse_or_empty(source) for file, source in _sources(program).items()}
    places = [loop["place"] for loop in program.manifest["loops"]["loops"] if loop["role"] != "fit"]
    todo: list[ast.AST] = [
        node.iter if isinstance(node, ast.For) else node.test
        for place in places
        for node in ast.walk(trees.get(place["file"], ast.Module([], [])))
        if isinstance(node, ast.For | ast.While) and node.lineno == place["line"]
    ]
    nodes = walk_all(trees.values())
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    pairs = [(last_name(to), value) for node in assignments for to, value in unpacked(node.targets[0], node.value)]
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        pairs += bound_arguments(function, (node for node in nodes if called(node) == function.name)).items()
    found: set[str] = set()
    while todo:
        for node in _arithmetic(todo.pop()):
            is_key = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if (name := str(getattr(node, "value", "")) if is_key else last_name(node)) and name not in found:
                found.add(name)
                todo += [value for target, value in pairs if target == name]
    return found


def _arithmetic(node: ast.AST) -> list[ast.AST]:
    """The parts of a count. What a model or a loader was made from is none, nor are a distribution's bounds."""
    if isinstance(node, ast.Call) and called(node) not in ("range", "trange", "tqdm", "enumerate", "steps", "int"):
        return []
    return [node, *(part for child in ast.iter_child_nodes(node) for part in _arithmetic(child))]


def keeps_old_validation(program_labels: Mapping[Any, Iterable[str]], values: Mapping[str, Any]) -> bool:
    """Whether the new values replace training data, and leave the run's validation data as it is."""
    places = [label for label in program_labels.get("value", ()) if _PLACE.search(label)]
    data = [
        name
        for name, value in values.items()
        if has_rows(value) or (is_named_as_data(name) and not isinstance(value, numbers.Number))
    ]
    has_validation = any(map(_HELD_OUT.search, [*program_labels.get("data", ()), *places]))
    return bool(data) and has_validation and not any(map(_HELD_OUT.search, data))


def chosen_step(program: StoredProgram, record: TrialRecord, rows: Sequence[tuple[int, Metrics]]) -> int | None:
    """The step whose model a finished trial was left with, if its validation data chose that."""
    loops = program.manifest["loops"]["loops"]
    if record.state is not DONE or len(rows) < 2 or any(loop["averaged"] or loop["has_inner"] for loop in loops):
        return None
    last = rows[-1][1]
    # Where the code goes back to a step, the last row has that step's values, and its own as NAME/loop.
    names = [name for name in last if last.get(f"{name}/loop", last[name]) != last[name] and name in rows[-2][1]]
    kept = None
    for iteration, row in reversed(rows[:-1]):
        if not (names and all(name in row for name in names)):
            break
        kept = iteration if all(row[name] == last[name] for name in names) else kept
    stops_early = record.cause is Cause.ITSELF and any(map(_STOPS_EARLY.search, _sources(program).values()))
    return kept or (record.iteration if stops_early else None)

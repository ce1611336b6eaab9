"""A trial's cell as plain code: its values written in, its seeds set, and nothing left that needs a trial."""

import ast
import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from tune_magic.client.plain_cell.editing import CellEditor
from tune_magic.client.plain_cell.limiting import ENDLESS, write_limit
from tune_magic.client.plain_cell.values import COUNTING, Chosen, WrittenCells, literal
from tune_magic.integrations.ray_tune import spellings
from tune_magic.model.errors import TuneError
from tune_magic.model.settings.quantities import plural
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.space import Space, identity
from tune_magic.model.spec import Spec
from tune_magic.model.trial import DONE, Cause, TrialRecord
from tune_magic.program.cell import CellSource
from tune_magic.program.loops.instrument import files_of
from tune_magic.program.stored_program import StoredProgram
from tune_magic.program.syntax_trees import called

_COUNTS = ("len", "int", "round", "min", "max")
_ITERABLES = ("range", "enumerate", "zip", "list", "sorted", "split", "tqdm", "trange")
_EITHER = "(lambda n: n if hasattr(n, '__iter__') else range(n))"


def step_limit(record: TrialRecord, steps: int | None) -> int | None:
    """After how many steps the trial ended, or would have if nothing had cut it short. `steps` is the run's limit."""
    return record.iteration if record.state is DONE and record.cause in (Cause.STEPS, Cause.STOP) else steps


def caveats(record: TrialRecord) -> Iterator[str]:
    """Why running the trial's config from the start may not give the trial's numbers."""
    if record.state is not DONE:
        yield f"Trial {record.id} is {record.state} at step {record.iteration}, and the cell goes on to its end."
    if record.replicate:
        yield f"Trial {record.id} ran trial {record.replicate.of} again on other seeds, so the result will differ."
    if len({identity(entry.params) for entry in record.ancestry}) > 1:
        yield (
            f"The values of trial {record.id} changed at step {record.ancestry[-1].iteration}. These are its last, so "
            "the result will differ. Its lineage has them all, and load() gives the model that it trained."
        )


def trial_code(name: str, record: TrialRecord, spec: Spec, steps: int | None, program: StoredProgram) -> str:
    """`spec` is that of the trial's version, and `steps` is the run's limit."""
    if not (cell := program.manifest["cell"]):
        raise TuneError(f"{name} runs a function or a class, and has no cell to write values into. Use trial.config.")
    if "typed" not in cell:
        text = cell["source"].replace(f"; import {spellings.STORED_BOTH} as tune", "")
        cell = {**cell, "typed": {"text": text, "shifts": {}, "is_timed": False}}
    is_complete = record.state is DONE
    undrawn = {key for key in record.params if spec.space.family_of(key) and key not in record.reached}
    params = {key: value for key, value in record.params.items() if not (is_complete and key in undrawn)}
    others = {file: text for file, text in program.manifest["sources"].items() if file != cell["filename"]}
    plan, limit = program.manifest["loops"], step_limit(record, steps)
    others = {file: text for file, text in others.items() if file in files_of(plan) or _is_edited(file, text, cell)}
    written = WrittenCells(cell, others, Chosen(spec.space, params, is_complete))
    calls = _PlainCalls(plain.decode(program.manifest.get("constants", {})) | params)
    for editor in written.others.values():
        calls.replace_in(editor, {"tune": ""})
    calls.replace_in(written.cell, cell.get("our_names", {"tune": ""}))
    editors = {cell["filename"]: written.cell, **written.others}
    limiting = [] if limit is None else write_limit(plan, editors, limit)
    changes = [*_changed_values(cell, spec.space, record), *_changed_lines(others, written.others)]
    notes = [f"Trial {record.id} of {name}.", *caveats(record), *changes]
    if limiting is None and (record.iteration == limit or record.state is not DONE or plan["loops"]):
        notes += [f"Its limit was {plural(limit or 0, 'step')}. For the same result, make the loops end there."]
    set_up = [f"# {line}" for note in notes for line in note.split("\n")]
    set_up += _seeding(spec.settings.seed_for(record.ancestry[0].trial), "torch" in program.manifest["imports"])
    set_up += ["import itertools"] * any("itertools." in editor.text() for editor in editors.values())
    set_up += (limiting or []) + COUNTING.splitlines() * bool(written.counted)
    if calls.needs_context:
        fields = f"trial_id={record.id}, attempt=1, config={written.config()}, trial_dir=pathlib.Path()"
        set_up += ["import pathlib, types", f"trial_context = types.SimpleNamespace({fields})"]
    return _joined(set_up, written.cell)


def _is_edited(file: str, text: str, cell: CellSource) -> bool:
    has_values = file in cell.get("in_other_cells", {}) or any(p["file"] == file for p in cell.get("varied", ()))
    return has_values or "tune.steps(" in text or "tune.report(" in text


def _seeding(seed: int, uses_torch: bool) -> list[str]:
    lines = ["import random as python_random, numpy.random as numpy_random" + ", torch" * uses_torch]
    return [
        *lines,
        f"python_random.seed({seed}); numpy_random.seed({seed})" + f"; torch.manual_seed({seed})" * uses_torch,
    ]


def _joined(set_up: list[str], editor: CellEditor) -> str:
    """The cell's text, with the set-up after what must come first: a cell magic, and imports from `__future__`."""
    lines = editor.text().split("\n")
    futures = [node.end_lineno or 0 for node in editor.tree.body if getattr(node, "module", "") == "__future__"]
    first = max([0, *futures, *(number for number, line in enumerate(lines, 1) if line.startswith("%%"))])
    parts = ("\n".join(lines[:first]).strip("\n"), "\n".join(set_up) + "\n", "\n".join(lines[first:]).strip("\n"))
    return "\n".join(filter(None, parts)) + "\n"


def _changed_values(cell: CellSource, space: Space, record: TrialRecord) -> list[str]:
    values = {p["label"]: p["name"] for p in cell.get("varied", ()) if p["kind"] == "value"}
    return [
        f"In an earlier cell, change {label} from {literal(space.defaults[name])} to {literal(record.params[name])}."
        for label, name in values.items()
        if name in space.defaults and identity(record.params[name]) != identity(space.defaults[name])
    ] + [
        f"In an earlier cell, set {label} to {literal(record.params[name])}."
        for label, name in values.items()
        if name not in space.defaults  # A refit has none.
    ]


def _changed_lines(texts: Mapping[str, str], editors: Mapping[str, CellEditor]) -> Iterator[str]:
    for file, editor in editors.items():
        old, new = texts[file].split("\n"), editor.text().split("\n")
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if kind != "equal":
                before, after = ([f"    {line}" for line in each] for each in (old[start:end], new[new_start:new_end]))
                yield "\n".join([f"In an earlier cell, change line {start + 1} from", *before, "to", *after])


class _PlainCalls:
    """Replaces the calls that work only in a trial. `constants` are the known values of variables."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self._constants = constants
        self.needs_context = False

    def replace_in(self, editor: CellEditor, our_names: Mapping[str, str]) -> None:
        for call in [node for node in ast.walk(editor.tree) if isinstance(node, ast.Call)][::-1]:
            match call.func:
                case ast.Attribute(value=ast.Name(id=owner), attr=function) if our_names.get(owner) == "":
                    self._replace(editor, call, function)
                case ast.Name(id=alias):
                    self._replace(editor, call, our_names.get(alias, ""))

    def _replace(self, editor: CellEditor, call: ast.Call, function: str) -> None:
        if function == "steps":
            editor.replace(call, self._steps(editor, call))
        elif function == "get_checkpoint":
            editor.replace(call, "None")
        elif function == "get_context":
            editor.replace(call, "trial_context")
            self.needs_context = True
        elif function == "report":
            named = [keyword for keyword in call.keywords if keyword.arg != "checkpoint"]
            if named == call.keywords and len(call.args) < 2:
                editor.replace(call.func, "dict" if named else "print")
                editor.replace(call, f"print({editor.text(call)})" if named else editor.text(call))
            else:
                arguments = [*map(editor.text, call.args[:1]), *map(editor.text, named)]
                editor.replace(call, f"print(dict({', '.join(arguments)}))")

    def _steps(self, editor: CellEditor, call: ast.Call) -> str:
        given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "n")]
        given = [node for node in given if getattr(node, "value", ...) is not None]
        text = ", ".join(map(editor.text, given))
        if not given:
            return ENDLESS
        is_count = text.isdecimal() or type(self._constants.get(text)) is int
        if len(given) > 1 or is_count or called(given[0]) in _COUNTS:
            return f"range({text})"
        is_iterable = called(given[0]) in _ITERABLES or isinstance(given[0], ast.List | ast.Tuple)
        return text if is_iterable else f"{_EITHER}({text})"

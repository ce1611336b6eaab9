"""Runs a trial with its real plan, session and checkpoints, each attempt in a new process, but with no runner."""

import builtins
import os
import random
import sys
import textwrap
import types
from dataclasses import dataclass, field

import tune_magic
from tests.checkpoints.attempts import in_new_process
from tune_magic.checkpoints import contents
from tune_magic.client.declaration.loops.planning import plan_cell
from tune_magic.engine import events as ev
from tune_magic.model.spec import Settings
from tune_magic.model.trial import CheckpointRecord
from tune_magic.notebook.body import Body
from tune_magic.program import generators, import_watch
from tune_magic.program.cell import PARAMS_VARIABLE
from tune_magic.program.compiled_cell import CompiledCell
from tune_magic.program.ipython import shell
from tune_magic.program.loops.hooks import LoopHooks
from tune_magic.program.loops.instrument import HOOKS_VARIABLE
from tune_magic.serialization.archive import Archive
from tune_magic.worker.trial.attempt import adapt_libraries
from tune_magic.worker.trial.cell_run import run_cell
from tune_magic.worker.trial.loops.trial_fits import TrialFits
from tune_magic.worker.trial.session import Orders, Session, TrialEnded


@dataclass
class Record:
    """What an attempt has sent and stored. It stands in for the outbox and the store."""

    folder: object
    rows: dict = field(default_factory=dict)
    checkpoints: list = field(default_factory=list)
    notices: list = field(default_factory=list)
    work: list = field(default_factory=list)
    """What the cell has given to `work()`, each with the number of steps that were finished by then."""
    outcome: object = None
    stored_parts: frozenset = frozenset()

    def put(self, event):
        if isinstance(event, ev.Reported):
            self.rows[event.iteration] = event.row
        elif isinstance(event, ev.Noticed):
            self.notices.append(event.notice.text)

    def put_row(self, who, iteration, row, seconds):
        self.rows[iteration] = row

    def wait_until_stored(self):
        pass

    def stage(self, trial, snapshot):
        packed, name = snapshot.state.content, f"checkpoint-{os.getpid()}-{len(self.checkpoints)}"
        assert packed.omitted.keys() <= self.stored_parts, "it leaves out a part that may have been deleted"
        for part, piece in {name: packed.file, **packed.parts}.items():
            if not (self.folder / part).exists():
                (self.folder / part).write_bytes(b"".join(piece.chunks))
        self.stored_parts = frozenset({*packed.parts, *packed.omitted})
        saved = CheckpointRecord(snapshot.iteration, name, "variables", {}, {}, snapshot.state.resumable, snapshot.row)
        self.checkpoints.append(saved)
        return saved

    stage_if_room = stage

    def column(self, name):
        return [row.get(name) for row in self.rows.values()]

    def loaded(self, expression, checkpoint=-1, run=in_new_process):
        return run(_loaded, self.folder, self.checkpoints[checkpoint].path, expression)


def plan(source, metric="score", *others, rank=None):
    code = Body("demo", textwrap.dedent(source).lstrip("\n"), {}).code
    return plan_cell(code, [*filter(None, [metric]), *others], [], rank)


def attempt(
    folder, source, start=None, steps=None, metric="score", frequency=1, run=in_new_process, mutated=None, **more
):
    """`start` is the checkpoint to resume from. `mutated` are variables that population based training has set."""
    source, params = textwrap.dedent(source).lstrip("\n"), mutated or {}
    mode = "min" if "loss" in metric else "max"
    settings = Settings(
        metric=metric, mode=mode, steps=steps, checkpoint_freq=frequency, mutating=tuple(params), **more
    )
    planned = plan(source, *settings.objectives.metrics, rank=settings.rank).plan
    return run(_attempt, folder, "\n" + source, planned, settings, start, params)


def plainly(source, expression, run=in_new_process):
    """What `expression` gives after the cell has run as plain Python."""
    return run(_plainly, textwrap.dedent(source), expression)


def assert_resumes(folder, source, most=None, **options):
    """Resume from each checkpoint, and from the next one of that attempt. Returns the undisturbed attempt."""
    whole = attempt(folder, source, **options)
    assert whole.notices == []
    points = [saved for saved in whole.checkpoints if saved.resumable]
    assert points
    for saved in random.Random(0).sample(points, min(most or len(points), len(points))):
        for _ in range(2):
            rest = attempt(folder, source, saved, **options)
            before = {iteration: row for iteration, row in whole.rows.items() if iteration < saved.iteration}
            assert before | {saved.iteration: saved.row} | rest.rows == whole.rows, saved.iteration
            assert rest.work == [done for done in whole.work if done[0] >= saved.iteration], saved.iteration
            assert (rest.notices, rest.outcome) == ([], whole.outcome)
            if not (later := [each for each in rest.checkpoints if each.resumable]):
                break
            saved = later[len(later) // 2]
    return whole


def _namespace(work):
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    builtins.work = work
    generators.install()
    import_watch.install()
    generators.seed(7)
    vars(module).update({"tune": tune_magic, PARAMS_VARIABLE: {}, shell.VARIABLE: shell})
    return vars(module)


def _plainly(source, expression):
    namespace = _namespace(lambda *_: None)
    namespace["tune"] = types.SimpleNamespace(report=lambda **_: None, steps=lambda *a, **_: _items(*a))
    exec(source, namespace)
    return eval(expression, namespace)


def _items(*arguments):
    return range(*arguments) if type(arguments[0]) is int else arguments[0]


def _attempt(folder, source, planned, settings, start, params):
    os.chdir(folder)
    record = Record(folder)
    assignment = types.SimpleNamespace(
        trial=0, lease=1, replicate=None, checkpoint=start, can_resume=True, params=params
    )
    session = Session.current = Session(assignment, Orders(settings), record, record, folder / "trial" / "home")
    if start:
        session.restored = Archive(folder / start.path, folder.joinpath)
        session.restored_meta, record.stored_parts = session.restored.meta, frozenset(session.restored.parts())
    session.namespace = _namespace(lambda *what: record.work.append((session.iteration, *what)))
    session.namespace.update(params, **{PARAMS_VARIABLE: params})
    loops = session.loops = session.namespace[HOOKS_VARIABLE] = LoopHooks.current = TrialFits(session, planned, 1)
    adapt_libraries()
    cell = CompiledCell({"filename": "<%%tune demo>", "source": source, "sites": {}}, planned)
    try:
        record.outcome = run_cell(session, cell, loops, {})
    except TrialEnded:
        record.outcome = session.ending[0]
    session.checkpoints.store_held()
    return record


def _loaded(folder, name, expression):
    return eval(expression, contents.load_alone(Archive(folder / name, folder.joinpath), "variables"))

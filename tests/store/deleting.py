"""What the tests of deleting share. As a program, it kills a deletion or a restore at each of its steps in turn."""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import tune_magic as tune
from tune_magic.client import deletion
from tune_magic.store import files, sizes, trash
from tune_magic.store.layout import Folder, experiment_names
from tune_magic.store.reader import view_run

MEGABYTE = 1_000_000
_STEPS = ("os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "sqlite3.connect")


_CELL = """
for step in tune.steps(1):
    print("training")
    weights, copied = own[::-1].copy(), shared.copy()
    tune.report(loss=int(shared[0]) + int(own[0]))
"""


def declare(seed, **options):
    """Its data is 0.4 MB that every run shares and 0.4 MB of its own. Its checkpoint has a part of 0.4 MB more."""
    import numpy as np

    from tune_magic.notebook.compiler import declare_cell

    shared, own = (np.random.default_rng(each).integers(0, 256, 400_000, "uint8") for each in (0, seed))
    namespace = {"__name__": "__main__", "tune": tune, "shared": shared, "own": own}
    return (
        declare_cell("demo", _CELL, {"metric": "loss", "mode": "min", **options}, namespace).submit().experiment.wait()
    )


def contents(reference, store=None):
    """All that is stored of a run. Its code, data and checkpoints must pass their checksums."""
    experiment = tune.get_experiment(reference, store)
    folder = Folder(experiment.path)
    with view_run(folder, experiment.run) as view:
        trials = view.trials(checkpoints=True)
        found = [view.record, trials, [*view.history()], view.events(None)]
        digests = [*view.record.spec.program.blobs]
    for saved in (saved for trial in trials for saved in trial.checkpoints):
        files.verify(folder.inside(saved.path), saved.files[""][1])
        digests += saved.parts
    for digest in digests:
        files.verify(folder.blob(digest), digest)
    home = folder.run(experiment.run)
    return repr([*found, digests, sorted(str(path.relative_to(home)) for path in home.rglob("*"))])


def runs(store, name="demo"):
    if name not in experiment_names(store):
        return []
    with view_run(Folder(store / name)) as view:
        return [*view.states()]


def in_trash(store):
    return [entry.reference for entry in trash.entries(store)]


def _is_killed(action, step):
    if not (child := os.fork()):
        steps = itertools.count()
        sys.addaudithook(lambda name, _: name in _STEPS and next(steps) == step and signal.raise_signal(signal.SIGKILL))
        action()
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def _without_room(action):
    can_move, deletion.deleted_runs.can_move = deletion.deleted_runs.can_move, lambda _: False
    action()
    deletion.deleted_runs.can_move = can_move


def kill_at_every_step(original, store, reference, verb):
    """Afterwards the run is in the store or in the trash, whole, or else it is gone with all its bytes."""
    before = [contents(f"demo@{run}", original) for run in (1, 2)]
    delete, restore, empty = (
        lambda: tune.delete_experiment(reference, store),
        lambda: tune.restore_experiment(reference, store),
        lambda: tune.empty_trash(store),
    )
    prepare, action = {
        "delete": (lambda: None, delete),
        "restore": (delete, restore),
        "empty": (delete, empty),
        "empty in place": (lambda: _without_room(delete), empty),
    }[verb]
    shutil.copytree(original, store)
    prepare()
    start = store.rename(store.with_name("start"))
    for step in itertools.count():
        shutil.copytree(start, store)
        was_killed = _is_killed(action, step)
        if step % 2 or verb.startswith("empty"):  # Otherwise it is restored straight from what the kill left.
            deletion.tidy(store)
            assert not [*store.glob("demo/deleted-*"), *store.glob("**/.deleted-*")], step
        if in_trash(store):
            assert (in_trash(store), 1 in runs(store)) == ([reference], False), step
            restore()
        if 1 in runs(store):
            assert [contents(f"demo@{run}", store) for run in (1, 2)] == before, step
        else:
            assert verb.startswith("empty"), step
            assert reference == "demo" or contents("demo@2", store) == before[1], step
            assert sizes.total(store) < (0.1 if reference == "demo" else 1.4) * MEGABYTE, step
        shutil.rmtree(store)
        if not was_killed:
            break
    return step


if __name__ == "__main__":
    os.fsync = lambda _: None  # A kill loses nothing that is unsynced, and this is several times as fast.
    print(kill_at_every_step(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]))

"""Deleting an experiment, or one of its runs."""

import uuid

from tune_magic.client import routing
from tune_magic.core.errors import TuneError
from tune_magic.core.run import RunState
from tune_magic.store import files
from tune_magic.store.layout import Folder
from tune_magic.store.lock import Lock, holder_of
from tune_magic.store.reader import view_run
from tune_magic.store.writer import Writer


def delete(folder: Folder, run: int | None) -> None:
    """Trials of it that are running are ended first."""
    others = []
    if run is not None:
        with view_run(folder, run) as view:
            others = [(number, state) for number, state in view.tables.states().items() if number != run]
    for number, state in others:
        if state is RunState.RUNNING and holder_of(folder):
            raise TuneError(f"Run {number} of {folder.name} is running. Pause it before deleting another of its runs.")
    routing.release(folder, patience=0)
    if run is not None and others:
        writer = Writer(folder, "")
        try:
            writer.delete_run(run)
        finally:
            writer.close()
        return
    lock = Lock(folder, "")
    try:
        # Out of the way first, so that an interruption cannot leave half an experiment under its name.
        doomed = folder.path.rename(folder.path.with_name(f".deleted-{uuid.uuid4().hex}"))
    finally:
        lock.release()
    files.remove(doomed)

"""Telling, without opening its database, that an experiment is as it was."""

import os
from contextlib import suppress

from tune_magic.store.layout import Folder
from tune_magic.store.lock import holder_of

Stamp = tuple[tuple[int, int, int], ...]


def stamp_of(folder: Folder) -> Stamp | None:
    """None while a runner has the folder, as it may then change faster than file times do."""
    if holder_of(folder):
        return None
    marks = []
    for path in (folder.database, f"{folder.database}-wal", folder.lock):
        with suppress(FileNotFoundError):
            status = os.stat(path)
            marks.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return tuple(marks)

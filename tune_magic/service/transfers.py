"""The runner's end of what workers send and fetch: logs, and files for those that cannot see the store."""

import os
from contextlib import suppress

from tune_magic.store import files, logs
from tune_magic.worker.protocol import Chunk, Context, Fetch, Upload


def write_output(context: Context, trial: int, data: bytes) -> None:
    if data and context.staging.is_dir():  # Otherwise the folder is no longer ours.
        with suppress(OSError):  # A full disk pauses the run through its database and checkpoints.
            logs.append(context.folder.log(context.run, trial), data)


def serve(context: Context, fetch: Fetch) -> Chunk:
    try:
        path = context.folder.blob(fetch.name) if fetch.is_blob else context.folder.inside(fetch.name)
        with path.open("rb") as file:
            file.seek(fetch.offset)
            return Chunk(file.read(files.CHUNK))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, files.Damaged):
        return Chunk(None)


def receive(context: Context, upload: Upload) -> None:
    path = context.staging / upload.path
    if upload.data is None:
        path.mkdir()
        return
    with path.open("ab") as file:
        file.write(upload.data)
        if upload.last:
            file.flush()
            os.fsync(file.fileno())

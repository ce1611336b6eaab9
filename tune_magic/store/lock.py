"""The lock that gives an experiment one runner. The system drops it when its holder dies, however that happens."""

import fcntl
import json
import os
import socket
import time
from dataclasses import asdict, dataclass

from tune_magic.core.errors import TuneError
from tune_magic.store.layout import Folder

_PATIENCE = 1.0


@dataclass(frozen=True)
class Holder:
    host: str = "an unknown host"
    pid: int = 0
    runner: str = ""
    """The name of its socket, among the user's runners on that host."""


class Locked(TuneError):
    def __init__(self, folder: Folder, holder: Holder) -> None:
        super().__init__(
            f"{folder.name} is being run by another runner (process {holder.pid} on {holder.host}). "
            "Pause it there, or wait for it to end. If that runner dies, its lock clears by itself."
        )


class Lock:
    def __init__(self, folder: Folder, runner: str) -> None:
        self._descriptor = os.open(folder.lock, os.O_RDWR | os.O_CREAT, 0o644)
        deadline = time.monotonic() + _PATIENCE
        while not _try(self._descriptor, fcntl.LOCK_EX):  # A reader's look holds it for an instant.
            if time.monotonic() > deadline:
                os.close(self._descriptor)
                raise Locked(folder, holder_of(folder) or Holder())
            time.sleep(0.002)
        try:
            self.sign(runner)
        except OSError:
            self.release()
            raise

    def sign(self, runner: str) -> None:
        # Written over the old text, never truncated, so that it needs no new block on a full disk.
        text = json.dumps(asdict(Holder(socket.gethostname(), os.getpid(), runner))).ljust(512)
        os.pwrite(self._descriptor, text.encode(), 0)

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if a forked child has it open too.
            os.close(descriptor)


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def holder_of(folder: Folder) -> Holder | None:
    try:
        descriptor = os.open(folder.lock, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        if _try(descriptor, fcntl.LOCK_SH):
            return None
        return Holder(**json.loads(os.read(descriptor, 4096)))
    except (ValueError, TypeError):
        return Holder()  # It has the lock, and is about to write its name.
    finally:
        os.close(descriptor)

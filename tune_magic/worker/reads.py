"""Noticing which of the user's files a trial reads, so that running the cell again can tell if they changed."""

import os
import stat
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tune_magic.core import limits
from tune_magic.store.files import digest_file
from tune_magic.worker.modules import is_installed

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/run/", "/System/", "/Library/")
_LARGEST_TO_HASH = 1 << 30
"""Larger files are compared by size and time."""

Sighting = tuple[str, int, int, str | None]


class ReadWatch:
    active: "ReadWatch | None" = None

    def __init__(self, cwd: str, ours: Sequence[str], declared: float) -> None:
        self._cwd, self._declared = os.path.join(cwd, ""), declared
        self._ours = tuple(os.path.join(folder, "") for folder in ours)
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._busy = threading.local()
        self._pid = os.getpid()
        self.tell: Callable[[Sighting], None] = lambda _: None

    def saw(self, given: Any, writing: bool) -> None:
        seen = self._written if writing else self._read
        if isinstance(given, int) or len(seen) >= limits.WATCHED_FILES or getattr(self._busy, "now", False):
            return
        name = os.fsdecode(given)
        path = os.path.abspath(name)
        if path in seen or path in self._written or not self._is_users(path) or os.getpid() != self._pid:
            return
        if path.startswith(self._cwd) or not os.path.isabs(name):
            name = os.path.relpath(path, self._cwd)
        if writing:
            seen.add(path)
            self.tell((name, -1, 0, None))
            return
        self._busy.now = True
        try:
            status = os.stat(path)
            seen.add(path)
            # A file that is newer than the run is the trials' own work, perhaps written by native code.
            if stat.S_ISREG(status.st_mode) and status.st_mtime <= self._declared:
                digest = digest_file(Path(path)) if status.st_size <= _LARGEST_TO_HASH else None
                self.tell((name, status.st_size, status.st_mtime_ns, digest))
        except (OSError, ValueError):
            pass  # The trial's own open is about to say so.
        finally:
            self._busy.now = False

    def _is_users(self, path: str) -> bool:
        if path.startswith(self._ours) or is_installed(path) or "/__pycache__/" in path:
            return False
        return path.startswith(self._cwd) or not (path.startswith(_SYSTEM) or "/." in path)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if (event == "open" or event == "os.rename") and (watch := ReadWatch.active):
        if event == "open":
            watch.saw(args[0], writing=bool(args[2] & (os.O_WRONLY | os.O_RDWR)))
        else:
            watch.saw(args[1], writing=True)


def install() -> None:
    sys.addaudithook(_audit)

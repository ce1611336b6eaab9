"""The folder that the server may show, and the checks that keep every request inside it."""

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tune_magic.core.errors import TuneError
from tune_magic.store.layout import Folder

_BESIDE_THE_DATABASE = ("", "-wal", "-shm", "-journal")


class OutOfReach(TuneError):
    """What is outside the root gets the same words as what is absent, so that neither can be told from the other."""


@dataclass(frozen=True)
class Root:
    path: Path
    """With its links resolved."""
    allow_hidden: bool = False

    def store(self, given: str | Path) -> Path:
        """The real place of a folder, given absolutely or from the root."""
        try:
            # `..` goes first, or a detour through it would tell which folders exist outside.
            path = Path(os.path.normpath(self.path / given)).resolve(strict=True)
            if self._holds(path) and path.is_dir():
                return path
        except (OSError, ValueError, RuntimeError):
            pass
        raise OutOfReach(f"There is no folder {given} under this Jupyter server's root. Was it moved or deleted?")

    def experiment(self, store: Path, name: str) -> Folder:
        """A folder whose database and lock are safe to open."""
        if "/" in name or name.startswith(".") or not name:
            raise OutOfReach(f"{name!r:.60} cannot name an experiment.")
        folder = Folder(self.store(Path(self.relative(store), name)))
        _refuse_strays(folder, [folder.lock, *(Path(f"{folder.database}{end}") for end in _BESIDE_THE_DATABASE)])
        return folder

    def relative(self, path: Path) -> str:
        """As Jupyter writes paths: the root itself is empty."""
        return "/".join(path.relative_to(self.path).parts)

    def _holds(self, path: Path) -> bool:
        return path.is_relative_to(self.path) and (
            self.allow_hidden or not any(part.startswith(".") for part in path.relative_to(self.path).parts)
        )


def check_log(folder: Folder, run: int, trial: int) -> None:
    log = folder.log(run, trial)
    _refuse_strays(folder, [folder.path / "runs", log.parent.parent, log.parent, log])


def check_for_writing(folder: Folder) -> None:
    """A runner writes and deletes all over the folder. What trials put in folders of their own is not looked at."""
    runs = [path for run in _entries(folder.path / "runs") for path in (run, *_entries(run))]
    _refuse_strays(folder, _entries(folder.path))
    _refuse_strays(folder, [path for part in (folder.data, folder.parts, folder.staging) for path in _entries(part)])
    _refuse_strays(folder, runs)
    _refuse_strays(folder, [path for trial in runs for path in _entries(trial) if _is_ours(path.name)])


def _is_ours(name: str) -> bool:
    return name.startswith(("log.", "checkpoint-"))


def _entries(path: Path) -> Iterator[Path]:
    if not path.is_symlink():
        try:
            yield from path.iterdir()
        except (FileNotFoundError, NotADirectoryError):
            return


def _refuse_strays(folder: Folder, paths: Iterable[Path]) -> None:
    """We make no links, and a pipe would hold whoever opened it for ever."""
    for path in paths:
        try:
            mode = os.lstat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            kind = "a symbolic link" if stat.S_ISLNK(mode) else "not a plain file"
            raise OutOfReach(
                f"{path.relative_to(folder.path)} in {folder.name} is {kind}, which the Jupyter server will not open."
            )

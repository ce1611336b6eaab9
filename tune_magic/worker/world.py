"""Making a worker process look like the notebook for one trial, and leaving it clean for the next."""

import functools
import os
import sys
import types
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tune_magic.core.resources import Request
from tune_magic.worker import environment, modules
from tune_magic.worker.depot import Depot
from tune_magic.worker.processes import RUNNER_MARK
from tune_magic.worker.program import StoredProgram
from tune_magic.worker.protocol import Context
from tune_magic.worker.reads import ReadWatch


class Origin:
    """The process as Ray made it."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.environment = dict(os.environ)
        self.path = list(sys.path)
        # A runtime_env's working_dir is where Ray has put us, and where the user expects to be.
        self.working_dir = Path.cwd() if "working_dir_files" in os.getcwd() else None


class World:
    """One run's code, data and surroundings, opened once for all its trials on this worker."""

    def __init__(self, context: Context, depot: Depot, origin: Origin) -> None:
        self.context, self.depot, self._origin = context, depot, origin
        self.is_embedded = RUNNER_MARK in origin.environment
        self.has_cwd = context.cwd.is_dir()
        self.cwd = origin.working_dir or (context.cwd if self.has_cwd else origin.scratch)
        self.program = StoredProgram(context.spec.program.archive, depot.data, context.cwd)
        ours = (str(context.folder.path), str(origin.scratch.parents[1]))
        self.watch = ReadWatch(str(self.cwd), ours, self.program.manifest["declared"])
        self.known_digests: dict[str, str | None] = dict.fromkeys(context.spec.program.fingerprints.get("data", ()))
        self.checkpoint_cost: float | None = None
        self._paths = [os.path.normpath(context.cwd / path) for path in context.spec.program.paths]
        self._environments: dict[Request, dict[str, str]] = {}

    def places(self) -> dict[str, str]:
        """What to call each of the user's files in an error."""
        cell, stored = self.program.manifest["cell"], self.program.modules
        names = {filename: _name_of(filename) for filename in self.program.sources}
        names |= {path: stored.modules[name]["path"] for name, path in stored.paths.items()}
        return names | ({cell["filename"]: "the cell"} if cell else {})

    @contextmanager
    def entered(self, request: Request) -> Iterator[dict[str, Any]]:
        """Yields the trial's namespace, which is `__main__`, so that pickle and multiprocessing find its code."""
        context, origin = self.context, self._origin
        if request not in self._environments:
            self._environments[request] = environment.for_trial(
                origin.environment, context.environment, context.host, request
            )
        environment.apply(self._environments[request])
        os.chdir(self.cwd)
        sys.path[:] = self._paths + origin.path
        finder: Any = self.program.modules
        sys.meta_path.insert(0, finder)
        # An earlier trial may have imported an installed package, such as `datasets`, that a local one now hides.
        hidden = {name: sys.modules.pop(name) for name in _loaded_under(self.program.modules.modules)}
        main, before = sys.modules["__main__"], _loaded(*_imports_stamp())
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        ReadWatch.active = self.watch
        try:
            yield vars(module)
        finally:
            now = _loaded(*_imports_stamp())
            for path in () if now is before else modules.forget_local({*now - before}):
                self.watch.saw(path, writing=False)
            ReadWatch.active = None
            sys.modules.update(hidden, __main__=main)
            sys.meta_path.remove(finder)


def _imports_stamp() -> tuple[int, str]:
    return len(sys.modules), next(reversed(sys.modules))


@functools.lru_cache(maxsize=1)
def _loaded(*stamp: object) -> frozenset[str]:
    """Listing thousands of modules would take longer than all the rest of a brief trial."""
    return frozenset(sys.modules)


def _loaded_under(packages: Collection[str]) -> list[str]:
    clashes = sys.modules.keys() & packages
    return [name for name in sys.modules if name.partition(".")[0] in clashes] if clashes else []


def _name_of(filename: str) -> str:
    if filename.startswith("<%%tune"):
        return "the cell"
    return "an earlier cell" if "ipykernel_" in filename or filename.startswith("<") else os.path.basename(filename)

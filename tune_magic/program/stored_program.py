"""Opening a run's stored code and data."""

import ast
import importlib
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, cast

from tune_magic.program import generators, own_code
from tune_magic.program.cell import CellSource
from tune_magic.program.compiled_cell import CompiledCell
from tune_magic.program.ipython import shell
from tune_magic.program.local_modules.modules import StoredModule, StoredModules, remember_source
from tune_magic.program.loops.hooks import LoopHooks
from tune_magic.program.loops.instrument import HOOKS_VARIABLE, compile_instrumented, files_of, note_originals
from tune_magic.program.loops.plan import LoopPlan, plan_of, top_level_plan
from tune_magic.program.settings import library_settings
from tune_magic.program.varied import replaced
from tune_magic.program.varied.places import VariedPlace
from tune_magic.program.varied.replaced import RefitRecord
from tune_magic.serialization import deferred, paths
from tune_magic.serialization.archive import Archive
from tune_magic.serialization.secrets import unmask

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
ENTRY = "<entry>"
"""The key, among the variables, of the trainable, stop function, plug-ins, space's objects and changes to modules."""


class Manifest(TypedDict):
    """The part of a run's stored code that is JSON, and so can be read without unpickling anything."""

    declared: float
    cell: CellSource | None
    loops: LoopPlan
    modules: dict[str, StoredModule]
    submodules: list[str]
    """The submodules that the code reaches through their parents, such as `scipy.stats` through `scipy`."""
    packages: list[str]
    """The top-level names of all the modules that the notebook had imported."""
    imports: list[str]
    """The installed packages that the code imports, or whose objects it holds."""
    libraries: dict[str, str | None]
    """The installed modules that the code uses, each with the file of its package."""
    arguments: list[str]
    """A script's command line, if the code reads it."""
    sources: dict[str, str]
    """The notebook cells that define the stored functions, by file name, for tracebacks."""
    refits: list[RefitRecord]
    """For a refit, the values that replace the run's own. A refit of a refit has several entries."""


def _upgraded_manifest(stored: dict[str, Any]) -> Manifest:
    """A manifest of any format, with the keys that format 1 lacks."""
    cell, plan = stored["cell"], plan_of()
    if cell and cell.get("loop") is not None:
        plan = top_level_plan(cell["filename"], ast.parse(cell["source"]), cell["loop"], cell["holders"])
    lacking: dict[str, Any] = {"packages": [], "imports": [], "libraries": {}, "arguments": [], "refits": []}
    return cast(Manifest, {**lacking, "loops": plan, **stored})


def _upgraded_entry(stored: dict[str, Any]) -> dict[str, Any]:
    """An entry of any format, with the keys that format 1 lacks. Its only changes to modules set their globals."""
    values = stored.get("module_values", {})
    changes = [((module, (("attribute", name),)), "set", value) for (module, name), value in values.items()]
    return {"module_changes": changes, "imported": [], "splitters": [], "instrumented": [], **stored}


class StoredProgram:
    def __init__(self, archive: str, find_blob: Callable[[str], Path], cwd: Path) -> None:
        self._archive = Archive(find_blob(archive), find_blob)
        self.manifest = _upgraded_manifest(self._archive.meta)
        self._refits = [(each, StoredProgram(each["archive"], find_blob, cwd)) for each in self.manifest["refits"]]
        self.parts: set[str] = self._archive.parts().union(*(program.parts for _, program in self._refits))
        self.modules = StoredModules(self.manifest["modules"], cwd)

    @cached_property
    def cell(self) -> CompiledCell | None:
        return self.manifest["cell"] and CompiledCell(self.manifest["cell"], self.manifest["loops"])

    @property
    def variable_names(self) -> list[str]:
        """The notebook's variables that the code uses."""
        return [name for name in self._archive.names("variables") if name != ENTRY]

    @property
    def varied(self) -> list[VariedPlace]:
        cell = self.manifest["cell"]
        return cell.get("varied", []) if cell else []

    @cached_property
    def sources(self) -> dict[str, str]:
        cell = self.manifest["cell"]
        return self.manifest["sources"] | ({cell["filename"]: cell["source"]} if cell else {})

    def compile(self) -> None:
        """Compile the cell and the modules as trials run them."""
        plan = self.manifest["loops"]
        self.modules.compile(lambda name, source, path: compile_instrumented(ast.parse(source, path), name, plan, path))
        _ = self.cell

    def import_submodules(self) -> None:
        for name in self.manifest["submodules"]:
            with suppress(ImportError):  # If the code does use it, it fails there, on its own line.
                importlib.import_module(name)

    def load(self, namespace: dict[str, Any], hooks: LoopHooks | None = None) -> dict[str, Any]:
        """Fill `namespace` with a private copy of the notebook's variables, and return the entry.

        The global generators must be seeded alike for all of a run's trials. The planned loops will call `hooks`.
        """
        if hooks and files_of(hooks.plan):
            namespace[HOOKS_VARIABLE] = hooks
            self.modules.share({HOOKS_VARIABLE: hooks})
        for filename, source in self.sources.items():
            remember_source(filename, source)
        namespace[shell.VARIABLE] = shell
        seed = random.getrandbits(32)
        sys.argv[1:] = map(unmask, self.manifest["arguments"])
        with deferred.one_load():
            variables = self._archive.load("variables", namespace)
            entry = _upgraded_entry(variables.pop(ENTRY))
            namespace.update(variables)
            self.import_submodules()
            for name in entry["imported"] if entry["module_changes"] else ():
                with suppress(Exception):  # If the code does import it, it fails there, on its own line.
                    importlib.import_module(name)
            paths.apply(entry["module_changes"])
        for function, code in entry.get("new_code", ()):
            function.__code__ = code
        for function, code in entry["instrumented"] if hooks else ():
            note_originals(code, function.__code__)
            function.__code__, function.__globals__[HOOKS_VARIABLE] = code, hooks
        for record, program in self._refits:
            replaced.apply(record, program.objects(), namespace, entry)
        generators.seed_splitters(entry["splitters"], seed)
        library_settings.apply(entry["library_settings"])
        return entry

    def _load_alone(self) -> tuple[dict[str, Any], dict[str, Any]]:
        namespace: dict[str, Any] = {"__name__": "__main__"}
        with deferred.one_load():
            namespace.update(self._archive.load("variables", namespace))
        return namespace.pop(ENTRY), namespace

    def entry_alone(self) -> dict[str, Any]:
        """Load the entry, to look at it outside any trial."""
        return self._load_alone()[0]

    def objects(self) -> dict[str, Any]:
        """Load the objects of the search space, for use outside any trial."""
        entry, namespace = self._load_alone()
        objects = own_code.adopt(entry["objects"], namespace)
        for record, program in self._refits:
            objects |= program.objects() if "config" in record["kinds"].values() else {}
        return objects

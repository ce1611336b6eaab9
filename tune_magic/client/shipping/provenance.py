"""What an export records of where its model came from, as JSON that any parser reads."""

import importlib.metadata
import json
import math
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import tune_magic
from tune_magic.model.spaces import plain
from tune_magic.model.trial import CheckpointRecord, TrialRecord
from tune_magic.program.stored_program import Manifest
from tune_magic.serialization.secrets import Secrets
from tune_magic.store.reader import RunView
from tune_magic.store.trials.inputs import ABSENT


def to_json(value: Any) -> bytes:
    return json.dumps(_strict(value), indent=2, allow_nan=False).encode() + b"\n"


def _strict(value: Any) -> Any:
    """JSON has no NaN, no infinity and no objects, so those become text."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else repr(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_strict, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, str):
        return Secrets().mask(plain.escape_surrogates(value))
    return value if isinstance(value, plain.SCALARS) else repr(value)


def describe(view: RunView, record: TrialRecord, saved: CheckpointRecord, manifest: Manifest) -> dict[str, Any]:
    run, spec = view.record, view.spec(record.version)
    settings, fingerprints = spec.settings, spec.program.fingerprints
    read = view.tables.query("SELECT path, size, digest FROM files_read WHERE run = ? ORDER BY path", (run.number,))
    return {
        "experiment": view.tables.folder.name,
        "run": run.number,
        "trial": record.id,
        "state": str(record.state),
        "step": saved.iteration,
        "metrics": saved.latest | (record.latest if saved.iteration == record.iteration else saved.row),
        "objectives": dict(settings.objectives.each),
        "seed": settings.seed,
        "trial_seed": record.replicate.seed(settings)
        if record.replicate
        else settings.seed_for(record.ancestry[0].trial),
        "lineage": [
            {"step": entry.iteration, "trial": entry.trial, "values": entry.params} for entry in record.origin.lineage
        ],
        "refit_of": [
            {key: refit[key] for key in ("experiment", "run", "trial")} | {"replaced": sorted(refit["kinds"])}
            for refit in manifest["refits"]
        ],
        "python": platform.python_version(),
        "tune_magic": tune_magic.__version__,
        "packages": run.packages if record.version >= run.versions.code else {},
        "code": fingerprints.get("code", {}),
        "data": fingerprints.get("data", {}) | fingerprints.get("value", {}),
        "files_read": {os.fsdecode(path): digest for path, size, digest in read if size >= 0 and digest != ABSENT},
        "exported": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def code_files(manifest: Manifest, cell: str | None) -> Iterator[tuple[str, str]]:
    """The source of the code that trained the model, by its path in the export."""
    if cell:
        yield "code/cell.py", cell
    own = manifest["cell"] and manifest["cell"]["filename"]
    excerpts = [text.strip("\n") for name, text in manifest["sources"].items() if name != own]
    if excerpts:
        yield "code/definitions.py", "\n\n\n".join(excerpts) + "\n"
    for name, module in manifest["modules"].items():
        if module["imported"] and module["source"] is not None:
            ending = "/__init__.py" if module["path"].endswith("__init__.py") else ".py"
            yield f"code/modules/{name.replace('.', '/')}{ending}", module["source"]


def _has(distribution: importlib.metadata.Distribution, packages: set[str]) -> bool:
    """For a distribution that lists no files, as some of conda's and Debian's do not."""
    names = None if distribution.read_text("RECORD") else distribution.read_text("top_level.txt")
    return not packages.isdisjoint((names or "").split())


def requirements(packages: Iterable[str]) -> list[str]:
    """The installed distributions that provide these top-level packages, each pinned to its version."""
    wanted = set(packages) - sys.stdlib_module_names - {"tune_magic"}
    # `packages_distributions` would take many seconds, as it makes a path of every installed file.
    starts = [f"\n{package}{ending}" for package in wanted for ending in ("/__init__.py,", ".py,")]
    listings = ((each, f"\n{each.read_text('RECORD')}") for each in importlib.metadata.distributions())
    found = [each for each, listing in listings if any(start in listing for start in starts) or _has(each, wanted)]
    # A local version such as `+cpu` names one build, which an ordinary index does not have.
    pins = {each.name: each.version.partition("+")[0] for each in reversed(found)}
    return [f"{name}=={pins[name]}" for name in sorted(pins, key=str.lower)]

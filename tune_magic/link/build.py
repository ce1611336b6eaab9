"""Telling that the installed code is no longer the code that a process loaded."""

import importlib.util
import os
from pathlib import Path

from tune_magic.core.digests import digest_text

_PACKAGE = Path(__file__).parent.parent
_RUNNER_PARTS = ("compat", "core", "link", "packing", "schedulers", "search", "service", "store", "worker")


def installed_build() -> str:
    """A stamp of the files that runners and workers run, ours and Ray's, as they are on disk now."""
    paths = [_PACKAGE / "__init__.py", *(path for part in _RUNNER_PARTS for path in (_PACKAGE / part).rglob("*.py"))]
    ray = importlib.util.find_spec("ray")
    if ray and ray.origin:
        paths.append(Path(ray.origin))
    stamps = []
    for path in sorted(paths):
        try:
            status = os.stat(path)
        except FileNotFoundError:
            continue  # An install is under way.
        stamps.append((str(path), status.st_size, status.st_mtime_ns))
    return digest_text(repr(stamps))

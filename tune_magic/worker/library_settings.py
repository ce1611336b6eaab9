"""Process-wide library settings that change results, such as `torch.set_default_dtype(torch.float64)`.

A trial gets the notebook's, and not those that an earlier trial left in its worker.
"""

import importlib
import sys
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

LibrarySettings = dict[str, dict[str, Any]]
_TORCH_DEFAULTS = {"dtype": "float32", "deterministic": (False, False), "cudnn": (False, False)}


def changed_in(libraries: Collection[str]) -> LibrarySettings:
    """This process's settings for these libraries, where they are not the defaults."""
    found: LibrarySettings = {}
    if "torch" in libraries and (torch := sys.modules.get("torch")):
        found["torch"] = _differences(_of_torch(torch), _TORCH_DEFAULTS)
    if "sklearn" in libraries and (sklearn := sys.modules.get("sklearn")):
        with ThreadPoolExecutor(1) as fresh_thread:  # Its settings are per thread, so none outlives a trial either.
            defaults = fresh_thread.submit(sklearn.get_config).result()
        found["sklearn"] = _differences(sklearn.get_config(), defaults)
    return {library: settings for library, settings in found.items() if settings}


def apply(wanted: LibrarySettings) -> None:
    if "torch" in wanted or "torch" in sys.modules:
        torch = importlib.import_module("torch")
        _set_torch(torch, _differences(_TORCH_DEFAULTS | wanted.get("torch", {}), _of_torch(torch)))
    if "sklearn" in wanted:
        importlib.import_module("sklearn").set_config(**wanted["sklearn"])


def _differences(settings: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value != base[name]}


def _of_torch(torch: Any) -> dict[str, Any]:
    return {
        "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
        "deterministic": (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        "cudnn": (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark),
    }


def _set_torch(torch: Any, settings: Mapping[str, Any]) -> None:
    if "dtype" in settings:
        torch.set_default_dtype(getattr(torch, settings["dtype"]))
    if "deterministic" in settings:
        enabled, warn_only = settings["deterministic"]
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
    if "cudnn" in settings:
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = settings["cudnn"]

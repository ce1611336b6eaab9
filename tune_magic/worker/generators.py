"""The global random generators of Python, NumPy and PyTorch: seeding, saving and restoring them."""

import importlib
import random
import sys
import threading
from typing import Any

from tune_magic.worker.modules import is_local

_trial = threading.local()


def seed(value: int) -> None:
    """Seed the generators for a trial on this thread. PyTorch's is seeded now, or when it is imported."""
    import numpy.random

    random.seed(value)
    numpy.random.seed(value)
    _trial.seed, _trial.torch_state, _trial.importing = value, None, False
    if "torch" in sys.modules:
        _prepare_torch()


def _prepare_torch() -> None:
    torch = sys.modules["torch"]
    if saved := _trial.torch_state:
        # A GPU that is not in use yet has no saved state, and takes the seed in force, which may be the user's.
        _set_torch(torch, {"cpu": saved["cpu"]})
        torch.manual_seed(torch.initial_seed())
        _set_torch(torch, saved)
    else:
        torch.manual_seed(_trial.seed)


def capture() -> dict[str, Any]:
    import numpy.random

    state: dict[str, Any] = {"python": random.getstate(), "numpy": numpy.random.get_state(legacy=False)}
    if torch := sys.modules.get("torch"):
        generators = {"cpu": torch.get_rng_state()}
        if torch.cuda.is_initialized():
            generators |= {f"cuda:{index}": item for index, item in enumerate(torch.cuda.get_rng_state_all())}
        # As bytes, so that a trial that never imports PyTorch can resume on a worker that has not either.
        state["torch"] = {device: item.numpy().tobytes() for device, item in generators.items()}
    elif _trial.torch_state:
        state["torch"] = _trial.torch_state
    return state


def restore(state: dict[str, Any]) -> None:
    import numpy.random

    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    _trial.torch_state = state.get("torch")
    if "torch" in sys.modules:
        _prepare_torch()


def _set_torch(torch: Any, saved: dict[str, bytes]) -> None:
    for device, data in saved.items():
        state = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        if device == "cpu":
            torch.set_rng_state(state)
        elif torch.device(device).index < torch.cuda.device_count():
            torch.cuda.set_rng_state(state, device)


def shield_from_imports() -> None:
    """Some packages draw random numbers as they load. That happens only in a cold worker, so it must not count.

    The interpreter calls this private function for exactly the imports that load something.
    """
    importlib.import_module("numpy.random")
    bootstrap: Any = importlib.import_module("importlib._bootstrap")
    load = bootstrap._find_and_load

    def shielded_load(name: str, *args: Any) -> Any:
        if getattr(_trial, "importing", True) or name in sys.modules or is_local(name):
            return load(name, *args)
        had_torch, before = "torch" in sys.modules, capture()
        _trial.importing = True
        try:
            return load(name, *args)
        finally:
            if not had_torch and "torch" in sys.modules:
                _prepare_torch()
            restore(before)
            _trial.importing = False

    bootstrap._find_and_load = shielded_load

"""What the study that was given as `study=` becomes in a run's processes, wherever the user's code holds it."""

import sys
from collections.abc import Iterable
from typing import Any

import optuna

from tune_magic.model.errors import TuneError

_running: list[optuna.Study] = []
"""The run's study as this process has it, once there is one."""


class LiveStudy(optuna.Study):
    """Passes everything on to the run's study. It holds nothing, so a copy or a pickle of it does the same."""

    def __init__(self) -> None:
        pass

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__") or not (_running or hasattr(optuna.Study, name)):
            return object.__getattribute__(self, name)
        return getattr(_study(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_study(), name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return LiveStudy, ()


def _study() -> optuna.Study:
    if not _running:
        raise TuneError(
            "The run's study is only there in the objective's own process, and in callbacks f(study, trial)."
        )
    return _running[0]


def connect(study: optuna.Study, places: Iterable[tuple[str, str]]) -> None:
    """Have every `LiveStudy` stand for `study`. `places` are the modules and names where an import makes it anew."""
    _running[:] = [study]
    for module, name in places:
        made = getattr(sys.modules.get(module), name, None)
        if isinstance(made, optuna.Study) and type(made) is not LiveStudy:
            made.__class__ = LiveStudy  # In place, as other modules may have imported it by name.

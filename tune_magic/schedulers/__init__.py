"""Schedulers: which trials go on."""

from collections.abc import Callable
from typing import Any

from tune_magic.core.policies import Scheduler, SchedulerSettings
from tune_magic.core.spec import Spec
from tune_magic.schedulers.asha import ASHA, Halving
from tune_magic.schedulers.fifo import Fifo
from tune_magic.schedulers.median import MedianRule, MedianStopping

_BY_NAME: dict[str, Callable[..., Scheduler]] = {"fifo": Fifo, ASHA.name: Halving, MedianStopping.name: MedianRule}
_DEFAULTS = {settings.name: settings for settings in (ASHA(), MedianStopping())}


def describe(chosen: str | SchedulerSettings) -> tuple[str, dict[str, int]]:
    """Its name and all its settings. Defaults are stored too, so that a run keeps those that it began with."""
    settings = _DEFAULTS.get(chosen) if isinstance(chosen, str) else chosen
    return (settings.name, dict(vars(settings))) if settings else (str(chosen), {})


def make_scheduler(spec: Spec, state: Any) -> Scheduler:
    return _BY_NAME[spec.settings.scheduler](**spec.settings.scheduler_settings)

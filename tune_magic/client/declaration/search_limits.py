"""Checking `--until` and `--patience` in a declaration, and the number of samples that they imply."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tune_magic.model.errors import DeclarationError
from tune_magic.model.settings.stopping import aimed, listed
from tune_magic.model.spec import Settings

_SAMPLES, _SAMPLES_PER_PATIENCE = 100, 20


def implied_samples(options: Mapping[str, Any]) -> int:
    """The samples of a search that is meant to stop by itself, or 0. It has an end even if its target is too high."""
    if "until" not in options and "patience" not in options:
        return 0
    return max(_SAMPLES, _SAMPLES_PER_PATIENCE * int(options.get("patience", 0)))


def settle(settings: Settings, trials_end: bool) -> Settings:
    """Give the target its metric and direction. Trials that have no other end stop at the report that meets it."""
    settings = replace(settings, until=aimed(settings.until, settings.objectives.each))
    if trials_end or not settings.time_budget:
        return settings
    if settings.patience or len(settings.until) > 1:
        flag = "--patience" if settings.patience else f"--until {listed(settings.until)}"
        raise DeclarationError(f"{flag} goes by trials that have ended, and these never would. Add --steps or --stop.")
    return replace(settings, stop=settings.until)

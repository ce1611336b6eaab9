"""The early end of a whole search, as plain data. `engine/stopping/` decides on it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class WindDown(StrEnum):
    """What happens to the trials that are under way when a search stops."""

    FINISH = "finish"
    """They run to their end."""
    SAVE = "save"
    """They stop at their next checkpoint. One that cannot be resumed runs to its end, so that no work is lost."""
    CUT = "cut"
    """As `SAVE`, but one that cannot be resumed stops too, as it may have no end of its own."""


class StopRequest(NamedTuple):
    """A trial's or a plug-in's request that the search should stop."""

    reason: str
    """It completes the sentence "The search stopped, as …"."""
    wind_down: WindDown = WindDown.FINISH


@dataclass(frozen=True)
class SearchStop:
    """Why a run makes no more trials, although its samples or its budget may allow more."""

    reason: str
    wind_down: WindDown
    option: str | None = None
    """`until` or `patience`. None for a request, which stands until the user overrules it."""
    trial: int | None = None
    """The trial that met the target, or that gave the last gain."""
    is_early: bool = True
    """Whether the search had anything left to do."""

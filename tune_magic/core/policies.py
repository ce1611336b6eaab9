"""What the state machine asks of searchers and schedulers. They see little, and answer with decisions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar

from tune_magic.core import quantities
from tune_magic.core.errors import DeclarationError
from tune_magic.core.space import Draw
from tune_magic.core.spec import Spec
from tune_magic.core.trial import TrialState


class Decision(Enum):
    CONTINUE = "continue"
    PRUNE = "prune"


class SchedulerSettings:
    """The base of the dataclasses with which users set a scheduler up. All their fields are whole numbers."""

    name: ClassVar[str]
    least: ClassVar[Mapping[str, int]]

    def __post_init__(self) -> None:
        for field, least in self.least.items():
            given = getattr(self, field)
            try:
                object.__setattr__(self, field, quantities.count(given, least))
            except ValueError as expected:
                raise DeclarationError(f"{type(self).__name__}: {field} must be {expected}, not {given!r}.") from None


class Policy:
    def on_state(self, trial: int, state: TrialState) -> None:
        """A trial changed state, for whatever reason. Never wait for one that is not running."""

    def on_rollback(self, trial: int, iteration: int) -> None:
        """A trial went back to `iteration`. Its later results are void, and will come again."""


class Searcher(Policy, ABC):
    """Holds no state of its own that matters: it is rebuilt from the stored draws."""

    total: int
    """How many trials the run has in all, those already drawn included."""
    lookahead: int
    """How many trials may be drawn ahead of their start."""

    @abstractmethod
    def suggest(self) -> Draw | None:
        """The next draw, or None if it is not ready."""

    @abstractmethod
    def complete(self, trial: int, draw: Draw) -> Draw:
        """`draw`, with values for the hyperparameters that an update added."""


class Scheduler(Policy, ABC):
    @abstractmethod
    def next_decision(self, iteration: int) -> int | None:
        """The first iteration after this one at which a trial must wait for `decide`, if any."""

    def learn(self, trial: int, iteration: int, cost: float | None) -> None:
        """A trial's objective at a decision, turned so that lower is better; None for NaN.

        These are stored with the trials, and a new runner tells them again, so they need no place in `state`.
        """

    def forget(self, trial: int, iteration: int, cost: float | None) -> None:
        """Undo the trial's latest `learn`: it has gone back to a checkpoint before that."""

    @abstractmethod
    def decide(self, trial: int, iteration: int, cost: float | None) -> Decision:
        """Called just after `learn`, with the same arguments."""

    def pinned(self) -> Collection[str]:
        """Paths of checkpoints that must not be deleted."""
        return ()

    def state(self) -> Any:
        """JSON that is stored with every change, and handed back to the scheduler's factory."""
        return None


SearcherFactory = Callable[[Spec, Sequence[Draw]], Searcher]
SchedulerFactory = Callable[[Spec, Any], Scheduler]

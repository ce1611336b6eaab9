"""What the state machine asks of the policies that run inside it. They see little, and answer with decisions.

Whatever is slow or the user's own runs in a process apart; `consulting.py` is about those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Protocol

from tune_magic.core import quantities
from tune_magic.core.errors import DeclarationError
from tune_magic.core.space import Draw
from tune_magic.core.spec import Spec


class Sampler(ABC):
    """Lays out a run's draws. It holds no state that matters: it is rebuilt from the stored ones."""

    total: int
    """How many draws there are in all, those already made included."""

    @abstractmethod
    def upcoming(self) -> int:
        """The number of the sample that the next draw belongs to. A sample has a draw for each point of the grid."""

    @abstractmethod
    def suggest(self, chosen: Draw | None = None) -> Draw:
        """The next draw, with the values that a searcher has `chosen`."""

    @abstractmethod
    def complete(self, trial: int, draw: Draw) -> Draw:
        """`draw`, with values for the hyperparameters that it lacks."""


class Decision(Enum):
    CONTINUE = "continue"
    PRUNE = "prune"
    WAIT = "wait"
    """Pause the trial until `review` has an answer."""
    ASK = "ask"
    """It is for the user's own scheduler to say."""


@dataclass(frozen=True)
class Copy:
    """Go on from the checkpoint of another trial, with this draw."""

    parent: int
    draw: Draw


@dataclass(frozen=True)
class Waiter:
    """A trial that is waiting for a decision."""

    trial: int
    iteration: int
    cost: float | None
    draw: Draw
    stopped: bool
    has_checkpoint: bool


class Expectation(Protocol):
    def __call__(self, trials: range | None, iteration: int) -> bool:
        """Whether any of these trials, or of all, is on its way to that iteration. Wait for no other."""


class Rule(ABC):
    """A built-in scheduler."""

    needs_checkpoints = False

    @abstractmethod
    def next_decision(self, trial: int, iteration: int) -> int | None:
        """The first iteration after this one at which the trial must wait for `decide`, if any."""

    def learn(self, trial: int, iteration: int, cost: float | None) -> None:  # noqa: B027
        """A trial's objective at a decision, turned so that lower is better; None for NaN.

        These are stored with the trials, and a new runner tells them again.
        """

    def forget(self, trial: int, iteration: int, cost: float | None) -> None:  # noqa: B027
        """Undo the trial's latest `learn`: it has gone back to a checkpoint before that."""

    @abstractmethod
    def decide(self, trial: int, iteration: int, cost: float | None) -> Decision:
        """Called just after `learn`, with the same arguments."""

    def review(self, waiters: Sequence[Waiter], expected: Expectation) -> Iterable[tuple[int, Decision | Copy]]:
        """Answers for those of the waiting trials that need wait no longer."""
        return ()


class SchedulerSettings:
    """The base of the dataclasses with which users set a built-in scheduler up."""

    name: ClassVar[str]
    least: ClassVar[Mapping[str, int]]
    """The fields that are whole numbers. Those whose default is None may be left so."""

    def __post_init__(self) -> None:
        for field, least in self.least.items():
            given = getattr(self, field)
            if given is None and getattr(type(self), field) is None:
                continue
            try:
                object.__setattr__(self, field, quantities.count(given, least))
            except ValueError as expected:
                raise self.refusal(field, str(expected)) from None

    def refusal(self, field: str, expected: str) -> DeclarationError:
        return DeclarationError(f"{type(self).__name__}: {field} must be {expected}, not {getattr(self, field)!r}.")

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


SamplerFactory = Callable[[Spec, Sequence[Draw]], Sampler]
RuleFactory = Callable[[Spec, int | None], Rule]
"""It is given the step limit that the run began with, so that extending a run moves no rung."""

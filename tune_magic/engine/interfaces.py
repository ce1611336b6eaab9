"""The interfaces that the state machine asks: a sampler for new trials, and a scheduler for the others.

Both get narrow, read-only input and return decisions. Neither is stored: the state machine builds them again from the
trials' records. Code that is slow, or the user's own, runs as a plug-in instead; see `plugin_calls.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from tune_magic.model.objectives import Vector
from tune_magic.model.spaces.coverage import Reach
from tune_magic.model.spaces.space import Params
from tune_magic.model.spec import Spec


class Sampler(ABC):
    """Gives each new trial its params: a point of the grid, a searcher's choices, and random values for the rest."""

    total: int
    """How many trials there are in all, those already made included."""
    avoids_repeats: bool
    """Whether it must be told of each trial with `note`, as samples of this space could repeat a config."""
    searcher_may_repeat = False
    """Whether a searcher's values stand even where they repeat a config, as those of the user's own searcher do."""

    @abstractmethod
    def note(self, trial: int, params: Params, reached: Sequence[str], reach: Reach) -> None:
        """Take in a trial that is new or may have changed, so that no sample repeats it."""

    @abstractmethod
    def is_used_up(self) -> bool:
        """Whether every sample that is left would repeat a config, as far as is known now."""

    @abstractmethod
    def is_in_doubt(self) -> bool:
        """Whether the next sample, or the lack of one, depends on what unfinished trials go on to reach."""

    @abstractmethod
    def upcoming(self) -> int:
        """The number of the sample that the next trial belongs to. A sample has a trial for each point of the grid."""

    @abstractmethod
    def is_within_sample(self) -> bool:
        """Whether the next trial belongs to the same sample as the last."""

    @abstractmethod
    def suggest(self, chosen: Params | None = None) -> Params:
        """The next trial's params, with the values that a searcher has `chosen`. A run's first has the defaults."""

    @abstractmethod
    def complete(self, trial: int, params: Params) -> Params:
        """`params`, with values for the hyperparameters that it lacks."""


class Decision(Enum):
    CONTINUE = "continue"
    PRUNE = "prune"
    WAIT = "wait"
    """Decide later. The trial saves a checkpoint and is paused, unless the scheduler `keeps_workers`."""


@dataclass(frozen=True)
class Copy:
    """The decision that a trial goes on from the checkpoint of another, with these params."""

    parent: int
    params: Params


@dataclass(frozen=True)
class WaitingTrial:
    """A trial that waits at a milestone for a decision."""

    trial: int
    iteration: int
    cost: float | None
    params: Params
    stopped: bool
    """Whether it has finished pausing, so that its last checkpoint is stored."""
    has_checkpoint: bool
    since: int = 0
    """The iteration at which it was judged before. It waits for every milestone after that, up to `iteration`."""


class IsExpected(Protocol):
    def __call__(self, trials: range | None, iteration: int) -> bool:
        """Whether any of these trials, or of all if None, may still reach that iteration.

        Trials that wait for a decision do not count, whatever their milestone. Trials yet to be created do.
        """


class TrialScheduler(ABC):
    """Decides which trials go on. It is asked when a trial reports at a milestone, and before a free slot is filled.

    A cost is the objective, negated if need be so that lower is better. It is None for NaN.
    """

    needs_checkpoints = False
    """Whether it copies checkpoints between trials, so that a run without any must halt."""
    keeps_workers = False
    """Whether a trial that waits stays on its worker, as the answer comes at once from a plug-in."""
    promotes = False
    """Whether the searcher decides for it, and may bring pruned trials back. See `promotion.py`."""

    def __init__(self, spec: Spec, first_steps: int | None) -> None:  # noqa: B027
        """`first_steps` is the step limit that the run began with, so that extending the run moves no milestone."""

    @abstractmethod
    def next_milestone(self, trial: int, iteration: int) -> int | None:
        """The first iteration after this one at which the trial must wait for `on_result`, or None for no more.

        The trial waits at the first iteration from there on that reports the objective, which may be past further
        milestones. The other methods get that real iteration.
        """

    def record(self, trial: int, iteration: int, cost: float | None) -> None:  # noqa: B027
        """Take note of a trial's cost at a milestone. Keep all state here, as a restart replays only these calls.

        The replay goes trial by trial, so the state must not depend on the order of different trials' calls.
        """

    def record_trade_off(self, trial: int, trade_off: Vector) -> None:  # noqa: B027
        """Called just before `record`, if the run has several objectives or a requirement."""

    def forget(self, trial: int, iteration: int, cost: float | None) -> None:  # noqa: B027
        """Undo the trial's latest `record`, because the trial has gone back to an earlier checkpoint."""

    @abstractmethod
    def on_result(self, trial: int, iteration: int, cost: float | None) -> Decision:
        """Decide on a trial, just after `record` with the same arguments. A trial's last iteration is not asked."""

    def decide_waiting(
        self, waiting: Sequence[WaitingTrial], is_expected: IsExpected
    ) -> Iterable[tuple[int, Decision | Copy]]:
        """Decide on any of the waiting trials, which come in order of id. Slots that are left go to new trials.

        It is asked after every change of a trial's state, before any trial starts. When no trial `is_expected` any
        more, it must decide on some, or the run would never end.
        """
        return ()


SamplerFactory = Callable[[Spec, Sequence[Params]], Sampler]
"""Takes the params of the trials that have been sampled so far."""
SchedulerFactory = Callable[[Spec, int | None], TrialScheduler]

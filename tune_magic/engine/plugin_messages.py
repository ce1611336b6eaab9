"""The requests that a run sends to its plug-ins, and their replies.

A plug-in is a searcher, the user's own scheduler, the callbacks or a tracker, each in a process of its own.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Self

from tune_magic.model import results
from tune_magic.model.objectives import Vector
from tune_magic.model.search_stop import StopRequest
from tune_magic.model.settings.tracking import TRACKER_NAMES
from tune_magic.model.spaces.space import Params
from tune_magic.model.trial import Cursor, Definition, Metrics, TrialRecord, TrialState


class Role(StrEnum):
    """The kinds of plug-in. Each has its own process, so that a slow one holds up no other."""

    SEARCH = "search"
    SCHEDULER = "scheduler"
    CALLBACKS = "callbacks"
    TENSORBOARD = "tensorboard"
    MLFLOW = "mlflow"
    WANDB = "wandb"


TRACKER_ROLES = tuple(map(Role, TRACKER_NAMES))


@dataclass(frozen=True)
class TrialSummary:
    """What a plug-in is shown of a trial."""

    id: int
    state: TrialState
    reason: str
    error: str | None
    version: int
    params: Params
    """The trial's values under the names that its version had, and also under those now in force."""
    reached: list[str]
    iteration: int
    scored_at: int
    latest: Metrics
    automatic: Metrics
    """The fields that a result has without being reported."""
    costs: list[tuple[int, float | None]]
    """The iteration and the cost at each milestone that it has reached."""
    waits_at: int
    is_added: bool = False
    """Whether it belongs to no sample, as a trial that the user added by hand does."""
    length: int = 0
    unsaved: int = 0
    seconds: float = 0.0
    """The time for which it has run, over all its `starts`."""
    starts: int = 0
    of_best_step: Metrics = field(default_factory=dict)
    """The row of an earlier step, if that gives the trial its score."""
    trade_offs: list[Vector] = field(default_factory=list)
    definition: Definition | None = None
    is_check: bool = False
    """Whether it is running again as a check of its old score."""
    replicate_of: int | None = None

    @property
    def is_replicate(self) -> bool:
        return self.replicate_of is not None

    @property
    def scored(self) -> Metrics:
        return self.latest | self.of_best_step if self.of_best_step else self.latest

    @classmethod
    def of(cls, trial: TrialRecord, params: Params) -> Self:
        status = trial.id, trial.state, trial.reason, trial.error, trial.version, params, trial.reached
        metrics = trial.iteration, trial.scored_at, trial.latest, results.of_trial(trial)
        plan = trial.scheduling
        effort = plan.length, plan.unsaved, trial.elapsed, trial.attempt.number
        best = trial.best_step.row if trial.best_step and trial.best_step.is_ahead else {}
        scores = best, list(plan.trade_offs)
        return cls(
            *status,
            *metrics,
            list(plan.costs),
            plan.waits_at,
            bool(trial.origin.token),
            *effort,
            *scores,
            definition=trial.definition,
            replicate_of=trial.replicate.of if trial.replicate else None,
            is_check=trial.updates.backup is not None,
        )


class LiveTrial(NamedTuple):
    steps_made: int
    goal: int
    length: int | None


@dataclass(frozen=True)
class Outlook:
    """What the automatic search needs to know, besides the trials, to decide on a free slot or a waiting trial."""

    waiting: int | None
    waiting_starts_over: bool
    """Whether the waiting trial would lose its work if it were pruned."""
    live: dict[int, LiveTrial]
    """The trials that are pending, running or waiting."""
    length: int | None
    """The steps to allow for a whole trial, once that is known."""
    steps_made: int
    step_budget: int | None
    time_budget: float | None
    elapsed: float
    workers: int
    can_sample: bool
    baseline: int | None
    is_stopping: bool = False
    """Whether the search has stopped, so that only the promotions that its trials have earned are left."""


class Promotion(NamedTuple):
    trial: int
    goal: int


@dataclass(frozen=True)
class TrialUpdate:
    """A trial, and the news about it: what lies between the two cursors."""

    trial: TrialSummary
    before: Cursor | None
    after: Cursor


class Question(NamedTuple):
    """What a running trial asks its searcher."""

    trial: int
    lease: int
    content: bytes


@dataclass(frozen=True)
class StudyNews:
    """The part of a reply that only the searcher of a define-by-run space gives."""

    answers: dict[int, bytes]
    """By trial, one for each of the request's `questions`."""
    trials: dict[int, tuple[Params, Definition]]
    """The values and the definitions of the trials that the request has changed."""
    attributes: Params
    """The study's user attributes."""


@dataclass(frozen=True)
class PluginRequest:
    role: Role
    number: int
    """A serial number. A reply that bears another is stale."""
    fresh: bool
    """Whether to start from the stored state, and discard whatever the process has done since."""
    updates: list[TrialUpdate]
    suggest: int | None = None
    """The id of the trial to choose values for."""
    decide: list[int] = field(default_factory=list)
    ending: str = ""
    """A token that is set when every trial has ended. `updates` then has all the trials."""
    dropped: list[int] = field(default_factory=list)
    """The versions whose scores a searcher must not learn from."""
    costs: dict[int, float] = field(default_factory=dict)
    """For the user's own searcher: the cost to show it for each trial that was cut short or misses a requirement."""
    cursors: dict[int, Cursor] = field(default_factory=dict)
    """For a tracker, in place of `updates`: the trials to read from the store, and how far."""
    outlook: Outlook | None = None
    """For the automatic search, in place of `suggest` and `decide`."""
    questions: list[Question] = field(default_factory=list)


@dataclass(frozen=True)
class PluginReply:
    """A plug-in's reply. Its state is stored in the same transaction as the reply's effects."""

    role: Role
    number: int
    state: bytes
    suggestion: Params | None = None
    pruned: list[int] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    may_repeat: bool = False
    """Whether the searcher's suggestions stand even where they repeat a config."""
    promotion: Promotion | None = None
    stop: StopRequest | None = None
    study: StudyNews | None = None


@dataclass(frozen=True)
class PluginFailed:
    role: Role
    number: int
    error: str
    crashed: bool = False

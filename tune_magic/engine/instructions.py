"""The state machine's output: changes to store, and instructions to carry out once they are stored."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tune_magic.engine.events import FileRead
from tune_magic.engine.plugin_messages import PluginRequest, Role
from tune_magic.model.replicates.records import Replicate
from tune_magic.model.settings.resources import Request
from tune_magic.model.spaces.space import Params
from tune_magic.model.spec import Settings, Spec
from tune_magic.model.trial import CheckpointRecord, Metrics, Timing


@dataclass(frozen=True)
class Instruction:
    """The base of what the executor is told to do with one attempt."""

    trial: int
    lease: int


@dataclass(frozen=True)
class Start(Instruction):
    attempt: int
    spec: Spec
    version: int
    params: Params
    request: Request | None
    """The resources to run with. None means only to ask the trainable what it needs."""
    checkpoint: CheckpointRecord | None
    milestone: int | None
    """The first iteration at which to wait for a `Proceed`."""
    can_resume: bool = True
    """False once a resume of this trial has failed. Its checkpoints then serve only `load()`."""
    replicate: Replicate | None = None


@dataclass(frozen=True)
class Yield(Instruction):
    """Stop at the next checkpoint. A step loop or a `Trainable` makes one at the end of its step."""

    patience: int | None = None
    """How many reports without a checkpoint may pass before the trial stops anyway.

    With None no work is lost: any number may pass, and code that cannot be resumed runs to its end. 0 is for a
    scheduler's decision, and no later `Yield` relaxes it.
    """


@dataclass(frozen=True)
class ChangeSettings(Instruction):
    """Give a running attempt the run's new limits."""

    settings: Settings


@dataclass(frozen=True)
class Abort(Instruction):
    """End the attempt now, with its child processes. No further event is expected."""


@dataclass(frozen=True)
class Withdraw(Instruction):
    """Give the attempt up, unless it has begun. Only the executor knows which, and answers
    `Withdrawn` if it had not.
    """


@dataclass(frozen=True)
class Proceed(Instruction):
    """Release an attempt that waits at a milestone, and name its next one. To stop it, a `Yield` is sent first."""

    milestone: int | None


@dataclass(frozen=True)
class SearcherAnswer(Instruction):
    """Release an attempt that has `Asked` its searcher."""

    answer: bytes


class Row(NamedTuple):
    """One iteration of a trial's history."""

    trial: int
    iteration: int
    metrics: Metrics
    timing: Timing | None
    """None keeps the timing of the row that this one replaces."""


@dataclass(frozen=True)
class Rollback:
    """Drop the trial's rows after `iteration`."""

    trial: int
    iteration: int


@dataclass(frozen=True)
class HistoryBackup:
    """Set a trial's history aside while the trial runs again as a check, and afterwards restore or discard it."""

    trial: int
    action: Literal["set aside", "put back", "discard"]


Fault = Literal["exception", "crash", "node", "checkpoint", "runner"]


@dataclass(frozen=True)
class LogEntry:
    """One of the entries that `Trial.events()` lists."""

    trial: int
    time: float
    kind: str
    text: str
    attempt: int
    version: int
    node: str | None
    parent: int | None = None
    """The trial that this one copied, under population based training."""
    fault: Fault | None = None
    """What ended the attempt, if it did not end as intended."""


@dataclass
class Changes:
    """All that has happened since the last commit. It is stored in one transaction."""

    run: bool = False
    spec: bool = False
    updated: bool = False
    """Whether the run has taken new code and data, so that the record of the files that it read starts afresh."""
    trials: set[int] = field(default_factory=set)
    discarded: set[int] = field(default_factory=set)
    """The trials to delete: they never started, and are no longer wanted."""
    resampled: set[int] = field(default_factory=set)
    """The trials that start over with other params, and so lose the files that they wrote."""
    history: list[Row | Rollback | HistoryBackup] = field(default_factory=list)
    log: list[LogEntry] = field(default_factory=list)
    files: list[FileRead] = field(default_factory=list)
    saved: list[CheckpointRecord] = field(default_factory=list)
    copied: dict[str, str] = field(default_factory=dict)
    """The checkpoints in `saved` that are copies of others: the original's path, by the copy's."""
    changed: list[CheckpointRecord] = field(default_factory=list)
    """New records for checkpoints that are stored."""
    deleted: list[CheckpointRecord] = field(default_factory=list)
    plugin_states: dict[Role, bytes] = field(default_factory=dict)
    plugin_requests: list[PluginRequest] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def needs_commit(self) -> bool:
        return bool(self.run or self.trials or self.discarded or self.log or self.files or self.deleted)

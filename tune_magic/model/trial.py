"""A trial as plain data, and the moves that it may make between states."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from tune_magic.model.objectives import Vector
from tune_magic.model.replicates.records import Replicate
from tune_magic.model.settings.resources import Request
from tune_magic.model.spaces.space import Parameter, Params, Space

Metrics = dict[str, Any]
IMPORTED = "imported"
"""The token of the trials that a run took over from a study, already finished."""


class PlainEnum(StrEnum):
    """An enum whose members show as the strings that they compare equal to."""

    def __repr__(self) -> str:
        return repr(self.value)


class TrialState(PlainEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    DONE = "DONE"
    PRUNED = "PRUNED"
    KILLED = "KILLED"
    FAILED = "FAILED"


PENDING, RUNNING, PAUSED, DONE, PRUNED, KILLED, FAILED = TrialState
UNFINISHED = frozenset({PENDING, RUNNING, PAUSED})
REVIVABLE = frozenset({PAUSED, PRUNED, KILLED, FAILED})

TRANSITIONS: dict[TrialState, frozenset[TrialState]] = {
    PENDING: frozenset({RUNNING, PAUSED, DONE, PRUNED, KILLED, FAILED}),  # DONE when a check of it is called off.
    RUNNING: frozenset({PENDING, PAUSED, DONE, PRUNED, KILLED, FAILED}),
    PAUSED: frozenset({PENDING, PRUNED, KILLED}),
    DONE: frozenset({PENDING}),  # When its limit is raised, or its score is checked.
    PRUNED: frozenset({PENDING}),
    KILLED: frozenset({PENDING}),
    FAILED: frozenset({PENDING}),
}


class Cause(StrEnum):
    """What put a trial in its state. It decides which commands or events bring the trial back."""

    ITSELF = "itself"
    USER = "user"
    EXPERIMENT = "experiment"
    DISK = "disk"
    BUDGET = "budget"
    TIMEOUT = "timeout"
    SCHEDULER = "scheduler"
    STEPS = "steps"
    COUNT = "count"
    STOP = "stop"
    SEARCH = "search"


@dataclass(frozen=True)
class Intent:
    """Where a running trial goes once it has finished its step and saved a checkpoint."""

    state: TrialState
    cause: Cause
    reason: str


class BestStep(NamedTuple):
    """The iteration that a trial's code kept last, or else the best before its last, if the run ranks by that."""

    iteration: int
    row: Metrics
    is_ahead: bool
    """Whether it counts in place of the trial's last iteration."""


@dataclass(frozen=True)
class CheckpointRecord:
    iteration: int
    path: str
    """The checkpoint's place, relative to the experiment's folder."""
    kind: Literal["object", "variables", "directory"]
    files: dict[str, tuple[int, str]]
    """Size and digest, by path within a directory. A single file has the name ''."""
    parts: dict[str, int] = field(default_factory=dict)
    """Sizes of the large pieces that it shares with other checkpoints, by digest. A directory has only its meta."""
    resumable: bool = True
    """False if it serves only `load()`, as when its state could not be restored exactly."""
    row: Metrics = field(default_factory=dict)
    latest: Metrics = field(default_factory=dict)
    """`row` and `latest` are the trial's at the time, so that going back to the checkpoint needs no history."""
    seconds: float = 0.0
    """The training time that led up to it."""
    score_age: int = 0
    modes: dict[str, int] = field(default_factory=dict)
    """The permission bits of a directory's files and folders, by path. Those that are not in `files` are folders."""
    links: dict[str, str] = field(default_factory=dict)
    """The target of each of a directory's symbolic links, by path."""
    best_step: BestStep | None = None

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.files.values())

    @property
    def folders(self) -> dict[str, int]:
        """The modes of a directory's folders, by path."""
        return {name: mode for name, mode in self.modes.items() if name not in self.files}


@dataclass(frozen=True)
class WorkerHealth:
    healthy: int = 0
    total: int = 0
    restarts: int = 0
    """The number of restarts over all the trial's attempts."""
    causes: tuple[str, ...] = ()
    """The causes of the latest restarts. The trial's events have them all."""

    def __str__(self) -> str:
        return f"{self.healthy} of {self.total} healthy, {self.restarts} restarted"


class Timing(NamedTuple):
    """A report's time of day, the training time up to it, and the training time of its own iteration."""

    at: float = 0.0
    total: float = 0.0
    step: float = 0.0


class Cursor(NamedTuple):
    """How much of a trial's news a plug-in has been sent."""

    started: bool
    iteration: int
    ending: str
    """The state and the attempt in which the trial ended, or empty while it has not.

    For a tracker it is never empty, and also has a digest of the trial's config and of the tracker's destination.
    """


class LineageEntry(NamedTuple):
    """From this iteration on, the model was trained by this trial, with these values."""

    iteration: int
    trial: int
    params: Params
    version: int = 1


class Upgrade(NamedTuple):
    """The version and the values with which an attempt runs, while the trial's results are still an older one's."""

    version: int
    params: Params


@dataclass
class Origin:
    """Where a trial's values came from."""

    first_params: Params | None = None
    """The values by which it fills a place in the grid, once a copy or an update has changed its own."""
    token: str = ""
    """The token of the user's request, if the user added the trial by hand."""
    lineage: list[LineageEntry] = field(default_factory=list)
    """Empty unless it has copied another trial, or an update has changed its hyperparameters."""


@dataclass
class AttemptRecord:
    """A trial's current attempt, or its last."""

    number: int = 0
    """How many times the trial has really started."""
    lease: int | None = None
    """The id by which the executor holds the attempt, unique in the run. Events with another lease are stale."""
    intent: Intent | None = None
    waiting: str = ""
    """What the cluster says that it is waiting for."""
    request: Request | None = None
    """The trial's own resources, where they depend on its config."""
    restored: tuple[int, float] = (0, 0.0)
    """The iteration and the training time at which the attempt began."""
    node: str | None = None
    host: str | None = None
    pid: int | None = None
    workers: WorkerHealth | None = None


@dataclass
class Retries:
    """The counters that decide whether a trial is tried again, and when."""

    failures: int = 0
    crashes: int = 0
    """How many came in a row, with no iteration past `furthest` and no checkpoint past `furthest_saved`."""
    furthest: int = 0
    furthest_saved: int = 0
    not_before: float = 0.0
    """The earliest time for its next attempt, by the run's clock."""
    timeout_from: float = 0.0
    """The value of the trial's `elapsed` from which the trial timeout counts."""
    resume_failed_under: int = 0
    """The version of the code under which the trial could not be resumed from its own checkpoint, or 0."""


@dataclass
class Scheduling:
    """What the scheduler has seen of a trial, and what it has still to decide."""

    costs: list[tuple[int, float | None]] = field(default_factory=list)
    """The iteration and the cost at each milestone that the trial has reached."""
    trade_offs: list[Vector] = field(default_factory=list)
    """For each of `costs`, all the costs and the violation, if the run has several objectives or a requirement."""
    decided_at: int = 0
    """The trial is not pruned or paused again up to this iteration, should it be revived or go back."""
    waits_at: int = 0
    """The milestone at which the trial waits for a decision, or 0."""
    goal: int = 0
    """Under the automatic search, the trial passes every milestone before this iteration."""
    length: int = 0
    """The steps that it will make by its loop's count, or 0. It is told only where a budget or the search needs it."""
    unsaved: int = 0
    """The steps since its last checkpoint when the automatic search pruned it. A promotion repeats them."""
    repeated: int = 0
    """The steps that promotions have made it repeat."""
    passed: list[tuple[int, Metrics]] = field(default_factory=list)
    """For a replicate of `--repeats`, in place of `costs`: its scores at each milestone. No rollback drops them."""
    is_confirming: bool = False
    """Whether it runs for `confirm`, and so is never pruned, and is outside the budgets."""
    unbudgeted: int = 0
    """The steps that it has made while confirming."""


@dataclass
class Replication:
    """A trial's replicates, and what follows from those of `--repeats`."""

    replicates: list[int] = field(default_factory=list)
    mean: Metrics | None = None
    """The mean over its seeds, which is empty while any lacks a score. None without `--repeats`."""
    state: TrialState | None = None
    """If it is DONE and another of its seeds is not: RUNNING, FAILED or KILLED."""


@dataclass
class Updates:
    """How updates of the run's code have affected a trial."""

    first_version: int = 1
    """The version of the code that ran its first step."""
    switched_at: int = 0
    """The iteration from which it last went on under changed code."""
    upgrade: Upgrade | None = None
    backup: "TrialRecord | None" = None
    """The trial as it was, while it runs again as a check of its score."""
    repeated_cost: float | None = None
    """The cost that this check has given so far."""


ENQUEUED_WITH = "tune_magic:enqueued_with"
"""The system attribute of a `Definition` that holds the user attributes with which each attempt begins."""
CAUGHT = "tune_magic:caught"
"""The system attribute of a `Definition` that marks a failure which `catch` names."""


@dataclass(frozen=True)
class Definition:
    """What a trial of a define-by-run space has declared as it ran, as its searcher has it."""

    distributions: tuple[Parameter, ...] = ()
    """One for each value that it has asked for. A step counts from the lower bound."""
    user_attributes: Params = field(default_factory=dict)
    system_attributes: Params = field(default_factory=dict)
    """What the sampler and the pruner keep about it."""


@dataclass(frozen=True)
class ImportedTrial:
    """A finished trial of a study."""

    state: TrialState
    params: Params
    rows: list[Metrics]
    seconds: float
    definition: Definition | None = None


@dataclass
class TrialRecord:
    """All that is stored about a trial, but for its history. Only the engine changes it."""

    id: int
    params: Params
    reached: list[str] = field(default_factory=list)
    """The conditional hyperparameters that its code has reached."""
    version: int = 1
    """The version of the code that gave its last result. `params` is read through that version's space."""
    state: TrialState = PENDING
    cause: Cause = Cause.ITSELF
    reason: str = ""
    error: str | None = None
    iteration: int = 0
    row: Metrics = field(default_factory=dict)
    """The metrics of its last iteration."""
    latest: Metrics = field(default_factory=dict)
    """The last value of every metric."""
    score_age: int = 0
    """How many iterations ago the objective was last reported."""
    timing: Timing = field(default_factory=Timing)
    elapsed: float = 0.0
    """The seconds that it has been RUNNING, over all its attempts."""
    checkpoints: list[CheckpointRecord] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    attempt: AttemptRecord = field(default_factory=AttemptRecord)
    retries: Retries = field(default_factory=Retries)
    scheduling: Scheduling = field(default_factory=Scheduling)
    updates: Updates = field(default_factory=Updates)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    """By the plug-in's role."""
    best_step: BestStep | None = None
    definition: Definition | None = None
    replicate: Replicate | None = None
    replication: Replication = field(default_factory=Replication)

    @property
    def is_imported(self) -> bool:
        """Whether its results come from a study, and it has not run here."""
        return self.origin.token == IMPORTED and not self.attempt.number

    @property
    def scored(self) -> Metrics:
        """The metrics by which it is ranked: its own, or the mean over its seeds. A replicate is never ranked."""
        mean = self.replication.mean
        return {} if self.replicate else self.own_scored if mean is None else mean

    @property
    def shown(self) -> Metrics:
        """The metrics of its row in a table."""
        return self.own_scored if self.replicate else self.scored

    @property
    def config_state(self) -> TrialState:
        """Its state, or that of its other seeds once it is DONE itself."""
        return self.replication.state or self.state if self.state is DONE else self.state

    @property
    def waits_for_seeds(self) -> bool:
        """Whether it waits at a milestone for its config's other seeds, and not yet for the scheduler."""
        plan = self.scheduling
        is_judged = bool(plan.costs) and plan.costs[-1][0] >= plan.waits_at
        return bool(plan.waits_at and (self.replicate or self.replication.mean is not None) and not is_judged)

    @property
    def own_scored(self) -> Metrics:
        """The score of its own training: its latest metrics, or its best step's with the latest of any others."""
        best = self.best_step
        return self.latest | best.row if best and best.is_ahead else self.latest

    @property
    def best_iteration(self) -> int:
        """The iteration that `scored` comes from."""
        return self.best_step.iteration if self.best_step and self.best_step.is_ahead else self.scored_at

    @property
    def is_paused_by_scheduler(self) -> bool:
        """Whether the scheduler has paused it, or is about to."""
        now = self.attempt.intent or self
        return now.state is PAUSED and now.cause is Cause.SCHEDULER

    @property
    def ancestry(self) -> list[LineageEntry]:
        """Its lineage, or a single entry if it has trained its model alone."""
        return self.origin.lineage or [LineageEntry(0, self.id, self.params, self.version)]

    @property
    def steps_made(self) -> int:
        """How far it has ever got. A trial that has started counts as one step."""
        return max(self.retries.furthest, min(self.attempt.number, 1))

    @property
    def scored_at(self) -> int:
        """The iteration that last reported the objective."""
        return self.iteration - self.score_age

    @property
    def ranked_at(self) -> int:
        """How far it counts as having run. One that its own code or study has pruned passes no DONE trial."""
        return 0 if self.state is PRUNED and self.cause is Cause.ITSELF else self.scored_at

    @property
    def stored_checkpoints(self) -> list[CheckpointRecord]:
        """Its checkpoints, with those of its backup."""
        backup = self.updates.backup
        return [*backup.checkpoints, *self.checkpoints] if backup else self.checkpoints

    @property
    def resume_point(self) -> CheckpointRecord | None:
        return next((saved for saved in reversed(self.checkpoints) if saved.resumable), None)

    def at_present(self, saved: CheckpointRecord) -> CheckpointRecord:
        """`saved`, with the trial's present metrics and time, which going back to it must restore."""
        return replace(
            saved,
            row=self.row,
            latest=self.latest,
            seconds=self.timing.total,
            score_age=self.score_age,
            best_step=self.best_step,
        )

    def visible_params(self, space: Space) -> Params:
        """`params`, less the hyperparameters in branches that the trial did not take. `space` is its version's."""
        return space.visible(self.params, self.reached)

"""One run of an experiment as plain data, apart from its trials."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, TypedDict

from tune_magic.model.replicates.records import ConfirmationPlan
from tune_magic.model.search_stop import SearchStop
from tune_magic.model.spaces.space import Params
from tune_magic.model.spec import Settings, Spec
from tune_magic.model.trial import FAILED, PAUSED, PENDING, RUNNING, PlainEnum, TrialRecord, TrialState
from tune_magic.model.versions import Validity, Versions


class RunState(PlainEnum):
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    INTERRUPTED = "INTERRUPTED"
    """How readers show a RUNNING run whose runner is gone. It is never stored."""
    DONE = "DONE"
    FAILED = "FAILED"


class Hold(StrEnum):
    """Why a run creates no new trials."""

    PAUSED = "paused"
    DISK = "disk"
    HALTED = "halted"
    KILLED = "killed"
    BUDGET = "budget"


class StoredTarget(TypedDict):
    """Where a run last ran, for a resume."""

    address: str | None
    """`local` for the embedded Ray. None for a Ray that ended with its kernel: a resume chooses as a new run would."""
    runtime_env: dict[str, Any]
    """The runtime_env, with placeholders for its secrets."""
    cwd: str
    """The notebook's folder, when the paths in `runtime_env` were made absolute."""
    forwarded: list[str]
    """The names of the environment variables that a cluster is given."""
    settings: list[str]
    """The names of the environment variables that the notebook had set itself."""


@dataclass
class RunRecord:
    number: int
    spec: Spec
    declared: Settings
    """The settings as the cell last gave them. `spec.settings` differs after `extend()`, or in a chosen seed."""
    created: float
    version: int = 1
    """The version of the code and data, which each update raises."""
    versions: Versions = field(default_factory=Versions)
    baseline: int | None = None
    """The trial that runs the space's defaults. Only the automatic search may prune it."""
    checking: int | None = None
    """The trial that is running again, as a check of old scores."""
    check_stalled: bool = False
    """Whether a check failed or was killed. No other begins until the user resumes or updates the run."""
    state: RunState = RunState.RUNNING
    hold: Hold | None = None
    reason: str = ""
    waiting: str = ""
    """What the trials at the back of the queue are waiting for."""
    total: int = 0
    leases: int = 0
    elapsed: float = 0.0
    finished: float | None = None
    cluster: str | None = None
    """The name of the cluster that it last ran on, for display only."""
    target: StoredTarget | None = None
    capacity: dict[str, float] = field(default_factory=dict)
    """That cluster's total of each resource that trials ask for."""
    interpreter: str | None = None
    """The Python that last ran it, for resuming from outside a kernel."""
    objective_seen: bool = False
    overruled: bool = False
    """Whether the user resumed after a halt. The early checks then stay quiet until the next update."""
    first_steps: int | None = None
    """The step limit that it began with."""
    exhausted: bool = False
    """Whether the searcher has nothing more to suggest."""
    awaits_plugins: bool = False
    """Whether a plug-in has yet to reply, which keeps the run RUNNING."""
    ending_sent: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each package that its code imports, as its first trials had them."""
    notices: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Level and text, by a key that keeps each from being said twice."""
    request_id: str = ""
    """The id of the request that made the run, so that the same request sent again makes no second run."""
    trackers_behind: bool = False
    """Whether the trials have stopped, and a tracker has yet to get some of their results."""
    steps_made: int = 0
    """What counts against the step budget. It is kept up to date in the store only if there is one."""
    confirmation: ConfirmationPlan | None = None
    stop: SearchStop | None = None
    is_target_waived: bool = False
    """Whether the user had the search go on after it met its target."""
    patience_from: int = 0
    """The first trial that counts against the patience. It moves up when the user has a stopped search go on."""

    @property
    def is_closed(self) -> bool:
        """Whether the search makes no more trials, whatever samples are left."""
        return self.exhausted or self.stop is not None

    attributes: Params = field(default_factory=dict)
    """The user attributes of its study, if its space is defined as trials run."""

    def validity(self, version: int) -> Validity:
        """Whether the scores that a version gave count. With no objective there is nothing to check."""
        settings = self.spec.settings
        return self.versions.validity(version, settings.old_scores if settings.metric else "keep")

    def versions_that_are(self, *validities: Validity) -> list[int]:
        return [version for version in range(1, self.version + 1) if self.validity(version) in validities]

    @property
    def owes_a_check(self) -> bool:
        return self.check_stalled and bool(self.versions_that_are(Validity.UNCHECKED))


def derive_state(run: RunRecord, counts: Mapping[TrialState, int]) -> RunState:
    return RunState.RUNNING if run.awaits_plugins else natural_state(run, counts)


def natural_state(run: RunRecord, counts: Mapping[TrialState, int]) -> RunState:
    """The run's state as it follows from its trials alone, whatever its plug-ins are doing."""
    created = sum(counts.values())
    has_uncreated = created < run.total and run.hold not in (Hold.KILLED, Hold.BUDGET)
    if counts[RUNNING] or counts[PENDING] or (has_uncreated and run.hold is None):
        return RunState.RUNNING
    if run.hold is Hold.HALTED:
        return RunState.FAILED
    if counts[PAUSED] or has_uncreated:
        return RunState.PAUSED
    return RunState.FAILED if created and counts[FAILED] == created else RunState.DONE


def explain(trial: TrialRecord, run: RunRecord) -> str:
    """Why the trial is in its state, in words."""
    if trial.replicate:
        return f"replicate of trial {trial.replicate.of}: {explain(replace(trial, replicate=None), run)}"
    if (state := trial.config_state) is not trial.state:
        lack = "are unfinished" if state is RUNNING else f"include one that is {state}"
        return f"{trial.reason}; it has no score, as its replicates {lack}"
    if trial.state is not PENDING:
        return trial.reason
    waiting = trial.attempt.waiting or run.waiting or "waiting for a worker"
    return f"{trial.reason}; {waiting}" if trial.reason else waiting

"""A run's records in memory, with indexes derived from them. Every change to a trial's state goes through here."""

import heapq
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from tune_magic.engine import retention
from tune_magic.engine.events import Asked
from tune_magic.engine.instructions import Abort, Changes, Fault, LogEntry, Rollback, Row, Yield
from tune_magic.engine.interfaces import SamplerFactory, SchedulerFactory
from tune_magic.engine.stopping.standings import Standings
from tune_magic.model import notices
from tune_magic.model.replicates.records import Replicate
from tune_magic.model.run import Hold, RunRecord
from tune_magic.model.spaces.space import Params
from tune_magic.model.spec import OPEN_ENDED, OWN_SEARCH, Settings
from tune_magic.model.trial import (
    DONE,
    PAUSED,
    PENDING,
    PRUNED,
    RUNNING,
    TRANSITIONS,
    Cause,
    CheckpointRecord,
    Definition,
    Intent,
    LineageEntry,
    TrialRecord,
    TrialState,
)
from tune_magic.model.versions import Validity


def _priority(trial: TrialRecord) -> tuple[bool, int]:
    """The order in which pending trials start: checks and trials added by hand first, and then by id."""
    return not (trial.origin.token or trial.updates.backup), trial.id


class Deadline(NamedTuple):
    """How long running trials are given to reach a checkpoint, in seconds of `LiveRun.clock`."""

    since: float
    silence: float
    """The longest that a trial may go without a report."""
    most: float


class LiveRun:
    """A run's mutable state. The engine's other modules change it through these methods, which fill `changes`."""

    def __init__(
        self,
        run: RunRecord,
        trials: list[TrialRecord],
        make_sampler: SamplerFactory,
        make_scheduler: SchedulerFactory,
    ) -> None:
        self.run, self.trials = run, trials
        self.changes = Changes()
        self.now = 0.0
        """The time of day, which is used only for the log."""
        self.clock = 0.0
        """The seconds that this runner has seen pass. Deadlines use this clock, so that a laptop's
        sleep ends no trial.
        """
        self.draining = False
        self.budget_deadline: Deadline | None = None
        self.shutdown_deadline: Deadline | None = None
        self.resumable: set[int] = set()
        """Running trials whose code goes on from checkpoints."""
        self.not_resumable: set[int] = set()
        """Running trials that have checkpoints, but whose state could not be restored exactly."""
        self.hurried: set[int] = set()
        """Running trials that must stop soon, even if they lose their work."""
        self.outdated: set[int] = set()
        """Running trials whose code an update has replaced."""
        self.by_state: dict[TrialState, set[int]] = {state: set() for state in TrialState}
        for trial in trials:
            self.by_state[trial.state].add(trial.id)
        self.leased = {trial.id for trial in trials if trial.attempt.lease is not None}
        self.unplaceable: set[int] = set()
        """Leased trials that no node of the cluster could fit."""
        self.backing_off: set[int] = set()
        """Pending trials that wait for their `retries.not_before`."""
        self.blocked: set[int] = set()
        """Running trials whose workers stand still at a milestone until they get a `Proceed`."""
        self.questions: dict[int, Asked] = {}
        """The running trials that stand still until their searcher answers."""
        self.awaiting = {trial.id for trial in trials if trial.scheduling.waits_at}
        """An index of the trials whose `scheduling.waits_at` is set."""
        self.needs_review = True
        """Whether anything has happened since the scheduler was last asked about the waiting trials."""
        self.best_may_be_stale = True
        """Whether anything has happened that could put a score of older code in the lead."""
        self.max_parallel_trials = 1
        """How many of the run's trials fit on the cluster at once."""
        self.plugin_generation = 0
        """A counter that rises whenever what the plug-ins have been sent no longer holds, so that they start afresh."""
        self.queue = sorted(_priority(trial) for trial in self.having(PENDING))
        """A heap of the trials that may start. Entries can be out of date, and are checked when they are popped."""
        self.kept_at: dict[int, int] = {}
        """For each running trial, the last iteration whose model its code has kept as the best."""
        self.timed_until: dict[int, float] = {}
        """For each running trial, the time up to which its `elapsed` has been counted."""
        self.last_heard: dict[int, float] = {}
        """For each running trial, the time of its last report or checkpoint."""
        self.disk = retention.DiskUse(saved for trial in trials for saved in trial.stored_checkpoints)
        self.searcher_may_repeat = self.settings.search == OWN_SEARCH
        """Whether the searcher may repeat a config on purpose. The user's object tells with its first reply."""
        run.steps_made = sum(t.steps_made + t.scheduling.repeated - t.scheduling.unbudgeted for t in trials)
        self.confirming = {trial.id for trial in trials if trial.scheduling.is_confirming}
        """An index of the trials whose `scheduling.is_confirming` is set."""
        self.longest_count = max((trial.scheduling.length for trial in trials), default=0)
        self.longest_finished, self.counts_are_reached = 0, False
        for trial in self.having(DONE):
            self._note_length(trial)
        self._make_sampler, self._make_scheduler = make_sampler, make_scheduler
        if not trials:
            run.first_steps = run.first_steps or self.settings.steps
        self.replan()

    @property
    def settings(self) -> Settings:
        return self.run.spec.settings

    def counts(self) -> dict[TrialState, int]:
        return {state: len(ids) for state, ids in self.by_state.items()}

    def having(self, *states: TrialState) -> list[TrialRecord]:
        return [self.trials[i] for i in sorted(i for state in states for i in self.by_state[state])]

    def replan(self) -> None:
        """Build the sampler and the scheduler again from the trials' records."""
        run, trials = self.run, self.trials
        sampled = [t.origin.first_params or t.params for t in trials if not (t.origin.token or t.replicate)]
        self.sampler = self._make_sampler(run.spec, sampled)
        self.is_sampler_told, self.is_replanned = False, True
        self.standings: Standings | None = None
        """An index of the leading trials, which is built when a rule for stopping the search needs it."""
        run.total = len(trials) + (0 if run.is_closed else (self.sampler.total - len(sampled)) * self.settings.repeats)
        self.update_open_total()
        self.scheduler = self._make_scheduler(run.spec, run.first_steps)
        for trial in trials:
            self.record_costs(trial)
        self.needs_review = True

    def update_open_total(self) -> None:
        """An open-ended run plans one more trial than it has, for as long as its search is open."""
        if self.settings.samples == OPEN_ENDED:
            count = len(self.trials)
            self.run.total = count + (not self.run.is_closed and count < self.sampler.total)
            self.changes.run = True

    def revalue(self) -> None:
        """Bring the scheduler and the plug-ins up to date after a change in whose scores count."""
        self.replan()
        self.plugin_generation += 1
        self.best_may_be_stale = self.changes.run = True

    def is_comparable(self, trial: TrialRecord, iteration: int) -> bool:
        """Whether the scheduler may measure others against the trial's value at that iteration."""
        versions = (
            trial.version,
            trial.updates.first_version if iteration <= trial.updates.switched_at else trial.version,
        )
        return self.run.versions.code == 1 or all(self.run.validity(each) is Validity.COUNTS for each in versions)

    def record_costs(self, trial: TrialRecord) -> None:
        for place, (iteration, _) in enumerate(trial.scheduling.costs):
            if self.is_comparable(trial, iteration):
                self.record_cost(trial, place)

    def record_cost(self, trial: TrialRecord, place: int) -> None:
        if trial.scheduling.trade_offs:
            self.scheduler.record_trade_off(trial.id, trial.scheduling.trade_offs[place])
        self.scheduler.record(trial.id, *trial.scheduling.costs[place])

    def forget_costs(self, trial: TrialRecord, after: int = 0) -> None:
        for iteration, cost in reversed(trial.scheduling.costs):
            if iteration > after and self.is_comparable(trial, iteration):
                self.scheduler.forget(trial.id, iteration, cost)

    def roll_back(self, trial: TrialRecord, point: CheckpointRecord | None) -> None:
        """Drop the trial's results and checkpoints after `point`, or all of them if that is None."""
        iteration = point.iteration if point else 0
        if trial.iteration:
            self.changes.history.append(Rollback(trial.id, iteration))
            if point:
                # The code after the loop may have added to this row, and will do so again.
                self.changes.history.append(Row(trial.id, iteration, point.row, None))
            self.forget_costs(trial, after=iteration)
            trial.scheduling.costs = [result for result in trial.scheduling.costs if result[0] <= iteration]
        del trial.scheduling.trade_offs[len(trial.scheduling.costs) :]
        trial.best_step = point.best_step if point else None
        while trial.checkpoints and trial.checkpoints[-1] is not point:
            self.drop_checkpoint(trial, trial.checkpoints[-1])
        if trial.origin.lineage and not point:  # Nothing of another trial's model is left.
            trial.origin.lineage = [LineageEntry(0, trial.id, trial.params, trial.version)]
        trial.iteration, trial.row, trial.latest = (iteration, point.row, point.latest) if point else (0, {}, {})
        trial.score_age, trial.updates.switched_at = (
            point.score_age if point else 0,
            min(trial.updates.switched_at, iteration),
        )
        trial.attempt.restored = iteration, point.seconds if point else 0.0
        trial.timing = trial.timing._replace(total=trial.attempt.restored[1])
        self.touch(trial)

    def add(self, trial: TrialRecord, is_extra: bool = False) -> None:
        """`is_extra` is for a trial that belongs to no sample. With `--repeats`, its replicates follow it."""
        self._append(trial, is_extra)
        for number in range(1, self.settings.repeats):
            trial.replication.mean = {}
            self.add_replicate(
                trial, trial.params, Replicate(trial.id, number, False, self.settings.keep_seeds), is_extra
            )

    def add_replicate(self, trial: TrialRecord, params: Params, replicate: Replicate, is_extra: bool) -> None:
        added = TrialRecord(len(self.trials), params, replicate=replicate)
        added.definition = trial.definition and Definition()
        self._append(added, is_extra)
        self.set_confirming(added, replicate.confirms)
        trial.replication.replicates.append(added.id)
        self.touch(trial)
        self.changes.run |= is_extra

    def set_confirming(self, trial: TrialRecord, is_confirming: bool) -> None:
        trial.scheduling.is_confirming = is_confirming
        (self.confirming.add if is_confirming else self.confirming.discard)(trial.id)
        self.touch(trial)

    @property
    def is_only_confirming(self) -> bool:
        """Whether trials are at work, and all of them for `confirm`."""
        pending, running = self.by_state[PENDING], self.by_state[RUNNING]
        return bool(pending or running) and pending <= self.confirming and running <= self.confirming

    def _append(self, trial: TrialRecord, is_extra: bool) -> None:
        trial.version = trial.updates.first_version = self.run.version
        self.trials.append(trial)
        self.by_state[PENDING].add(trial.id)
        self.run.total += is_extra
        self.update_open_total()
        self.enqueue(trial)

    def enqueue(self, trial: TrialRecord) -> None:
        """Let a pending trial start."""
        trial.attempt.waiting, trial.retries.not_before = "", 0.0
        self.backing_off.discard(trial.id)
        heapq.heappush(self.queue, _priority(trial))
        self.touch(trial)

    def is_untouched(self, trial: TrialRecord) -> bool:
        """Whether the trial can be dropped: it has never started, and the user neither added nor paused it."""
        is_users = trial.origin.token or trial.cause is Cause.USER
        if trial.replicate:  # A config's seeds go together, or not at all.
            config = self.trials[trial.replicate.of]
            seeds = [self.trials[index] for index in config.replication.replicates]
            is_begun = any(each.attempt.number or each.cause is Cause.USER for each in seeds)
            return not (trial.replicate.confirms or is_begun) and self.is_untouched(config)
        return not (trial.attempt.number or is_users) and trial.state in (PENDING, PAUSED)

    def discard_last(self, restarts_plugins: bool = True) -> None:
        """Drop the last trial, which has not started. Only a searcher that has heard of it needs a restart."""
        trial = self.trials.pop()
        if trial.replicate:
            self.trials[trial.replicate.of].replication.replicates.remove(trial.id)
        if trial.id == self.run.baseline:
            self.run.baseline = None
        self.release(trial, abort=True)
        self.by_state[trial.state].remove(trial.id)
        self.backing_off.discard(trial.id)
        self.changes.trials.discard(trial.id)
        self.changes.log = [entry for entry in self.changes.log if entry.trial != trial.id]
        self.changes.discarded.add(trial.id)
        self.plugin_generation += restarts_plugins

    def set_waiting(self, trial: TrialRecord, iteration: int) -> None:
        trial.scheduling.waits_at, self.needs_review = iteration, True
        (self.awaiting.add if iteration else self.awaiting.discard)(trial.id)
        self.touch(trial)

    @property
    def slots_kept(self) -> int:
        """How many slots stay free for trials that a crash has paused while they waited for a plug-in's decision."""
        if not self.scheduler.keeps_workers:
            return 0
        waiting = (self.trials[index] for index in self.awaiting - self.leased)
        return sum(trial.is_paused_by_scheduler and not trial.waits_for_seeds for trial in waiting)

    def why_waiting(self, trial: TrialRecord) -> str:
        name = self.settings.scheduler
        if trial.waits_for_seeds:
            return f"waiting at iteration {trial.scheduling.waits_at} for its config to be judged on all its seeds"
        if self.scheduler.keeps_workers:
            return f"waiting for the scheduler's decision at iteration {trial.scheduling.waits_at}"
        return f"waiting at iteration {trial.scheduling.waits_at} for the trials that {name} compares it with"

    def touch(self, trial: TrialRecord) -> None:
        """Mark the trial as changed, so that the next commit stores it, and bring its elapsed time up to date."""
        self.changes.trials.add(trial.id)
        if trial.id in self.timed_until:
            trial.elapsed += self.clock - self.timed_until[trial.id]
            self.timed_until[trial.id] = self.clock

    def log(
        self, trial: TrialRecord, kind: str, text: str, parent: int | None = None, fault: Fault | None = None
    ) -> None:
        entry = LogEntry(
            trial.id, self.now, kind, text, trial.attempt.number, self.run.version, trial.attempt.node, parent, fault
        )
        self.changes.log.append(entry)

    def notice(self, key: str, text: str, level: str = "warning") -> None:
        if notices.add(self.run.notices, key, level, text):
            self.changes.run = True

    def withdraw_notice(self, key: str) -> None:
        if self.run.notices.pop(key, None):
            self.changes.run = True

    def set_hold(self, hold: Hold | None, reason: str = "") -> None:
        self.run.hold, self.run.reason = hold, reason
        self.changes.run = self.needs_review = True

    def move(
        self, trial: TrialRecord, state: TrialState, cause: Cause, reason: str, fault: Fault | None = None
    ) -> None:
        """Put the trial in `state`. Unless that is RUNNING, whatever attempt it has is aborted."""
        if state is not trial.state and state not in TRANSITIONS[trial.state]:
            raise AssertionError(f"Trial {trial.id} cannot go from {trial.state} to {state}.")
        self.touch(trial)
        if state is RUNNING:
            self.timed_until[trial.id] = self.last_heard[trial.id] = self.clock
        else:
            self.release(trial, abort=True)
        self.best_may_be_stale |= state is DONE and trial.version < self.run.versions.code
        if state is DONE:
            self._note_length(trial)
        self.by_state[trial.state].remove(trial.id)
        self.by_state[state].add(trial.id)
        self.unplaceable.discard(trial.id)
        self.backing_off.discard(trial.id)
        trial.state, trial.cause, trial.reason = state, cause, reason
        trial.attempt.intent, trial.attempt.waiting, trial.retries.not_before = None, "", 0.0
        if state is PENDING:
            heapq.heappush(self.queue, _priority(trial))
        self.log(trial, state.lower(), reason, fault=fault)
        self.needs_review = True

    def _note_length(self, finished: TrialRecord) -> None:
        self.longest_finished = max(self.longest_finished, finished.steps_made)
        self.counts_are_reached |= 0 < finished.scheduling.length <= finished.steps_made

    def release(self, trial: TrialRecord, abort: bool) -> None:
        """End the trial's lease, so that whatever its attempt still sends is dropped."""
        if trial.attempt.lease is not None and abort:
            self.changes.instructions.append(Abort(trial.id, trial.attempt.lease))
        trial.attempt.lease = None
        self.leased.discard(trial.id)
        self.blocked.discard(trial.id)
        self.questions.pop(trial.id, None)
        self.resumable.discard(trial.id)
        self.not_resumable.discard(trial.id)
        self.hurried.discard(trial.id)
        self.outdated.discard(trial.id)
        self.unplaceable.discard(trial.id)
        self.kept_at.pop(trial.id, None)
        self.timed_until.pop(trial.id, None)
        self.last_heard.pop(trial.id, None)

    def requeue(
        self, trial: TrialRecord, reason: str, delay: float = 0.0, yielded: bool = False, fault: Fault | None = None
    ) -> None:
        """End the attempt of an unfinished trial. The trial goes where its intent says, or else back in the queue."""
        point = trial.resume_point
        if trial.state is RUNNING and not yielded and trial.scheduling.waits_at > (point.iteration if point else 0):
            # The checkpoint that the decision is about was never saved, so the trial must reach the milestone again.
            trial.attempt.intent = None if trial.is_paused_by_scheduler else trial.attempt.intent
            self.set_waiting(trial, 0)
        if trial.attempt.intent and trial.attempt.intent.state is not PENDING:
            self.move(trial, trial.attempt.intent.state, trial.attempt.intent.cause, trial.attempt.intent.reason, fault)
            return
        if trial.iteration and not point:
            reason += (
                f"; it has no checkpoint{' that it can resume from' if trial.checkpoints else ''}, so it starts over"
            )
        self.move(trial, PENDING, Cause.ITSELF, reason, fault)
        if trial.scheduling.waits_at:
            self.move(trial, PAUSED, Cause.SCHEDULER, self.why_waiting(trial))
        elif delay:
            trial.retries.not_before, trial.attempt.waiting = self.clock + delay, f"retrying after {delay:g}s"
            self.backing_off.add(trial.id)

    def ask_to_yield(self, trial: TrialRecord, intent: Intent, patience: int | None = None) -> None:
        """Have a running trial stop, and then go where `intent` says. By default it loses no work: see `Yield`."""
        assert trial.attempt.lease is not None
        if trial.attempt.intent and trial.attempt.intent.state is PRUNED:
            return
        trial.attempt.intent, self.needs_review = intent, True
        self.hurried.discard(trial.id)
        self._explain_intent(trial, patience)
        self.changes.instructions.append(Yield(trial.id, trial.attempt.lease, patience))

    def _explain_intent(self, trial: TrialRecord, patience: int | None) -> None:
        assert trial.attempt.intent
        fate = "restarted" if trial.attempt.intent.state is PENDING else trial.attempt.intent.state.lower()
        if patience is not None:
            trial.reason = f"finishing its step, to be {fate}"
        elif trial.id in self.resumable:
            trial.reason = f"going on to its next checkpoint, to be {fate}"
        elif trial.id in self.not_resumable:
            trial.reason = f"running on: it cannot be resumed exactly, so it would lose its work if {fate} now"
        else:
            trial.reason = f"running on: it has not asked for a checkpoint, so it would lose its work if {fate} now"
        self.touch(trial)

    def note_resumable(self, trial: TrialRecord, is_resumable: bool) -> None:
        (self.resumable.add if is_resumable else self.resumable.discard)(trial.id)
        (self.not_resumable.discard if is_resumable else self.not_resumable.add)(trial.id)
        if not trial.attempt.intent or trial.attempt.intent.cause is Cause.SCHEDULER:
            return
        if trial.id in self.hurried and not is_resumable:
            self.ask_to_yield_soon(trial, trial.attempt.intent)
        else:
            self._explain_intent(trial, None)

    def ask_to_yield_soon(self, trial: TrialRecord, intent: Intent) -> None:
        """As `ask_to_yield`, but a trial that cannot be resumed stops too, and loses its work.

        One report may pass, as it may be the code's last line.
        """
        self.ask_to_yield(trial, intent, None if trial.id in self.resumable else 1)
        self.hurried.add(trial.id)

    def pause(self, trials: Iterable[TrialRecord], cause: Cause, reason: str, soon: bool = False) -> None:
        """Pause these trials. With `soon`, those that cannot be resumed stop after a report or two, and lose their
        work.
        """
        for trial in trials:
            intent, takes_over = trial.attempt.intent, cause is Cause.USER
            if trial.state is PENDING or (takes_over and trial.is_paused_by_scheduler and trial.state is PAUSED):
                self.move(trial, PAUSED, cause, reason)
            elif trial.state is not RUNNING:
                continue
            elif intent is None or intent.state is PENDING:
                (self.ask_to_yield_soon if soon else self.ask_to_yield)(trial, Intent(PAUSED, cause, reason))
            elif intent.state is PAUSED and takes_over:
                trial.attempt.intent = Intent(PAUSED, cause, reason)
                self.touch(trial)
            elif intent.state is PAUSED and soon and not trial.is_paused_by_scheduler:
                self.ask_to_yield_soon(trial, intent)

    def halt(self, reason: str) -> None:
        """Stop the run as FAILED, keeping everything that a resume needs."""
        if self.run.hold is not Hold.HALTED:
            self.set_hold(Hold.HALTED, reason)
        self.pause(self.having(PENDING, RUNNING), Cause.EXPERIMENT, "the experiment halted", soon=True)

    def keep_checkpoint(self, trial: TrialRecord, saved: CheckpointRecord) -> None:
        trial.checkpoints.append(saved)
        self.disk.add(saved)
        self.changes.saved.append(saved)
        self.touch(trial)

    def forget_resume_points(self, trial: TrialRecord) -> None:
        """Keep the trial's checkpoints only for `load()`."""
        trial.checkpoints = [replace(saved, resumable=False) for saved in trial.checkpoints]
        self.changes.changed += trial.checkpoints
        self.touch(trial)

    def drop_checkpoint(self, trial: TrialRecord, saved: CheckpointRecord) -> None:
        trial.checkpoints.remove(saved)
        self.disk.remove(saved)
        self.changes.deleted.append(saved)
        self.touch(trial)

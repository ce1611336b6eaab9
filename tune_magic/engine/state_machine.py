"""The state machine of one run: events and commands in, changes and instructions out."""

import heapq

from tune_magic.engine import attempts, control, draining, promotion, scheduling, trial_creation
from tune_magic.engine import events as ev
from tune_magic.engine.checks import trade_offs
from tune_magic.engine.instructions import Changes, Start, Withdraw
from tune_magic.engine.interfaces import SamplerFactory, SchedulerFactory
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.plugin_calls import PluginCalls
from tune_magic.engine.plugin_messages import PluginFailed, PluginReply
from tune_magic.engine.replicates import confirming, repeating
from tune_magic.engine.stopping import search_stop
from tune_magic.engine.updates import updating, verification
from tune_magic.model.command_table import spent_budget
from tune_magic.model.commands import Command, Redeclare, Resume
from tune_magic.model.run import Hold, RunRecord, RunState, derive_state
from tune_magic.model.settings import quantities
from tune_magic.model.trial import FAILED, KILLED, PAUSED, PENDING, RUNNING, Cause, Intent, TrialRecord

_LONGEST_TICK = 5.0
_SAVE_TIME_EVERY = 2.0
_LEAST_WAITING = 4
_MOST_UNPLACEABLE = 100


class RunStateMachine:
    """Give it events with `handle` and commands with `command`, and then call `flush`.

    The caller must store the changes that `flush` returns before it carries out their instructions or shows them.
    """

    def __init__(
        self,
        run: RunRecord,
        trials: list[TrialRecord],
        make_sampler: SamplerFactory,
        make_scheduler: SchedulerFactory,
    ) -> None:
        self.live = LiveRun(run, trials, make_sampler, make_scheduler)
        self._plugin_calls = PluginCalls(self.live)
        self.trackers = self._plugin_calls.trackers
        self.run, self.trials = run, trials
        self._saved_elapsed = run.elapsed
        self._prefetch = self._ahead = 0

    def handle(self, event: ev.Event, now: float) -> None:
        live = self.live
        self._advance(now)
        match event:
            case ev.AttemptEvent():
                attempts.apply(live, event)
            case ev.Tick():
                self._enforce_deadlines()
                self._plugin_calls.explain_waits()
                self.trackers.tick()
            case PluginReply() | PluginFailed():
                self._plugin_calls.on_reply(event)
            case ev.Capacity():
                live.max_parallel_trials, self.run.capacity, live.changes.run = event.trials, event.capacity, True
            case ev.Prefetch():
                self._prefetch = event.trials
            case ev.Adopted():
                self._adopt(event.cluster)
            case ev.Draining():
                self._drain()
                if event.is_final:
                    draining.begin_shutdown(live)
            case ev.Halted():
                live.halt(event.reason)
            case ev.DiskFull():
                attempts.pause_for_disk(live, event.detail)
            case ev.DiskFreed() if self.run.hold is Hold.DISK:
                self._leave_disk_pause()
            case ev.Notice() if event.text:
                live.notice(event.key, event.text, event.level)
            case ev.Notice():
                live.withdraw_notice(event.key)

    def command(self, command: Command, now: float) -> None:
        self._advance(now)
        control.apply(self.live, command)
        if isinstance(command, Redeclare | Resume):
            self.trackers.try_again()

    def flush(self) -> Changes:
        """Create and start the trials that there is room for, and return everything that has changed."""
        live, run = self.live, self.run
        if spent_budget(run) == "step" and run.state is RunState.RUNNING:
            draining.end_budget(live, "step")
        repeating.review(live)
        search_stop.review(live)
        self._review()
        while search_stop.review(live):  # A scheduler's decision or a check may have changed the standings.
            self._review()
        if not live.draining:
            trial_creation.add_random(live)
            self._start()
        self._plugin_calls.ask()
        if confirming.review(live):
            if not live.draining:
                self._start()
            self._plugin_calls.ask()
        state = derive_state(run, live.counts())
        if state is not run.state:
            run.state = state
            run.finished = live.now if state in (RunState.DONE, RunState.FAILED) else None
            trade_offs.note_state(live)
            live.changes.run = True
        if run.hold is None and live.changes.run:
            run.reason = self._natural_reason()
        if not self.is_at_work:
            self._plugin_calls.stop()
        changes, live.changes = live.changes, Changes()
        if changes.needs_commit:
            self._saved_elapsed = run.elapsed
        return changes

    def _review(self) -> None:
        live = self.live
        trial_creation.review_space(live)
        trial_creation.review_budget(live)
        promotion.review(live)
        scheduling.review(live)
        while repeating.review(live):
            promotion.review(live)
            scheduling.review(live)
        trial_creation.review_budget(live)
        updating.kill_without_option(live)
        verification.review(live)
        if repeating.review(live):
            scheduling.review(live)

    @property
    def is_at_work(self) -> bool:
        """Whether the run is RUNNING or, while draining, still has attempts. Otherwise its plug-ins can be ended."""
        return bool(self.live.leased) if self.live.draining else self.run.state is RunState.RUNNING

    def _natural_reason(self) -> str:
        if self.run.state is RunState.FAILED:
            return f"Every trial failed. Trial 0:\n{self.live.having(FAILED)[0].error}"
        if self.run.state is RunState.PAUSED:
            return "only paused trials are left"
        return search_stop.reason(self.live, is_done=self.run.state is RunState.DONE)

    def _advance(self, now: float) -> None:
        live = self.live
        if now != live.now:
            passed = min(max(now - live.now, 0.0), _LONGEST_TICK) if live.now else 0.0
            live.now = now
            live.clock += passed
            if self.run.state is RunState.RUNNING and not self._plugin_calls.awaits_only_trackers:
                self.run.elapsed += passed * (not live.is_only_confirming)  # No time budget counts that.

    def _adopt(self, cluster: str | None) -> None:
        live = self.live
        self.run.cluster, self.run.waiting = cluster or self.run.cluster, ""
        live.draining, live.shutdown_deadline = cluster is None, None
        if cluster:
            live.withdraw_notice("cluster lost")
            self.trackers.is_leaving = False
        live.changes.run = True
        for trial in live.having(PENDING, RUNNING):
            live.release(trial, abort=False)
            if trial.state is RUNNING:
                live.requeue(trial, "its runner stopped", fault="runner")
            elif trial.attempt.waiting or trial.retries.not_before:
                trial.attempt.waiting, trial.retries.not_before = "", 0.0
            live.touch(trial)

    def _drain(self) -> None:
        live = self.live
        live.draining = live.changes.run = self.trackers.is_leaving = True
        self.run.waiting = "waiting for the running trials to checkpoint or end, so that another runner can take over"
        for trial in [self.trials[i] for i in sorted(live.leased)]:
            if trial.state is PENDING:
                live.move(trial, PENDING, trial.cause, trial.reason)
            elif not trial.attempt.intent:
                live.ask_to_yield(trial, Intent(PENDING, Cause.ITSELF, "its runner let go of it"))

    def _leave_disk_pause(self) -> None:
        self.live.set_hold(None)
        for trial in self.live.having(PAUSED):
            if trial.cause is Cause.DISK:
                self.live.requeue(trial, "there is room on the disk again")

    def _enforce_deadlines(self) -> None:
        live, settings = self.live, self.live.settings
        show = quantities.show_duration
        if (kind := spent_budget(self.run)) and self.run.state is RunState.RUNNING:
            draining.end_budget(live, kind)
        draining.cut_off_overdue(live)
        if settings.trial_timeout or settings.stall_timeout:
            for trial in live.having(RUNNING):
                ran = trial.elapsed + live.clock - live.timed_until[trial.id] - trial.retries.timeout_from
                is_waiting = trial.id in live.blocked or trial.id in live.questions
                silent = 0 if is_waiting else live.clock - live.last_heard[trial.id]
                if settings.trial_timeout and ran >= settings.trial_timeout:
                    reason = f"timed out: it ran past the trial timeout of {show(settings.trial_timeout)}"
                    live.move(trial, KILLED, Cause.TIMEOUT, reason)
                elif settings.stall_timeout and silent >= settings.stall_timeout:
                    reason = f"timed out: no report within the stall timeout of {show(settings.stall_timeout)}"
                    live.move(trial, KILLED, Cause.TIMEOUT, reason)
        for trial in [self.trials[i] for i in sorted(live.backing_off)]:
            if trial.retries.not_before <= live.clock:
                live.enqueue(trial)
        if self.run.elapsed - self._saved_elapsed >= _SAVE_TIME_EVERY:
            live.changes.run = True

    def _start(self) -> None:
        """Lease trials to the executor. More wait there than run, so that the run widens as soon as there is room."""
        live, settings = self.live, self.live.settings
        running = len(live.by_state[RUNNING])
        most = running + max(_LEAST_WAITING, running)
        if settings.resources is None:
            most += min(len(live.unplaceable), _MOST_UNPLACEABLE)  # Trials that need less may be queued behind these.
        else:  # The executor may want more, to send short trials in batches.
            ahead = self._prefetch
            if self._ahead and not ahead:
                self._take_back(len(live.leased) - most)
            most, self._ahead = most + ahead, ahead
        if settings.has_search_stopper:  # A trial that waited at the executor would start unasked.
            most = 0 if self._plugin_calls.awaits_stopper else min(most, trial_creation.slot_count(live))
        most = min(most, settings.concurrency or most) - live.slots_kept
        while live.queue and len(live.leased) < most:
            _, index = heapq.heappop(live.queue)
            if index in live.by_state[PENDING] and index not in live.leased and index not in live.backing_off:
                self._lease(self.trials[index])
        if settings.concurrency and running >= settings.concurrency:
            waiting = f"waiting its turn: the concurrency limit is {settings.concurrency}"
            if self.run.waiting != waiting:
                self.run.waiting, live.changes.run = waiting, True

    def _take_back(self, count: int) -> None:
        """Withdraw prefetched attempts, so that a trial that is added or resumed does not wait behind hundreds."""
        live = self.live
        for index in heapq.nlargest(max(0, count), live.leased & live.by_state[PENDING]):
            if (lease := self.trials[index].attempt.lease) is not None:
                live.changes.instructions.append(Withdraw(index, lease))

    def _lease(self, trial: TrialRecord) -> None:
        live, run = self.live, self.run
        run.leases += 1
        trial.attempt.lease = run.leases
        live.leased.add(trial.id)
        live.touch(trial)
        point = trial.resume_point
        live.changes.instructions.append(
            Start(
                trial.id,
                trial.attempt.lease,
                attempt=trial.attempt.number + 1,
                spec=run.spec,
                version=run.version,
                params=updating.values_to_run(live, trial),
                request=live.settings.resources or trial.attempt.request,
                checkpoint=point,
                milestone=scheduling.milestone_after(live, trial, point.iteration if point else 0),
                can_resume=trial.retries.resume_failed_under < run.versions.code,
                replicate=trial.replicate,
            )
        )

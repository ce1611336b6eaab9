"""One attempt of one trial, as seen from inside: its rows, its checkpoints, and when it must stop.

`Session.report` hands each report to `Session.reports`, which depends on the kind of code. That passes each finished
row to `Session.record`, with a snapshot from `Session.checkpoints` if the row has a checkpoint.
"""

import os
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tune_magic.checkpoints import contents
from tune_magic.checkpoints.directory import Checkpoint
from tune_magic.checkpoints.interval import CheckpointInterval
from tune_magic.checkpoints.snapshots import StepSnapshot
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome
from tune_magic.engine.instructions import ChangeSettings, Instruction, Proceed, SearcherAnswer, Yield
from tune_magic.model import results
from tune_magic.model.errors import TuneError
from tune_magic.model.settings.stopping import first_met
from tune_magic.model.spec import Settings
from tune_magic.model.trial import Metrics
from tune_magic.program.loops.hooks import LoopHooks
from tune_magic.serialization.archive import Archive
from tune_magic.worker.outbox import Sender
from tune_magic.worker.protocol import Assignment
from tune_magic.worker.storage_client import StorageClient
from tune_magic.worker.trial.checkpoint_writer import CheckpointWriter
from tune_magic.worker.trial.function_reports import FunctionReports
from tune_magic.worker.trial.step_reports import LastRowReports, StepReports
from tune_magic.worker.trial.stop_function import StopFunction

_HEARTBEAT_EVERY = 0.25


class TrialEnded(BaseException):
    """Unwinds the trial's code. Not an `Exception`, so that the code's own handlers let it through."""


class Orders:
    """The runner's instructions to this attempt. The channel's thread writes them, and the trial's reads them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.yielding: Yield | None = None
        self.milestone: int | None = None
        self.may_proceed = threading.Event()
        self.answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def take(self, instruction: Instruction) -> None:
        match instruction:
            case Yield() if self.yielding is None or self.yielding.patience != 0:
                self.yielding = instruction
            case ChangeSettings():
                self.settings = instruction.settings
            case Proceed():
                self.milestone = instruction.milestone
                self.may_proceed.set()
            case SearcherAnswer():
                self.answers.put(instruction.answer)


class Session:
    current: "Session | None" = None

    def __init__(
        self, assignment: Assignment, orders: Orders, sender: Sender, storage: StorageClient, home: Path
    ) -> None:
        self.assignment, self.orders, self.sender, self.storage = assignment, orders, sender, storage
        self.home = home
        """The trial's own folder."""
        self.began_at = time.time()
        self.lock = threading.RLock()  # Any of the trial's threads may report.
        self.who, self._pid = (assignment.trial, assignment.lease), os.getpid()
        self.namespace: dict[str, Any] = {}
        self.config: dict[Any, Any] = {}
        self.stop_function = StopFunction(None, assignment.trial, self.namespace)
        self.loops = LoopHooks()
        self.on_abandon: Callable[[], None] = lambda: None
        self.at_exit: list[Callable[[], None]] = []

        saved = assignment.checkpoint
        self.restored: Archive | Path | None = None
        self.restored_meta: dict[str, Any] = {}
        self.checkpoint_not_loaded = saved is not None
        """Whether there is a checkpoint that the trial's code may still resume from."""
        self.is_resumable: bool | None = None
        """Whether the trial could go on from a checkpoint that was taken now. None until its code shows that."""
        self.iteration = self.saved_at = saved.iteration if saved else 0
        self.row: Metrics = saved.row if saved else {}
        self.seconds, self.step_seconds = saved.seconds if saved else 0.0, 0.0
        self.step_began = time.perf_counter()
        self.reports: FunctionReports | StepReports | LastRowReports = FunctionReports(self)
        self.checkpoints, self.interval = CheckpointWriter(self), CheckpointInterval()
        self.ending: tuple[Outcome, str] | None = None
        self.repeats_score = False
        """Whether the next row's objective is only carried over from an earlier step, so that it is not judged."""
        self._at_milestone = False
        self._reports_since_ending = 0
        self._heartbeat_at = 0.0

    @property
    def is_own_process(self) -> bool:
        """False in a child that the trial has forked."""
        return os.getpid() == self._pid

    # Reports, and other messages to the runner.

    def report(self, row: Metrics, checkpoint: Any) -> None:
        if not self.is_own_process:
            raise TuneError("tune.report was called in a child process. Return the value, and report it in the trial.")
        with self.lock:
            if self.ending:
                self._reports_since_ending += 1
                if self._reports_since_ending > 3:  # A bare `except:` in a loop would swallow `TrialEnded` for ever.
                    self.on_abandon()
                raise TrialEnded
            if isinstance(self.reports, FunctionReports):
                self.reports.report(self.loops.other_values() | row, checkpoint)
            elif checkpoint is not None:
                raise TuneError("Leave checkpoint= out here: tune.steps() and Trainable save their own checkpoints.")
            else:
                self.loops.note_result()
                self.reports.report(row)

    @property
    def function(self) -> FunctionReports | None:
        """`reports`, if each report is an iteration, and the code makes its own checkpoints."""
        return self.reports if isinstance(self.reports, FunctionReports) else None

    def record(self, row: Metrics, snapshot: StepSnapshot | None = None) -> None:
        """Send the next iteration's row, and wait until its snapshot is stored. Call `await_decision` next."""
        self.iteration += 1
        self.row = row
        is_due = self.orders.milestone is not None and self.iteration >= self.orders.milestone
        at_milestone = is_due and results.has_score(row, self.orders.settings.metric) and not self.repeats_score
        self.repeats_score = False
        if at_milestone:
            self.orders.may_proceed.clear()
        elif not snapshot:
            self.sender.put_row(self.who, self.iteration, row, self.seconds)
            return
        self._at_milestone = at_milestone
        report = ev.Reported(*self.who, self.iteration, row, at_milestone, None, self.seconds)
        if snapshot:
            self.checkpoints.store(snapshot, report)
        else:
            self.sender.put(report)

    def await_decision(self) -> None:
        """If the last row was at a milestone, wait for the scheduler. That time is no part of the trial's."""
        if self._at_milestone:
            self.orders.may_proceed.wait()
            self._at_milestone, self.step_began = False, time.perf_counter()

    def ask_searcher(self, question: bytes) -> bytes:
        """Wait for the searcher's answer. That time is no part of the trial's."""
        with self.lock:
            asked_at = time.perf_counter()
            self.send(ev.Asked, question)
            answer = self.orders.answers.get()
            self.step_began += time.perf_counter() - asked_at
        return answer

    def time_step(self) -> None:
        """Add the step that has just ended to the trial's time."""
        now = time.perf_counter()
        self.step_seconds, self.step_began = now - self.step_began, now
        self.seconds += self.step_seconds

    def send(self, event: Callable[..., ev.AttemptEvent], *args: Any) -> None:
        self.sender.put(event(*self.who, *args))

    def send_notice(self, key: str, text: str, level: str = "warning") -> None:
        self.send(ev.Noticed, ev.Notice(key, text, level))

    def send_heartbeat(self) -> None:
        """Show a runner that watches for stalls, or waits for a yield, that the trial is making progress."""
        is_watched = self.orders.settings.stall_timeout or self.orders.yielding
        if is_watched and time.monotonic() - self._heartbeat_at > _HEARTBEAT_EVERY:
            self._heartbeat_at = time.monotonic()
            self.send(ev.Alive)

    # Resuming from a checkpoint, or starting over.

    @property
    def seeded_as(self) -> int:
        """The trial whose seeds the set-up runs with. A copy takes its parent's, to make the same random split.

        A replicate takes those of its trial, to compute the same config. It trains with a seed of its own.
        """
        replicate, own = self.assignment.replicate, self.orders.settings.seeded_as or self.assignment.trial
        return replicate.of if replicate else int(self.restored_meta.get("seeded_as", own))

    def get_checkpoint(self) -> Any:
        with self.lock:
            is_first = self.checkpoint_not_loaded
            directory, stored = self.claim("directory"), self.claim("object")
            if self.function:
                self.note_resumable()
                self.start_over_if_unclaimed()
                if self.stop_function.has_stopped:
                    self.end_if_stopped()
        found = Checkpoint(directory) if directory else stored and contents.resume_object(stored, self.namespace)
        if self.function and is_first and self.has_resumed:
            self.function.resume()
        return found

    def claim(self, kind: str) -> Any:
        """The opened checkpoint to resume from, if it is of this kind."""
        saved = self.assignment.checkpoint
        if saved is None or saved.kind != kind or self.restored is None:
            return None
        if self.checkpoint_not_loaded:
            self.checkpoint_not_loaded = False
            self.stop_function.restore(self.restored_meta.get("stop function"))
        return self.restored

    @property
    def has_resumed(self) -> bool:
        """Whether the trial's code has claimed a checkpoint."""
        return self.restored is not None and not self.checkpoint_not_loaded

    def note_resumable(self, is_resumable: bool = True) -> None:
        """Tell the runner whether the trial can stop at a checkpoint and lose nothing."""
        is_resumable &= self.assignment.can_resume
        if is_resumable is not self.is_resumable:
            self.is_resumable = is_resumable
            self.send(ev.Resumable if is_resumable else ev.NotResumable)

    def start_over_if_unclaimed(self) -> None:
        """Reset the history to the early reports: code that has not claimed its checkpoint by now is starting over."""
        if self.checkpoint_not_loaded:
            self.checkpoint_not_loaded, self.restored = False, None
            self.iteration = self.saved_at = 0
            self.row, self.seconds = {}, 0.0
            self.storage.forget_parts()  # The old checkpoints are deleted, and their parts with them.
            self.send(ev.StartedOver)
            if self.function:
                self.function.record_early()

    def settle_early_reports(self) -> None:
        """Call it when the code ends. If that has reported and never claimed its checkpoint, it has started over."""
        with self.lock:
            if self.function and self.function.early:
                self.start_over_if_unclaimed()

    # Stopping.

    def at_step_limit(self, ahead: int = 0) -> bool:
        steps = self.orders.settings.steps
        return steps is not None and self.iteration + ahead >= steps

    def ask_stop_function(self, row: Metrics) -> None:
        """Call it once for each new row, and before that row's checkpoint, which then holds the answer."""
        if self.stop_function.function is not None:
            self.stop_function.ask(self._result(row, self.iteration + 1))

    def stop_reason(self, row: Metrics, iteration: int) -> tuple[Outcome, str] | None:
        rules = self.orders.settings.stop
        if rules and (rule := first_met(rules, self._result(row, iteration))):
            return Outcome.STOP_RULE, f"met the stop rule {rule}"
        return (Outcome.FINISHED, "the stop function ended it") if self.stop_function.has_stopped else None

    def _result(self, row: Metrics, iteration: int) -> Metrics:
        return results.combined(row, results.timed(iteration, self.seconds, self.step_seconds))

    def end_if_stopped(self) -> None:
        if self.iteration and (stop := self.stop_reason(self.row, self.iteration)):
            self.end(*stop)

    def end_if_at_limit(self) -> None:
        self.end_if_stopped()
        if self.at_step_limit():
            self.end(Outcome.STEP_LIMIT)

    def end(self, outcome: Outcome, reason: str = "") -> None:
        if outcome is not Outcome.YIELDED:
            self.settle_early_reports()
        self.ending = outcome, reason
        raise TrialEnded

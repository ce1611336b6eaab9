"""The reports of a loop that we follow, or of a `Trainable`. A step's reports merge into one row.

The set-up's reports go into the first row, and those after the loop into the last.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from tune_magic.checkpoints.snapshots import Packer, StepSnapshot
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome
from tune_magic.model.objectives import Vector
from tune_magic.model.trial import Metrics
from tune_magic.worker.trial import metrics
from tune_magic.worker.trial.combining import Combining, ReportedValues, overlaid

if TYPE_CHECKING:
    from tune_magic.worker.trial.session import Session

_SENT_SINGLY = 100
"""Each report after the loop sends the last row again, with all its values. Past this many, they go at intervals."""
_RESEND_EVERY = 0.25
_FREE_COPIES = 200
"""Past this many, copies of best steps may take half of a trial's time. Gradient descent improves at each tiny step."""


class _MergingReports:
    """Collects reports, and merges them into one row."""

    def __init__(self, session: "Session", combining: Combining, base_row: Metrics) -> None:
        self._session, self.combining = session, combining
        self._reported = ReportedValues()
        self._base_row = base_row
        """What `_reported` is merged into: the set-up's reports, or the loop's last row."""
        self._explained = False

    def _merged_row(self, previous: Metrics, base_suffix: str) -> Metrics:
        row = self._reported.row(self.combining, previous)
        if self._base_row:
            row = overlaid(self._base_row, row, base_suffix)
            metrics.check_width(row)
        return row

    def _explain_combining(self) -> None:
        if self.combining.chosen and not self._explained:
            self._explained = True
            self._session.send_notice("combined", self.combining.explain(), "info")


class StepReports(_MergingReports):
    """Takes the reports of the set-up and the steps, and checkpoints the steps. With no `pack` it saves nothing."""

    def __init__(self, session: "Session", pack: Packer | None = None) -> None:
        super().__init__(session, Combining(session.orders.settings.metric), {})
        self.pack = pack
        self._lowest_cost: Vector | None = None
        """The objective of this attempt's best step. An earlier attempt stored its own before its last checkpoint."""
        self.is_kept = False
        """Whether the code has kept this step's model as its best."""
        self._copies, self._copying_seconds = 0, 0.0
        self.defer_best: Callable[[int, Metrics], None] | None = None
        """If set, it gets each best step's iteration and row, and no copy is made. A booster holds its past rounds."""

    def report(self, row: Metrics) -> None:
        """Collect a report of the set-up or of a step. No row is sent until the step ends."""
        self._reported.add(row)
        metrics.check_width(self._reported.values)
        self._session.send_heartbeat()

    def end_set_up(self, is_repeated: bool) -> None:
        """Keep the set-up's reports for the next row, unless a resume has repeated them."""
        self._base_row = {} if is_repeated else self._base_row | self._reported.row(self.combining, {})
        self._reported = ReportedValues()

    def take_row(self, returned: Metrics) -> Metrics:
        """The row of the step that has just ended. What a `Trainable` `returned` overrules what it reported."""
        with self._session.lock:
            row = self._merged_row(self._session.row, "setup")
            self._reported, self._base_row = ReportedValues(), {}
            if returned:
                row = overlaid(row, returned, "reported")
                self.combining.chosen = {k: method for k, method in self.combining.chosen.items() if k not in returned}
            self._explain_combining()
            return row

    def finish_step(self, row: Metrics, last: bool, must_save: bool = False) -> None:
        """Record a step's row, with a checkpoint if one is due. Then end the trial, if it must stop or can yield."""
        session = self._session
        orders = session.orders
        with session.lock:
            session.time_step()
            session.ask_stop_function(row)
            stop = session.stop_reason(row, session.iteration + 1)
            if (last or stop) and not session.at_step_limit(ahead=1):
                orders.milestone = None  # The trial ends here, which the runner cannot know, so no decision is needed.
            if self.pack:
                self._record_and_save(row, must_save or last or bool(stop) or self._must_yield())
            else:
                session.record(row)
            session.await_decision()
            if stop:
                session.end(*stop)
            if not last and self._must_yield():
                self.save_last_step()
                if self._must_yield():  # Unless that checkpoint has shown that the trial would lose its work.
                    session.end(Outcome.YIELDED)

    def record_unsaved(self, row: Metrics) -> None:
        """Record the row of a step that an exception has cut short. No resume may begin there."""
        session = self._session
        with session.lock:
            session.time_step()
            session.record(row)
            session.await_decision()

    def _must_yield(self) -> bool:
        asked = self._session.orders.yielding
        return asked is not None and (asked.patience is not None or bool(self._session.is_resumable))

    def _record_and_save(self, row: Metrics, must_save: bool) -> None:
        session = self._session
        iteration, frequency = session.iteration + 1, session.orders.settings.checkpoint_freq
        cost, is_best = session.orders.settings.objectives.step_order(row), False
        if cost is not None and (self._lowest_cost is None or cost < self._lowest_cost):
            self._lowest_cost, is_best = cost, True
            if self.defer_best:
                self.defer_best(iteration, row)
        if session.orders.settings.by_kept_step:
            is_best, self.is_kept = self.is_kept, False
            if is_best:
                session.send(ev.Kept, iteration)
        if must_save or session.interval.due(iteration, frequency, is_outdone=cost is not None and not is_best):
            with session.interval.measuring():
                snapshot = self._take(iteration, row)
                if is_best:
                    session.checkpoints.drop_held()
                session.record(row, snapshot)
            return
        is_cheap = self._copies < _FREE_COPIES or self._copying_seconds < session.seconds / 2
        if (
            is_best
            and not self.defer_best
            and (session.orders.settings.by_best_step or (frequency is None and is_cheap))
        ):
            began = time.perf_counter()
            with suppress(MemoryError):  # Nobody asked for this copy. `load("best")` says that it is missing.
                session.checkpoints.hold(self._take(iteration, row, for_resume=False))
            self._copies, self._copying_seconds = self._copies + 1, self._copying_seconds + time.perf_counter() - began
        session.record(row)

    def save_last_step(self) -> None:
        """Checkpoint the step whose row was sent last, unless it has a checkpoint."""
        session = self._session
        if self.pack and session.saved_at < session.iteration:
            session.checkpoints.store(self._take(session.iteration, session.row))

    def _take(self, iteration: int, row: Metrics, for_resume: bool = True) -> StepSnapshot:
        session = self._session
        assert self.pack
        for_resume &= session.assignment.can_resume
        state = self.pack(for_resume)
        if for_resume:
            session.note_resumable(state.resumable)
        return session.checkpoints.take(state, iteration, row)

    def end_loop(self) -> "LastRowReports":
        """What takes the reports after the loop. If the loop had no step, the set-up's reports make the last row."""
        after = LastRowReports(self._session, self.combining, self._explained)
        self.end_set_up(is_repeated=False)
        if self._base_row:
            after.report(self._base_row)
        self._base_row = {}
        return after


class LastRowReports(_MergingReports):
    """Takes the reports after the loop."""

    def __init__(self, session: "Session", combining: Combining, explained: bool) -> None:
        super().__init__(session, combining, session.row)
        self._explained = explained
        self._count, self._sent, self._sent_at = 0, 0, 0.0

    @property
    def reported(self) -> Metrics:
        return self._reported.row(self.combining, {})

    def report(self, row: Metrics) -> None:
        self._reported.add(row)
        self._count += 1
        if self._count <= _SENT_SINGLY or time.monotonic() - self._sent_at > _RESEND_EVERY:
            self.send_last_row()

    def send_last_row(self) -> None:
        """Send the last row again, if a report has changed it."""
        session = self._session
        with session.lock:
            if self._sent < self._count:
                session.iteration, session.row = session.iteration or 1, self._merged_row({}, "loop")
                self._explain_combining()
                session.time_step()
                session.send(ev.Reported, session.iteration, session.row, False, None, session.seconds)
                self._sent, self._sent_at = self._count, time.monotonic()

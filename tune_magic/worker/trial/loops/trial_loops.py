"""Following a trial's loops: a row for each step, and checkpoints from which any of them can be resumed."""

import itertools
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tune_magic.checkpoints.errors import CannotResume
from tune_magic.checkpoints.resuming import chain
from tune_magic.checkpoints.resuming.chain import LoopPosition, LoopSnapshot, StoredSnapshot
from tune_magic.checkpoints.resuming.file_journal import FileJournal
from tune_magic.checkpoints.resuming.loop_files import LoopFiles
from tune_magic.checkpoints.resuming.loop_state import VariableSelection
from tune_magic.checkpoints.snapshots import PackedState
from tune_magic.checkpoints.variables import LoopVariables
from tune_magic.engine.events import Counted, Outcome
from tune_magic.model.spec import AUTO
from tune_magic.model.trial import Metrics
from tune_magic.program.loops.counting import Count
from tune_magic.program.loops.hooks import LoopHooks, RunningLoop, VariableHooks
from tune_magic.program.loops.plan import LoopPlan
from tune_magic.serialization.archive import Archive
from tune_magic.worker.trial.combining import Combining
from tune_magic.worker.trial.loops.metric_variable import MetricVariable
from tune_magic.worker.trial.session import Session
from tune_magic.worker.trial.step_reports import LastRowReports, StepReports

_OTHER_WAY = "its code did not come to the loop in which its checkpoint was made"
_BETWEEN_LOOPS = (
    "--steps {} ends each trial where it comes to a later step loop, so the code from there on does not run."
)
_STARTS_OVER = "After a pause or a crash, trials will go back to an early checkpoint or to step 0, as {}."
_NONE_KEPT = (
    "In some trials no step was better than the weights that the code began with. Their score and their load() are "
    "those of their last step."
)
_LONGEST_CHAIN = 100


@dataclass
class FollowedLoop:
    """What a trial keeps about one execution of a loop."""

    loop: RunningLoop
    variables: LoopVariables
    entry: int
    earlier: int
    """How many of the chain's snapshots come before its own."""
    runs_before: int
    """How many values the mean of the folds had when it was entered."""
    progress_at_entry: int
    progress_at_snapshot: int | None
    """None if it has made steps, and the chain has no snapshot of it."""


class TrialLoops(LoopHooks):
    def __init__(self, session: Session, plan: LoopPlan, version: int) -> None:
        super().__init__(plan)
        self.metric = MetricVariable(plan)
        self.others = [*map(MetricVariable, plan.get("others", ()))]
        self._variables = [self.metric, *self.others]
        self._session, self._version = session, version
        self._reports = StepReports(session, self._pack)
        self._followed: dict[RunningLoop, FollowedLoop] = {}
        self._newest: FollowedLoop | None = None
        """The loop whose variables checkpoints hold. After its end, it stays until another makes a pass."""
        self._chain: list[LoopSnapshot | None] = []
        """None stands for a snapshot that could not be taken."""
        self._to_restore: deque[StoredSnapshot] = deque()
        self._entries: Counter[int] = Counter()
        self._has_claimed = False
        self._also_read: list[str] = []
        self._is_set_up = True
        self._digests: Mapping[str, str] | None = None
        """Those of the variables when they were last packed."""
        self._packed: LoopSnapshot | None = None
        """The snapshot from that packing, until the code runs on."""
        self._outcome = Outcome.FINISHED
        self._passes = self._length = 0
        """The last loop's passes at the last step, and the trial's length as the runner was last told it."""

    def run(self, code: Callable[[], None]) -> Outcome:
        session = self._session
        session.reports = self._reports
        journal = FileJournal(session.home.with_name("journal"), self._version)
        self._files = LoopFiles({"trial": session.home}, journal, is_resumed=session.restored is not None)
        try:
            code()
        except SystemExit as request:
            if request.code:
                raise
        finally:
            self._files.is_in_step = False
            self._send_last_row()
        _raise_if_inexact()
        if self._to_restore:
            raise CannotResume(_OTHER_WAY)
        session.start_over_if_unclaimed()
        self._finish()
        return Outcome.STEP_LIMIT if self.is_cut_short else self._outcome

    def _finish(self) -> None:
        """Save what the code after the loops has changed, for `load`. A resume uses the last loop's checkpoint."""
        session = self._session
        after = self._report_to_last_row()
        others = {name: value for variable in self.others for name, value in variable.last_value().items()}
        changed = {n: value for n, value in others.items() if n not in after.reported and session.row.get(n) != value}
        if row := self._final_row(after.reported) | changed:
            after.report(row)
        after.send_last_row()
        if not self._newest or (self.plan["may_have_no_steps"] and not self.progress):
            return
        is_back_at_start = self.plan.get("keeps_start") and not (self.metric.kept or session.orders.settings.rank)
        if is_back_at_start:
            session.send_notice("none kept", _NONE_KEPT)
        is_overruled = self.plan["saves"] and session.orders.settings.rank
        if (is_back_at_start or is_overruled) and session.saved_at == session.iteration:
            return  # The code has gone back to other weights than those that give the score.
        planned = self._newest.loop.planned
        if not planned["ends_code"] or planned["role"] == "reporting":  # Its last passes may have been no steps.
            at_last_step, state = self._digests, self._pack(for_resume=False)
            if self._digests != at_last_step or session.saved_at < session.iteration:
                session.checkpoints.store(session.checkpoints.take(state, session.iteration, session.row))

    def _final_row(self, reported: Metrics) -> Metrics:
        """What to add to the last row. `reported` is what the code after the loops has added itself."""
        if not (self.progress and self.plan["reads_after_steps"]):
            return self.metric.row()
        return self.metric.number() if self.plan["reads_at_end"] else self.metric.final_row()

    @property
    def steps_done(self) -> int:
        return self._session.iteration

    @property
    def limit(self) -> int | None:
        return None if self._to_restore else self._session.orders.settings.steps

    def assigned(self, value: Any) -> Any:
        self.note_result()
        frame = sys._getframe(1) if self.plan["may_have_no_steps"] and not self.progress else None
        return self.metric.assigned(value, frame)

    def collected(self, items: Any, value: Any) -> Any:
        self.note_result()
        return self.metric.collected(items, value)

    def begin_terms(self) -> None:
        self.metric.begin_terms()

    def weighed(self, factor: Any, power: int) -> Any:
        return self.metric.weighed(factor, power)

    def add_term(self, value: Any) -> None:
        self.metric.add_term(value)

    def note_save(self) -> None:
        if self._session.orders.settings.rank is None:
            for variable in self._variables:
                variable.note_save()

    def note_record(self) -> None:
        self._reports.is_kept = True

    def other(self, number: int) -> VariableHooks:
        return self.others[number]

    def other_values(self) -> Metrics:
        return {name: value for variable in self.others for name, value in variable.number().items()}

    def note_reset(self) -> None:
        self.metric.note_reset()

    # A loop's start.

    def stop_at_limit(self) -> None:
        self._send_last_row()
        self._session.send_notice("ended between loops", _BETWEEN_LOOPS.format(self._session.iteration), "info")
        self._session.end(Outcome.STEP_LIMIT)

    def start(self, loop: RunningLoop) -> None:
        session, options = self._session, loop.options
        with self._between_passes():
            position, entry = self._upcoming(loop), self._entries[loop.number]
            self._entries[loop.number] += 1
            for variable in self._variables if loop.planned["averaged"] == "runs" else ():
                variable.keep({})
            if self._is_set_up and (position or loop.planned["role"] != "outer"):
                self._is_set_up = False
                self._files.end_set_up()
            if loop.parent and (outer := self._followed[loop.parent]).progress_at_snapshot is None:
                self._replace_from(outer, None)
            choice = VariableSelection(options.keep, options.ignore, self._also_read, self.plan["ignored"])
            variables = LoopVariables(session.namespace, loop, choice, self._version, self._files, session.send_notice)
            followed = FollowedLoop(
                loop, variables, entry, len(self._chain), self.metric.fold_count, self.progress, self.progress
            )
            self._followed[loop], self._newest = followed, self._newest or followed
            self._report_to_steps()
            if loop.planned["role"] != "outer":
                self._reports.combining = Combining(session.orders.settings.metric, options.combine)
            self._reports.end_set_up(is_repeated=bool(self._to_restore))
            self._resume(followed, position)

    def _upcoming(self, loop: RunningLoop) -> LoopPosition | None:
        """Where a loop that is being entered had got to, if the checkpoint's next snapshot is its own."""
        session = self._session
        if not self._has_claimed:
            self._has_claimed = True
            self._also_read = [n for n in session.stop_function.hand_over_globals() if n in session.namespace]
            session.note_resumable()
            if stored := session.claim("variables"):
                self._to_restore.extend(chain.stored_in(stored.meta, session.iteration))
            session.start_over_if_unclaimed()
        position = self._to_restore[0].position if self._to_restore else None
        is_own = position and (position["loop"], position["entry"]) == (self._name(loop), self._entries[loop.number])
        return position if is_own else None

    def _resume(self, followed: FollowedLoop, position: LoopPosition | None) -> None:
        if position:
            self._restore(followed)

    def _restore(self, followed: FollowedLoop) -> None:
        session, loop = self._session, followed.loop
        snapshot, position = self._to_restore[0], self._to_restore.popleft().position
        assert isinstance(session.restored, Archive)
        is_saved = snapshot.meta and f"#{len(loop.with_outer()) - 1}" in snapshot.meta["digests"]
        fields = position.get("count")
        then = fields and Count(fields[0], fields[1], fields[2], tuple(fields[3]))
        if then and loop.count and then != loop.count and followed.variables.has_same_inputs(snapshot):
            # The set-up has worked out another count, as from a checkpoint file of the user's own.
            numbers = itertools.islice(itertools.count(), position["passes"], then.length)
            loop.count, loop.iterator = then, map(then.item, numbers)
        elif then and loop.count and then._replace(length=None) != loop.count._replace(length=None):
            raise CannotResume("its loop now starts at another number")
        elif loop.iterator is not None and (loop.count or not (is_saved or position["ending"])):
            deque(itertools.islice(loop.iterator, position["passes"]), maxlen=0)
        if position["ending"] == "raise":
            loop.result = SystemExit()  # Format 1 stores no exception, and knows only this one.
        followed.variables.restore(session.restored, snapshot, self._to_restore)
        loop.passes = loop.passes_at_last_step = position["passes"]
        loop.ending = position["ending"]
        self.metric.restore(position["metric"])
        for variable, saved in zip(self.others, position["metric"].get("others", ()), strict=False):
            variable.restore(saved)
        self.progress += 1
        self._newest, followed.progress_at_snapshot = followed, None
        if loop.planned["has_inner"] and not loop.ending:
            self._replace_from(followed, followed.variables.snapshot(self._position(followed)))
        if not self._to_restore:
            session.end_if_stopped()

    # Between its passes.

    def begin_pass(self, loop: RunningLoop) -> None:
        self._newest, self._packed = self._followed[loop], None
        if not self.progress and len(loop.with_outer()) == 1:
            self.metric.is_fresh = False  # A starting value, such as `loss = inf`, is no step's score.

    def end_pass(self, loop: RunningLoop, is_step: bool) -> None:
        followed = self._followed[loop]
        self._note_fold(loop)
        if self.progress == followed.progress_at_snapshot or (not is_step and not loop.planned["has_inner"]):
            return
        with self._between_passes():
            self._report_to_steps()
            if is_step:
                is_counted_out = loop.count is not None and loop.passes == loop.count.length
                goes_past = loop.may_lengthen and self.limit is not None
                self._finish_step(followed, ends_loop=is_counted_out and not goes_past)
            if loop.planned["has_inner"] and not self.is_cut_short:
                self._replace_from(followed, self._snapshot(followed))
            else:
                followed.progress_at_snapshot = None

    def _note_fold(self, loop: RunningLoop) -> None:
        if loop.planned["averaged"] == "passes" and self.progress > loop.progress_before_pass:
            for variable in self._variables:
                variable.note_fold()

    def _finish_step(self, followed: FollowedLoop, ends_loop: bool) -> None:
        session = self._session
        self._newest = followed
        last = (ends_loop and followed.loop.planned["is_final"]) or session.at_step_limit(ahead=1)
        self._tell_length(followed.loop)
        self._reports.finish_step(self._take_row(followed.loop), last, must_save=ends_loop)
        is_first = self.progress - followed.progress_at_entry == 1 and session.iteration > session.saved_at
        if is_first and session.orders.settings.checkpoint_freq is not None and session.assignment.can_resume:
            # Nothing is stored. The user need not wait for a rare checkpoint to be warned.
            session.note_resumable(self._pack(for_resume=True).resumable)

    def _tell_length(self, loop: RunningLoop) -> None:
        """A budget needs to know how many steps the trial will make. Call it before the step's row is sent."""
        settings, count = self._session.orders.settings, loop.count and loop.count.length
        is_whole = loop.planned["is_final"] and not loop.parent and not (loop.may_lengthen and settings.steps)
        if count and is_whole and (settings.step_budget or settings.search == AUTO):
            passes_per_step, self._passes = max(1, loop.passes - (self._passes or loop.passes - 1)), loop.passes
            length = self._session.iteration + 1 + max(0, count - loop.passes) // passes_per_step
            if length != self._length:
                self._length = length
                self._session.send(Counted, length)

    def _take_row(self, loop: RunningLoop) -> Metrics:
        if self._to_restore:
            raise CannotResume(_OTHER_WAY)
        if not self.plan["reads_after_steps"]:
            return self.other_values() | self._reports.take_row({})
        metric = self.metric
        read, reported = metric.row(), self._reports.take_row({})
        self._session.repeats_score = bool(read.keys() - reported.keys()) and not (metric.is_fresh or metric.is_record)
        metric.is_fresh = False
        row = read | self.other_values() | reported
        self._keep_if_best(row)
        return row

    def _keep_if_best(self, row: Metrics) -> None:
        """With `--rank best`, each fold gives its best step to the mean."""
        settings = self._session.orders.settings
        if settings.rank == "best" and not settings.by_best_step:
            kept = {name: value for variable in self._variables for name, value in variable.kept.items()}
            now, best = settings.objectives.step_order(row), settings.objectives.step_order(kept)
            for variable in self._variables if now is not None and (best is None or now < best) else ():
                variable.keep(row)

    # Its end.

    def end(self, loop: RunningLoop, is_step: bool) -> None:
        session, followed = self._session, self._followed.pop(loop)
        has_exited = isinstance(loop.result, SystemExit) and not loop.result.code
        has_failed = loop.ending == "raise" and not has_exited
        if session.ending or not session.is_own_process or (has_failed and not isinstance(loop.result, Exception)):
            return
        if loop.planned["averaged"] == "runs" and loop.planned["role"] != "fit":
            for variable in self._variables:
                variable.note_run(followed.runs_before)
        if loop.is_in_pass and not has_failed:
            self._note_fold(loop)
        if has_failed:
            self._end_by_error(followed, is_step)
            return
        if loop.ending == "exhausted" and (loop.count or loop.may_lengthen or self.is_cut_short):
            loop.ending = None  # A resume asks again, as the count or the limit may have been raised.
            try:
                self._end(followed, is_step)
            finally:
                loop.ending = "exhausted"
        else:
            self._end(followed, is_step)
        if loop.ending == "exhausted" and loop.planned["is_final"] and not self.is_cut_short:
            self._note_own_count(loop)

    def _end(self, followed: FollowedLoop, is_step: bool) -> None:
        session, loop = self._session, followed.loop
        if self.progress == followed.progress_at_entry:
            return
        with self._between_passes():
            if loop.count is None or loop.ending:
                self._packed = None  # Finding its end has run code.
            if is_step:
                self._report_to_steps()
                self._finish_step(followed, ends_loop=True)
            elif session.saved_at < session.iteration and followed is self._newest:
                self._reports.save_last_step()
            is_needed = not self.is_cut_short and (self._packed or not loop.planned["is_final"])
            self._replace_from(followed, self._snapshot(followed) if is_needed else None)
            followed.variables.note_end()
            if self._to_restore:
                return
            asked = session.orders.yielding
            if asked and asked.patience != 0 and session.is_resumable and not loop.planned["ends_code"]:
                session.end(Outcome.YIELDED)
            self._report_to_last_row()

    def _end_by_error(self, followed: FollowedLoop, is_step: bool) -> None:
        """No checkpoint is stored here. If the error is caught, those of later steps hold this snapshot."""
        planned = followed.loop.planned
        with self._between_passes():
            if (
                is_step
                and followed.loop.has_result_of_pass
                and (planned["is_guarded"] or planned["role"] == "reporting")
            ):
                self._report_to_steps()
                self._reports.record_unsaved(self._take_row(followed.loop))
            if planned["is_guarded"] and self.progress > followed.progress_at_entry:
                self._packed = None
                self._replace_from(followed, None if planned["is_final"] else self._snapshot(followed))
                followed.variables.note_end()
                if not self._to_restore:
                    self._report_to_last_row()
            elif self.progress > followed.progress_at_entry:
                self._replace_from(followed, None)

    def _note_own_count(self, loop: RunningLoop) -> None:
        session = self._session
        if loop.may_lengthen and not loop.is_lengthened:
            self._outcome = Outcome.OWN_COUNT
        elif self.limit is not None and self.limit > session.iteration:
            advice = " Write tune.steps() to use that." * (loop.planned["role"] == "explicit" and bool(loop.count))
            text = f"The loop ends at its own count of {session.iteration}, before --steps {self.limit}.{advice}"
            session.send_notice("own count", text, "info")

    # Snapshots and rows.

    def _name(self, loop: RunningLoop) -> list[int]:
        return [loop.number, len(self.plan["loops"])]

    def _position(self, followed: FollowedLoop) -> LoopPosition:
        loop = followed.loop
        return LoopPosition(
            loop=self._name(loop),
            entry=followed.entry,
            passes=loop.passes,
            ending=loop.ending,
            metric=self.metric.saved() | ({"others": [each.saved() for each in self.others]} if self.others else {}),
            count=loop.count,
        )

    def _snapshot(self, followed: FollowedLoop) -> LoopSnapshot | None:
        if not self._session.assignment.can_resume or not self._can_follow(followed):
            return None
        position, packed = self._position(followed), self._packed
        return packed if packed and packed.position == position else followed.variables.snapshot(position)

    def _can_follow(self, followed: FollowedLoop) -> bool:
        """Whether a resume could find its way to this loop. If not, the user is told."""
        why = "several tasks run step loops at once" * self.has_rival
        if followed.earlier > _LONGEST_CHAIN:
            why = f"a library or a comprehension has run a step loop over {_LONGEST_CHAIN} times"
        if why:
            self._session.send_notice("cannot follow", _STARTS_OVER.format(why))
        return not why

    def _replace_from(self, followed: FollowedLoop, snapshot: LoopSnapshot | None) -> None:
        """Put a loop's snapshot in the chain, in place of its older one and those of the loops inside it."""
        self._chain[followed.earlier :] = [snapshot and snapshot.detached(self._session.storage.stored_parts)]
        self._entries.clear()
        self._packed, followed.progress_at_snapshot = None, self.progress

    def _pack(self, for_resume: bool) -> PackedState:
        followed, stored_parts = self._newest, self._session.storage.stored_parts
        assert followed
        self._chain[:] = [snapshot and snapshot.detached(stored_parts) for snapshot in self._chain]  # To free memory.
        earlier = [snapshot for snapshot in self._chain[: followed.earlier] if snapshot]
        is_complete = self._can_follow(followed) and len(earlier) == followed.earlier
        packed = followed.variables.pack(self._position(followed) if for_resume and is_complete else None, earlier)
        self._digests, self._packed = packed.digests, packed.snapshot
        return PackedState("variables", packed.packed, packed.snapshot is not None)

    @contextmanager
    def _between_passes(self) -> Iterator[None]:
        """The files that checkpoints write are not the loop's."""
        self._files.is_in_step = False
        _raise_if_inexact()
        try:
            yield
        finally:
            self._files.is_in_step = not self._is_set_up

    def _report_to_steps(self) -> None:
        self._send_last_row()
        self._session.reports = self._reports

    def _report_to_last_row(self) -> LastRowReports:
        session = self._session
        with session.lock:
            if not isinstance(session.reports, LastRowReports):
                session.reports = self._reports.end_loop()
            return session.reports

    def _send_last_row(self) -> None:
        if isinstance(self._session.reports, LastRowReports):
            self._session.reports.send_last_row()


def _raise_if_inexact() -> None:
    if CannotResume.latest:
        raise CannotResume.latest

"""Simulated workers, which speak `worker/protocol.py`, and their trials.

A trial derives each step's score from its params and the score before, which a checkpoint carries. So a trial that
resumes from the wrong place, or skips or repeats a step, gives wrong numbers.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from tests.simulation.invariants import require
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome, OutOfMemory
from tune_magic.engine.instructions import ChangeSettings, Instruction, Proceed, Yield
from tune_magic.model import results
from tune_magic.model.digests import digest, digest_text
from tune_magic.model.settings.resources import Request
from tune_magic.model.spaces.space import Params, identity
from tune_magic.model.spec import Spec
from tune_magic.model.trial import CheckpointRecord
from tune_magic.runner.dispatch.allocation import Footprint
from tune_magic.runner.dispatch.interfaces import DeathCause, WorkerAddress, WorkerDeath
from tune_magic.store import files
from tune_magic.store.layout import checkpoint_path, staged_name
from tune_magic.worker.protocol import (
    Assignment,
    BatchReturned,
    CancelBatch,
    Message,
    NextInBatch,
    Order,
    Output,
    RunContext,
    TrialBatch,
)

if TYPE_CHECKING:
    from tests.simulation.cluster import SimulatedExecutor

METRIC = "score"
_BATCH_SECONDS = 0.25


def next_score(spec: Spec, params: Params, score: int) -> int:
    """The program's digest, read as a number, stands for its code. No two such numbers ever give the same score."""
    code = int(spec.program.archive, 16)
    return (score * 31 + code + int(digest_text(identity(params))[:4], 16)) % 1009 + 1009 * code


class SimulatedWorker:
    """A `WorkerConnection`, and the worker at its far end."""

    def __init__(
        self,
        cluster: "SimulatedExecutor",
        request: Request,
        avoid: frozenset[str],
        on_ready: Callable[[WorkerAddress], None],
        on_death: Callable[[WorkerDeath], None],
    ) -> None:
        self.cluster, self.request, self.avoid = cluster, request, avoid
        self._on_ready, self._on_death = on_ready, on_death
        self.node = ""
        self.attempt: SimulatedAttempt | None = None
        self.batch: deque[Assignment] = deque()
        self.is_connected = True
        self._has_lost_its_node = self._has_ended = False
        self._context: RunContext | None = None
        self._outbox: list[Message] = []
        self._poller: Callable[[list[Message]], None] | None = None

    def _call_back(self, delay: float, callback: Callable[[], None]) -> None:
        self.cluster.call_later(delay, lambda: None if self._has_ended else callback())

    def start_on(self, node: str) -> None:
        self.node = node
        address = WorkerAddress(node, f"node {node}", "simulated", 0)
        self._call_back(0.05, lambda: self._on_ready(address) if self.is_connected else None)

    def send(self, orders: list[Order]) -> None:
        for order in orders if self.is_connected else ():
            match order:
                case RunContext():
                    self._context = order
                case Assignment():
                    require(self.attempt is None, "a worker runs one attempt at a time")
                    self._begin(order)
                case TrialBatch():
                    batch = self.batch = deque(order.assignments)
                    self.cluster.after(_BATCH_SECONDS, lambda batch=batch: self._return(batch))  # type: ignore[misc]
                case CancelBatch():
                    self._return(self.batch)
                case Instruction() if self.attempt and order.lease == self.attempt.assignment.lease:
                    self.attempt.obey(order)

    def _begin(self, assignment: Assignment) -> "SimulatedAttempt":
        assert self._context
        attempt = self.attempt = SimulatedAttempt(self, self._context, assignment)
        self.cluster.after(0, attempt.restore)
        return attempt

    def _return(self, batch: deque[Assignment]) -> None:
        if batch:
            batch.clear()
            self.put(BatchReturned())

    def finish(self, ended: ev.Ended) -> None:
        self.attempt = None
        if self.batch and ended.outcome is Outcome.STEP_LIMIT:
            self.put(NextInBatch(ended))
            self._begin(self.batch.popleft()).came_in_batch = True
        else:
            self._return(self.batch)
            self.put(ended)

    def put(self, message: Message) -> None:
        self._outbox.append(message)
        self._answer_poll()

    def poll(self, then: Callable[[list[Message]], None]) -> None:
        require(self._poller is None, "a worker is polled once at a time")
        self._poller = then
        self._answer_poll()

    def _answer_poll(self) -> None:
        """Messages leave the outbox after a delay, so those of a worker that dies meanwhile are lost."""
        if not (self._outbox and (then := self._poller)):
            return

        def answer() -> None:
            if self.is_connected:
                messages, self._outbox = self._outbox, []
                then(messages)

        self._poller = None
        self._call_back(self.cluster.latency(), answer)

    def footprint(self) -> Footprint | None:
        return [(self.node, self.request.required_resources)]

    def end(self, then: Callable[[bytes | None], None]) -> None:
        self._has_ended = True
        self.disconnect(runs_on=False)
        self.cluster.call_later(self.cluster.latency(), lambda: then(None if self._has_lost_its_node else b""))

    def release(self) -> None:
        self.cluster.remove(self)

    def die(self, cause: DeathCause, runs_on: bool = False) -> None:
        self._has_lost_its_node |= cause is DeathCause.NODE_LOST
        self.disconnect(runs_on)
        self._call_back(self.cluster.latency(), lambda: self._on_death(WorkerDeath(cause, "simulated")))

    def disconnect(self, runs_on: bool) -> None:
        """Lose touch with the runner. A trial that `runs_on` all the same still writes checkpoints."""
        if self.attempt and self.is_connected:
            self.attempt.is_over = not runs_on
        self.is_connected = False
        self.batch.clear()
        self.release()


class SimulatedAttempt:
    def __init__(self, worker: SimulatedWorker, context: RunContext, assignment: Assignment) -> None:
        self.worker, self.node, self.context, self.assignment = worker, worker.node, context, assignment
        self.who = assignment.trial, assignment.lease
        self.had_company = self.came_in_batch = self.is_over = False
        self.extra_seconds = 0.0
        """What each of its further steps takes beyond the usual."""
        self._cluster, self._settings, self._milestone = worker.cluster, context.spec.settings, assignment.milestone
        self._iteration = self._saved_at = self._score = 0
        self._yielding: Yield | None = None
        self._at_milestone = False
        self._is_resumable = assignment.can_resume
        self._lowest_cost = math.inf
        self._held: tuple[int, int] | None = None
        """The iteration and the score of its best step, until that is saved."""

    def restore(self) -> None:
        if self.is_over:
            return
        self._cluster.note_company(self)
        if saved := self.assignment.checkpoint:
            try:
                path = files.verify(self.context.folder.inside(saved.path), saved.files[""][1])
            except files.Damaged as damage:
                self.end(Outcome.BAD_CHECKPOINT, str(damage))
                return
            require(saved.resumable, "no trial resumes from a checkpoint that is only for loading")
            if self.assignment.trial in self._cluster.unrestorable:
                self.end(Outcome.CANNOT_RESUME, "its state differs")
                return
            self._iteration = self._saved_at = saved.iteration
            self._score = int(path.read_text())
        self.worker.put((ev.Resumable if self._is_resumable else ev.NotResumable)(*self.who))
        if self._cluster.random.random() < 0.1:
            self.worker.put(Output(b"training\n"))
        self._go_on()

    def obey(self, instruction: Instruction) -> None:
        match instruction:
            case Yield() if self._yielding is None or self._yielding.patience != 0:
                self._yielding = instruction
            case ChangeSettings():
                self._settings = instruction.settings
            case Proceed() if self._at_milestone:
                self._milestone, self._at_milestone = instruction.milestone, False
                self._cluster.after(0.01, self._go_on)

    def _go_on(self) -> None:
        if self.is_over:
            return
        if self._must_yield() and self._saved_at < self._iteration:
            self.worker.put(ev.Checkpointed(*self.who, self._save()))
        if self._is_at_limit():
            self.end(Outcome.STEP_LIMIT)
        elif self._must_yield():
            self.end(Outcome.YIELDED)
        else:
            seconds = self._cluster.random.uniform(*self._cluster.step_seconds)
            self._cluster.after(seconds + self.extra_seconds, self._step)

    def _must_yield(self) -> bool:
        if not self._yielding or self._is_at_limit() or (self._yielding.patience is None and not self._is_resumable):
            return False
        return self._cluster.saves_on_request or self._yielding.patience == 0 or self._saved_at == self._iteration

    def _is_at_limit(self) -> bool:
        return self._iteration >= (self._settings.steps or 1)

    def _step(self) -> None:
        if self.is_over:
            return
        is_connected = self.worker.is_connected
        self._iteration += 1
        # The score of a trial that was cut off is wrong, so that it shows if its checkpoint is ever stored.
        self._score = next_score(self.context.spec, self.assignment.params, self._score) if is_connected else -1
        is_due = self._iteration % (self._settings.checkpoint_freq or 1) == 0 or self._is_at_limit()
        found = self._settings.objectives.cost({METRIC: self._score})
        if self._cluster.saves_on_request and found is not None and found < self._lowest_cost:
            self._lowest_cost, self._held = found, (self._iteration, self._score)
        saved = self._save() if is_due and self.context.staging.is_dir() else None
        row = {METRIC: self._score}
        is_judged = self._milestone is not None and self._iteration >= self._milestone
        self._at_milestone = is_connected and is_judged and results.has_score(row, self._settings.metric)
        self.worker.put(ev.Reported(*self.who, self._iteration, row, self._at_milestone, saved))
        if not self._at_milestone:
            self._go_on()

    def _save(self) -> CheckpointRecord:
        self._held = None if self._held and self._held[0] == self._iteration else self._held
        self._save_held()
        is_exact = self._iteration not in self._cluster.inexact_steps.get(self.assignment.trial, ())
        if self._is_resumable != (is_exact and self.assignment.can_resume):
            self._is_resumable = not self._is_resumable
            self.worker.put((ev.Resumable if self._is_resumable else ev.NotResumable)(*self.who))
        self._saved_at = self._iteration
        return self._stage(self._iteration, self._score, self._is_resumable)

    def _save_held(self) -> None:
        if self._held:
            self.worker.put(ev.Checkpointed(*self.who, self._stage(*self._held, resumable=False)))
            self._held = None

    def _stage(self, iteration: int, score: int, resumable: bool) -> CheckpointRecord:
        context, data = self.context, str(score).encode()
        path = checkpoint_path(context.run, self.assignment.trial, iteration)
        if context.staging.is_dir():
            (context.staging / staged_name(path)).mkdir()
            (context.staging / staged_name(path) / "checkpoint").write_bytes(data)
        listing = {"": (len(data), digest([data]))}
        return CheckpointRecord(iteration, path, "object", listing, resumable=resumable, row={METRIC: score})

    def end(self, outcome: Outcome, reason: str = "", out_of_memory: OutOfMemory | None = None) -> None:
        if outcome is Outcome.RAISED and not self.is_over:
            self._save_held()
        self.is_over = True
        self.worker.finish(ev.Ended(*self.who, outcome, reason, reason or None, out_of_memory))

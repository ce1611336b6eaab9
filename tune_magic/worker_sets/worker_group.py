"""The remote workers of one set: starting them, handing out calls, and dealing with those that fail.

The group has no thread of its own. It advances only when the trial calls it, so `on_recreate` sees the trial between
calls.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray

from tune_magic.checkpoints import contents
from tune_magic.model.digests import seed_from
from tune_magic.model.errors import WorkerError
from tune_magic.model.settings.quantities import show_duration
from tune_magic.model.settings.resources import Request
from tune_magic.worker.trial.bundles import BundleAllocator
from tune_magic.worker_sets import payloads
from tune_magic.worker_sets.member import CallResult, TrialEnvironment, WorkerContext
from tune_magic.worker_sets.restarts import RestartRate
from tune_magic.worker_sets.settings import WorkerSetSettings
from tune_magic.worker_sets.worker_slot import NODE_LOST, Phase, Unreachable, WorkerFailed, WorkerSlot

_LONGEST_WAIT = 0.1


@dataclass(eq=False)
class WorkerCall:
    """One call on one worker."""

    index: int
    function: bytes
    state: bytes | None
    trial_definitions: frozenset[str]
    reply: CallResult | None = None
    is_over: bool = False
    """A call that is over and has no reply was lost with its worker."""


class WorkerGroup:
    def __init__(
        self, allocator: BundleAllocator, ordinal: int, factory: Callable[..., Any], settings: WorkerSetSettings
    ) -> None:
        self._allocator, self._ordinal, self._settings = allocator, ordinal, settings
        self._factory = payloads.dumps("factory", factory)
        self.slots = {
            index: WorkerSlot(index, bundle_index, bundle, RestartRate(settings.max_restarts, settings.restart_window))
            for index, (bundle_index, bundle) in enumerate(allocator.reserve(settings.num_workers).items(), start=1)
        }
        self._queues: dict[int, list[WorkerCall]] = {index: [] for index in self.slots}
        self._fatal: WorkerError | None = None
        self._has_started = False

    def wait_until_started(self) -> None:
        """Wait until each worker has started or failed once. Those that failed are replaced in the background."""
        self.wait(lambda: all(s.restarts or s.phase in (Phase.READY, Phase.GIVEN_UP) for s in self.slots.values()))
        self._has_started = True
        if self.slots:
            self._report_health("the workers started")

    def healthy(self) -> list[int]:
        return [index for index, slot in self.slots.items() if slot.phase is Phase.READY]

    def is_busy(self, index: int) -> bool:
        return bool(self._queues[index])

    def wait_for_any(self, indices: Collection[int]) -> list[int]:
        """The healthy workers among `indices`. It waits for a replacement only if none is healthy."""
        slots = [self.slots[index] for index in indices]
        self.wait(lambda: any(s.phase is Phase.READY for s in slots) or all(s.phase is Phase.GIVEN_UP for s in slots))
        return [slot.index for slot in slots if slot.phase is Phase.READY]

    def submit(self, indices: list[int], function: Callable[..., Any], on_recreate: Any) -> list[WorkerCall]:
        payload, known = payloads.dumps("fn", function), frozenset(self._definitions())
        needs_state = on_recreate and any(self.slots[index].needs_state for index in indices)
        state = payloads.dumps("on_recreate", on_recreate) if needs_state else None
        submitted = []
        for index in indices:
            slot = self.slots[index]
            submitted.append(WorkerCall(index, payload, state if slot.needs_state else None, known))
            slot.needs_state = False
            self._queues[index].append(submitted[-1])
            self._dispatch(slot)
        return submitted

    def result_of(self, call: WorkerCall) -> Any:
        """The call's result. Raises what the call raised, with the worker's traceback as a note."""
        reply = call.reply
        assert reply
        if reply.error is None:
            assert reply.value is not None
            return payloads.loads(reply.value, self._definitions())
        error: Any = None
        with suppress(Exception):
            error = reply.value and payloads.loads(reply.value, self._definitions())
        if not isinstance(error, Exception):
            error = WorkerError("A call raised an exception that cannot be passed on.")
        error.add_note(f"Raised in worker {call.index}. {reply.error}")
        raise error

    def _definitions(self) -> Mapping[str, Any]:
        return contents.definitions_in(self._allocator.session.namespace)

    def wait(self, until: Callable[[], bool], timeout: float | None = None) -> None:
        """Keep the workers going until the condition holds, or the timeout has passed."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._advance(0)
        while not until() and (left := deadline - time.monotonic()) > 0:
            self._advance(min(left, _LONGEST_WAIT))

    def _advance(self, timeout: float) -> None:
        if self._fatal:
            raise self._fatal
        for slot in self.slots.values():
            if slot.phase is Phase.BACKING_OFF and slot.start_at <= time.monotonic():
                slot.start()
        refs = [ref for slot in self.slots.values() for ref in slot.refs()]
        if refs and timeout:
            ray.wait(refs, timeout=timeout)
        elif timeout:
            time.sleep(timeout)
        ready = set(ray.wait(refs, num_returns=len(refs), timeout=0)[0]) if refs else set()
        for slot in self.slots.values():
            try:
                answer = slot.collect(ready, self._settings.probe_timeout, self._settings.call_timeout)
                if answer is not None:
                    self._answered(slot, answer)
            except Unreachable:
                self._drop_calls(slot)
                slot.mark_unreachable()
            except WorkerFailed as failure:
                if slot.phase is Phase.PLACING and failure.cause == NODE_LOST:
                    slot.start()  # The actor never ran, so this does not count as a restart.
                else:
                    self._failed(slot, failure)

    def _answered(self, slot: WorkerSlot, answer: Any) -> None:
        if slot.phase is Phase.UNREACHABLE:
            raise WorkerFailed("its connection broke in the middle of a call")
        if slot.phase is Phase.PLACING:
            (slot.node, slot.pid), slot.phase = answer, Phase.BUILDING
            context = WorkerContext(slot.index, len(self.slots), recreated_worker=slot.restarts > 0)
            slot.send("build", self._environment(), Request([slot.bundle]), self._seed(slot), self._factory, context)
            return
        slot.write(answer.output)
        if answer.in_set_up:
            who = "its factory" if slot.phase is Phase.BUILDING else "on_recreate"
            summary = answer.error.partition("\n\n")[0].splitlines()
            raise WorkerFailed(f"{who} raised {summary[min(1, len(summary) - 1)][:200]}", answer.error)
        if slot.phase is Phase.BUILDING:
            slot.phase = Phase.READY
            slot.needs_state |= slot.restarts > 0
            if self._has_started:
                self._report_health(f"worker {slot.index} is back")
            return
        call = self._queues[slot.index].pop(0)
        call.reply, call.is_over = answer, True
        slot.rate.worked()
        self._dispatch(slot)

    def _dispatch(self, slot: WorkerSlot) -> None:
        if slot.call is None and (queue := self._queues[slot.index]):
            slot.send("work", queue[0].state, queue[0].function, queue[0].trial_definitions)

    def _drop_calls(self, slot: WorkerSlot) -> None:
        for call in self._queues[slot.index]:
            call.is_over = True
        self._queues[slot.index] = []

    def _failed(self, slot: WorkerSlot, failure: WorkerFailed) -> None:
        settings, name = self._settings, f"worker {slot.index}"
        self._drop_calls(slot)
        why = f"{failure.cause}.\n{failure.detail}".rstrip()
        delay = slot.rate.delay_after(time.monotonic(), why, failure.cause == NODE_LOST) if settings.recreate else None
        slot.stop(Phase.GIVEN_UP if delay is None else Phase.BACKING_OFF)
        if delay is not None:
            slot.start_at, slot.restarts = time.monotonic() + delay, slot.restarts + 1
            self._report_health(f"{name} was restarted: {failure.cause}", restarted=True)
            if not delay:
                slot.start()  # At once, since the trial may not call again for a while.
            return
        self._report_health(f"{name} was given up: {failure.cause}")
        if settings.recreate:
            how = f"within {show_duration(settings.restart_window)}" if slot.rate.too_fast else "in a row"
            times = f"{settings.max_restarts + 1} times {how}"
            self._fatal = WorkerError(f"Worker {slot.index} failed {times}. The first time, {slot.rate.original}")
        elif not settings.ignore:
            self._fatal = WorkerError(f"Worker {slot.index} failed: {why}")
        elif all(other.phase is Phase.GIVEN_UP for other in self.slots.values()):
            self._fatal = WorkerError(f"No worker is left: all {len(self.slots)} have failed. The last, because {why}")
        if self._fatal:
            raise self._fatal from None

    def _report_health(self, change: str, restarted: bool = False) -> None:
        self._allocator.report_health(self, len(self.healthy()), len(self.slots), change, restarted)

    def _seed(self, slot: WorkerSlot) -> int:
        """A seed that differs for each worker, and after each restart or resume, so that no episode is played twice."""
        session = self._allocator.session
        resumed_at = session.assignment.checkpoint.iteration if session.assignment.checkpoint else 0
        settings, replicate = session.orders.settings, session.assignment.replicate
        trial = replicate.seed(settings) if replicate else 0 if settings.repeats > 1 else session.assignment.trial
        who = settings.seed, trial, resumed_at, self._ordinal, slot.index
        return seed_from(repr((*who, slot.restarts)))

    def _environment(self) -> TrialEnvironment:
        run_env = self._allocator.run_env
        context, program = run_env.context, run_env.program
        paths, modules = context.spec.program.paths, program.manifest["modules"]
        return TrialEnvironment(
            context.environment, context.host, context.cwd, paths, modules, program.sources, run_env.places()
        )

    def close(self) -> None:
        for slot in self.slots.values():
            slot.stop(Phase.GIVEN_UP)
        self._allocator.release(self, [slot.bundle_index for slot in self.slots.values()])

"""The remote workers of one set: starting them, handing out calls, and dealing with those that fail.

It has no thread of its own. It moves whenever the trial calls it, so `on_recreate` sees the trial between calls.
"""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray

from tune_magic.core.digests import seed_from
from tune_magic.core.errors import WorkerError
from tune_magic.core.quantities import show_duration
from tune_magic.core.resources import Request
from tune_magic.worker import contents
from tune_magic.worker.sets import parcels
from tune_magic.worker.sets.berth import Berth
from tune_magic.worker.sets.member import Reply, Surroundings, WorkerContext
from tune_magic.worker.sets.policy import Policy
from tune_magic.worker.sets.restarts import RestartRate
from tune_magic.worker.sets.seat import NODE_LOST, Failed, OutOfReach, Phase, Seat

_LONGEST_WAIT = 0.1


@dataclass(eq=False)
class Work:
    """One call on one worker."""

    index: int
    function: bytes
    state: bytes | None
    known_here: frozenset[str]
    reply: Reply | None = None
    is_over: bool = False
    """With no reply, its worker was lost."""


class Fleet:
    def __init__(self, berth: Berth, ordinal: int, factory: Callable[..., Any], policy: Policy) -> None:
        self._berth, self._ordinal, self._policy = berth, ordinal, policy
        self._factory = parcels.wrap("factory", factory)
        self.seats = {
            index: Seat(index, bundle_index, bundle, RestartRate(policy.max_restarts, policy.restart_window))
            for index, (bundle_index, bundle) in enumerate(berth.take_bundles(policy.num_workers).items(), start=1)
        }
        self._queues: dict[int, list[Work]] = {index: [] for index in self.seats}
        self._fatal: WorkerError | None = None
        self._settled = False

    def wait_until_started(self) -> None:
        """Each worker has had its first try. Those that failed it are replaced in the background, like any other."""
        self.wait(lambda: all(s.restarts or s.phase in (Phase.READY, Phase.DROPPED) for s in self.seats.values()))
        self._settled = True
        if self.seats:
            self._announce("the workers started")

    def healthy(self) -> list[int]:
        return [index for index, seat in self.seats.items() if seat.phase is Phase.READY]

    def is_busy(self, index: int) -> bool:
        return bool(self._queues[index])

    def wait_for_any(self, indices: Collection[int]) -> list[int]:
        """Those of `indices` that are healthy. Only if none is does this wait for a replacement."""
        seats = [self.seats[index] for index in indices]
        self.wait(lambda: any(s.phase is Phase.READY for s in seats) or all(s.phase is Phase.DROPPED for s in seats))
        return [seat.index for seat in seats if seat.phase is Phase.READY]

    def submit(self, indices: list[int], function: Callable[..., Any], on_recreate: Any) -> list[Work]:
        parcel, known = parcels.wrap("fn", function), frozenset(self._definitions())
        needy = on_recreate and any(self.seats[index].needs_state for index in indices)
        state = parcels.wrap("on_recreate", on_recreate) if needy else None
        submitted = []
        for index in indices:
            seat = self.seats[index]
            submitted.append(Work(index, parcel, state if seat.needs_state else None, known))
            seat.needs_state = False
            self._queues[index].append(submitted[-1])
            self._dispatch(seat)
        return submitted

    def result_of(self, work: Work) -> Any:
        """Raises what the call raised, with the worker's traceback as a note."""
        reply = work.reply
        assert reply
        if reply.error is None:
            assert reply.value is not None
            return parcels.unwrap(reply.value, self._definitions())
        error: Any = None
        with suppress(Exception):
            error = reply.value and parcels.unwrap(reply.value, self._definitions())
        if not isinstance(error, Exception):
            error = WorkerError("A call raised an exception that cannot be passed on.")
        error.add_note(f"Raised in worker {work.index}. {reply.error}")
        raise error

    def _definitions(self) -> Mapping[str, Any]:
        return contents.definitions_in(self._berth.session.namespace)

    def wait(self, until: Callable[[], bool], timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        self._advance(0)
        while not until():
            left = _LONGEST_WAIT if deadline is None else deadline - time.monotonic()
            if left <= 0:
                return
            self._advance(min(left, _LONGEST_WAIT))

    def _advance(self, timeout: float) -> None:
        if self._fatal:
            raise self._fatal
        for seat in self.seats.values():
            if seat.phase is Phase.RESTING and seat.start_at <= time.monotonic():
                seat.start()
        refs = [ref for seat in self.seats.values() for ref in seat.refs()]
        if refs and timeout:
            ray.wait(refs, timeout=timeout)
        elif timeout:
            time.sleep(timeout)
        ready = set(ray.wait(refs, num_returns=len(refs), timeout=0)[0]) if refs else set()
        for seat in self.seats.values():
            try:
                answer = seat.collect(ready, self._policy.probe_timeout, self._policy.call_timeout)
                if answer is not None:
                    self._answered(seat, answer)
            except OutOfReach:
                self._lose_work(seat)
                seat.fade()
            except Failed as failure:
                if seat.phase is Phase.PLACING and failure.cause == NODE_LOST:
                    seat.start()  # It never ran, so this is the same start over again.
                else:
                    self._failed(seat, failure)

    def _answered(self, seat: Seat, answer: Any) -> None:
        if seat.phase is Phase.FADING:
            raise Failed("its connection broke in the middle of a call")
        if seat.phase is Phase.PLACING:
            (seat.node, seat.pid), seat.phase = answer, Phase.BUILDING
            context = WorkerContext(seat.index, len(self.seats), recreated_worker=seat.restarts > 0)
            seat.send("build", self._surroundings(), Request([seat.bundle]), self._seed(seat), self._factory, context)
            return
        seat.write(answer.output)
        if answer.in_set_up:
            who = "its factory" if seat.phase is Phase.BUILDING else "on_recreate"
            summary = answer.error.partition("\n\n")[0].splitlines()
            raise Failed(f"{who} raised {summary[min(1, len(summary) - 1)][:200]}", answer.error)
        if seat.phase is Phase.BUILDING:
            seat.phase = Phase.READY
            seat.needs_state |= seat.restarts > 0
            if self._settled:
                self._announce(f"worker {seat.index} is back")
            return
        work = self._queues[seat.index].pop(0)
        work.reply, work.is_over = answer, True
        seat.rate.worked()
        self._dispatch(seat)

    def _dispatch(self, seat: Seat) -> None:
        if seat.call is None and (queue := self._queues[seat.index]):
            seat.send("work", queue[0].state, queue[0].function, queue[0].known_here)

    def _lose_work(self, seat: Seat) -> None:
        for work in self._queues[seat.index]:
            work.is_over = True
        self._queues[seat.index] = []

    def _failed(self, seat: Seat, failure: Failed) -> None:
        policy, name = self._policy, f"worker {seat.index}"
        self._lose_work(seat)
        told = f"{failure.cause}.\n{failure.detail}".rstrip()
        delay = seat.rate.delay_after(time.monotonic(), told, failure.cause == NODE_LOST) if policy.recreate else None
        seat.stop(Phase.DROPPED if delay is None else Phase.RESTING)
        if delay is not None:
            seat.start_at, seat.restarts = time.monotonic() + delay, seat.restarts + 1
            self._announce(f"{name} was restarted: {failure.cause}", restarted=True)
            if not delay:
                seat.start()  # Now, since the trial may not call again for a while.
            return
        self._announce(f"{name} was given up: {failure.cause}")
        if policy.recreate:
            how = f"within {show_duration(policy.restart_window)}" if seat.rate.too_fast else "in a row"
            times = f"{policy.max_restarts + 1} times {how}"
            self._fatal = WorkerError(f"Worker {seat.index} failed {times}. The first time, {seat.rate.original}")
        elif not policy.ignore:
            self._fatal = WorkerError(f"Worker {seat.index} failed: {told}")
        elif all(other.phase is Phase.DROPPED for other in self.seats.values()):
            self._fatal = WorkerError(f"No worker is left: all {len(self.seats)} have failed. The last, because {told}")
        if self._fatal:
            raise self._fatal from None

    def _announce(self, change: str, restarted: bool = False) -> None:
        self._berth.announce(self, len(self.healthy()), len(self.seats), change, restarted)

    def _seed(self, seat: Seat) -> int:
        """Different for each worker, and after each restart or resume, so that no episode is played twice."""
        session = self._berth.session
        resumed_at = session.assignment.checkpoint.iteration if session.assignment.checkpoint else 0
        who = session.orders.settings.seed, session.assignment.trial, resumed_at, self._ordinal, seat.index
        return seed_from(repr((*who, seat.restarts)))

    def _surroundings(self) -> Surroundings:
        world = self._berth.world
        context, program = world.context, world.program
        paths, modules = context.spec.program.paths, program.manifest["modules"]
        return Surroundings(
            context.environment, context.host, context.cwd, paths, modules, program.sources, world.places()
        )

    def close(self) -> None:
        for seat in self.seats.values():
            seat.stop(Phase.DROPPED)
        self._berth.give_back(self, [seat.bundle_index for seat in self.seats.values()])

"""One place in a worker set: the actor that now fills it, the call that it is busy with, and its health."""

import sys
import time
from dataclasses import dataclass
from enum import Enum
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from tune_magic.core.quantities import show_duration
from tune_magic.core.resources import Amounts, actor_options
from tune_magic.worker.deaths import is_node_death
from tune_magic.worker.sets.effort import is_computing
from tune_magic.worker.sets.member import Member
from tune_magic.worker.sets.restarts import RestartRate

NODE_LOST = "its node was lost"
_PROBE_EVERY = 1.0
_ASK_AGAIN = 0.2
_LEAST_INSPECTION_SECONDS = 20.0
"""An inspection may have to start a process on a busy node."""

_remote: Any = ray.remote
_member = _remote(concurrency_groups={"probes": 1})(Member)
_inspect = _remote(num_cpus=0, max_retries=0)(is_computing)


class Phase(Enum):
    RESTING = "backing off"
    PLACING = "waiting for its bundle"
    BUILDING = "running the factory"
    READY = "healthy"
    FADING = "out of reach, and Ray has yet to say why"
    DROPPED = "given up"


@dataclass(frozen=True)
class Pending:
    ref: Any
    since: float


class Failed(Exception):
    """The worker is dead, hung or could not be built. `detail` is its traceback, where there is one."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause, self.detail = cause, detail


class OutOfReach(Exception):
    """The call is lost, but it is too early to tell a dead process from a dead node."""


class Seat:
    def __init__(self, index: int, bundle_index: int, bundle: Amounts, rate: RestartRate) -> None:
        self.index, self.bundle_index, self.bundle, self.rate = index, bundle_index, bundle, rate
        self.phase, self.start_at = Phase.RESTING, 0.0
        self.restarts = 0
        self.needs_state = False
        self.node, self.pid = "", 0
        self.call: Pending | None = None
        self._actor: Any = None
        self._probe: Pending | None = None
        self._inspection: Pending | None = None
        self._heard = 0.0

    def start(self) -> None:
        trials_group: Any = ray.util.get_current_placement_group()
        group = PlacementGroupSchedulingStrategy(trials_group, self.bundle_index, True)
        self._actor = _member.options(**actor_options(self.bundle), scheduling_strategy=group).remote()
        self.phase = Phase.PLACING
        self.send("hello")

    def send(self, method: str, *args: Any) -> None:
        self._heard = time.monotonic()
        self.call = Pending(getattr(self._actor, method).remote(*args), self._heard)

    def stop(self, phase: Phase) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
        self.phase = phase
        self._actor = self.call = self._probe = self._inspection = None

    def fade(self) -> None:
        """A replacement now could land on the same dying node, so keep asking until Ray has made up its mind."""
        self.phase, self.start_at = Phase.FADING, time.monotonic() + _ASK_AGAIN
        self.call = self._probe = self._inspection = None

    def refs(self) -> list[Any]:
        return [pending.ref for pending in (self.call, self._probe, self._inspection) if pending]

    def collect(self, ready: set[Any], probe_timeout: float, call_timeout: float | None) -> Any:
        """The answer to the call, if it has come. Raises `Failed` or `OutOfReach`."""
        now = time.monotonic()
        if self._probe and self._probe.ref in ready:
            self.write(_get(self._probe))
            self._probe, self._inspection, self._heard = None, None, now
        if self.call and self.call.ref in ready:
            answer, self.call = _get(self.call), None
            self._probe = self._probe and Pending(self._probe.ref, now)
            self._inspection = None
            return answer
        if self.phase is Phase.FADING and self.call is None and now >= self.start_at:
            self.call = Pending(self._actor.hello.options(concurrency_group="probes").remote(), now)
        if self.call and self.phase in (Phase.BUILDING, Phase.READY):
            if call_timeout is not None and now - self.call.since > call_timeout:
                raise Failed(f"its call ran past the call_timeout of {show_duration(call_timeout)}")
            self._check_health(ready, now, probe_timeout)
        return None

    def _check_health(self, ready: set[Any], now: float, timeout: float) -> None:
        if self._probe is None:
            if now - self._heard >= min(_PROBE_EVERY, timeout):
                self._probe = Pending(self._actor.probe.options(concurrency_group="probes").remote(), now)
        elif self._inspection is None:
            if now - self._probe.since > timeout:
                node = NodeAffinitySchedulingStrategy(self.node, soft=False)
                self._inspection = Pending(_inspect.options(scheduling_strategy=node).remote(self.pid), now)
        elif self._inspection.ref in ready:
            if not _get(self._inspection):
                raise Failed(f"it hung: it answered no probe for {show_duration(timeout)}, and used no CPU")
            self._probe, self._inspection = Pending(self._probe.ref, now), None
        elif now - self._inspection.since > max(timeout, _LEAST_INSPECTION_SECONDS):
            raise Failed("neither it nor its node answers")

    def write(self, output: bytes) -> None:
        """Pass what the worker printed on to the trial's log."""
        for line in output.decode(errors="replace").splitlines():
            sys.stdout.write(f"[worker {self.index}] {line}\n")


def _get(pending: Pending) -> Any:
    try:
        return ray.get(pending.ref)
    except ray.exceptions.ActorUnavailableError:
        raise OutOfReach from None
    except ray.exceptions.RayError as error:
        if isinstance(error, ray.exceptions.OutOfMemoryError):
            cause = "it ran out of memory"
        elif isinstance(error, ray.exceptions.RayActorError) and not is_node_death(error):
            cause = "its process died"
        else:
            cause = NODE_LOST
        raise Failed(cause, f"{type(error).__module__}.{type(error).__name__}: {error}") from None

"""The thread that owns Ray. It starts on first need, so the runner answers at once, and never waits on Ray."""

import heapq
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tune_magic.core.errors import TuneError
from tune_magic.core.instructions import Instruction
from tune_magic.link.home import Target
from tune_magic.service import cluster
from tune_magic.service.cluster import Survey
from tune_magic.service.executor import Job

if TYPE_CHECKING:
    from tune_magic.service.ray_executor import RayExecutor

_SURVEY_EVERY = 0.5
_IDLE_SURVEY_EVERY = 5.0
_REFUSED_SECONDS = 3.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surveyed:
    name: str
    survey: Survey
    began: float


@dataclass(frozen=True)
class ClusterLost:
    reason: str


class Driver:
    """An `Executor` that hands everything to a `RayExecutor` on its own thread."""

    def __init__(self, target: Target, temporary: Path, post: Callable[[Any], None]) -> None:
        self._target, self._temporary, self._post = target, temporary, post
        self._inbox: queue.SimpleQueue[tuple[float, Callable[[], None]]] = queue.SimpleQueue()
        self._hurry = threading.Event()
        self._executor: RayExecutor
        self.started = False
        self.has_work = False

    def start(self) -> None:
        """Start Ray if need be, and survey the cluster soon."""
        self._hurry.set()
        if not self.started:
            self.started = True
            threading.Thread(target=self._guarded, args=(self._serve,), name="ray", daemon=True).start()

    def apply(self, job: Job, instructions: Sequence[Instruction]) -> None:
        self._later(lambda: self._executor.apply(job, instructions), 0)

    def _later(self, function: Callable[[], None], delay: float) -> None:
        self._inbox.put((delay, function))

    def _guarded(self, work: Callable[..., None], *args: Any) -> None:
        try:
            work(*args)
        except TuneError as error:
            log.exception("Ray is of no use")
            self._post(ClusterLost(str(error)))
        except BaseException as error:
            log.exception("The Ray thread failed")
            self._post(ClusterLost(f"The runner lost its Ray cluster. {type(error).__name__}: {error}"))
        threading.Event().wait()  # Were this thread to end, Ray's processes would go before their trials are swept.

    def _serve(self) -> None:
        name = cluster.join(self._target)
        from tune_magic.service.ray_executor import RayExecutor

        temporary = str(self._temporary) if self._target.address is None else None
        self._executor = RayExecutor(cluster.survey(), temporary, self._later, self._post)
        threading.Thread(target=self._guarded, args=(self._watch, name), name="watch", daemon=True).start()
        timers: list[tuple[float, int, Callable[[], None]]] = []
        order = itertools.count()
        while True:
            while timers and timers[0][0] <= time.monotonic():
                heapq.heappop(timers)[2]()
            if self._inbox.empty():
                self._executor.settle()
            try:
                delay, function = self._inbox.get(timeout=max(0, timers[0][0] - time.monotonic()) if timers else None)
            except queue.Empty:
                continue
            if delay:
                heapq.heappush(timers, (time.monotonic() + delay, next(order), function))
            else:
                function()

    def _watch(self, name: str) -> None:
        """Ray's calls hang for a minute when the head is gone, so they have a thread that nothing depends on."""
        asking, answered = futures.ThreadPoolExecutor(1, "survey"), time.monotonic()
        while True:
            self._hurry.clear()
            began = time.monotonic()
            if not self._is_there(name, answered):
                time.sleep(_SURVEY_EVERY)
                continue
            answer = asking.submit(cluster.survey)
            while not futures.wait([answer], _SURVEY_EVERY).done:
                self._is_there(name, answered)
            survey, answered = answer.result(), time.monotonic()
            self._post(Surveyed(name, survey, began))
            self._later(partial(self._executor.surveyed, survey), 0)
            self._hurry.wait(_SURVEY_EVERY if self.has_work else _IDLE_SURVEY_EVERY)

    def _is_there(self, name: str, answered: float) -> bool:
        """Raises once the cluster must be given up. `answered` is when it last did."""
        began = time.monotonic()
        if self._target.address is None:
            if not cluster.embedded_is_alive():
                raise TuneError("The embedded Ray died.")
            return True
        problem = cluster.unreachable(name)
        if problem and began - answered > _REFUSED_SECONDS:
            raise TuneError(f"The Ray cluster at {name} no longer answers: {problem}.")
        return problem is None

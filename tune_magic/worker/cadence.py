"""When an automatic checkpoint is due."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SHARE = 0.05
_FIRST_GUESS = 0.001


class Cadence:
    """As often as possible while checkpoints take no more than `SHARE` of the attempt's time."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._began = clock()
        self._spent = 0.0
        self._expected = _FIRST_GUESS

    def due(self, iteration: int, frequency: int | None) -> bool:
        if frequency is not None:
            return frequency > 0 and iteration % frequency == 0
        return self._spent + self._expected <= SHARE * (self._clock() - self._began + self._expected)

    @contextmanager
    def measuring(self) -> Iterator[None]:
        before = self._clock()
        yield
        self._expected = self._clock() - before
        self._spent += self._expected

"""When an automatic checkpoint is due."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SHARE = 0.05
_FIRST_GUESS = 0.001
_MOST_INHERITED = 0.05
"""This trial's model may be far smaller than the last one's, and must not go long without a checkpoint."""


class Cadence:
    """As often as possible while checkpoints take no more than `SHARE` of the attempt's time."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter, cost: float | None = None) -> None:
        """With the `cost` of an earlier trial's checkpoint, the one at the end is counted from the start."""
        self._clock = clock
        self._began = clock()
        self.cost = cost and min(cost, _MOST_INHERITED)
        self._spent = self.cost or 0.0

    def due(self, iteration: int, frequency: int | None) -> bool:
        if frequency is not None:
            return frequency > 0 and iteration % frequency == 0
        expected = _FIRST_GUESS if self.cost is None else self.cost
        return self._spent + expected <= SHARE * (self._clock() - self._began + expected)

    @contextmanager
    def measuring(self) -> Iterator[None]:
        before = self._clock()
        yield
        self.cost = self._clock() - before
        self._spent += self.cost

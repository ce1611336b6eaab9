"""Messages on their way to the runner. They go in batches, and none is lost or repeated if a call is."""

import threading

from tune_magic.core.events import Streamed
from tune_magic.core.trial import Metrics
from tune_magic.worker.protocol import Message

_MOST_BYTES = 12 << 20
_MESSAGE_WEIGHT = 2_000
"""What a small message counts as. It keeps a batch to a few thousand, which the runner stores in well under 1 s."""
_METRIC_WEIGHT = 50
_GATHER_SECONDS = 0.05


class Outbox:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Message] = []
        self._weight = 0
        self._woken = self._gathering = False
        self._blocked = 0
        self._sent: list[Message] = []
        self._stored = 0
        """How many messages the runner has acknowledged."""

    def put(self, message: Message, size: int = 0, block: bool = True) -> None:
        """Blocks while the runner is behind, which holds a fast reporter back."""
        with self._changed:
            while block and self._weight > _MOST_BYTES:
                self._changed.wait()
            self._waiting.append(message)
            self._weight += size + _MESSAGE_WEIGHT
            if len(self._waiting) == 1:
                self._changed.notify_all()

    def put_row(self, who: tuple[int, int], iteration: int, row: Metrics, seconds: float) -> None:
        """As `put` of a plain report, but it joins the reports just before it."""
        with self._changed:
            last = self._waiting[-1] if self._waiting and self._weight <= _MOST_BYTES else None
            if type(last) is Streamed and last.lease == who[1] and last.first + len(last.rows) == iteration:
                last.rows.append(row)
                last.seconds.append(seconds)
                self._weight += _METRIC_WEIGHT * len(row) + _MESSAGE_WEIGHT
            else:
                self.put(Streamed(*who, iteration, [row], [seconds]), _METRIC_WEIGHT * len(row))

    def wait_until_stored(self) -> None:
        with self._changed:
            wanted = self._stored + len(self._sent) + len(self._waiting)
            self._blocked += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._stored >= wanted)
            self._blocked -= 1

    def gather(self, on: bool) -> None:
        """While on, messages that nobody is waiting on are held for a moment, so that many short trials go as one."""
        with self._changed:
            if self._gathering != on:
                self._gathering = on
                self._changed.notify_all()

    def take(self, stored: int, timeout: float) -> list[Message]:
        """The messages after the first `stored`, waiting a while for there to be some."""
        with self._changed:
            if stored > self._stored:
                self._stored, self._sent = stored, []
                self._changed.notify_all()
            if not self._sent and stored == self._stored:
                if not self._waiting and not self._woken:
                    self._changed.wait(timeout)
                self._changed.wait_for(lambda: self._blocked or not self._gathering, min(timeout, _GATHER_SECONDS))
                self._woken = False
                if not self._sent and stored == self._stored:
                    self._sent, self._waiting, self._weight = self._waiting, [], 0
                    self._changed.notify_all()
            return self._sent

    def wake(self) -> None:
        with self._changed:
            self._woken = True
            self._changed.notify_all()

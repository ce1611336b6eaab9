"""Messages on their way to the runner, which polls for them.

They go in batches. A batch is kept until the runner acknowledges it, so a lost poll neither loses nor repeats one.
"""

import queue
import threading
import time
from typing import Protocol

from tune_magic.engine.events import Configured, Counted, FileRead, Imported, Kept, ProcessStarted, Resumable, Streamed
from tune_magic.model.trial import Metrics
from tune_magic.worker.protocol import Chunk, Message, NextInBatch, Output

_MOST_BYTES = 12 << 20
_MESSAGE_BYTES = 2_000
"""The bytes that a small message counts as. A batch then has a few thousand, which are stored in well under 1 s."""
_METRIC_BYTES = 50
_SPACING = 0.2
"""Least seconds between batches that are not urgent. Each costs a call and a commit, on the trials' cores."""
_NOT_URGENT = (Streamed, NextInBatch, Output, Configured, ProcessStarted, FileRead, Imported, Resumable, Counted, Kept)


class Sender(Protocol):
    """Sends messages towards the runner: an `Outbox` in the worker, and a `WorkerLink` in the trial's process."""

    def put(self, message: Message, size: int = 0) -> None: ...

    def put_row(self, who: tuple[int, int], iteration: int, row: Metrics, seconds: float) -> None: ...

    def wait_until_stored(self) -> None: ...

    def ask(self, request: Message) -> Chunk:
        """Send a request for data, and wait for the answer."""


class Outbox:
    def __init__(self) -> None:
        self.answers: queue.SimpleQueue[Chunk] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._queued: list[Message] = []
        self._queued_bytes = 0
        self._woken = self._urgent = False
        self._taken_at = 0.0
        self._unacknowledged: list[Message] = []
        self._stored = 0
        """How many messages the runner has acknowledged."""

    def put(self, message: Message, size: int = 0, block: bool = True) -> None:
        """Queue a message of `size` bytes. It blocks while the runner is behind, which holds a fast reporter back."""
        with self._changed:
            while block and self._queued_bytes > _MOST_BYTES:
                self._changed.wait()
            self._queued.append(message)
            self._queued_bytes += size + _MESSAGE_BYTES
            self._urgent |= not isinstance(message, _NOT_URGENT) or self._queued_bytes > _MOST_BYTES
            if len(self._queued) == 1 or self._urgent:
                self._changed.notify_all()

    def put_row(self, who: tuple[int, int], iteration: int, row: Metrics, seconds: float) -> None:
        """Queue a plain report of the trial and lease `who`. Consecutive rows share one `Streamed` message."""
        with self._changed:
            last = self._queued[-1] if self._queued else None
            if type(last) is Streamed and last.lease == who[1] and last.first + len(last.rows) == iteration:
                last.rows.append(row)
                last.seconds.append(seconds)
                self._queued_bytes += _METRIC_BYTES * len(row) + _MESSAGE_BYTES
                if self._queued_bytes > _MOST_BYTES:
                    self._urgent = True
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._queued_bytes <= _MOST_BYTES)
            else:
                self.put(Streamed(*who, iteration, [row], [seconds]), _METRIC_BYTES * len(row))

    def ask(self, request: Message) -> Chunk:
        self.put(request)
        return self.answers.get()

    def wait_until_stored(self) -> None:
        with self._changed:
            wanted = self._stored + len(self._unacknowledged) + len(self._queued)
            self._changed.wait_for(lambda: self._stored >= wanted)

    def await_batch(self, stored: int, timeout: float) -> None:
        """Note that the runner has stored the first `stored` messages, and wait until a batch is due, or time is up."""
        with self._changed:
            if stored > self._stored:
                self._stored, self._unacknowledged = stored, []
                self._changed.notify_all()
            if not self._unacknowledged and stored == self._stored:
                if not self._queued and not self._woken:
                    self._changed.wait(timeout)
                if self._queued:
                    self._changed.wait_for(lambda: self._urgent, self._taken_at + _SPACING - time.monotonic())
                self._woken = False

    def take(self, stored: int) -> list[Message]:
        """The batch that follows the first `stored` messages. It is the same batch until that is acknowledged."""
        with self._changed:
            if not self._unacknowledged and stored == self._stored and self._queued:
                self._unacknowledged, self._queued, self._queued_bytes = self._queued, [], 0
                self._urgent, self._taken_at = False, time.monotonic()
                self._changed.notify_all()
            return self._unacknowledged

    def wake(self) -> None:
        """Cut short the wait of `await_batch`."""
        with self._changed:
            self._woken = True
            self._changed.notify_all()

"""The runner's end of the desks: the processes in which searchers, users' schedulers and callbacks run."""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path

from tune_magic.core.advice import DeskFailed, Role
from tune_magic.core.resources import NO_RESOURCES
from tune_magic.service import transfers
from tune_magic.service.executor import Batch, Job
from tune_magic.worker import environment
from tune_magic.worker.desks.messages import Errand

_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); from tune_magic.worker.desks.main import main; main(int(sys.argv[2]))"
)
_GRACE_SECONDS = 3.0
_PIPE_BYTES = 1 << 20
"""No pipe holds more, so one read takes all that has been printed."""


class DeskProcesses:
    def __init__(self, post: Callable[[Batch], None]) -> None:
        self._post = post
        self._lines: dict[Job, dict[Role, _Line]] = {}

    def consult(self, job: Job, errand: Errand) -> None:
        lines, role = self._lines.setdefault(job, {}), errand.consult.role
        if errand.consult.fresh:
            if role in lines:
                lines[role].close()
            lines[role] = _Line(job, self._post)
        lines[role].errands.put(errand)

    def dismiss(self, job: Job) -> None:
        for line in self._lines.pop(job, {}).values():
            line.close()


class _Line:
    """One process, and the threads that wait on it, so that the runner's loop never does."""

    def __init__(self, job: Job, post: Callable[[Batch], None]) -> None:
        self._job, self._context, self._post = job, job.context, post
        self.errands: queue.SimpleQueue[Errand | None] = queue.SimpleQueue()
        self._connection, theirs = Pipe()
        context = self._context
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOT, str(Path(__file__).parents[2]), str(theirs.fileno())],
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=environment.for_trial(os.environ, context.environment, context.host, NO_RESOURCES),
            )
        assert self._process.stdout
        self._output, self._copying, self._last_words = self._process.stdout, threading.Lock(), b""
        os.set_blocking(self._output.fileno(), False)
        threading.Thread(target=self._log, daemon=True).start()
        threading.Thread(target=self._talk, daemon=True).start()

    def _talk(self) -> None:
        with self._connection:
            with suppress(OSError):  # The first errand finds that out too.
                self._connection.send(self._context)
            while errand := self.errands.get():
                try:
                    self._connection.send(errand)
                    answer = self._connection.recv()
                    self._copy_output()  # The answer may end the run, and its log is then closed.
                except (EOFError, OSError):
                    self._copy_output()
                    role, said = errand.consult.role, self._last_words.decode(errors="replace").strip()
                    text = f"The process of the {role} keeps crashing. Resume the experiment to try again.\n{said}"
                    answer = DeskFailed(role, errand.consult.number, text.strip(), crashed=True)
                self._post(Batch(self._job, [answer]))

    def _log(self) -> None:
        while not self._output.closed:
            wait([self._output.fileno()])
            self._copy_output(close_at_end=True)

    def _copy_output(self, close_at_end: bool = False) -> None:
        with self._copying:
            data = None if self._output.closed else self._output.read(_PIPE_BYTES)
            if data:
                self._last_words = (self._last_words + data)[-3000:]
                transfers.write_output(self._context, None, data)
            elif data is not None and close_at_end:
                self._output.close()

    def close(self) -> None:
        """An idle desk ends by itself, and closes its files. Then, or soon, whatever it started goes too."""
        self.errands.put(None)
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

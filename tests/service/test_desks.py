"""The runner's end of a desk, with a stand-in for its process."""

import queue

import pytest

from tests.support.stored import Scribe
from tune_magic.core.advice import Consult, Role
from tune_magic.service import desks
from tune_magic.worker.desks.messages import Errand

DESK = """
import sys
from multiprocessing.connection import Connection
runner = Connection(int(sys.argv[2]))
runner.recv_bytes(), runner.recv_bytes()
print("last words")
"""


@pytest.mark.parametrize("ending", ["runner.send('the answer')", "sys.exit(1)"])
def test_what_a_desk_printed_is_in_the_log_before_its_answer_can_end_the_run(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(desks, "_BOOT", DESK + ending)
    monkeypatch.setattr(desks._Line, "_log", lambda line: None)  # As if that thread got no CPU.
    scribe, logs = Scribe(tmp_path / "demo"), queue.SimpleQueue()
    processes = desks.DeskProcesses(lambda batch: logs.put(scribe.handle.log(None)))

    processes.consult(scribe.live.job, Errand(Consult(Role.CALLBACKS, 1, True, []), {}, None))

    assert logs.get(timeout=90) == "last words\n"
    processes.dismiss(scribe.live.job)
    scribe.close()

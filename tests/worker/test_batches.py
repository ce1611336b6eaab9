"""What a worker's poll takes along."""

from collections import deque

from tune_magic.core.events import Streamed
from tune_magic.worker.host import Host
from tune_magic.worker.outbox import Outbox
from tune_magic.worker.output import Spool
from tune_magic.worker.protocol import Output


def test_reports_go_as_one_and_output_leaves_its_file_only_with_a_batch(tmp_path):
    host = Host.__new__(Host)  # Making one would take over this process's imports and audit hooks.
    host._outbox, host._spool, host._busy, host._lineup = Outbox(), Spool(tmp_path), True, deque()
    for iteration in (1, 2):
        host._outbox.put_row((0, 1), iteration, {"loss": iteration}, 0.0)
    (tmp_path / "output").write_bytes(b"last words")

    assert host.poll(0) == [Streamed(0, 1, 1, [{"loss": 1}, {"loss": 2}], [0.0, 0.0]), Output(b"last words")]
    host._spool.close()

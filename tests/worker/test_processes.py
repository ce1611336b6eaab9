import sys

import psutil
import pytest

from tests.support import processes
from tests.support.waiting import until
from tune_magic.worker.processes import is_alive

FIRST_THREAD_ENDS = """
import ctypes, threading, time
threading.Thread(target=time.sleep, args=[600]).start()
ctypes.CDLL(None).pthread_exit(None)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows such a process as a zombie")
def test_a_process_is_alive_until_its_last_thread_has_ended():
    with processes.child([sys.executable, "-S", "-c", FIRST_THREAD_ENDS]) as child:
        process = psutil.Process(child.pid)
        until(lambda: process.status() == psutil.STATUS_ZOMBIE)
        assert is_alive(process)
        child.kill()
        until(lambda: not is_alive(process))
        assert child.poll() is not None

"""The digits trials, ours and in two plain processes by turns: `python -m benchmarks.speed.paired`.

A virtual machine's speed can drift by a third within a minute. Turns that follow at once suffer less.
"""

import contextlib
import io
import multiprocessing
import os
import statistics
import tempfile

from benchmarks.speed import common, ours, plain
from tune_magic.client.routing import shut_down

PAIRS = 5

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), multiprocessing.Pool(2) as pool:
        os.environ.update(TUNE_MAGIC_HOME=scratch, TUNE_MAGIC_STORE="store", TUNE_MAGIC_CPUS="2")
        pool.map(plain.train, common.RATES[:8], chunksize=1)
        ratios = []
        try:
            for _ in range(PAIRS):
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    seconds, training = ours.digits("fifo")
                theirs = common.timed(lambda: pool.map(plain.train, common.RATES, chunksize=1))
                ratios.append(seconds / theirs)
                print(
                    f"ours {seconds:.1f} s, of which {training / 2:.1f} s in training; plain {theirs:.1f} s", flush=True
                )
        finally:
            shut_down()
    print(f"Median ratio {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")

"""Two warm Ray actors, with one call and one synced SQLite commit for each trial, and nothing else."""

import functools
import os
import sqlite3
import uuid
from typing import Any

import ray

from benchmarks.speed import common


@ray.remote(num_cpus=1)
class Worker:
    def trial(self, count: int, size: int) -> list[tuple[float]]:
        if size:
            with open(uuid.uuid4().hex, "wb") as file:
                file.write(bytes(size))
                file.flush()
                os.fsync(file.fileno())
            os.unlink(file.name)
        return [(float(step),) for step in range(count)]


@functools.cache
def cluster() -> tuple[list[Any], sqlite3.Connection]:
    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
    database = sqlite3.connect("bare.db")
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS rows (x)")
    return [Worker.remote() for _ in range(2)], database


def run(samples: int, count: int = 1, size: int = 0) -> None:
    workers, database = cluster()
    busy = {worker.trial.remote(count, size): worker for worker in workers[:samples]}
    started = len(busy)
    while busy:
        (done,), _ = ray.wait(list(busy))
        worker = busy.pop(done)
        if started < samples:
            busy[worker.trial.remote(count, size)], started = worker, started + 1
        with database:
            database.executemany("INSERT INTO rows VALUES (?)", ray.get(done))


if __name__ == "__main__":
    workloads: dict[str, common.Workload] = {
        "trials": lambda: 2_000 / common.timed(lambda: run(2_000)),
        "reports": lambda: 200_000 / common.timed(lambda: run(2, 100_000)),
        "checkpoints": lambda: 600 / common.timed(lambda: run(600, size=common.MEGABYTE)),
        "warm": lambda: common.timed(lambda: run(1)),
    }
    common.serve(workloads, lambda: run(1))

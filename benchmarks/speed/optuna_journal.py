"""Optuna in one process, with its journal file and random sampling. A rate is the better of one thread and two."""

import time
import uuid

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from benchmarks.speed import common


def run(samples: int, count: int, threads: int = 1) -> float:
    def objective(trial: optuna.Trial) -> float:
        x = trial.suggest_float("x", 0, 1)
        for step in range(count if count > 1 else 0):
            trial.report(x + step, step)
        return x

    storage = JournalStorage(JournalFileBackend(f"{uuid.uuid4().hex}.log"))
    study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler())
    began = time.perf_counter()
    study.optimize(objective, samples, n_jobs=threads)
    return samples * count / (time.perf_counter() - began)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    workloads: dict[str, common.Workload] = {
        "trials": lambda: max(run(500, 1, threads) for threads in (1, 2)),
        "reports": lambda: max(run(2, 1_500, threads) for threads in (1, 2)),
        "warm": lambda: common.timed(lambda: run(1, 1)),
    }
    common.serve(workloads, lambda: run(1, 1))

"""The digits trials in two warm processes, with no tuner, no results stored and no checkpoints."""

import functools
import multiprocessing
import time

from threadpoolctl import threadpool_limits

from benchmarks.speed import common

data = functools.cache(common.digits_data)


def train(rate: float) -> float:
    loaded = data()
    with threadpool_limits(1):
        return [training for *_, training in common.digits_epochs(rate, loaded)][-1]


def digits() -> tuple[float, float]:
    began = time.perf_counter()
    training = sum(pool.map(train, common.RATES, chunksize=1))
    return time.perf_counter() - began, training


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        common.serve({"digits": digits}, lambda: pool.map(train, common.RATES[:8], chunksize=1))

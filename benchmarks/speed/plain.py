"""The digits trials in two warm processes, with no tuner, no results stored and no checkpoints."""

import functools
import multiprocessing

from threadpoolctl import threadpool_limits

from benchmarks.speed import common

data = functools.cache(common.digits_data)


def train(rate: float) -> float:
    loaded = data()
    with threadpool_limits(1):
        return [accuracy for _, accuracy in common.digits_epochs(rate, loaded)][-1]


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        digits = functools.partial(common.timed, lambda: pool.map(train, common.RATES, chunksize=1))
        common.serve({"digits": digits}, lambda: pool.map(train, common.RATES[:8], chunksize=1))

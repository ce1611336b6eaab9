"""What the contenders share. Each is a script that prints one figure for each workload that it is given."""

import json
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

MEGABYTE = 1_000_000
RATES = [10 ** (-4 + 3 * (index * 27 % 64) / 63) for index in range(64)]
"""The learning rates of the digits model, in a scattered order."""
EPOCHS = 30
STEP_BEFORE_KILL = 5

Workload = Callable[[], float]


def digits_data() -> list[object]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    return list(train_test_split(X / 16, y, random_state=0))


def digits_epochs(rate: float, data: list[object]) -> Iterator[tuple[object, float]]:
    from sklearn.neural_network import MLPClassifier

    X_train, X_val, y_train, y_val = data
    model = MLPClassifier((64,), learning_rate_init=rate, random_state=0)
    for _ in range(EPOCHS):
        model.partial_fit(X_train, y_train, classes=range(10))
        yield model, model.score(X_val, y_val)


def die_once(step: int, mark: str) -> float:
    """The seconds since this trial's worker was killed, or 0 before that."""
    if os.path.exists(mark):
        return time.time() - float(Path(mark).read_text())
    if step == STEP_BEFORE_KILL:
        Path(mark).write_text(str(time.time()))
        os.kill(os.getpid(), signal.SIGKILL)
    return 0.0


def serve(workloads: Mapping[str, Workload], warm_up: Callable[[], object]) -> None:
    """`cold` is timed from outside, up to the line that says so. The others are medians, after the warm-up."""
    repeats, *names = sys.argv[1:]
    warm_up()
    print("@" + json.dumps(["cold", time.time()]), flush=True)
    for name in names:
        if name in workloads:
            figure = statistics.median(workloads[name]() for _ in range(int(repeats)))
            print("@" + json.dumps([name, figure]), flush=True)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began

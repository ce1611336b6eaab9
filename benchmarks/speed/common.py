"""What the contenders share. Each is a script that prints one figure for each workload that it is given."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

MEGABYTE = 1_000_000
RATES = [10 ** (-4 + 3 * (index * 27 % 64) / 63) for index in range(64)]
"""The learning rates of the digits model, in a scattered order."""
EPOCHS = 30
STEP_BEFORE_KILL = 5

Workload = Callable[[], float | tuple[float, float]]
"""For the digits: the seconds in all, and the sum of those that trials spent in training."""


def digits_data() -> list[object]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    return list(train_test_split(X / 16, y, random_state=0))


def digits_epochs(rate: float, data: list[object]) -> Iterator[tuple[object, float, float]]:
    """The model, its accuracy, and the seconds of training so far."""
    from sklearn.neural_network import MLPClassifier

    X_train, X_val, y_train, y_val = data
    model = MLPClassifier((64,), learning_rate_init=rate, random_state=0)
    training = 0.0
    for _ in range(EPOCHS):
        began = time.perf_counter()
        model.partial_fit(X_train, y_train, classes=range(10))
        accuracy = model.score(X_val, y_val)
        training += time.perf_counter() - began
        yield model, accuracy, training


def die_once(step: int, mark: str) -> float:
    """The seconds since this trial's worker was killed, or 0 before that."""
    if os.path.exists(mark):
        return time.time() - float(Path(mark).read_text())
    if step == STEP_BEFORE_KILL:
        Path(mark).write_text(str(time.time()))
        os.kill(os.getpid(), signal.SIGKILL)
    return 0.0


def serve(workloads: Mapping[str, Workload], warm_up: Callable[[], object]) -> None:
    """`cold` is the time of day at which the warm-up, a first experiment of one trial, has ended."""
    warm_up()
    figures = {"cold": time.time()}
    for name in sys.argv[1:]:
        figure = workloads[name]() if name in workloads else None
        if isinstance(figure, tuple):
            figures |= {name: figure[0], "overhead": figure[0] / (figure[1] / 2)}
        elif figure is not None:
            figures[name] = figure
    print("\n@" + json.dumps(figures), flush=True)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began

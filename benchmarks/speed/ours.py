"""tune_magic, with its default settings. A rate's clock runs from the first trial's start until `wait()` returns."""

import functools
import itertools
import os
import time
from typing import Any

import tune_magic as tune
from benchmarks.speed import common
from tune_magic.client.routing import shut_down

_names = (f"run{number}" for number in itertools.count())

DIGITS = """%%tune {name} --max accuracy --steps {epochs} --scheduler {scheduler}
model = MLPClassifier((64,), learning_rate_init=tune.grid_search(RATES), random_state=0)
for epoch in tune.steps():
    began = time.perf_counter()
    model.partial_fit(X_train, y_train, classes=range(10))
    tune.report(accuracy=model.score(X_val, y_val), training=time.perf_counter() - began)
"""


def run(train: Any, samples: int, **config: Any) -> tune.Experiment:
    return tune.run(train, {"x": tune.uniform(0, 1), **config}, name=next(_names), samples=samples).wait()


def rate(train: Any, samples: int, count: int) -> float:
    experiment = run(train, samples, count=count)
    ended, results = time.time(), experiment.results()
    assert results.training_iteration.sum() == samples * count
    return samples * count / (ended - float(results.began.min()))


def reporter(config: dict[str, Any]) -> None:
    began = time.time()
    for step in range(config["count"]):
        tune.report(loss=config["x"] + step, began=began)


def saver(config: dict[str, Any]) -> None:
    began, state = time.time(), os.urandom(common.MEGABYTE)
    for step in range(config["count"]):
        tune.report(loss=step, began=began, checkpoint=step.to_bytes(8) + state)


def victim(config: dict[str, Any]) -> None:
    for step in range(tune.get_checkpoint() or 0, common.STEP_BEFORE_KILL + 1):
        time.sleep(0.05)
        tune.report(since=common.die_once(step, config["mark"]), checkpoint=step + 1)


def recovery() -> float:
    time.sleep(3)  # As the others do: for whatever replaces the last killed worker.
    return float(run(victim, 1, mark=os.path.abspath(next(_names))).trials[0].last_result["since"])


@functools.cache
def notebook() -> Any:
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext tune_magic\nfrom sklearn.neural_network import MLPClassifier\nimport time")
    shell.user_ns.update(zip(("X_train", "X_val", "y_train", "y_val"), common.digits_data(), strict=True))
    shell.user_ns["RATES"] = common.RATES[:16]
    _run_digits(shell, "fifo")
    shell.user_ns["RATES"] = common.RATES
    return shell


def _run_digits(shell: Any, scheduler: str) -> Any:
    name = next(_names)
    shell.run_cell(DIGITS.format(name=name, epochs=common.EPOCHS, scheduler=scheduler)).raise_error()
    return shell.user_ns[name].wait()


def digits(scheduler: str) -> tuple[float, float]:
    shell, began = notebook(), time.perf_counter()
    experiment = _run_digits(shell, scheduler)
    return time.perf_counter() - began, float(experiment.history().training.sum())


if __name__ == "__main__":
    workloads: dict[str, common.Workload] = {
        "trials": lambda: rate(reporter, 5_000, 1),
        "reports": lambda: rate(reporter, 2, 100_000),
        "checkpoints": lambda: rate(saver, 2, 400),
        "warm": lambda: common.timed(lambda: run(reporter, 1, count=1)),
        "recovery": recovery,
        "digits": lambda: digits("fifo"),
        "asha": lambda: digits("asha")[0],
    }
    try:
        common.serve(workloads, lambda: run(reporter, 1, count=1))
    finally:
        shut_down()

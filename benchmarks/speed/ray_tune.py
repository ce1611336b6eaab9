"""Ray Tune, reusing its actors. A rate's clock runs from the first trial's start until `fit()` returns."""

import os
import pickle
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from benchmarks.speed import common


def run(train: Any, samples: int, scheduler: Any = None, **config: Any) -> Any:
    return tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1), **config},
        tune_config=tune.TuneConfig(num_samples=samples, reuse_actors=True, scheduler=scheduler),
        run_config=tune.RunConfig(
            storage_path=os.path.abspath("ray_results"),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=1),
        ),
    ).fit()


def rate(train: Any, samples: int, count: int) -> float:
    results = run(train, samples, count=count)
    return samples * count / (time.time() - min(result.metrics["began"] for result in results))


def report(metrics: dict[str, Any], state: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "state").write_bytes(state)
        tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


def reporter(config: dict[str, Any]) -> None:
    began = time.time()
    for step in range(config["count"]):
        tune.report({"loss": config["x"] + step, "began": began})


def saver(config: dict[str, Any]) -> None:
    began, state = time.time(), os.urandom(common.MEGABYTE)
    for step in range(config["count"]):
        report({"loss": step, "began": began}, step.to_bytes(8) + state)


def victim(config: dict[str, Any]) -> None:
    saved = tune.get_checkpoint()
    first = int(Path(saved.path, "state").read_bytes()) if saved else 0
    for step in range(first, common.STEP_BEFORE_KILL + 1):
        time.sleep(0.05)
        report({"since": common.die_once(step, config["mark"])}, b"%d" % (step + 1))


def recovery() -> float:
    time.sleep(3)
    (result,) = run(victim, 1, mark=os.path.abspath(uuid.uuid4().hex))
    return float(next(seconds for seconds in result.metrics_dataframe.since if seconds))


def train_digits(config: dict[str, Any], data: list[object]) -> None:
    """It saves its model once, at the end."""
    for epoch, (model, accuracy, training) in enumerate(common.digits_epochs(config["rate"], data), 1):
        if epoch < common.EPOCHS:
            tune.report({"accuracy": accuracy, "training": training})
        else:
            report({"accuracy": accuracy, "training": training}, pickle.dumps(model))


def digits(pruning: bool) -> tuple[float, float]:
    train = tune.with_parameters(train_digits, data=common.digits_data())
    scheduler = ASHAScheduler(metric="accuracy", mode="max", max_t=common.EPOCHS, reduction_factor=3)
    began = time.perf_counter()
    results = run(train, 1, scheduler if pruning else None, rate=tune.grid_search(common.RATES))
    return time.perf_counter() - began, sum(result.metrics["training"] for result in results)


def warm_up() -> None:
    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
    run(reporter, 1, count=1)


if __name__ == "__main__":
    workloads: dict[str, common.Workload] = {
        "trials": lambda: rate(reporter, 200, 1),
        "reports": lambda: rate(reporter, 2, 600),
        "checkpoints": lambda: rate(saver, 2, 150),
        "warm": lambda: common.timed(lambda: run(reporter, 1, count=1)),
        "recovery": recovery,
        "digits": lambda: digits(pruning=False),
        "asha": lambda: digits(pruning=True)[0],
    }
    common.serve(workloads, warm_up)

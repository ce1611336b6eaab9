"""How well it searches: `python benchmarks/search.py [--seeds N] [tpe] [asha] [pbt]`. It prints Markdown tables.

Every figure of ours comes from a real run, with one trial at a time, so that a seed gives one result.
"""

import argparse
import contextlib
import io
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import tune_magic as tune
from tune_magic.client.routing import shut_down

Config = dict[str, float]
Ranges = dict[str, tuple[float, float, bool]]
"""Bounds by name, and whether the scale is logarithmic."""

X, y = load_digits(return_X_y=True)
X_train, X_val, y_train, y_val = train_test_split(X / 16, y, random_state=0)
DIGITS: Ranges = {"rate": (1e-5, 1, True), "alpha": (1e-6, 10, True), "width": (4, 128, True)}


def branin(config: Config) -> float:
    """Less its minimum, as are the others."""
    a, b = config.values()
    valley = b - 5.1 / (4 * math.pi**2) * a**2 + 5 / math.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10 - 5 / (4 * math.pi)


def rosenbrock(config: Config) -> float:
    x = np.array(list(config.values()))
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def ackley(config: Config) -> float:
    x = np.array(list(config.values()))
    return float(20 + math.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * math.pi * x))))


def digits_errors(config: Config) -> Iterable[float]:
    """The validation error in percent, epoch by epoch."""
    model = MLPClassifier(
        (round(config["width"]),), learning_rate_init=config["rate"], alpha=config["alpha"], random_state=0
    )
    while True:
        model.partial_fit(X_train, y_train, classes=range(10))
        yield 100 * (1 - model.score(X_val, y_val))


def digits(config: Config) -> float:
    return next(error for epoch, error in enumerate(digits_errors(config), 1) if epoch == 5)


def digits_by_epoch(config: Config) -> None:
    for error in digits_errors(config):
        tune.report(loss=error)


class NoisyDescent(tune.Trainable):
    """Gradient descent on a bowl, with noisy gradients. A high rate gets near fast, and only a low one settles."""

    def setup(self, config: Config) -> None:
        self.position = np.full(50, 10.0)

    def step(self) -> dict[str, float]:
        for _ in range(5):
            self.position -= self.config["rate"] * (self.position + np.random.normal(size=50))
        return {"loss": float(np.mean(self.position**2))}

    def save_checkpoint(self, folder: str) -> Any:
        return self.position

    def load_checkpoint(self, position: Any) -> None:
        self.position = position


def run_seeds(trainable: Any, ranges: Ranges, seeds: int, label: str, **options: Any) -> list[tune.Experiment]:
    space = {name: (tune.loguniform if log else tune.uniform)(low, high) for name, (low, high, log) in ranges.items()}
    options |= {"metric": "loss", "mode": "min", "concurrency": 1}

    def run(seed: int) -> tune.Experiment:
        return tune.run(trainable, space, name=f"{trainable.__name__}-{label}-{seed}", seed=seed, **options).wait()

    with contextlib.redirect_stderr(io.StringIO()), ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(seeds)))


def best(experiments: list[tune.Experiment]) -> list[float]:
    return [float(experiment.results().loss.min()) for experiment in experiments]


def optunas_own(function: Callable[[Config], float], ranges: Ranges, samples: int, seed: int) -> float:
    def objective(trial: optuna.Trial) -> float:
        return function({n: trial.suggest_float(n, low, high, log=log) for n, (low, high, log) in ranges.items()})

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, samples)
    return study.best_value


def mean(values: list[float]) -> str:
    return f"{statistics.mean(values):.3g} ± {statistics.stdev(values) / math.sqrt(len(values)):.2g}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def compare_searches(seeds: int) -> None:
    heading("Problem", "Trials", "`random`", "`tpe`", "Optuna's own TPE")
    for title, function, ranges, samples in [
        ("Branin, 2 dimensions", branin, {"a": (-5, 10, False), "b": (0, 15, False)}, 80),
        ("Rosenbrock, 4", rosenbrock, {f"x{i}": (-2, 2, False) for i in range(4)}, 80),
        ("Ackley, 6", ackley, {f"x{i}": (-15, 30, False) for i in range(6)}, 80),
        ("Digits, % error after 5 epochs", digits, DIGITS, 40),
    ]:
        ours = [best(run_seeds(function, ranges, seeds, s, search=s, samples=samples)) for s in ("random", "tpe")]
        theirs = [optunas_own(function, ranges, samples, seed) for seed in range(seeds)]
        row(title, samples, *map(mean, [*ours, theirs]))


def compare_pruning(seeds: int) -> None:
    heading("Scheduler", "Best error, %", "Epochs", "Share of the epochs")
    samples, steps = 40, 27
    for scheduler in ("fifo", "asha"):
        runs = run_seeds(digits_by_epoch, DIGITS, seeds, scheduler, scheduler=scheduler, samples=samples, steps=steps)
        epochs = statistics.mean(len(run.history()) for run in runs)
        row(f"`{scheduler}`", mean(best(runs)), round(epochs), f"{epochs / (samples * steps):.0%}")


def compare_schedules(seeds: int) -> None:
    heading("Settings", "Best final loss")
    ranges: Ranges = {"rate": (1e-3, 1, True)}
    for index, (title, scheduler, samples) in enumerate(
        [
            ("8 fixed rates", "fifo", 8),
            ("64 fixed rates", "fifo", 64),
            ("8 under `pbt`", "pbt", 8),
            ("8 under `PBT(interval=1)`", tune.PBT(interval=1), 8),
        ]
    ):
        runs = run_seeds(NoisyDescent, ranges, seeds, str(index), scheduler=scheduler, samples=samples, steps=40)
        row(title, mean(best(runs)))


if __name__ == "__main__":
    parts = {"tpe": compare_searches, "asha": compare_pruning, "pbt": compare_schedules}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), threadpool_limits(1):
        os.environ.update(TUNE_MAGIC_HOME=scratch, TUNE_MAGIC_STORE="store")
        try:
            for part in arguments.parts:
                parts[part](arguments.seeds)
        finally:
            shut_down()

"""The best real model for a budget: `python benchmarks/real_models.py [--seeds N] [--seconds S | --steps N]`.

Ours is a real run with one worker, so every pause costs a checkpoint and a new process. Optuna runs in one process,
with no checkpoints. Both have the same ranges and no defaults, and count a trial's best step, as the models overfit.
"""

import argparse
import contextlib
import io
import math
import os
import statistics
import tempfile
import time
from functools import partial

import lightgbm
import optuna
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import tune_magic as tune
from tune_magic.client.routing import shut_down

STEPS = 50
X, y = load_digits(return_X_y=True)
X_train, X_val, y_train, y_val = train_test_split(X / 16, y, random_state=0)
PEERS = {
    "TPE with Hyperband": (optuna.samplers.TPESampler, partial(optuna.pruners.HyperbandPruner, 1, STEPS)),
    "TPE with the median pruner": (optuna.samplers.TPESampler, optuna.pruners.MedianPruner),
    "random with ASHA": (optuna.samplers.RandomSampler, partial(optuna.pruners.SuccessiveHalvingPruner, 1, 3)),
}


class Network(tune.Trainable):
    ranges = (("rate", 1e-5, 1), ("alpha", 1e-6, 10), ("width", 16, 512), ("batch", 8, 256))

    def setup(self, config):
        sizes = {"hidden_layer_sizes": [round(config["width"])] * 2, "batch_size": round(config["batch"])}
        self.model = MLPClassifier(learning_rate_init=config["rate"], alpha=config["alpha"], random_state=0, **sizes)

    def step(self):
        self.model.partial_fit(X_train, y_train, classes=range(10))
        return {"loss": log_loss(y_val, self.model.predict_proba(X_val))}

    def save_checkpoint(self, folder):
        return self.model

    def load_checkpoint(self, model):
        self.model = model


TREES = (
    ("learning_rate", 1e-3, 1),
    ("num_leaves", 4, 128),
    ("min_data_in_leaf", 2, 200),
    ("feature_fraction", 0.03, 1),
)


def trees(config, callbacks=()):
    params = {
        name: round(value) if name in ("num_leaves", "min_data_in_leaf") else value for name, value in config.items()
    }
    params |= {"objective": "multiclass", "num_class": 10, "verbose": -1, "num_threads": 1}
    data = lightgbm.Dataset(X_train, y_train)
    lightgbm.train(params, data, STEPS, valid_sets=[data.create_valid(X_val, y_val)], callbacks=list(callbacks))


def network_in_process(config, report):
    network = object.__new__(Network)
    network.setup(config)
    for step in range(1, STEPS + 1):
        report(step, network.step()["loss"])


def trees_in_process(config, report):
    trees(config, [lambda env: report(env.iteration + 1, env.evaluation_result_list[0][2])])


def ours(trainable, ranges, metric, budget, seed):
    space = {name: tune.loguniform(low, high) for name, low, high in ranges}
    options = {
        "metric": metric,
        "mode": "min",
        "steps": STEPS,
        "rank": "best",
        "concurrency": 1,
        "seed": seed,
        **budget,
    }
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        return tune.run(trainable, space, name=f"{metric}-{seed}", **options).wait().best.result[metric]


def peer(train, ranges, name, budget, seed):
    """The best value at any step of any trial, be it finished, pruned, or stopped as the budget ran out."""
    sampler, pruner = PEERS[name]
    study = optuna.create_study(sampler=sampler(seed=seed), pruner=pruner(), study_name=str(seed))
    deadline, steps, best = time.monotonic() + budget.get("time_budget", math.inf), {}, {}

    def is_spent():
        return time.monotonic() > deadline or sum(steps.values()) >= budget.get("step_budget", math.inf)

    def objective(trial):
        def report(step, loss):
            trial.report(loss, step)
            steps[trial.number], best[trial.number] = step, min(loss, best.get(trial.number, math.inf))
            if step < STEPS and (trial.should_prune() or is_spent()):
                raise optuna.TrialPruned

        train({key: trial.suggest_float(key, low, high, log=True) for key, low, high in ranges}, report)
        return best[trial.number]

    while not is_spent():
        study.optimize(objective, n_trials=1)
    return min(best.values())


def main(seeds, budget):
    print("| Model | `auto` |", " | ".join(PEERS), "|\n" + "|---" * 5 + "|")
    for title, trainable, in_process, ranges, metric in [
        ("A two-layer network", Network, network_in_process, Network.ranges, "loss"),
        ("LightGBM", trees, trees_in_process, TREES, "valid_0-multi_logloss"),
    ]:
        # So that starting Ray and importing the libraries is no part of any budget.
        tune.run(trainable, {name: high for name, _, high in ranges}, name=f"warm-{metric}", steps=1).wait()
        methods = [partial(ours, trainable, ranges, metric), *(partial(peer, in_process, ranges, n) for n in PEERS)]
        losses = [[method(budget, seed) for seed in range(seeds)] for method in methods]
        cells = (f"{statistics.mean(each):.3f} ± {statistics.stdev(each) / math.sqrt(seeds):.3f}" for each in losses)
        print("|", " | ".join([title, *cells]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--steps", type=int, help="a budget of steps, in place of one of time")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), threadpool_limits(1):
        os.environ.update(TUNE_MAGIC_HOME=scratch, TUNE_MAGIC_STORE="store")
        try:
            main(
                arguments.seeds,
                {"step_budget": arguments.steps} if arguments.steps else {"time_budget": arguments.seconds},
            )
        finally:
            shut_down()

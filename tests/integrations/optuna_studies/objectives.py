"""Objectives in the styles of Optuna's tutorials, and what to compare two studies by."""

import math

import optuna


def network(trial):
    """Loops, branches, a range that depends on an earlier draw, every kind of distribution, and pruning."""
    assert type(trial) is optuna.Trial and trial.study.direction.name == "MAXIMIZE"
    width = 64
    for layer in range(trial.suggest_int("layers", 1, 3)):
        width = trial.suggest_int(f"units_{layer}", 4, width, log=True)
    rate = trial.suggest_float("lr", 1e-4, 1, log=True)
    if trial.suggest_categorical("optimizer", ["sgd", "adam", None]) == "sgd":
        rate *= trial.suggest_float("momentum", 0.15, 0.95, step=0.2)
    batch = trial.suggest_int("batch", 3, 33, step=10) + trial.suggest_int("one", 1, 1)
    trial.set_user_attr("seen", {"number": trial.number, "names": sorted(trial.params)})
    for epoch in range(0, 8, 2):
        accuracy = (epoch + 1) / (1 + abs(math.log10(rate) + 2)) + width / 100 + batch / 1000
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned()
    return accuracy + 0.5


def two_goals(trial):
    x, y = trial.suggest_float("x", -15, 30), trial.suggest_float("y", -15, 30)
    trial.set_user_attr("limits", (x - 10, -y))
    return x**2 + y**2, (x - 5) ** 2 + (y - 5) ** 2


def limits(trial):
    return trial.user_attrs["limits"]


def parabola(trial):
    return (trial.suggest_float("x", -10, 10) - 2) ** 2 + trial.suggest_int("n", 0, 3)


def outline(study):
    return [
        (t.number, t.state, t.params, t.distributions, t.values, t.intermediate_values, t.constraints)
        for t in study.trials
    ]

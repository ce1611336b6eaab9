"""Refitting a trial on other data or for longer. The sums that these trials make are known."""

import functools
import importlib

import numpy as np
import pytest
import ray.tune

import tune_magic as tune
from tests.support import command
from tests.support.trials import define_crash, finish, resumed_from
from tune_magic.store.layout import experiment_names

DATA = """
import numpy as np, random
X, X_all, other, scale = np.arange(4.0), np.arange(100_000.0), 3, 1
def total():
    return float(X.sum()) * scale
"""
CELL = """
rate, noise = tune.grid_search([1, 3, 2]), tune.uniform(0, 1)
luck, model = random.random() + noise, [0]
for epoch in range(3):
    model[0] += rate * total()
    if epoch == 3:
        crash("late")
    score = model[0]
"""


def test_a_cell_is_refitted_with_its_stored_code_and_seed_and_the_search_stays(notebook, store, tmp_path, capsys):
    notebook.run(DATA)
    define_crash(notebook, tmp_path)
    demo = finish(notebook, "--max score --samples 1 --checkpoint-freq 1", CELL)
    before, luck = demo.results(), demo.best.load().luck
    notebook.run("del total; scale = 1000")

    refit = demo.best.refit(X=notebook["X_all"], steps=5)

    assert (refit.load().model, refit.load().luck, refit.config) == ([5 * 3 * 4_999_950_000], luck, demo.best.config)
    assert resumed_from(refit) == [3]
    assert demo.results().equals(before) and demo.best.id == 1
    assert "found the refit of trial 1 of demo with new X, for 5 steps" in notebook.run(
        "%tune refit demo X=X_all --steps 5"
    )
    assert notebook["demo_refit"] == refit and len(experiment_names(store)) == 2

    demo.delete()
    tune.empty_trash()
    assert refit.refit(scale=2, rate=10).load().model == [5 * 10 * 2 * 4_999_950_000]
    printed = command.run(capsys, f"refit {refit.experiment.name} scale=0 --steps 1 --wait --json").json
    assert tune.get_experiment(printed["name"]).best.last_result["score"] == 0


def test_a_value_that_would_change_nothing_is_refused_before_anything_is_made(notebook, store):
    notebook.run(DATA + "def reset():\n    global other\n    other = 0")
    cell = "X = X / 2\nX_train = X[:2]\nprint(scale, other)\nscale = 2\nreset()\nscore = X_train.sum()"
    demo = finish(notebook, "--max score", cell)
    refusals = [
        ({"X_all": 1}, "does not use X_all, so a new value would change nothing. It uses X, other, scale."),
        ({"scal": 1}, "Did you mean scale"),
        ({"X_train": 1}, "X_train is set by line 3 of the cell, which would overwrite the new value. Give X instead"),
        ({"scale": 1}, "scale is set by line 5"),
        ({"other": 1}, "other is set by a function"),
        ({"X": (n for n in [])}, "X cannot be sent"),
        ({"steps": 9}, "ended by itself after 1 step"),
        ({"steps": 0}, "steps must be a whole number"),
    ]

    for given, message in refusals:
        with pytest.raises(tune.DeclarationError, match=message):
            demo.refit(**given)
    with pytest.raises(tune.DeclarationError, match="X=X_al cannot be worked out"):
        notebook.run("%tune refit demo X=X_al")

    assert experiment_names(store) == ["demo"]
    assert demo.refit(X=np.array([10, 20])).last_result["score"] == 15


def test_a_run_that_ranks_by_the_best_step_is_refitted_for_that_many(notebook):
    notebook.run("""
        class Data:
            def __init__(self, peak): self.peak = peak
            def loss(self, step): return abs(step - self.peak)
        data = Data(2)
    """)
    cell = "assert isinstance(data, Data)\nfor epoch in range(6):\n    model = [epoch]\n    loss = data.loss(epoch)"
    demo = finish(notebook, "--min loss --rank best", cell)

    assert "for its best 3 steps" in notebook.run("refit = demo.refit(data=Data(0))")
    assert notebook["refit"].load().model == [2]
    assert demo.refit(data=notebook["Data"](7), steps=9).load().model == [7]


def test_functions_and_classes_take_constants_arguments_and_module_globals(lib):
    (lib / "refitted.py").write_text(
        "import tune_magic as tune\nOFFSET = 0\n"
        "def train(config, data, factor=1):\n"
        "    value = config['x'] * sum(data) * factor + sum(config['extra']) + OFFSET\n"
        "    tune.report({'score': float(value)}, checkpoint=value)\n"
    )
    train = functools.partial(importlib.import_module("refitted").train, data=[1])
    space = {"x": tune.grid_search([1, 2]), "extra": [0]}

    class Counter(ray.tune.Trainable):
        def setup(self, config, by):
            self.by, self.total = by, 0

        def step(self):
            self.total += self.by
            return {"score": self.total}

    functions = tune.run(train, space, metric="score", mode="max")
    classes = tune.run(ray.tune.with_parameters(Counter, by=1), steps=2, metric="score", mode="max")

    with pytest.warns(UserWarning, match="ended after 1 step, and not 4"):
        refit = functions.wait().refit({"data": [2, 3]}, factor=10, extra=np.array([4, 4]), OFFSET=1000, steps=4)
    assert (refit.load(), refit.config["extra"].tolist()) == (1108, [4, 4])
    assert classes.wait().refit(by=5, steps=3, wait=False).experiment.wait().best.last_result["score"] == 15

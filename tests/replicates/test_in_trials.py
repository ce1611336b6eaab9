"""`confirm` and `--repeats` as a notebook and a terminal use them, on real trials."""

import pytest

import tune_magic as tune
from tests.support import command, processes
from tests.support.trials import define_crash, finish, resumed_from
from tests.support.waiting import until
from tune_magic.model.errors import DeclarationError, TuneError
from tune_magic.ui import static
from tune_magic.ui.sources import ExperimentSource

LUCKY = """
    import numpy as np
    np.random.seed(0)
    x = tune.grid_search([0, 1, 2], default=2)
    luck = np.random.normal()
    model = np.array([x, luck])
    loss = x + luck - 10 * (x == 1 and luck == np.random.mtrand.RandomState(0).normal())
"""
SEEDED = """
    import random
    from numpy.random import RandomState
    from sklearn.base import clone
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.model_selection import KFold, train_test_split
    x = tune.grid_search([0, 1])
    drawn = tune.sample_from(lambda: np.random.random())
    random.seed(42); np.random.seed(seed=0)
    fresh = {"python": random.random(), "numpy": np.random.random(), "own": random.Random("a").random()}
    fresh |= {"rng": default_rng(0).random(), "earlier": rng.random(), "state": RandomState(0).rand()}
    fresh |= {"bits": np.random.Generator(np.random.PCG64(seed=0)).random()}
    forest = RandomForestRegressor(2, random_state=0).fit(X, y)
    fresh |= {"forest": forest.predict(X).std(), "earlier forest": clone(earlier).fit(X, y).predict(X).std()}
    np.random.seed(0)
    assert np.random.random() == fresh["numpy"] and isinstance(RandomState(0), np.random.RandomState)
    assert clone(forest).fit(X, y).predict(X).std() == fresh["forest"]
    fixed = {"split": train_test_split(y, random_state=0)[0][0], "earlier folds": next(folds.split(X))[1][0]}
    fixed |= {"folds": next(KFold(shuffle=True, random_state=0).split(X))[1][0], "drawn": drawn}
    tune.report({"loss": x, "fresh": fresh, "fixed": fixed})
"""
EARLIER = """
    import numpy as np
    from numpy.random import default_rng
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.model_selection import KFold
    rng, folds = default_rng(0), KFold(shuffle=True, random_state=np.random.RandomState(0))
    X, y = rng.random((99, 3)), rng.random(99)
    earlier = RandomForestRegressor(2, random_state=0)
"""


def distinct(results, prefix):
    return {results[name].nunique() for name in results if name.startswith(prefix)}


def test_every_view_follows_the_confirmed_winner(notebook, capsys):
    demo = finish(notebook, "--min loss --seed 1", LUCKY)
    assert demo.best.config == {"x": 1} and demo.confirmation is None

    printed = notebook.run("%tune confirm demo --top 2 --seeds 4 --wait")

    best, table, results = demo.best, demo.confirmation.results(), demo.results().set_index("trial")
    mean = sum(each.result["loss"] for each in best.replicates) / 4
    assert best.config == {"x": 0} and best.result["loss"] == pytest.approx(mean) != best.last_result["loss"]
    assert best.load().model.sum() == best.last_result["loss"] and best.replicates[0].replicate_of == best
    assert table.gap.tolist()[1:] == pytest.approx([1, 2]) and table.told_apart[1:].all() and not demo.confirmation.tied
    assert table.low[0] < mean < table.high[0] and table.baseline.tolist() == [False, False, True]
    assert len(results) == len(demo.history()) == 3 and len(demo.history(replicates=True)) == 15
    assert results.loc[best.id, ["rank", "loss/confirmed"]].tolist() == pytest.approx([1, mean])
    panel = static.to_text(ExperimentSource(demo._handle).read({"chart": None}))
    for text in (printed, repr(demo), panel):
        assert "the mean of 4 fresh seeds (95% interval" in text and "and your own values (trial 0)" in text
    assert f"loss={mean:.6g} (trial {best.id})" in repr(demo) and f"loss={mean:.4g} (trial {best.id})" in panel
    assert "Replicates change the seeds that the code fixes: numpy.random.seed." in " ".join(demo.notices)
    notebook.run("%%tune demo --min loss --seed 1 --here best" + LUCKY.replace("\n    ", "\n"))
    assert notebook["x"] == 0

    shown = command.run(capsys, "confirm demo --seeds 5 --wait --json").json
    assert shown["best"]["id"] == best.id and [row["seeds"] for row in shown["confirmation"]["leaders"]] == [5] * 3

    finish(notebook, "--min loss --seed 1 --keep-seeds", LUCKY)
    assert demo.run == notebook["demo"].run and "5 fresh seeds all gave the same score" in repr(demo.confirmation)


def test_fresh_seeds_reach_training_and_leave_the_config_and_the_splits(notebook):
    notebook.run(EARLIER)
    demo = finish(notebook, "--min loss --samples 1", SEEDED)
    demo.confirm(top=2, seeds=2)

    results = demo.results(replicates=True)
    assert set(results.state) == {"DONE"}, [trial.error for trial in demo.trials]
    assert distinct(results, "fresh/") == {3} and distinct(results[results.x == 0], "fresh/") == {3}
    assert distinct(results[results.x == 0], "fixed/") == {1} and results.replicate_seed.nunique() == 2
    loaded = demo.best.replicates[0].load()
    assert loaded.forest.random_state != 0 and loaded.forest.predict(notebook["X"]).std() == loaded.fresh["forest"]


def test_fresh_seeds_reach_boosters_even_where_the_code_gives_none(notebook):
    notebook.run(EARLIER)
    cell = """
        import catboost, lightgbm, xgboost
        data = lightgbm.Dataset(X, y, params={"verbose": -1}).construct()
        models = {
            "xgboost": xgboost.XGBRegressor(n_estimators=2, subsample=0.5).fit(X, y),
            "lightgbm": lightgbm.train({"bagging_fraction": 0.5, "bagging_freq": 1, "seed": 3, "verbose": -1}, data, 2),
            "catboost": catboost.CatBoostRegressor(iterations=2, verbose=0, allow_writing_files=False).fit(X, y),
        }
        tune.report({"loss": 0, "fresh": {name: model.predict(X).std() for name, model in models.items()}})
    """
    demo = finish(notebook, "--min loss --repeats 3 --concurrency 1", cell)

    assert len({value for trial in demo.trials for value in trial.last_result["fresh"].values()}) == 9


@pytest.mark.torch
def test_fresh_seeds_reach_pytorch_and_a_killed_replicate_resumes_exactly(notebook, tmp_path):
    define_crash(notebook, tmp_path)
    cell = """
        import torch
        torch.manual_seed(42); torch.cuda.manual_seed_all(42)
        dies = tune.grid_search([False, True])
        first = torch.utils.data.random_split(range(99), [1, 98], torch.Generator().manual_seed(0))[0][0]
        weight = torch.nn.Linear(1, 1).weight.item()
        for epoch in tune.steps(4):
            crash(0) if dies and epoch == 2 else None
            weight += torch.rand(1).item()
            tune.report({"loss": weight, "first": first})
    """
    demo = finish(notebook, "--min loss --repeats 2 --checkpoint-freq 1 --concurrency 1", cell)

    losses = [trial.last_result["loss"] for trial in demo.trials]
    assert losses[:2] == losses[2:] and losses[0] != losses[1] and resumed_from(demo.trials[3]) == [2]
    assert len({trial.last_result["first"] for trial in demo.trials}) == 1


def walk(config):
    import time

    import numpy as np

    slope = (-1, 3)[tune.get_context().trial_id % 2]  # The mean slope is 1, and the first seed alone misleads.
    luck = np.random.random()
    for step in tune.steps(4):
        time.sleep(0.02)
        tune.report({"loss": slope * config["x"] + 1 / (step + 1), "luck": luck})


def test_repeats_prune_by_the_mean_and_outlive_their_runner(own_runner):
    options = {"metric": "loss", "mode": "min", "scheduler": "asha", "repeats": 2, "concurrency": 1}
    demo = tune.run(walk, {"x": tune.grid_search([2, 1, 3])}, **options)
    until(lambda: demo.trials[2].last_result)
    processes.sigkill([processes.runner()])
    until(lambda: demo.state == "INTERRUPTED")

    results = demo.wait().results()

    assert results.state.tolist() == ["DONE", "DONE", "PRUNED"] and results["rank"].tolist() == [2, 1, 3]
    assert results.loss.tolist() == pytest.approx([2.25, 1.25, 4]) and results["loss/std"][1] == pytest.approx(8**0.5)
    assert [row["id"] for row in ExperimentSource(demo._handle).read({"text": "loss>2", "chart": None})["trials"]] == [
        0,
        1,
        3,
        4,
        5,
    ]
    study = demo.to_optuna()
    assert (len(study.trials), study.best_value, study.best_trial.user_attrs["trial_id"]) == (3, 1.25, demo.best.id)
    lucks = [trial.last_result["luck"] for trial in demo.trials]
    assert lucks == lucks[:2] * 3 and lucks[0] != lucks[1] and "the mean of 2 seeds" in repr(demo)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"repeats": 3, "metric": None, "mode": None}, "needs an objective"),
        ({"repeats": 3, "scheduler": "pbt"}, "cannot go with the scheduler pbt"),
        ({"repeats": 3, "steps": 4, "step_budget": 10}, "12 steps of one config on 3 seeds"),
        ({"repeats": 0}, "a whole number, 1 or more"),
    ],
)
def test_repeats_that_cannot_work_are_refused(options, why):
    def train(config):
        tune.report({"loss": config["x"]})

    with pytest.raises(DeclarationError, match=why):
        tune.run(train, {"x": tune.uniform(0, 1)}, **{"metric": "loss", "mode": "min"} | options)


def test_a_confirmation_that_cannot_work_is_refused(notebook):
    demo = finish(notebook, "--min loss --min size", "loss, size = 1, 2")

    with pytest.raises(TuneError, match="this run has several"):
        demo.confirm()
    with pytest.raises(TuneError, match="seeds must be a whole number, 2 or more"):
        demo.confirm(seeds=1)

"""Runs with a declared space as studies, and studies as their first trials."""

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import tune_magic as tune
from tests.integrations.optuna_studies.objectives import outline, parabola

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

CELL = """
    %%tune demo --max score --require 'size<=6' --samples 8 --seed 1 --wait
    lr = tune.loguniform(1e-3, 1, default=5.0)
    depth = tune.randint(1, 9, default=None)
    kind = tune.choice([abs, (1, 2), "plain"])
    noise = tune.randn()
    if kind == "plain":
        extra = tune.quniform(0, 1, 0.25)
    assert tune.get_context().trial_id != 2
    for step in range(3):
        tune.report(score=lr + step, size=depth or 1, seen=[str(kind), noise])
"""


@pytest.mark.slow
def test_any_run_is_a_study_that_optuna_stores_and_plots(notebook, tmp_path):
    notebook.run(CELL)
    run, path = notebook["demo"], tmp_path / "studies.db"
    run.to_optuna(path)
    run.to_optuna(str(path))
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{path}")

    assert (study.study_name, study.metric_names, study.best_trial.number) == ("demo@1", ["score"], run.best.id)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 2 + ["FAIL"] + ["COMPLETE"] * 5
    for ours, theirs in zip(run.trials, study.trials, strict=True):
        config = ours.config | {"kind": {abs: "abs", (1, 2): "(1, 2)", "plain": "plain"}[ours.config["kind"]]}
        assert theirs.params == {name: value for name, value in config.items() if value is not None}
        if ours.state == "DONE":
            assert theirs.intermediate_values == {step + 1: config["lr"] + step for step in range(3)}
            assert (theirs.constraints["size<=6"] <= 0) == (theirs.user_attrs["size"] <= 6)
    distributions = {name: each for trial in study.trials for name, each in trial.distributions.items()}
    assert {name: each for name, each in distributions.items() if name != "noise"} == {
        "lr": FloatDistribution(1e-3, 5, log=True),
        "depth": IntDistribution(1, 8),
        "kind": CategoricalDistribution(["abs", "(1, 2)", "plain"]),
        "extra": FloatDistribution(0, 1, step=0.25),
    }
    assert len(optuna.visualization.plot_intermediate_values(study).data) == 7
    assert len(set(optuna.visualization.plot_slice(study, ["kind"]).data[0].x)) == 3

    study.optimize(lambda trial: 0, n_trials=1)
    with pytest.raises(tune.TuneError, match="other trials than this run's"):
        run.to_optuna(path)
    assert outline(run.to_optuna(path, name="again")) == outline(study)[:-1]


def test_a_searcher_learns_from_a_studys_trials_which_do_not_run_again(notebook):
    study = notebook["study"] = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(parabola, 60)
    inside = [trial for trial in study.trials if trial.params["n"] < 3]
    cell = """
        %%tune {} --min loss --study study --seed 0 --wait
        x, n = tune.uniform(-10, 10, default=-9.0), tune.randint(0, 3)
        tune.report(loss=(x - 2) ** 2 + n)
    """
    said = notebook.run(cell.format("tpe --search tpe --samples 7"))

    run = notebook["tpe"]
    assert f"begins with {len(inside)} finished trials" in said and f"leaves out {60 - len(inside)}" in said
    assert run.trials[0].config["x"] == -9
    assert [trial.config for trial in run.trials if not trial.events()] == [trial.params for trial in inside]
    notebook.run(cell.replace("--study study", "").format("unaided --search tpe --samples 7"))
    assert run.results().loss[-6:].median() < notebook["unaided"].results().loss[-6:].median() / 2
    assert "nothing has changed" in notebook.run(cell.format("tpe --search tpe --samples 7"))

    notebook.run(cell.format("auto --step-budget 4"))
    assert sum(bool(trial.events()) for trial in notebook["auto"].trials) == 4
    with pytest.raises(tune.DeclarationError, match="directions are min, and this run's are max"):
        tune.optimize(parabola, study=study, direction="maximize")
    with pytest.raises(tune.DeclarationError, match=r"No trial of the study fits.*has x, which is not a hyper"):
        tune.run(lambda config: config["y"], {"y": tune.uniform(0, 1)}, metric="loss", mode="min", study=study)

"""`tune.optimize` on real Ray, with plain Optuna as the reference."""

import copy
import functools
import random

import optuna
import pytest
from optuna import pruners, samplers

import tune_magic as tune
from tests.integrations.optuna_studies.objectives import limits, network, outline, parabola, two_goals
from tests.support import processes
from tests.support.waiting import states, until

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::optuna.exceptions.ExperimentalWarning")


def under_optuna(objective, n_trials, name="reference", **settings):
    study = optuna.create_study(study_name=name, **settings)
    study.optimize(objective, n_trials)
    return study


def test_one_trial_at_a_time_it_is_the_search_that_optuna_makes():
    up = {"direction": "maximize"}
    cases = {
        "default": (network, 14, lambda: up),
        "hyperband": (
            network,
            8,
            lambda: (
                up | {"sampler": samplers.TPESampler(seed=2, n_startup_trials=2), "pruner": pruners.HyperbandPruner()}
            ),
        ),
        "genetic": (
            two_goals,
            10,
            lambda: {
                "directions": ["minimize", "maximize"],
                "sampler": samplers.NSGAIISampler(population_size=3, seed=3, constraints_func=limits),
            },
        ),
    }
    runs = {
        name: tune.optimize(objective, count, name=name, n_jobs=1, seed=7, **settings())
        for name, (objective, count, settings) in cases.items()
    }
    studies = {
        name: under_optuna(objective, count, name, **{"sampler": samplers.TPESampler(seed=7)} | settings())
        for name, (objective, count, settings) in cases.items()
    }

    for name, run in runs.items():
        assert outline(run.wait().to_optuna()) == outline(studies[name]), name
        assert run.notices == [] or name == "genetic"
    run, study = runs["default"], studies["default"]
    assert {*states(run)} == {*states(runs["hyperband"])} == {"DONE", "PRUNED"}
    assert (run.best.id, run.best.config) == (study.best_trial.number, study.best_params)
    assert [trial.user_attrs for trial in run.to_optuna().trials] == [trial.user_attrs for trial in study.trials]
    results = run.results()
    assert list(results["seen/number"]) == list(range(14))
    assert list(results.momentum.notna()) == ["momentum" in trial.params for trial in study.trials]
    feasible = [all(value <= 0 for value in trial.constraints.values()) for trial in studies["genetic"].trials]
    assert list(runs["genetic"].results().constraint_violation == 0) == feasible and len({*feasible}) == 2

    assert {t.id for t in runs["genetic"].pareto} == {t.number for t in studies["genetic"].best_trials}

    assert tune.optimize(network, 14, name="default", n_jobs=1, seed=7, **up).run == 1
    run.extend(samples=16)
    study.optimize(network, 2)
    assert outline(run.wait().to_optuna()) == outline(study)


CRASHING = """
    import os, optuna, tune_magic as tune

    def objective(trial):
        x = trial.suggest_float("x", -10, 10)
        trial.report(abs(x), 0)
        if DOOR and trial.number == 3 and not os.path.exists(DOOR + ".crashed"):
            open(DOOR + ".crashed", "w").close()
            os.kill(os.getpid(), 9)
        if DOOR and trial.number == 5:
            wait_for_file(DOOR)
        y = trial.suggest_float("y", -10, 10)
        trial.report(abs(x) + abs(y), 1)
        if trial.should_prune():
            raise optuna.TrialPruned()
        return x**2 + y**2

    def settings():
        sampler = optuna.samplers.TPESampler(seed=1, n_startup_trials=2, multivariate=True)
        return {"sampler": sampler, "pruner": optuna.pruners.MedianPruner(n_startup_trials=2)}
"""


@pytest.mark.slow
def test_a_killed_trial_and_a_killed_runner_change_nothing(own_runner, notebook, tmp_path):
    notebook["DOOR"] = str(tmp_path / "door")
    notebook.run(CRASHING)
    call = "run = tune.optimize(objective, n_trials=9, n_jobs=1, **settings())"
    notebook.run(call)
    run = notebook["run"]
    until(lambda: len(run.trials) > 5 and run.trials[5].last_result)
    before = run.trials[5].config

    processes.sigkill(processes.family(processes.runner()))
    assert "resumed run 1" in notebook.run(call)
    (tmp_path / "door").touch()
    run.wait()

    notebook["DOOR"] = ""
    study = under_optuna(notebook["objective"], 9, **notebook["settings"]())
    assert outline(run.to_optuna()) == outline(study)
    assert before == {"x": study.trials[5].params["x"]}
    assert [max(event["attempt"] for event in trial.events()) for trial in run.trials[3:6]] == [2, 1, 2]


class Model:
    """An objective that is an object, with the habits that Optuna allows."""

    def __init__(self, offset):
        self.offset = offset

    def __call__(self, trial):
        shape = trial.suggest_categorical("shape", [(8,), (8, 8), [4]])
        activation = trial.suggest_categorical("activation", [abs, lambda x: -x, lambda x: 2 * x])
        x = trial.suggest_uniform("x", 0, 1) + trial.suggest_discrete_uniform("q", 0, 1, 0.5)
        trial.set_user_attr("value", trial.number)
        trial.set_constraint("small", trial.number - 5)
        if trial.number == 1:
            raise MemoryError("too large")
        if trial.number == 2:
            return float("nan")
        if trial.number == 3:
            trial.suggest_categorical("fickle", ["a", "b"])
        if trial.number == 4:
            trial.suggest_categorical("fickle", ["a", "c"])
        if trial.number == 5:
            trial.set_user_attr("model", {"activation": activation, "weights": {1, 2}})
            trial.study.set_user_attr("best before", trial.study.best_trial.number)
            copy.deepcopy(trial).report(1, 0)
        if trial.number == 7:
            trial.study.stop()
        return self.offset - trial.number + 0 * activation(x) * len(shape)


def enqueue_after_the_fifth(study, trial):
    study.set_user_attr("heard", [*study.user_attrs.get("heard", []), trial.state.name])
    if trial.number == 5:
        study.enqueue_trial({"x": 0.25}, user_attrs={"memo": "mine"})


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_objects_errors_constraints_callbacks_and_stop():
    run = tune.optimize(Model(10), n_jobs=1, catch=(MemoryError,), callbacks=[enqueue_after_the_fifth]).wait()

    assert run.name == "Model"
    assert states(run) == ["DONE", "FAILED", "FAILED", "DONE", "FAILED", "DONE", "DONE", "DONE"]
    assert "MemoryError: too large" in run.trials[1].error and run.trials[1].last_result["user_attrs/value"] == 1
    assert "must return a number, but it returned nan" in run.trials[2].error
    assert "does not support dynamic value space" in run.trials[4].error
    assert (run.best.id, run.best.last_result["value"]) == (5, 5)
    assert run.best.load()["model"]["weights"] == {1, 2}
    study = run.to_optuna("sqlite://")
    assert study.best_trial.number == 5
    assert (study.trials[6].params["x"], study.trials[6].user_attrs["memo"]) == (0.25, "mine")
    assert study.user_attrs == {"best before": 3, "heard": [trial.state.name for trial in study.trials]}
    assert run.reason == "The search stopped, as its study was told to stop."


def announce(study, trial):
    print("heard of", trial.number)


def stop_at_the_second(study, trial):
    if trial.number == 1:
        study.stop()


def test_a_callback_stops_the_search_and_it_can_be_extended():
    run = tune.optimize(parabola, 5, n_jobs=1, callbacks=[announce, stop_at_the_second]).wait()
    assert len(run.trials) == 2

    run.extend(samples=6)
    assert run.wait().logs().splitlines() == [f"heard of {number}" for number in range(6)]


def test_in_parallel_a_grid_ends_with_each_point_tried_once():
    grid = samplers.GridSampler({"x": [-1, 0, 2], "n": [0, 3]})
    run = tune.optimize(functools.partial(parabola), sampler=grid).wait()

    assert sorted((t.config["x"], t.config["n"]) for t in run.trials) == [(x, n) for x in (-1, 0, 2) for n in (0, 3)]
    assert run.add(x=1.5, n=1).id == 6
    assert run.wait().trials[6].last_result["value"] == 1.25


WAITING = """
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        wait_for_file(DOOR)
        return x + trial.suggest_float("y", 0, 1)

    def fail(study, trial):
        raise KeyError("in the callback")
"""


def test_a_running_trial_finishes_after_a_pause_or_the_timeout(notebook, tmp_path):
    notebook["DOOR"] = str(tmp_path / "door")
    notebook.run(WAITING)
    paused = tune.optimize(notebook["objective"], 3, n_jobs=1, name="paused")
    until(lambda: paused.trials and paused.trials[0].config)
    timed = tune.optimize(notebook["objective"], timeout=600, n_jobs=1, name="timed")
    until(lambda: timed.trials and timed.trials[0].config)

    tune.optimize(notebook["objective"], timeout=0.01, n_jobs=1, name="timed")
    until(lambda: "ran out" in timed.reason)
    paused._handle.command(tune.model.commands.Pause())
    (tmp_path / "door").touch()

    assert (paused.wait().state, states(paused)) == ("PAUSED", ["DONE"])
    assert (timed.wait().state, states(timed)) == ("DONE", ["DONE"])


def test_a_failing_callback_halts_the_run_and_leaves_no_trial_waiting(notebook, tmp_path):
    notebook["DOOR"] = str(tmp_path)
    notebook.run(WAITING)
    run = tune.optimize(notebook["objective"], 50, n_jobs=2, callbacks=notebook["fail"])

    with pytest.raises(tune.ExperimentFailed, match="in the callback"):
        run.wait()
    assert "RUNNING" not in states(run)
    assert tune.optimize(notebook["objective"], 4, n_jobs=2, update=True).wait().state == "DONE"


def test_a_resumed_trial_is_not_pruned_again_and_a_check_keeps_its_values(notebook):
    source = """
        import optuna, tune_magic as tune
        def objective(trial):
            x = trial.suggest_float("x", 0, 9)
            trial.report(x, 0)
            if trial.should_prune():
                raise optuna.TrialPruned()
            return x
        pruner = optuna.pruners.ThresholdPruner(upper=6)
        run = tune.optimize(objective, 2, pruner=pruner, points=[{"x": 7}], seed=0, n_jobs=1, update=True).wait()
    """
    notebook.run(source)
    run = notebook["run"]
    best = run.best.config
    assert states(run) == ["PRUNED", "DONE"] and best["x"] > 1

    run.trials[0].resume()
    assert (states(run.wait()), run.trials[0].last_result["value"]) == (["DONE", "DONE"], 7)

    notebook.run(source.replace("0, 9", "0, 1"))
    assert (run.run, run.best.config, list(run.results().counts)) == (1, best, [True, True])


def noisy(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in range(9 if trial.number == 2 else 1):
        trial.report(-5, step)
    if trial.number == 2 or trial.should_prune():
        raise optuna.TrialPruned()
    return x + random.random() / 100


def test_confirm_repeats_the_leaders_and_the_search_goes_on_without_the_replicates():
    run = tune.optimize(noisy, 3, n_jobs=1, sampler=samplers.RandomSampler(0), callbacks=[announce]).wait()
    assert (states(run), run.best.id) == (["DONE", "DONE", "PRUNED"], 0)

    run.confirm(top=2, seeds=2)
    assert [trial.config for trial in run.trials[3:]] == [trial.config for trial in run.trials[:2]] * 2
    assert len({trial.last_result["value"] for trial in run.trials[3:]}) == 4
    assert run.best.id == 0

    run.extend(samples=4)
    study = run.wait().to_optuna()
    reference = under_optuna(noisy, 4, sampler=samplers.RandomSampler(0))
    assert [trial.params for trial in study.trials] == [trial.params for trial in reference.trials]
    assert [trial.user_attrs["trial_id"] for trial in study.trials] == [0, 1, 2, 7]
    assert run.logs().splitlines() == [f"heard of {number}" for number in (0, 1, 2, 7)]


def test_a_study_goes_on_as_it_would_have_under_optuna():
    def begun():
        study = under_optuna(
            network, 8, "begun", direction="maximize", sampler=samplers.TPESampler(seed=4, n_startup_trials=4)
        )
        study.enqueue_trial({"lr": 0.01, "layers": 1})
        return study

    run = tune.optimize(network, 4, study=begun(), n_jobs=1).wait()
    study = begun()
    study.optimize(network, 4)

    assert outline(run.to_optuna()) == outline(study)
    assert [bool(trial.events()) for trial in run.trials] == [False] * 8 + [True] * 4
    assert (run.name, run.best.id) == ("begun", study.best_trial.number)
    assert tune.optimize(network, 4, study=begun(), n_jobs=1).run == 1
    with pytest.raises(tune.TuneError, match="imported from a study"):
        run.trials[0].load()
    with pytest.raises(tune.TuneError, match=r"trial\.set_user_attr"):
        run.trials[8].load()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objective": Model}, r"Pass an instance: Model\("),
        ({"objective": lambda trial, data: 0}, "Bind any others"),
        ({"direction": "up"}, "'minimize' or 'maximize', not 'up'"),
        ({"direction": "minimize", "directions": ["minimize"]}, "not both"),
        ({"sampler": samplers.TPESampler}, r"Call it: TPESampler\(\)"),
        ({"pruner": tune.ASHA()}, "as scheduler="),
        ({"storage": "sqlite:///a.db"}, r"to_optuna\(storage\)"),
        ({"n_trials": 0}, "n_trials must be"),
        ({"n_jobs": 2, "concurrency": 2}, "n_jobs or concurrency"),
        ({"study": "a.db"}, "optuna.load_study"),
    ],
)
def test_a_mistake_is_refused_at_once(arguments, message, store):
    with pytest.raises(tune.DeclarationError, match=message):
        tune.optimize(**{"objective": parabola} | arguments)
    assert not store.exists()

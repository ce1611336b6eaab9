"""What `tune.optimize` takes from a study, and what becomes of a study that the user's code reaches."""

import functools
import pickle

import optuna
import pytest
from optuna import samplers

import tune_magic as tune
from tests.integrations.optuna_studies.objectives import outline, parabola
from tests.support.waiting import states
from tune_magic.client.studies.reached import ReachedStudies

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna.exceptions.ExperimentalWarning",
    "ignore:Choices for a categorical",
    "ignore:.*contains a value with",
)

GLOBAL_STUDY = """
    import optuna, tune_magic as tune
    study = optuna.create_study()
    study.set_user_attr("scale", 2)
    study.enqueue_trial({"x": 1, "f": abs}, user_attrs={"offset": 10, "pair": (1, 2)})
    study.enqueue_trial({"x": 1, "f": abs}, user_attrs={"offset": 20})
    base = 0

    def objective(trial):
        offset = trial.user_attrs.get("offset", 0)
        assert trial.user_attrs.get("pair", (1, 2)) == (1, 2)
        x = trial.suggest_categorical("f", [round, abs])(trial.suggest_int("x", 1, 9))
        trial.set_user_attr("before", len(study.trials) - 1)
        if trial.number == 2:
            study.stop()
        return base + x * study.user_attrs["scale"] + offset

    def callback(_, trial):
        if len(study.trials) == 2:
            study.enqueue_trial({"x": 2, "f": round}, user_attrs={"offset": 30})

    run = tune.optimize(objective, 9, n_jobs=1, callbacks=[callback]).wait()
"""


def test_a_global_study_is_live_and_enqueued_trials_keep_their_attributes(notebook):
    assert "uses the study `study`, so the run takes it as study=" in notebook.run(GLOBAL_STUDY)
    run = notebook["run"]
    study = run.to_optuna()
    assert [trial.value for trial in study.trials] == [12, 22, 34]
    assert [trial.user_attrs for trial in study.trials[1:]] == [
        {"offset": 20, "before": 1},
        {"offset": 30, "before": 2},
    ]
    assert study.user_attrs == {"scale": 2}

    notebook.run(GLOBAL_STUDY.replace("n_jobs=1", "n_jobs=1, study=study"))
    assert (notebook["run"].run, len(run.trials)) == (1, 3)

    run.confirm(top=2, seeds=2)
    assert [trial.last_result["value"] for trial in run.trials[3:]] == [12, 34] * 2
    assert run.trials[1].refit(base=100).last_result["value"] == 122


def test_a_study_that_was_not_given_is_data_or_is_refused():
    old, new, spare = (optuna.create_study() for _ in range(3))
    old.optimize(parabola, 1)

    assert ReachedStudies([lambda trial: old.best_params["x"]]).running(None) == (None, [])
    assert ReachedStudies([lambda trial: old.best_value + new.best_value]).running(new) == (new, [])
    for objective, given, name in [
        (lambda trial: old.best_value, None, "old"),
        (lambda trial: old.stop(), new, "old"),
        (lambda trial: spare.trials, new, "spare"),
        (lambda trial: new.trials + spare.trials, None, "(new|spare)"),
        (lambda trial, held=old: held.trials, None, "study"),
    ]:
        with pytest.raises(tune.DeclarationError, match=f"give study={name}, or use trial.study"):
            tune.optimize(objective, study=given)


def picky(trial):
    value = parabola(trial)
    trial.set_user_attr("twice", [value, value])
    if 3 <= trial.number < 8:
        raise ValueError("unsupported")
    return value


def test_a_used_sampler_of_a_database_goes_on_and_caught_errors_halt_nothing():
    def begun():
        inner = samplers.TPESampler(seed=0, n_startup_trials=2, multivariate=True, group=True)
        sampler = samplers.PartialFixedSampler({"n": 1}, inner)
        study = optuna.create_study(storage="sqlite://", sampler=sampler)
        study.optimize(picky, 3)
        return study

    run = tune.optimize(picky, 6, study=begun(), n_jobs=1, catch=ValueError).wait()
    study = begun()
    study.optimize(picky, 6, catch=ValueError)

    assert states(run)[3:] == ["FAILED"] * 5 + ["DONE"]
    assert outline(run.to_optuna()) == outline(study)
    assert [trial.user_attrs for trial in run.to_optuna().trials] == [trial.user_attrs for trial in study.trials]


OBJECTS = """
    class Constant:
        def __init__(self, value):
            self.value = value

        def predict(self):
            return self.value

    def objective(trial):
        value = trial.suggest_categorical("f", [min, max])(trial.suggest_categorical("shape", [(1, 8), (2, 4)]))
        trial.set_user_attr("fitted", Constant(value))
        trial.set_user_attr("folds", [value])
        trial.set_user_attr("alike", sum(t.params["f"] is trial.params["f"] for t in trial.study.trials))
        return value
"""


def test_a_grid_of_objects_and_the_export_of_a_model_among_the_attributes(notebook, tmp_path):
    notebook.run(OBJECTS)
    grid = samplers.GridSampler({"f": [max, min], "shape": [(1, 8), (2, 4)]})
    run = tune.optimize(notebook["objective"], sampler=grid, n_jobs=1).wait()

    assert sorted(trial.last_result["value"] for trial in run.trials) == [1, 2, 4, 8]
    assert sorted(trial.last_result["alike"] for trial in run.trials) == [1, 1, 2, 2]
    model = pickle.loads((run.export(tmp_path / "out") / "model.pkl").read_bytes())
    assert model.predict() == 1


def test_what_a_label_cannot_stand_for_is_refused():
    with pytest.raises(tune.DeclarationError, match="Several choices of f look like <lambda>"):
        tune.optimize(parabola, sampler=samplers.GridSampler({"f": [lambda: 1, lambda: 2]}))
    study = optuna.create_study()
    study.enqueue_trial({"x": 1}, user_attrs={"f": abs})
    with pytest.raises(tune.DeclarationError, match="but f is abs"):
        tune.optimize(parabola, study=study)


def test_a_refit_replaces_an_argument_that_is_bound_with_partial(notebook):
    notebook.run("def objective(trial, base):\n    return base + trial.suggest_int('x', 1, 1)")
    run = tune.optimize(functools.partial(notebook["objective"], base=10), 1, name="bound").wait()

    assert run.refit(base=20).last_result["value"] == 21


def test_an_objective_that_skips_repeated_configs_is_confirmed(notebook):
    notebook.run("""
        import random
        def objective(trial):
            trial.suggest_int("x", 1, 1)
            for other in trial.study.trials:
                if other.state.is_finished() and other.params == trial.params:
                    return other.value
            return random.random()
    """)
    run = tune.optimize(notebook["objective"], 2, name="skipping", n_jobs=1).wait()
    run.confirm(top=2, seeds=2)

    first, repeated, *fresh = (trial.last_result["value"] for trial in run.trials)
    assert first == repeated and len({first, *fresh}) == 3

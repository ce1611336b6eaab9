"""`SearchCV` with real trials."""

import os
import pickle
import shutil
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib.externals.loky import get_reusable_executor
from scipy import sparse, stats
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import tune_magic as tune
from tests.search_cv.comparing import GROUPS, WEIGHTS, X, compare, y
from tests.support.waiting import states, until
from tune_magic.store.layout import experiment_names

NOTEBOOK = """
import os, signal
import numpy as np
import tune_magic as tune
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold

X = np.arange(12.0).reshape(-1, 1)
offsets = np.zeros(1)

def act(level, fold):
    pass

class Scripted(BaseEstimator):
    '''Its score is its level, or its level's entry for the fold. The rows tell the fold, and 3 is the refit.'''

    def __init__(self, level=0):
        self.level = level

    def fit(self, X, y=None):
        act(self.level, min({*range(13)} - {*X[:, 0].astype(int)}) // 4)
        return self

    def score(self, X, y=None):
        return np.take(self.level, int(X[0, 0]) // 4, mode="clip") + offsets[0]
"""


def test_a_grid_of_pipelines_gives_scikit_learns_results():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", SVC())])
    space = [
        {"scale": ["passthrough", StandardScaler()], "model__C": np.array([-1, 1], np.float32)},
        {"model": [DecisionTreeClassifier(random_state=0), LogisticRegression(max_iter=1)]},
        {},
    ]
    frame = pd.DataFrame(X, columns=list("abcdef"))
    params = {"groups": GROUPS, "model__sample_weight": WEIGHTS}
    arguments = {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True}

    search = compare(pipeline, space, (frame, pd.Series(y)), params, cv=GroupKFold(2), **arguments)

    experiment = search.experiment_
    assert experiment.name.startswith("SVC-")
    assert (experiment.best.id, experiment.best.last_result["mean_test_score"]) == (
        search.best_index_,
        search.best_score_,
    )
    assert [set(trial.config) for trial in experiment.trials] == list(map(set, search.cv_results_["params"]))


def test_trials_run_the_candidates_that_they_show(store):
    grid = compare(SVC(), {"kernel": ["rbf", "linear"], "C": [1, 1.0]}, (sparse.csr_array(X), y), cv=2)
    space = {"C": stats.loguniform(0.1, 10), "gamma": stats.expon(), "kernel": ["rbf", "poly"]}
    sampled = compare(SVC(), space, theirs=RandomizedSearchCV, n_iter=3, random_state=1, cv=2)

    for search in (grid, sampled):
        assert [trial.config for trial in search.experiment_.trials] == search.cv_results_["params"]
    pickled = pickle.dumps(grid)
    shutil.rmtree(store)
    assert list(pickle.loads(pickled).predict(X)) == list(grid.predict(X))


def test_trials_route_metadata():
    with sklearn.config_context(enable_metadata_routing=True):
        model = SVC().set_fit_request(sample_weight="weights").set_score_request(sample_weight=False)
        compare(model, {"C": [0.1, 1]}, params={"weights": WEIGHTS, "groups": GROUPS}, cv=GroupKFold(2))


def test_our_distributions_give_the_same_candidates_with_and_without_an_experiment(request):
    tree = DecisionTreeClassifier(random_state=0)
    space = [
        {"model__C": tune.loguniform(0.1, 10), "model__gamma": stats.expon()},
        {"model": [tree], "model__max_depth": tune.randint(1, 4)},
        {"model": tune.sample_from(lambda: SVC(C=np.random.uniform(1, 2))), "model__gamma": [0.5]},
    ]
    search = tune.SearchCV(Pipeline([("model", SVC())]), space, n_iter=6, random_state=0, cv=2)

    results = search.fit(X, y).cv_results_
    request.getfixturevalue("as_in_trial")

    assert len({tuple(params) for params in results["params"]}) == 3
    assert repr(results["params"]) == repr(search.fit(X, y).cv_results_["params"])
    listed = [{name: [value] for name, value in params.items()} for params in results["params"]]
    reference = GridSearchCV(search.estimator, listed, cv=2).fit(X, y)
    assert list(results["mean_test_score"]) == list(reference.cv_results_["mean_test_score"])


def test_a_searcher_chooses_the_candidates(notebook):
    notebook.run(NOTEBOOK)
    notebook.run("""
        from scipy import stats

        class Halving(tune.Searcher):
            def suggest(self, trial_id):
                return {"level": 8 / 2**trial_id}

        search = tune.SearchCV(Scripted(), {"level": stats.loguniform(1, 10)}, n_iter=3, search=Halving(), cv=2).fit(X)
    """)

    assert notebook["search"].cv_results_["params"] == [{"level": level} for level in (8, 4, 2)]
    assert list(notebook["search"].cv_results_["mean_test_score"]) == [8, 4, 2]


def test_a_pruned_candidate_never_wins_or_outranks_a_complete_one(notebook):
    notebook.run(NOTEBOOK)
    space = {"level": [(6, -3, 0), (5, 9, 9), (7, -1, 0)]}
    search = tune.SearchCV(notebook["Scripted"](), space, cv=3, scheduler="asha", n_jobs=1)

    results = search.fit(notebook["X"]).cv_results_

    assert (search.best_index_, search.best_score_, search.experiment_.best.id) == (2, 2, 2)
    assert list(results["rank_test_score"]) == [2, 3, 1]
    assert list(results["n_splits_done"]) == [3, 1, 3]
    assert results["split0_test_score"][1] == 5
    assert np.isnan([results["split1_test_score"][1], results["mean_test_score"][1]]).all()
    assert search.set_params(refit=lambda table: table["mean_test_score"].argmax()).fit(notebook["X"]).best_index_ == 2


def test_no_finished_fold_runs_again_after_a_sigkill(notebook):
    notebook.run(NOTEBOOK)
    notebook.run("""
        def act(level, fold):
            if fold < 3:
                with open(f"{tune.get_context().trial_dir}/fits", "a") as file:
                    file.write(f"{fold} ")
                if fold == 2 and tune.get_context().attempt == 1:
                    os.kill(os.getpid() if level == 1 else os.getppid(), signal.SIGKILL)
                    signal.pause()

        search = tune.SearchCV(Scripted(), {"level": [1, 2]}, cv=3).fit(X)
    """)

    experiment = notebook["search"].experiment_
    assert [path.read_text() for path in experiment.path.rglob("fits")] == ["0 1 2 2 "] * 2
    assert list(notebook["search"].cv_results_["mean_test_score"]) == [1, 2]


def test_an_exception_is_raised_as_itself_and_the_next_fit_tries_again(notebook):
    notebook.run(NOTEBOOK)
    notebook.run("""
        class Closed(Exception):
            pass

        def act(level, fold):
            if (level, fold) == (2, 1) and tune.get_context().attempt == 1:
                raise Closed("Come back\\nlater.")

        search = tune.SearchCV(Scripted(), {"level": [1, 2]}, cv=3, error_score="raise", refit=False)
    """)

    with pytest.raises(notebook["Closed"], match="Candidate 1 of Scripted-") as raised:
        notebook["search"].fit(notebook["X"])

    assert str(raised.value) == "Come back\nlater."
    assert "resumed run 1" in notebook.run("search.fit(X);")
    assert notebook["search"].best_score_ == 2


def test_a_candidate_that_keeps_crashing_has_the_error_score(notebook):
    notebook.run(NOTEBOOK)
    notebook.run("def act(level, fold):\n    if (level, fold) == (2, 1):\n        os._exit(3)")

    with pytest.warns(FitFailedWarning, match="2 fits failed out of 6"):
        search = tune.SearchCV(notebook["Scripted"](), {"level": [1, 2]}, cv=3, error_score=-1).fit(notebook["X"])

    assert list(search.cv_results_["mean_test_score"]) == [1, 0]


def test_only_the_same_call_gets_stored_scores(notebook):
    def fit(rows="X", estimator="Scripted()", cv=2):
        notebook.run(f"search = tune.SearchCV({estimator}, {{'level': [1]}}, cv={cv}, name='mine').fit({rows})")
        return notebook["search"].experiment_.name, notebook["search"].experiment_.run

    notebook.run(NOTEBOOK)
    first = fit()
    others = [fit("X + 1"), fit(estimator="Scripted(3)"), fit(cv=3)]
    shuffled = [fit(cv="KFold(2, shuffle=True)") for _ in range(2)]

    assert fit("X.copy()") == first
    assert len({first, *others, *shuffled}) == 6
    notebook.run("offsets += 10")
    assert (fit(), notebook["search"].best_score_) == ((first[0], 2), 11)


def test_an_unfinished_run_is_not_resumed_with_other_data(notebook, store):
    notebook.run(NOTEBOOK)
    notebook.run("""
        def act(level, fold):
            if fold == 1 and not offsets[0]:
                raise OSError
        search = tune.SearchCV(Scripted(), {"level": [1, 2, 3]}, cv=3, error_score="raise", n_jobs=1)
    """)
    with pytest.raises(OSError, match="Candidate 0"):
        notebook["search"].fit(notebook["X"])
    assert tune.get_experiment(*experiment_names(store)).state == "PAUSED"

    notebook.run("offsets += 10; search.fit(X)")

    assert list(notebook["search"].cv_results_["split0_test_score"]) == [11, 12, 13]


def test_a_killed_run_gives_what_it_has_and_the_next_fit_finishes_it(notebook, store, tmp_path):
    def kill():
        until(lambda: (tmp_path / "door.waiting").exists())
        experiment = tune.get_experiment(*experiment_names(store))
        until(lambda: states(experiment)[0] == "DONE")
        experiment.kill()

    notebook["door"] = str(tmp_path / "door")
    notebook.run(NOTEBOOK)
    notebook.run("""
        def act(level, fold):
            if (level, fold) == (2, 1):
                open(f"{door}.waiting", "w").close()
                wait_for_file(door)
        search = tune.SearchCV(Scripted(), {"level": [1, 2]}, cv=3)
    """)
    (killer := threading.Thread(target=kill)).start()

    with pytest.warns(UserWarning, match="1 of 2 candidates were killed"):
        assert notebook["search"].fit(notebook["X"]).best_score_ == 1
    killer.join()
    (tmp_path / "door").touch()

    assert notebook["search"].fit(notebook["X"]).best_score_ == 2
    assert notebook["search"].experiment_.run == 1


def test_an_unseeded_search_attaches_after_an_interrupt_and_a_restart(kernel, store, tmp_path):
    cell = f"""{NOTEBOOK}
from scipy import stats
def act(level, fold):
    open({str(tmp_path / "waiting")!r}, "w").close()
    wait_for_file({str(tmp_path / "door")!r})
search = tune.SearchCV(Scripted(), {{"level": stats.uniform()}}, n_iter=2, cv=KFold(3, shuffle=True)).fit(X)
"""

    def interrupt_at_the_panel(message):
        if message["msg_type"] == "display_data":
            until((tmp_path / "waiting").exists)
            os.kill(kernel.manager.provisioner.pid, signal.SIGINT)

    interrupted = kernel.run(cell, may_fail=True, on_message=interrupt_at_the_panel)
    again = kernel.run(cell, may_fail=True, on_message=interrupt_at_the_panel)
    kernel.restart()
    (tmp_path / "door").touch()
    restarted = kernel.run(cell)

    assert "KeyboardInterrupt" in interrupted.error[-1]
    assert "attached to run 1" in again.text
    assert "started" not in restarted.text
    assert "DONE, 2 of 2 trials finished" in restarted.displays[-1]["text/plain"]
    assert [kernel.value("search.experiment_.name")] == experiment_names(store)


@pytest.mark.parametrize("n_jobs", [None, pytest.param(2, marks=pytest.mark.breadth)])
def test_nested_cross_validation_of_a_pipeline_step(n_jobs, store):
    def scores(kind):
        pipeline = make_pipeline(StandardScaler(), kind(SVC(), {"C": [0.01, 1]}, cv=2))
        return list(cross_val_score(pipeline, X, y, cv=KFold(2), n_jobs=n_jobs, error_score="raise"))

    try:
        assert scores(tune.SearchCV) == scores(GridSearchCV)
    finally:
        if n_jobs:  # Its processes have this test's environment.
            get_reusable_executor().shutdown()
    assert len(experiment_names(store)) == 2


def test_inside_a_trial_it_starts_no_experiment(notebook, store):
    notebook["X"], notebook["y"] = X, y
    notebook.run("import tune_magic as tune\nfrom sklearn.svm import SVC")
    notebook.run("earlier = tune.SearchCV(SVC(), {'gamma': [0.1]}, cv=2).fit(X, y)")
    notebook.run("""
        %%tune outer --max accuracy --wait
        model = SVC(kernel=tune.grid_search(["rbf", "linear"]), **earlier.best_params_)
        search = tune.SearchCV(model, {"C": [0.01, 1]}, cv=2).fit(X, y)
        tune.report(accuracy=search.best_score_)
    """)

    reference = GridSearchCV(SVC(gamma=0.1), {"kernel": ["rbf", "linear"], "C": [0.01, 1]}, cv=2).fit(X, y)
    assert notebook["outer"].best.last_result["accuracy"] == reference.best_score_
    assert notebook["outer"].best.load().search.score(X, y) == reference.score(X, y)
    assert len(experiment_names(store)) == 2


def test_what_cannot_be_pickled_is_named(store):
    with pytest.raises(tune.DeclarationError, match=r"the estimator.*cannot be pickled"):
        tune.SearchCV(SVC(kernel=lambda a, b, rows=(row for row in X): a @ b.T), {"C": [1]}).fit(X, y)

    assert experiment_names(store) == []

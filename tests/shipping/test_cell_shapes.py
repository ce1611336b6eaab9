"""Shipping from cells that cross-validate, prepare their own inputs or stop early."""

import pickle

import pytest

import tune_magic as tune
from tests.support.trials import finish
from tests.support.waiting import until
from tune_magic.client.shipping.cell_fits import CellFits

DATA = """
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import StandardScaler
X = np.random.default_rng(0).normal(size=(120, 3)); y = X.sum(1) + np.random.default_rng(1).normal(size=120)
X_train, y_train, X_val, y_val = X[:80], y[:80], X[80:], y[80:]
"""


def stored(folder, name="model"):
    return pickle.loads((folder / f"{name}.pkl").read_bytes())


def test_an_estimator_that_was_only_cross_validated_is_refused_and_a_refit_fits_it(notebook, tmp_path):
    notebook.run(DATA)
    cell = """
        scaler = StandardScaler().fit(X)
        clf = Ridge(alpha=tune.grid_search([2]))
        cv = cross_val_score(clf, scaler.transform(X), y, cv=3).mean()
    """
    demo, X, y = finish(notebook, "--max cv", cell), notebook["X_val"], notebook["y_val"]

    for options in ({}, {"model": "clf"}, {"model": ["scaler", "clf"]}):
        with pytest.raises(tune.TuneError, match=r"clf is not fitted.* refit\(\).*clf.fit\(scaler.transform\(X\), y\)"):
            demo.export(tmp_path / "out", **options)
    with pytest.raises(tune.TuneError, match="result of %tune refit demo, which"):
        notebook.run(f"%tune export demo {tmp_path}/out")
    out = demo.refit(X=X, y=y).export(tmp_path / "out")

    expected = notebook["Ridge"](alpha=2).fit(notebook["StandardScaler"]().fit_transform(X), y)
    assert stored(out).coef_ == pytest.approx(expected.coef_)
    assert (out / "code/cell.py").read_text().endswith("clf.fit(scaler.transform(X), y)\n")
    with pytest.raises(tune.TuneError, match="Give --overwrite to"):
        notebook.run(f"%tune export demo {out}")


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("r = cross_validate(estimator=m, X=A, y=b, groups=g, params=p)", "m.fit(A, b, **p)"),
        ("s = cross_val_score(m, A, b)\nA = other", None),
        ("s = cross_val_score(m, A, b)\nfinal = clone(m).fit(A, b)", None),
        ("s = cross_val_score(m, A, b) + cross_val_score(n, A, b)", None),
        ("s = [cross_val_score(m, A, b) for m in models]", None),
        ("for A in sets:\n    s = cross_val_score(m, A, b)", None),
    ],
)
def test_a_fit_is_added_only_where_its_meaning_is_certain(source, line):
    found = CellFits({"filename": "cell", "source": source, "sites": {}}).missing_fit()

    assert (found and found.line) == line


def test_the_model_after_the_folds_goes_with_its_statistics_and_the_rest_is_named(notebook, tmp_path):
    notebook.run(DATA + "earlier = StandardScaler().fit(X)\ndef clip(rows):\n    return rows.clip(-9, 9)")
    cell = """
        mu, sd = X.mean(0), X.std(0) + 1e-8
        codes = {word: at for at, word in enumerate(["low", "high"])}
        sizes, threshold, unrelated = X.sum(axis=1), float(np.median(y)), X.max(0)
        Z, t = (clip(earlier.transform(X)) - mu) / sd + 0 * sizes[:, None], y + codes["high"]
        scores = []
        for tr, va in KFold(3).split(Z):
            model = Ridge().fit(Z[tr], t[tr])
            scores.append(model.score(Z[va], t[va]))
        cv = np.mean(scores)
        whole = Ridge().fit(Z, t)
    """
    finish(notebook, "--max cv", cell)

    printed = notebook.run(f"%tune export demo {tmp_path}/out")

    out = tmp_path / "out"
    assert "Exported whole," in printed and "also depend on clip, earlier, left out" in printed
    assert sorted(path.stem for path in out.glob("*.pkl")) == ["codes", "model", "mu", "sd", "threshold"]
    assert (stored(out, "mu").tolist(), stored(out, "codes")["high"]) == (notebook["X"].mean(0).tolist(), 1)
    assert "is the last fold's" in notebook.run(f"%tune export demo {tmp_path}/fold --model model")


def test_a_booster_is_refitted_for_the_rounds_that_early_stopping_chose(notebook):
    notebook.run(DATA + "import lightgbm")
    cell = """
        model = lightgbm.LGBMRegressor(n_estimators=60, learning_rate=0.5, min_child_samples=3, verbose=-1, n_jobs=1)
        model.fit(X_train, y_train, eval_set=[(X_val, y_val)], callbacks=[lightgbm.early_stopping(3, verbose=False)])
        error = abs(model.predict(X_val) - y_val).mean()
    """
    rounds = finish(notebook, "--min error", cell).best.load().model.best_iteration_

    assert f"for {rounds} steps, which early stopping" in notebook.run("refit = demo.refit(X_train=X, y_train=y)")
    assert notebook["refit"].load().model.booster_.num_trees() == rounds < 50


def test_a_loop_is_refitted_to_the_step_that_it_went_back_to_unless_its_count_is_given(notebook):
    notebook.run(DATA + "import copy\nLONGEST = 6")
    cell = """
        model, best_loss = [0], 999
        for epoch in range(LONGEST):
            model[0] += 1
            val_loss = abs(model[0] - len(X_train) // 40) + 0 * len(X_val)
            if val_loss < best_loss:
                best_loss, best_model = val_loss, copy.deepcopy(model)
        model = best_model
    """
    demo = finish(notebook, "--min val_loss", cell)

    assert demo.refit(X_train=notebook["X"]).load().model == [2]
    ranked = finish(notebook, "--min val_loss --rank best --new", cell)
    assert ranked.refit(LONGEST=9).last_result["training_iteration"] == 9


def test_a_refit_whose_trial_was_killed_goes_on_and_is_not_exported_before(notebook, tmp_path):
    notebook.run(f"import os, time\ngate = {str(tmp_path)!r}")
    cell = """
        w = [0]
        for epoch in range(2):
            while epoch == 2 and not os.path.exists(gate + "/open"):
                time.sleep(0.01)
            w[0] += 1
            score = w[0]
    """
    demo = finish(notebook, "--max score --checkpoint-freq 1", cell)
    refit = demo.refit(steps=4, wait=False)
    until(lambda: refit.checkpoints)

    refit.kill()
    with pytest.raises(tune.TuneError, match="This refit is KILLED"):
        refit.export(tmp_path / "out", model="w")
    (tmp_path / "open").touch()

    assert demo.refit(steps=4).load().w == [4]


def test_the_export_takes_neither_a_baseline_nor_data_that_is_named_as_a_weight(notebook, tmp_path):
    notebook.run(DATA)
    cell = """
        model = Ridge(1e9).fit(X_train, y_train)
        ridge = Ridge(alpha=tune.grid_search([2])).fit(X_train, y_train)
        gain = ridge.score(X_val, y_val) - model.score(X_val, y_val)
    """
    assert stored(finish(notebook, "--max gain", cell).export(tmp_path / "ridge")).alpha == 2

    cell = """
        A, B = X_train / 2, X_val / 2
        w, b, best = np.zeros(3), 0.5, 99
        for epoch in range(4):
            w += 1
            loss = abs(w[0] - 2) + 0 * np.mean(B @ w + b - y_val)
            if loss < best:
                best, best_w = loss, w.copy()
    """
    demo = finish(notebook, "--min loss", cell)
    assert stored(demo.export(tmp_path / "weights")).keys() == {"w", "b"}
    assert demo.refit(X_train=notebook["X"], steps=6).load().w[0] == 6


def test_a_final_model_is_exported_though_the_loop_keeps_its_best_and_an_old_default_is_refused(notebook, tmp_path):
    notebook.run(DATA + "def fitted(alpha, rows=X_train):\n    return Ridge(alpha).fit(rows, y_train)")
    cell = """
        best = 9
        for epoch in range(3):
            model, loss = fitted(epoch), [2, 1, 3][epoch] + 0 * len(X_train)
            if loss < best:
                best, best_model = loss, model
        final_model = fitted(7)
    """
    demo = finish(notebook, "--min loss", cell)

    assert stored(demo.export(tmp_path / "final")).alpha == 7
    assert stored(demo.export(tmp_path / "kept", model="model")).alpha == 1
    with pytest.raises(tune.DeclarationError, match="fitted has the old X_train as the default"):
        demo.refit(X_train=notebook["X"])

"""Exports, loaded in a fresh process in which tune_magic cannot be imported."""

import hashlib
import pickle
import shutil

import numpy as np
import pytest

import tune_magic as tune
from tests.shipping.exports import elsewhere, strict_json
from tests.support import command
from tests.support.trials import finish

DATA = """
import numpy as np
X_train = np.random.default_rng(0).normal(size=(60, 3)).astype("f"); y_train = (X_train.sum(1) > 0) * 1
"""


def test_scikit_learn_and_boosters(notebook, tmp_path, capsys):
    notebook.run(
        DATA + "import lightgbm, xgboost\nfrom sklearn import linear_model, neighbors, pipeline, preprocessing"
    )
    cell = """
        scaler = preprocessing.StandardScaler().fit(X_train)
        last = linear_model.LogisticRegression(C=tune.grid_search([1e-9, 1]))
        model = pipeline.make_pipeline(preprocessing.FunctionTransformer(lambda X: X * 2), last).fit(X_train, y_train)
        knn, unfitted = neighbors.KNeighborsClassifier().fit(X_train, y_train), neighbors.KNeighborsClassifier()
        xgb = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(X_train, y_train)
        gbm = lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, min_child_samples=2, verbose=-1).fit(X_train, y_train)
        tune.report(score=model.score(X_train, y_train), odd=float("nan"))
    """
    demo = finish(notebook, "--max score --seed 4", cell)
    own = demo.best.load()

    printed = notebook.run(f"%tune export demo {tmp_path}/pipeline")
    command.run(capsys, f"export demo 1 {tmp_path}/boosters --model xgb,gbm")
    with pytest.raises(tune.TuneError, match="knn holds or reads the data in X_train"):
        demo.export(tmp_path / "knn", model="knn")
    demo.export(tmp_path / "knn", model="knn", data="keep")

    assert "Exported model, from step 1 of trial 1 of demo" in printed and "It leaves out knn, xgb, gbm." in printed
    models = "[load('pipeline'), *load('boosters').values(), pickle.load(open('knn/model.pkl', 'rb'))]"
    assert elsewhere(tmp_path, f"[model.predict_proba([[1, 2, -2]]).tolist() for model in {models}]") == [
        model.predict_proba([[1, 2, -2]]).tolist() for model in (own.model, own.xgb, own.gbm, own.knn)
    ]
    assert pickle.loads((tmp_path / "pipeline/scaler.pkl").read_bytes()).mean_.tolist() == own.scaler.mean_.tolist()
    facts = strict_json(tmp_path / "pipeline/provenance.json")
    assert (facts["seed"], facts["metrics"]["odd"], sorted(facts["data"])) == (4, "NaN", ["X_train", "y_train"])
    assert facts["sha256"]["model.pkl"] == hashlib.sha256((tmp_path / "pipeline/model.pkl").read_bytes()).hexdigest()
    assert {"sklearn", "xgboost"} <= facts["packages"].keys()
    assert strict_json(tmp_path / "pipeline/config.json") == {"C": 1}
    assert "LogisticRegression(C=1)" in (tmp_path / "pipeline/code/cell.py").read_text()
    assert "scikit-learn==" in (tmp_path / "pipeline/requirements.txt").read_text()


def test_plain_weights_come_from_the_best_step_and_an_existing_folder_is_kept(notebook, tmp_path):
    notebook.run(DATA)
    cell = """
        W, b, activation = np.zeros((30, 2)), np.zeros(2), tune.choice([np.tanh])
        for epoch in range(4):
            grad_W = np.ones((30, 2))
            W, b = W + grad_W, b - 1
            loss = abs(epoch - 1)
    """
    demo, out = finish(notebook, "--min loss --rank best", cell), tmp_path / "deep/out"

    demo.export(out)
    assert elsewhere(out, "{name: float(value.max()) for name, value in load('.').items()}") == {"W": 2, "b": -2}
    assert strict_json(out / "config.json") == {"activation": "tanh"}
    assert strict_json(out / "provenance.json")["step"] == 2

    refusals = [(out, {}, "holds an earlier export"), (tmp_path, {"overwrite": True}, "is not an export")]
    refusals += [(out / "load.py", {}, "is a file"), (out / "load.py/in", {}, "cannot be written")]
    refusals += [(out, {"overwrite": True, "model": "w"}, "has no w. Did you mean W")]
    for path, options, message in refusals:
        with pytest.raises(tune.TuneError, match=message):
            demo.export(path, **options)
    (out / "notes.txt").touch()
    with pytest.raises(tune.TuneError, match=r"also holds notes\.txt"):
        demo.export(out, overwrite=True)
    (out / "notes.txt").unlink()
    demo.refit(steps=1).export(out, model="b", overwrite=True)
    assert pickle.loads((out / "model.pkl").read_bytes()).tolist() == [-1, -1]
    assert strict_json(out / "provenance.json")["refit_of"][0]["experiment"] == "demo"
    assert [path.name for path in out.parent.iterdir()] == ["out"]


def test_the_users_code_goes_by_value_without_data_or_secrets(notebook, tmp_path, lib, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", token := "tok-93h1x07cq2m4zz")
    (lib / "shipped_parts.py").write_text(
        "import os, tune_magic as tune\nTOKEN = os.environ['SERVICE_TOKEN']\nUNUSED = 'unused text'\n"
        "def double(x):\n    tune.report(called=1) if x is None else None\n    return 2 * x + 0 * len(TOKEN)\n"
    )
    notebook.run(
        DATA
        + """
import os, shipped_parts
offset = np.array([100.0])
def width():
    return len(X_train[0])
class Model:
    def __init__(self):
        factors = [tune.choice([1]) for _ in range(2)]
        self.widths, self.token = [width() * factor for factor in factors], os.environ["SERVICE_TOKEN"]
    def fit(self):
        self.mean = float(y_train.mean())
    def predict(self, x):
        return float(shipped_parts.double(x) + offset[0] + X_train.shape[1] + self.widths[1])
class Lazy(Model):
    def predict(self, x):
        return float(X_train[x, 0])
"""
    )
    demo = finish(notebook, "--max score", "model, lazy = Model(), Lazy()\nmodel.fit()\ntune.report(score=model.mean)")

    out = demo.export(tmp_path / "out")
    with pytest.raises(tune.TuneError, match="lazy holds or reads the data in X_train"):
        demo.export(tmp_path / "lazy", model="lazy")
    dropped = demo.export(tmp_path / "lazy", model="lazy", data="drop")

    shutil.rmtree(lib)
    written = b"".join(path.read_bytes() for each in (out, dropped) for path in each.rglob("*") if path.is_file())
    assert not any(part in written for part in (token.encode(), notebook["X_train"][0].tobytes()))
    assert notebook["y_train"].tobytes() not in written and b"unused text" not in (out / "model.pkl").read_bytes()
    shutil.rmtree(out / "code")
    assert elsewhere(out, "[load('.').predict(5), load('.').token]") == [116, "${secret:SERVICE_TOKEN}"]


def test_a_functions_checkpoint_and_a_folder(tmp_path):
    def train(config):
        tune.report({"score": 1}, checkpoint={"weights": np.arange(3), "epoch": 0})

    class Writer(tune.Trainable):
        def step(self):
            return {"score": 1}

        def save_checkpoint(self, folder):
            np.save(f"{folder}/weights.npy", np.arange(2))

        def load_checkpoint(self, folder):
            pass

    objects, folders = tune.run(train), tune.run(Writer, steps=1)

    objects.wait().export(tmp_path / "whole")
    objects.export(tmp_path / "part", model="weights")
    folders.wait().export(tmp_path / "files")

    loaded = "[[*load('whole')], load('part').tolist(), numpy.load(load('files') / 'weights.npy').tolist()]"
    assert elsewhere(tmp_path, loaded, "import numpy") == [["weights", "epoch"], [0, 1, 2], [0, 1]]
    assert [path.name for path in (tmp_path / "files/checkpoint").iterdir()] == ["weights.npy"]


@pytest.mark.torch
def test_pytorch_and_keras_with_classes_of_the_users(notebook, tmp_path, lib, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    (lib / "shipped_net.py").write_text(
        "import torch, tune_magic\nclass Head(torch.nn.Linear):\n    def forward(self, x):\n"
        "        return super().forward(x) + 7\n"
    )
    notebook.run(
        DATA
        + """
import keras, torch
from shipped_net import Head
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.5), Head(X_train.shape[1], 1))
    def forward(self, x):
        return self.layers(x)
class Triple(keras.layers.Layer):
    def call(self, x):
        return 3 * x
"""
    )
    cell = """
        model, criterion = Net(), torch.nn.MSELoss()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        plain, custom = (keras.Sequential([keras.layers.Dense(1), *more]) for more in ([], [Triple()]))
        for each in (plain, custom):
            each.compile("adam", "mse")
            each.fit(X_train, y_train, verbose=0)
        for epoch in tune.steps(2):
            loss = criterion(model(torch.tensor(X_train))[:, 0], torch.tensor(y_train).float())
            loss.backward(); optimizer.step()
            tune.report(loss=loss.item())
    """
    demo = finish(notebook, "--min loss", cell)
    own, torch = demo.best.load(), notebook["torch"]

    assert "It is in eval mode." in notebook.run(f"%tune export demo {tmp_path}/torch")
    demo.export(tmp_path / "keras", model=["plain", "custom"])

    shutil.rmtree(lib)
    models = "[load('torch'), *load('keras').values()]"
    assert elsewhere(tmp_path, f"[model(torch.ones(1, 3)).item() for model in {models}]", "import torch") == [
        model(torch.ones(1, 3)).item() for model in (own.model.eval(), own.plain, own.custom)
    ]

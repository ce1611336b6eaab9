"""Ranking by the best step: when it is the default, and that the score, the searcher and `load()` agree."""

import math
import random

import pytest

import tune_magic as tune
from tests.loops.trials import attempt, plan
from tests.simulation.curve_run import CurveRun
from tests.support.trials import define_crash, finish
from tune_magic.ui.sources import ExperimentSource

LOOP = "best = 9\nfor epoch in range(9):\n    loss = step()\n"
RECORD = LOOP + "    if loss < best:\n        best = loss\n"
STOPPER = """
class EarlyStopping:
    def __call__(self, loss, model):
        if -loss < self.best_score:
            self.counter += 1
        else:
            self.best_score = -loss
            self.save_checkpoint(model)
    def save_checkpoint(self, model):
        torch.save(model.state_dict(), "checkpoint.pt")
stopper = EarlyStopping()
"""
KERAS = "import keras\nkeras.Sequential().fit(X, y, validation_split=0.1, callbacks=[{}])\n"


@pytest.mark.parametrize(
    "source",
    [
        RECORD + "        torch.save(model.state_dict(), 'best.pt')",
        RECORD + "        joblib.dump(model, 'best.pkl')",
        RECORD + "        best_w = w",
        RECORD + "        kept = model.state_dict()\nmodel.load_state_dict(kept)",
        RECORD + "        kept = copy.deepcopy(model)\n    tune.report(loss=loss)",
        LOOP + "    is_best = loss < best\n    if is_best:\n        model.save('best')",
        LOOP + "    if loss >= best:\n        continue\n    best, best_w = loss, w.copy()",
        LOOP + "    if loss < best:\n        model.save('best')\n    best = min(best, loss)",
        LOOP + "    losses.append(loss)\n    if loss == min(losses):\n        model.save('best')",
        LOOP + "    losses.append(loss)\n    snapshots.append(w)\nat = np.argmin(losses)\nw = snapshots[at]",
        "def save(is_best):\n    if is_best:\n        shutil.copyfile('last', 'best')\n"
        + LOOP
        + "    save(loss < best)",
        LOOP + "    kept.append({'loss': loss, 'w': w.copy()})\nw = min(kept, key=lambda s: s['loss'])['w']",
        LOOP + "    np.save(f'{epoch}.npy', w)\nat = min(losses, key=losses.get)\nw = np.load(f'{at}.npy')",
        LOOP + "    top.append((loss, w.copy()))\n    top = sorted(top)[:3]\nw = top[0][1]",
        LOOP
        + "    np.save(f'{epoch}.npy', w)\n    if loss < best:\n        best, at = loss, epoch\nw = np.load(f'{at}')",
        LOOP + "    kept = min(kept, (loss, w.copy()), key=lambda pair: pair[0])\nw = kept[1]",
        LOOP + "    if loss >= best['loss']:\n        continue\n    best.update(loss=loss, w=w.copy())",
        STOPPER + LOOP + "    stopper(loss, model)",
        KERAS.format("keras.callbacks.ModelCheckpoint('best.keras', save_best_only=True)"),
    ],
)
def test_code_that_keeps_its_best_model_is_ranked_by_its_best_step(source):
    assert plan(source, "loss").keeps_best.endswith("of the cell")


@pytest.mark.parametrize(
    "source",
    [
        RECORD + "    else:\n        break",
        LOOP + "    if epoch % 5 == 0:\n        torch.save(model.state_dict(), 'latest.pt')",
        LOOP + "    if epoch - best_epoch > 3:\n        model.save('last')\n        break",
        LOOP + "    if math.isnan(loss):\n        break\n    model.save('last')",
        LOOP + "    if loss < min_loss:\n        model.save('good enough')\n        break",
        RECORD + "        np.save('best.npy', w)\nw = np.load('best.npy')",
        RECORD + "        kept = {'w': w.copy()}\nweights = kept['w']",
        RECORD + "        best_metrics = metrics.copy()",
        LOOP + "    weights.append(w.copy())\n    losses.append(loss)\nprint(min(losses))\nw = np.mean(weights[-3:])",
        LOOP + "    model.save('last')\nlowest = min(losses)\nmodel = load_model('last')",
        LOOP + "    if epoch > max_epochs - 2:\n        model.save('last')",
        RECORD + "        kept = copy.deepcopy(model.state_dict())\nmodel.load_state_dict(kept)",
        RECORD + "        model.save('best')\n    tune.report(loss=loss)\ntune.report(loss=test())",
        KERAS.format("keras.callbacks.ModelCheckpoint('each.keras', save_best_only=False)"),
    ],
)
def test_other_code_is_ranked_by_its_last_row(source):
    assert plan(source, "loss").keeps_best == ""


def test_the_records_are_those_of_the_objective_in_every_phase():
    phase = RECORD.removeprefix("best = 9\n") + "        best_w = w.copy()\n"
    other = "    if train_loss < best_train:\n        best_train = train_loss\n        np.save('train.npy', w)\n"

    assert [place["line"] for place in plan(phase + phase + other, "loss").plan["records"]] == [6, 11]


def test_the_last_step_counts_and_is_loaded_if_none_beats_the_starting_weights(tmp_path):
    source = """
        w = [1]
        best, kept = 1, w.copy()
        for epoch in range(2):
            w[0] = loss = 2 + epoch
            if loss < best:
                best, kept = loss, w.copy()
        w = kept
    """
    whole = attempt(tmp_path, source, metric="loss")

    assert whole.rows[2]["loss"] == whole.loaded("w[0]") == 3 and "no step was better" in whole.notices[0]


def test_weights_that_are_kept_in_a_loop_over_phases_give_the_score(tmp_path):
    source = """
        w, best = [0], 9
        for epoch in range(3):
            for phase in ["train", "val"]:
                w[0] = loss = [3, 1, 5][epoch] if phase == "val" else 0
                if phase == "val" and loss < best:
                    best, kept = loss, w.copy()
        w = kept
    """
    whole = attempt(tmp_path, source, metric="loss")

    assert whole.column("loss") == [3, 1, 1] and whole.loaded("w") == [1]


def test_the_line_says_if_the_code_loads_weights_that_it_was_not_seen_to_keep():
    said = plan(LOOP + "    library.track(model)\nmodel.load_state_dict(library.best)", "loss").explanation

    assert "line 6 of the cell may replace its model" in said


def test_rank_last_overrules_code_that_goes_back(tmp_path):
    source = """
        w, best = [0], 9
        for epoch in range(3):
            w[0] = loss = [3, 1, 2][epoch]
            if loss < best:
                best, kept = loss, w.copy()
        w = kept
    """
    for rank, expected in [(None, 1), ("last", 2)]:
        whole = attempt(tmp_path, source, metric="loss", rank=rank)

        assert whole.rows[3]["loss"] == whole.loaded("w[0]") == expected


@pytest.mark.parametrize("seed", range(10))
def test_the_score_is_the_first_best_step_whatever_crashes(seed):
    def curve(params, step):
        return random.Random(f"{params}{step}").choice([1.0, 2.0, 3.0, 4.0, 5.0, math.nan, None])

    run = CurveRun(curve, None, 12, 2, search="random", samples=6, seed=seed, by_best_step=True)
    run.length_of, chance = lambda params: 12, random.Random(seed)

    for trial in run.finish(lambda: chance.random() < 0.02 and run.crash()).trials:
        values = {step: curve(trial.params, step) for step in range(1, 13)}
        best = min((value, step) for step, value in values.items() if value is not None and not math.isnan(value))
        assert (trial.scored["loss"], trial.best_iteration) == best


@pytest.mark.parametrize("search", ["tpe", "auto"])
def test_the_searcher_learns_from_the_best_step(search):
    def curve(params, step):
        return abs(params["x"] - (0.2 if step == 1 else 0.9)) + (step > 1)

    run = CurveRun(curve, None, 2, search=search, scheduler="fifo", samples=30, by_best_step=True).finish()

    assert sorted(trial.params["x"] for trial in run.trials[15:])[7] == pytest.approx(0.2, abs=0.12)


def test_an_overfitting_trial_wins_by_its_best_epoch_and_loads_it_after_a_kill(notebook, tmp_path):
    define_crash(notebook, tmp_path)
    body = """
        curve = tune.grid_search([(5, 4, 3, 3, 3, 3), (5, 1, 6, 7, 8, 9)])
        model, best = {}, 99
        for epoch in range(6):
            if epoch == 4:
                crash(0)
            model["epoch"], loss = epoch, curve[epoch]
            if loss < best:
                best, best_model = loss, model.copy()
    """
    demo = finish(notebook, "--min loss --checkpoint-freq 3 --keep 1", body)

    assert demo.results()[["loss", "best_iteration", "rank"]].values.tolist() == [[3, 3, 2], [1, 2, 1]]
    assert [trial.load().model for trial in demo.trials] == [{"epoch": 2}, {"epoch": 1}]
    assert (demo.best.result["loss"], demo.best.last_result["loss"], demo.best.load("last").epoch) == (1, 9, 5)
    assert finish(notebook, "--min loss --rank last", body).best.id == 0


def test_the_step_that_the_code_keeps_counts_though_another_has_a_better_objective(notebook, tmp_path):
    define_crash(notebook, tmp_path)
    body = """
        best = 99
        for epoch in range(6):
            if epoch == 3:
                crash(0)
            loss, accuracy = [5, 2, 1.9, 3, 1.8, 4][epoch], [1, 2, 3, 9, 5, 6][epoch]
            if loss < best - 0.5:
                best, best_model = loss, [epoch]
        tested = 1
    """
    best = finish(notebook, "--max accuracy --checkpoint-freq 3 --keep 1", body).best

    assert (best.result["accuracy"], best.load().epoch) == (2, 1)
    with pytest.raises(AttributeError, match=r'after its loop, use load\("last"\)'):
        _ = best.load().tested


def test_a_function_with_two_objectives_and_a_requirement(notebook):
    notebook.run(
        "import tune_magic as tune\ndef train(config):\n"
        "    for step, loss in enumerate([3, 1, 2]):\n"
        "        tune.report({'loss': loss / min(config['width'], 4)}, checkpoint=step)"
    )
    goal = {"metric": ["loss", "width"], "mode": ["min", "min"], "require": "loss<=0.5", "rank": "best"}
    demo = tune.run(notebook["train"], {"width": tune.grid_search([1, 2, 4, 8])}, **goal).wait()

    assert [(trial.config["width"], trial.load()) for trial in demo.pareto] == [(4, 1), (2, 1)]
    assert demo.results()["rank"].fillna(0).tolist() == [0, 1, 1, 2]
    assert demo.notices == ["The Pareto front of loss and width has trials 2, 1."]
    assert ExperimentSource(demo._handle).read({})["baseline"] == "no one trial, as there are 2 objectives"
    with pytest.raises(tune.TuneError, match=r"no one trial is best\. Choose from \.pareto"):
        _ = demo.best

"""Stopping a search from the magic and the API, and by Ray Tune's stoppers, with real trials."""

import pytest
import ray.tune
from ray.tune import stopper

import tune_magic as tune
from tune_magic.client.api import declare
from tune_magic.notebook.line import parse_line
from tune_magic.worker.trial.api import stop_search

CELL = """
%%tune demo --max acc --concurrency 1 {}
x = tune.grid_search([1, 3, 2, 5, 4, 4, 4, 4, 9, 0])
for epoch in range(2):
    acc = x * epoch / 10
"""


def settings_of(**options):
    return declare(print, {"x": tune.uniform(0, 1)}, "demo", {"metric": "loss", "mode": "min"} | options).spec.settings


def test_a_cell_stops_at_its_target_and_goes_on_as_its_line_is_edited(notebook):
    assert "to stop early at acc>=0.3." in notebook.run(CELL.format("--until 0.3"))
    demo = notebook["demo"].wait()
    assert (len(demo.trials), demo.best.load().acc) == (2, 0.3)
    assert "stopped early" in notebook.run(CELL.format("--until 0.3"))
    assert "the search stays stopped, as trial 1 met" in notebook.run(CELL.format("--until acc >= 0.2"))

    notebook.run(CELL.format("--until 'acc>=0.9' --patience 2"))
    assert demo.wait().reason == "The search stopped, as 2 trials after trial 3 gave no gain."
    demo.extend(patience=5)
    assert (len(demo.wait().trials), demo.best.id, demo.run) == (9, 8, 1)
    demo.resume()
    assert (len(demo.wait().trials), demo.reason) == (10, "")


def test_short_trials_in_batches_stop_with_no_gap_and_callbacks_hear_each_once(tmp_path):
    class Diary(tune.Callback):
        def setup(self):
            self.file = open(tmp_path / "diary", "w")  # noqa: SIM115

        def on_trial_end(self, trial):
            print(trial.id, file=self.file)

    def train(config):
        if tune.get_context().trial_id == 40:
            stop_search("trial 40 said so")
        return {"loss": config["x"]}

    demo = tune.run(train, {"x": tune.uniform(0, 1)}, samples=5000, callbacks=[Diary()]).wait()

    assert demo.reason == "The search stopped, as trial 40 said so."
    assert set(demo.results().state) == {"DONE"} and len(demo.trials) < 1000
    assert sorted(map(int, (tmp_path / "diary").read_text().split())) == list(range(len(demo.trials)))


def test_rays_plateau_stopper_sees_all_trials():
    plateau = stopper.ExperimentPlateauStopper("loss", top=3, mode="min")

    def train(config):
        ray.tune.report({"loss": max(1, 4 - config["x"])})

    demo = tune.run(train, {"x": ray.tune.grid_search(range(500))}, stop=plateau, concurrency=1).wait()

    assert demo.reason == "The search stopped, as ExperimentPlateauStopper.stop_all returned True."
    assert [trial.state for trial in demo.trials] == ["DONE"] * 6


def test_a_stoppers_own_stop_all_ends_endless_trials():
    class Enough(ray.tune.Stopper):
        has_seen = False

        def __call__(self, trial_id, result):
            self.has_seen |= result["score"] >= 3
            return self.has_seen

        def stop_all(self):
            return self.has_seen

    def train(config):
        import itertools
        import time

        for step in itertools.count(1):
            time.sleep(0.02)
            ray.tune.report({"score": step * config["rate"]})

    space = {"rate": ray.tune.grid_search([0, 1])}
    demo = tune.run(train, space, stop=stopper.CombinedStopper(Enough()), metric="score", mode="max").wait()

    assert [trial.state for trial in demo.trials] == ["KILLED", "DONE"]
    assert (demo.best.id, demo.best.last_result["score"]) == (1, 3)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("0.1", ["loss<=0.1"]),
        ("-1e-3", ["loss<=-0.001"]),
        ("loss < 1,000", ["loss<1000"]),
        ("'loss<=1 and acc>0.5' --until size==3", ["loss<=1", "acc>0.5", "size==3"]),
    ],
)
def test_a_target_as_people_type_it(typed, meant):
    until = parse_line(f"--until {typed}", {}).options["until"]

    assert [*map(str, settings_of(until=[str(rule) if rule.metric else rule.bound for rule in until]).until)] == meant


def test_a_search_that_stops_by_itself_gets_more_samples():
    given = [{"until": 0}, {"patience": 30}, {"until": {"loss": 0}, "samples": 3}]

    assert [settings_of(**options).samples for options in given] == [100, 600, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until": "good"}, "until must be a value of the objective, or a rule"),
        ({"until": "loss>=0.1"}, "Did you mean 'loss<=0.1'"),
        ({"until": {"acc": 0.9}}, "needs a direction"),
        ({"until": 1, "metric": ["a", "b"], "mode": ["min", "max"]}, "With several objectives"),
        ({"patience": 3, "metric": None, "mode": None}, "--patience needs an objective"),
        ({"patience": 0}, "a whole number, 1 or more"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(options, message):
    with pytest.raises(tune.DeclarationError, match=message):
        settings_of(**options)


def test_trials_with_no_end_stop_at_the_target(notebook):
    cell = "%%tune demo --max reward --time-budget 5m {}\nfor i in tune.steps():\n    tune.report(reward=i)"
    with pytest.raises(tune.DeclarationError, match="these never would"):
        notebook.run(cell.format("--patience 3"))

    assert "where a trial ends too" in notebook.run(cell.format("--until 3"))
    demo = notebook["demo"].wait()
    assert demo.best.load().i == 3
    demo.extend(until=5)
    assert demo.wait().best.load().i == 5

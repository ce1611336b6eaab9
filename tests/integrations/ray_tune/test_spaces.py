"""Ray Tune's search spaces and stoppers."""

import datetime

import pytest
import ray.tune
from ray.tune import stopper
from ray.tune.search.sample import Categorical

import tune_magic as tune
from tests.support.trials import column
from tune_magic.client.api import declare

SHARED = {
    "uniform": (0.1, 0.9),
    "loguniform": (1e-4, 1e-1),
    "quniform": (0.5, 2, 0.25),
    "qloguniform": (0.01, 1, 0.01),
    "randint": (1, 9),
    "lograndint": (1, 100),
    "qrandint": (2, 10, 2),
    "randn": (3, 0.5),
    "choice": ([1, "b", (2, 3)],),
    "grid_search": ([4, 5],),
}


def declared(space=None, **options):
    return declare(print, space, "demo", options)


def test_rays_distributions_become_ours_at_any_depth():
    def space(library):
        drawn = {name: getattr(library, name)(*args) for name, args in SHARED.items()}
        return {"model": {"layers": [1, (library.randint(1, 4), "relu")], **drawn}, "fixed": {"a": [1, 2]}}

    assert declared(space(ray.tune))._space == declared(space(tune))._space
    assert declared({"x": Categorical([1, 2]).grid()})._space == declared({"x": tune.grid_search([1, 2])})._space


def test_no_function_of_rays_is_left_untested():
    exported = {name for name in ray.tune.__all__ if getattr(ray.tune, name).__module__ == "ray.tune.search.sample"}

    assert exported - SHARED.keys() == {"qlograndint", "qrandn", "sample_from"}


def test_ray_samples_what_we_have_no_counterpart_for_from_the_runs_seed():
    space = {
        "width": ray.tune.qlograndint(4, 256, 4),
        "shift": ray.tune.qrandn(10, 2, 0.5),
        "same": ray.tune.uniform(2, 2),
        "double": ray.tune.sample_from(lambda spec: spec.config.width * 2),
        "below": ray.tune.sample_from(lambda config: ray.tune.randint(0, config["width"])),
        "constant": ray.tune.sample_from(lambda: 7),
        "optimizer": ray.tune.choice([{"name": "sgd", "momentum": ray.tune.uniform(0.8, 0.9)}, {"name": "adam"}]),
    }

    first, second = (
        [trial.config for trial in tune.run(len, space, name=name, samples=12, seed=3, concurrency=1).wait().trials]
        for name in ("first", "second")
    )

    assert first == second
    for config in first:
        assert config["width"] in range(4, 257, 4)
        assert type(config["width"]) is int
        assert config["shift"] % 0.5 == 0
        assert (config["same"], config["double"], config["constant"]) == (2, 2 * config["width"], 7)
        assert config["below"] in range(config["width"])
        assert config["optimizer"] == {"name": "adam"} or 0.8 <= config["optimizer"]["momentum"] <= 0.9
    assert {config["optimizer"]["name"] for config in first} == {"sgd", "adam"}
    assert len({config["shift"] for config in first}) > 3


def test_editing_a_range_that_ray_samples_from_is_a_change_of_code():
    def code(upper):
        options = [{"a rather long key, which takes up all the room in a label": ray.tune.uniform(0, upper)}]
        return declared({"x": ray.tune.choice(options)})._capture.program.fingerprints["code"]

    assert code(1) == code(1) != code(2)


@pytest.mark.parametrize(
    ("space", "why"),
    [
        ({"a": {"b": ray.tune.randint(5, 5)}}, r"a/b: randint\(5, 5\): the lower bound"),
        ({"a": ray.tune.choice([ray.tune.grid_search([1, 2])])}, "The options of a hold a grid_search"),
        ({"a": ray.tune.grid_search([ray.tune.uniform(0, 1)])}, "The options of a hold another distribution"),
    ],
)
def test_a_space_that_cannot_be_sampled_is_refused(space, why):
    with pytest.raises(tune.DeclarationError, match=why):
        declared(space)


def test_stoppers_that_are_limits_become_ours():
    limits = stopper.CombinedStopper(
        stopper.MaximumIterationStopper(7), stopper.TimeoutStopper(datetime.timedelta(minutes=2))
    )

    settings = declared(stop=limits)._settings

    assert (settings.steps, settings.time_budget) == (7, 120)
    assert declared(stop=limits, steps=5)._settings.steps == 5


def test_stoppers_see_each_trial_at_each_report():
    class Above(ray.tune.Stopper):
        def __call__(self, trial_id, result):
            return trial_id.endswith("_00001") and result["loss"] > result["config"]["flat_from"] / 10

        def stop_all(self):
            """Never."""
            return False

    def train(config):
        for step in range(1, 50):
            ray.tune.report({"loss": min(step, config["flat_from"])})

    both = stopper.CombinedStopper(stopper.TrialPlateauStopper("loss", num_results=3, grace_period=1), Above())

    demo = tune.run(train, {"flat_from": ray.tune.grid_search([3, 20])}, stop=both, concurrency=1).wait()

    assert [column(demo, "loss", trial) for trial in (0, 1)] == [[1, 2, 3, 3, 3], [1, 2, 3]]

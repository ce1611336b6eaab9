"""Ray Tune's schedulers, searchers and callbacks."""

import json
import random

import numpy as np
import optuna
import pytest
import ray.tune
from ray.tune import schedulers, search
from ray.tune.examples import hyperband_function_example, optuna_define_by_run_example
from ray.tune.examples.pbt_example import PBTBenchmarkExample
from ray.tune.logger import CSVLoggerCallback, LoggerCallback
from ray.tune.search.optuna import OptunaSearch

import tune_magic as tune
from tests.support.specs import make_spec
from tests.support.trials import column, finish
from tests.support.waiting import states
from tune_magic.client.api import declare
from tune_magic.schedulers import make_scheduler

STEPS = {"time_attr": "training_iteration"}
GOAL = {"metric": "loss", "mode": "min"}


def declared(space=None, **options):
    return declare(print, {"x": ray.tune.uniform(0, 1)} if space is None else space, "demo", options)


def pbt(**settings):
    defaults = {"perturbation_interval": 2, "hyperparam_mutations": {"x": ray.tune.uniform(0, 2)}}
    return schedulers.PopulationBasedTraining(**STEPS, **{**defaults, **settings})


@pytest.mark.parametrize(
    ("rays", "ours"),
    [
        (schedulers.FIFOScheduler(), {}),
        (schedulers.ASHAScheduler(), {"scheduler": tune.ASHA(reduction_factor=4), "steps": 100}),
        (
            schedulers.AsyncHyperBandScheduler(max_t=30, grace_period=5, reduction_factor=2),
            {"scheduler": tune.ASHA(grace_period=5, reduction_factor=2), "steps": 30},
        ),
        (schedulers.HyperBandScheduler(max_t=27), {"scheduler": tune.HyperBand(max_steps=27), "steps": 27}),
        (
            schedulers.MedianStoppingRule(**STEPS, grace_period=4, min_samples_required=2),
            {"scheduler": tune.MedianStopping(grace_period=4, min_trials=2)},
        ),
        (
            pbt(quantile_fraction=0.5, resample_probability=0.1, perturbation_factors=(2, 0.5)),
            {
                "scheduler": tune.PBT(
                    interval=2,
                    mutate={"x": tune.uniform(0, 2)},
                    quantile=0.5,
                    resample_probability=0.1,
                    factors=(2, 0.5),
                )
            },
        ),
    ],
)
def test_a_scheduler_becomes_the_settings_of_ours(rays, ours):
    assert declared(scheduler=rays, **GOAL)._settings == declared(**ours, **GOAL)._settings


@pytest.mark.parametrize(
    ("options", "objective"),
    [
        ({"scheduler": schedulers.ASHAScheduler(metric="a", mode="max")}, ("a", "max")),
        ({"scheduler": schedulers.ASHAScheduler(mode="max"), "metric": "a"}, ("a", "max")),
        ({"scheduler": schedulers.ASHAScheduler(mode="max")}, ("_metric", "max")),
        ({"scheduler": schedulers.ASHAScheduler(), "search": OptunaSearch(metric="b", mode="min")}, ("b", "min")),
    ],
)
def test_the_objective_may_come_from_rays_objects(options, objective):
    settings = declared(**options)._settings

    assert (settings.metric, settings.mode) == objective


class Mine(schedulers.ASHAScheduler):
    pass


class Saving(LoggerCallback):
    def log_trial_save(self, trial):
        pass


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"scheduler": Mine()}, "The scheduler Mine is not supported"),
        ({"scheduler": schedulers.HyperBandForBOHB()}, "The scheduler HyperBandForBOHB is not supported"),
        ({"scheduler": schedulers.ResourceChangingScheduler()}, "ResourceChangingScheduler is not supported"),
        ({"scheduler": schedulers.ASHAScheduler(brackets=2)}, r"\(brackets=2\) is not supported"),
        ({"scheduler": schedulers.ASHAScheduler(reduction_factor=2.5)}, r"reduction_factor=2\.5\) is not supported"),
        ({"scheduler": schedulers.ASHAScheduler(stop_last_trials=False)}, "stop_last_trials=False"),
        ({"scheduler": schedulers.ASHAScheduler(mode="max")}, "has mode='max', but the run's is 'min'"),
        ({"scheduler": schedulers.ASHAScheduler(), "steps": 200}, "steps is 200, but the max_t of .* is 100"),
        ({"scheduler": schedulers.HyperBandScheduler(stop_last_trials=False)}, "stop_last_trials=False"),
        ({"scheduler": schedulers.MedianStoppingRule()}, "time_attr='time_total_s'.* time_attr='training_iteration'"),
        ({"scheduler": schedulers.MedianStoppingRule(**STEPS, hard_stop=False)}, "hard_stop=False"),
        ({"scheduler": schedulers.MedianStoppingRule(**STEPS, min_time_slice=3)}, "min_time_slice=3"),
        ({"scheduler": pbt(custom_explore_fn=dict)}, "custom_explore_fn=dict"),
        ({"scheduler": pbt(burn_in_period=9)}, "burn_in_period=9"),
        ({"scheduler": pbt(hyperparam_mutations={"x": lambda: 1 / 0})}, "The mutation of x failed .* ZeroDivision"),
        ({"scheduler": pbt(hyperparam_mutations={"x": {"y": [1]}})}, "no place for x/y"),
        ({"search": OptunaSearch(metric=["a", "b"], mode=["min", "max"])}, r"OptunaSearch has metric=\['a', 'b'\]"),
        ({"search": OptunaSearch(storage=optuna.storages.InMemoryStorage())}, r"OptunaSearch\(storage=…\)"),
        ({"search": OptunaSearch(), "space": {"x": ray.tune.grid_search([1])}}, "cannot search the grid x"),
        ({"search": OptunaSearch(), "space": {"x": ray.tune.randn()}}, "OptunaSearch failed .* does not support"),
        ({"search": search.SearchAlgorithm()}, "The search SearchAlgorithm is not supported"),
        ({"search": search.BasicVariantGenerator(random_state=1), "seed": 2}, "random_state of BasicVariantGen"),
        ({"callbacks": [CSVLoggerCallback()]}, "The callback CSVLoggerCallback is not supported"),
        ({"callbacks": [Saving()]}, r"Saving\.log_trial_save would never be called"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(options, why):
    with pytest.raises(tune.DeclarationError, match=why):
        declared(**options, **GOAL)


def test_rays_hyperband_example_runs_with_its_scheduler():
    scheduler = schedulers.HyperBandScheduler(metric="episode_reward_mean", mode="max", max_t=6)
    space = {"height": ray.tune.grid_search([1, 3, 2])}

    demo = tune.run(hyperband_function_example.train_func, space, scheduler=scheduler, concurrency=1).wait()

    assert states(demo) == ["PRUNED", "DONE", "PRUNED"]
    assert column(demo, "episode_reward_mean", 1) == pytest.approx([3 * np.tanh(step) for step in range(6)])


def test_rays_pbt_example_mutates_its_constants():
    mutations = {"lr": lambda: random.uniform(0.005, 0.02), "some_other_factor": [1, 2], "nested": {"new": [5]}}
    scheduler = pbt(hyperparam_mutations=mutations, resample_probability=1, metric="mean_accuracy", mode="max")
    space = {"lr": 0.0001, "some_other_factor": 1}

    demo = tune.run(PBTBenchmarkExample, space, scheduler=scheduler, samples=4, steps=6, seed=0, concurrency=1).wait()

    rates = [column(demo, "cur_lr", trial.id) for trial in demo.trials]
    assert [(len(each), each[:2]) for each in rates] == [(6, [0.0001] * 2)] * 4
    assert [each[-1] for each in rates] == [trial.config["lr"] for trial in demo.trials]
    changed = {rate for each in rates for rate in each} - {0.0001}
    assert changed
    assert all(0.005 <= rate <= 0.02 for rate in changed)
    assert demo.trials[0].config["nested"] == {"new": 5}


def test_pbt_takes_a_function_whose_resources_depend_on_its_config():
    sized = ray.tune.with_resources(lambda config: None, lambda config: {"cpu": 1})

    assert declare(sized, {"x": 1}, "demo", {"scheduler": pbt(), **GOAL})._settings.mutating == ("x",)


def test_declaring_again_finds_the_same_and_leaves_the_generators_alone():
    own = np.random.default_rng(1)

    def describe():
        mutations = {"x": lambda: random.random() + np.random.rand() + own.random()}
        searcher = OptunaSearch({"y": optuna.distributions.FloatDistribution(0, 1)}, **GOAL)
        first = declared(scheduler=pbt(hyperparam_mutations=mutations), **GOAL)
        second = declared({}, search=searcher, callbacks=[LoggerCallback()])
        return first._settings, second._settings, second._capture.program.fingerprints

    before = describe()
    random.random()
    state = random.getstate()

    assert describe() == before
    assert random.getstate() == state


def test_the_random_search_and_the_limiter_become_options():
    points = [{"x": 0.25}]
    rays = search.BasicVariantGenerator(points_to_evaluate=points, max_concurrent=2, random_state=7)

    assert declared(search=rays)._settings == declared(points=points, concurrency=2, seed=7)._settings
    assert declared(search=search.ConcurrencyLimiter(OptunaSearch(), 3), **GOAL)._settings.concurrency == 3


def test_optuna_search_learns_as_it_would_on_its_own_across_an_extension():
    def train(config):
        return {"loss": (config["model"]["x"] - 3) ** 2 + config["sizes"][0]}

    def made():
        return OptunaSearch(sampler=optuna.samplers.TPESampler(seed=5, n_startup_trials=2))

    space = {"model": {"x": ray.tune.uniform(-9, 9)}, "sizes": [ray.tune.choice([0, 1])], "fixed": "a"}
    demo = tune.run(train, space, search=search.ConcurrencyLimiter(made(), 1), samples=3, **GOAL).wait()
    demo.extend(samples=6)
    demo.wait()

    alone, expected = made(), []
    alone.set_search_properties("loss", "min", {"model": space["model"], "sizes": {"0": space["sizes"][0]}})
    for number in map(str, range(6)):
        chosen = alone.suggest(number)
        expected.append({"model": chosen["model"], "sizes": [chosen["sizes"]["0"]], "fixed": "a"})
        alone.on_trial_complete(number, train(expected[-1]))
    assert [trial.config for trial in demo.trials] == expected


def test_a_searcher_may_bring_a_conditional_space_of_its_own():
    searcher = OptunaSearch(optuna_define_by_run_example.define_by_run_func, seed=0, **GOAL)

    def train(config):
        return {"loss": config["width"], "keys": " ".join(sorted(config))}

    demo = tune.run(train, {"steps": 1}, search=searcher, samples=6, concurrency=1).wait()

    seen = {(trial.config["activation"], trial.last_result["keys"], trial.config["steps"]) for trial in demo.trials}
    assert seen == {
        ("relu", "activation height mult steps width", 100),
        ("tanh", "activation height steps width", 100),
    }


def test_a_notebooks_searcher_and_callback_drive_and_watch_a_cell(notebook, tmp_path):
    notebook["path"] = str(tmp_path / "heard.json")
    notebook.run("""
        import json
        from ray import tune
        from ray.tune.search import Searcher

        class Climb(Searcher):
            x = 1
            def suggest(self, trial_id):
                return {"x": self.x} if self.x < 9 else Searcher.FINISHED
            def on_trial_complete(self, trial_id, result=None, error=False):
                self.x = 9 if error else result[self.metric]

        class Diary(tune.Callback):
            def __init__(self):
                self.heard = []
            def on_trial_start(self, iteration, trials, trial, **info):
                self.heard.append(f"{trial.trial_id} starts with {trial.config['x']}")
            def on_trial_result(self, iteration, trials, trial, result, **info):
                self.heard.append(f"{trial.trial_id} has {result['next']}")
            def on_trial_complete(self, iteration, trials, trial, **info):
                self.heard.append(f"{trial.trial_id} is {trial.status}")
            def on_experiment_end(self, trials, **info):
                with open(path, "w") as file:
                    json.dump([*sorted(self.heard), len(trials)], file)

        climb, diary = Climb(metric="next", mode="max"), Diary()
    """)

    demo = finish(
        notebook,
        "--search climb --callbacks diary --concurrency 1",
        "x = tune.randint(0, 9)\ntune.report({'next': 3 * x})",
    )

    assert [trial.config for trial in demo.trials] == [{"x": 1}, {"x": 3}]
    assert json.loads((tmp_path / "heard.json").read_text()) == [
        *("00000 has 3", "00000 is TERMINATED", "00000 starts with 1"),
        *("00001 has 9", "00001 is TERMINATED", "00001 starts with 3"),
        2,
    ]


def test_hyperband_has_rays_brackets_in_the_opposite_order():
    rays = schedulers.HyperBandScheduler(max_t=27, **GOAL)
    for trial in range(49):
        rays.on_trial_add(None, trial)
    ours = make_scheduler(make_spec(scheduler="hyperband", steps=27, **GOAL), 27)

    first_rungs = [rays._trial_info[trial][0]._r0 for trial in range(49)]
    assert first_rungs[:10] == [27] * 4 + [9] * 6
    assert [ours.next_milestone(trial, 0) or 27 for trial in range(49)] == first_rungs[::-1]

"""The installed Optuna still behaves as integrations/optuna/internals.py assumes."""

import pickle

import optuna
import pytest
from optuna.distributions import FloatDistribution

from tune_magic.integrations.optuna import internals

SPACE = {"x": FloatDistribution(0, 1), "y": FloatDistribution(0, 1)}


def study_with(sampler, finished):
    study = optuna.create_study(sampler=sampler)
    for value in range(finished):
        study.tell(study.ask(SPACE), value)
    return study


def test_a_genetic_sampler_caches_trials_under_the_name_that_we_reset():
    sampler = optuna.samplers.NSGAIISampler(population_size=2)
    study = study_with(sampler, finished=5)
    assert getattr(sampler, "_cached_study_id", None) is not None, "NSGAIISampler no longer sets _cached_study_id."
    rebuilt = optuna.create_study(sampler=sampler)
    rebuilt.add_trials([optuna.trial.create_trial(state=optuna.trial.TrialState.FAIL) for _ in study.trials])

    internals.forget_study(sampler)

    rebuilt.ask()
    assert sampler.get_trial_generation(rebuilt, rebuilt.trials[-1]) == 0, "The sampler still uses the old trials."


def test_tpe_sets_only_attributes_that_we_drop_when_a_trial_ends():
    study = study_with(optuna.samplers.TPESampler(n_startup_trials=2, constant_liar=True, multivariate=True), 3)
    study.ask(SPACE)
    keys = list(study.trials[-1].system_attrs)

    assert keys and all(map(internals.is_for_running_trial, keys)), f"TPESampler now sets {keys}."


def test_a_samplers_seed_is_where_we_look_for_it():
    def seeds(sampler):
        return set(map(internals.seed_in, vars(sampler).values())) - {None}

    assert seeds(optuna.samplers.TPESampler(seed=7)) == {7}, "TPESampler no longer keeps a LazyRandomState._rng."
    assert seeds(optuna.samplers.TPESampler()) == set()


def test_qmc_makes_up_a_seed_that_we_can_tell_from_a_given_one():
    def is_made_up(**seed):
        return any(internals.is_made_up_seed(*item) for item in vars(optuna.samplers.QMCSampler(**seed)).items())

    assert (is_made_up(), is_made_up(seed=7)) == (True, False), "QMCSampler no longer keeps its seed as _seed."


def test_a_genetic_sampler_pickles_once_its_locks_are_gone():
    sampler = pickle.loads(pickle.dumps(internals.without_locks(optuna.samplers.NSGAIISampler(population_size=2))))

    assert len(study_with(sampler, finished=5).trials) == 5


def test_a_pruned_trial_can_be_reopened_with_fewer_params():
    storage = optuna.storages.InMemoryStorage()
    study = optuna.create_study(storage=storage)
    asked = study.ask(SPACE)
    asked.report(5, 1)
    study.tell(asked, state=optuna.trial.TrialState.PRUNED)

    internals.reopen_trial(storage, 0, {"x": 0.5}, {"x": SPACE["x"]})
    study.tell(0, 3)

    best = study.best_trial
    assert (best.params, best.value, best.intermediate_values) == ({"x": 0.5}, 3, {})


def test_cma_es_begins_where_we_tell_it_to():
    sampler = internals.starting_at(optuna.samplers.CmaEsSampler(seed=1, popsize=30), {"x": 1, "y": 0})
    drawn = [trial.params for trial in study_with(sampler, finished=20).trials[1:]]

    assert all(params["x"] > params["y"] for params in drawn), "CmaEsSampler no longer begins at _x0."


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_bars_say_exactly_which_trials_a_percentile_pruner_prunes(direction):
    pruner = optuna.pruners.PercentilePruner(25, n_startup_trials=3, n_warmup_steps=1, n_min_trials=2)
    study, sign = optuna.create_study(direction=direction, pruner=pruner), 1 if direction == "minimize" else -1
    for number, value in enumerate([5, 3, 8, 1, 9, 4, 2, 7]):
        trial, bars = study.ask(), internals.pruning_bars(study)
        for step in range(2 + number % 3):
            trial.report(value, step)
            assert trial.should_prune() == (sign * value > sign * bars.get(step, float("nan")))
        study.tell(trial, value)

    assert bars.keys() == {1, 2, 3}
    assert internals.pruning_bars(optuna.create_study(pruner=optuna.pruners.HyperbandPruner())) is None


def test_a_replaced_trial_is_no_longer_best_and_a_continued_one_keeps_its_joint_sample():
    sampler = optuna.samplers.TPESampler(n_startup_trials=1, multivariate=True)
    study, space = optuna.create_study(sampler=sampler), dict.fromkeys("xy", FloatDistribution(0, 1))
    for value in (2, 1, 3):
        study.tell(study.ask(space), value)
    blank = optuna.trial.create_trial(state=optuna.trial.TrialState.RUNNING)
    blank.number = 1
    internals.replace_trial(study, blank)
    assert study.best_trial.number == 0

    sample = internals.joint_sample(study.ask({"x": space["x"]}))
    continued = internals.continue_trial(study, 3, sample)
    assert internals.suggest(continued, "y", space["y"], {}) == sample[0]["y"]
    assert internals.suggest(continued, "z", space["y"], {"z": 0.5}) == 0.5


def test_an_unseeded_sampler_takes_a_seed_and_a_seeded_one_keeps_its_own():
    def draws(sampler, seed=None):
        if seed is not None:
            internals.seed_if_unseeded(sampler, seed)
        return [trial.params for trial in study_with(sampler, 3).trials]

    tpe = optuna.samplers.TPESampler
    assert draws(tpe(), 5) == draws(tpe(seed=5)) == draws(tpe(seed=5), 6)

"""The automatic search and the step budget, on the real state machine and searcher, with simulated trials."""

import math
import random
import statistics

import pytest

import tune_magic as tune
from tests.simulation.curve_run import CurveRun
from tune_magic.engine.events import Outcome
from tune_magic.model import commands as cmd
from tune_magic.model.errors import TuneError
from tune_magic.model.milestones import milestone_after

SPACE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}


def miss(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.7) ** 2


def bowl(params, step):
    return miss(params) + 1 / step


def summary(run):
    return [(trial.params, str(trial.state), trial.iteration) for trial in run.trials]


def assert_ends_well(run, budget):
    assert run.run.state == "DONE" and run.run.hold is None
    assert run.steps_run == run.run.steps_made <= budget
    assert run.best.state == "DONE" and run.best.iteration == run.length_of(run.best.params)
    assert {str(trial.state) for trial in run.trials} <= {"DONE", "PRUNED"}


def test_milestones():
    assert sorted({milestone_after(at) for at in range(50)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]


@pytest.mark.parametrize("seed", range(40))
def test_any_budget_is_kept_and_ends_with_the_winner_trained_to_the_end(seed):
    pick = random.Random(seed).choice
    length, period = pick([1, 2, 3, 7, 20, 50]), pick([1, 1, 1, 5])
    budget = math.ceil(length * pick([1, 1.5, 3, 8]))

    def curve(params, step):
        return bowl(params, step) if step % period == 0 or step == length else None

    workers = pick([1, 1, 3]) if period == 1 or budget >= 3 * length else 1
    run = CurveRun(curve, SPACE, length, workers, step_budget=budget, seed=seed, steps=pick([None, length]))
    run.can_resume = pick([True, True, False])

    assert_ends_well(run.finish(), budget)
    assert run.steps_run > budget - (1 + (not run.can_resume)) * length


@pytest.mark.parametrize("workers", [1, 4])
def test_the_first_trial_finds_the_length_if_the_code_does_not_tell(workers):
    run = CurveRun(bowl, SPACE, 20, workers, step_budget=160)
    run.tells_length = False

    assert_ends_well(run.finish(), 160)
    assert run.trials[0].state == "DONE" and len(run.trials) > 20


@pytest.mark.parametrize(("length", "budget"), [(1, 7), (5, 18), (5, 19), (5, 20)])
def test_a_trial_that_ends_at_the_budgets_last_step_is_done(length, budget):
    run = CurveRun(bowl, SPACE, length, step_budget=budget)
    run.tells_length = False

    assert_ends_well(run.finish(), budget)
    assert all(trial.state == "DONE" for trial in run.trials if trial.iteration == length)


def test_trials_that_stop_long_before_their_count_leave_room_for_others():
    run = CurveRun(bowl, SPACE, 1000, step_budget=200)
    run.length_of = lambda params: 10 + int(10 * params["x"])

    assert_ends_well(run.finish(), 200)
    assert len(run.trials) > 15


def test_it_finds_better_configs_than_chance_with_asha():
    def regret(**options):
        runs = (CurveRun(bowl, SPACE, 20, step_budget=100, seed=seed, **options).finish() for seed in range(6))
        return statistics.mean(miss(run.best.params) for run in runs)

    assert regret() < regret(search="random", scheduler="asha") / 3


@pytest.mark.parametrize("seed", range(4))
def test_with_one_worker_crashes_pauses_and_kills_change_nothing(seed):
    calm, chance = CurveRun(bowl, SPACE, 20, step_budget=90, seed=seed).finish(), random.Random(seed)
    run = CurveRun(bowl, SPACE, 20, step_budget=90, seed=seed)

    def disturb():
        if chance.random() < 0.02:
            run.crash()
        elif chance.random() < 0.02:
            run.give(chance.choice([cmd.Pause(), cmd.Pause(now=True), cmd.Kill()]))

    while run.finish(disturb).run.hold:
        run.give(cmd.Resume())

    assert run.steps_run > calm.steps_run
    assert summary(run) == summary(calm)


@pytest.mark.parametrize("seed", range(12))
def test_it_ends_whatever_happens_to_its_trials(seed):
    run, chance = CurveRun(bowl, SPACE, 12, 3, step_budget=100, seed=seed), random.Random(seed)

    def disturb():
        if chance.random() < 0.01:
            run.crash()
        elif chance.random() < 0.03 and run.trials and run.run.steps_made < 80:
            ids = chance.choice([None, [chance.randrange(len(run.trials))], [len(run.trials) - 1]])
            command = chance.choice([cmd.Pause(ids), cmd.Kill(ids), cmd.Resume(ids), cmd.Add({}, str(run.now))])
            try:
                run.give(command)
            except TuneError as refusal:
                assert "trial" in str(refusal).lower()

    while run.finish(disturb).run.hold in ("paused", "killed") or run.run.state == "PAUSED":
        run.give(cmd.Resume())

    assert run.run.state == "DONE" and 100 - 12 < run.run.steps_made <= 100 + 3


@pytest.mark.parametrize("options", [{}, {"search": "random", "scheduler": "asha"}, {"search": "tpe"}])
def test_a_larger_budget_continues_the_run(options):
    run = CurveRun(bowl, SPACE, 10, step_budget=50, **options).finish()
    before = [trial.params for trial in run.trials]
    with pytest.raises(TuneError, match="step budget of 50"):
        run.give(cmd.Extend(step_budget=30))
    with pytest.raises(TuneError, match=r"extend\(step_budget"):
        run.give(cmd.Extend(samples=100))
    run.give(cmd.Extend(step_budget=120))

    assert_ends_well(run.finish(), 120)
    assert run.steps_run > 110 and [trial.params for trial in run.trials[: len(before)]] == before


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("scheduler", ["fifo", "asha", "median", "hyperband"])
@pytest.mark.parametrize("search", ["random", "auto"])
def test_the_budget_holds_under_any_scheduler(search, scheduler, workers):
    run = CurveRun(bowl, SPACE, 9, workers, steps=9, step_budget=70, search=search, scheduler=scheduler)

    assert_ends_well(run.finish(), 70)
    assert run.steps_run > 70 - 9


def test_a_trial_that_is_longer_than_the_budget_is_stopped_and_goes_on_under_a_larger_one():
    run = CurveRun(bowl, SPACE, 30, step_budget=10).finish()
    assert run.steps_run == 10 and "takes up to 30 steps" in run.run.notices["no winner"][1]
    run.give(cmd.Extend(step_budget=100))

    assert_ends_well(run.finish(), 100)
    assert "no winner" not in run.run.notices


def test_under_another_search_such_a_trial_is_killed():
    run = CurveRun(bowl, SPACE, 30, step_budget=10, search="random").finish()
    assert summary(run)[0][1] == "KILLED" and run.trials[0].reason == "the step budget of 10 ran out"
    with pytest.raises(TuneError, match="spent its step budget"):
        run.give(cmd.Resume())
    run.give(cmd.Extend(step_budget=100))

    assert_ends_well(run.finish(), 100)


@pytest.mark.parametrize("start_seconds", [0, 6])
@pytest.mark.parametrize("workers", [1, 4])
def test_a_time_budget_ends_with_the_winner_trained_though_some_configs_are_slow(workers, start_seconds):
    run = CurveRun(bowl, SPACE, 30, workers, time_budget=300.0)
    run.start_seconds, run.step_seconds = start_seconds, lambda params: 0.3 + 2 * params["y"]

    assert run.finish().best.state == "DONE" and miss(run.best.params) < 0.05
    assert 200 < run.run.elapsed < 303 and run.most_running == workers


def test_with_samples_and_no_budget_the_best_quarter_goes_on_from_each_rung():
    run = CurveRun(bowl, SPACE, 20, samples=32).finish()

    assert [sum(trial.iteration >= rung for trial in run.trials) for rung in (2, 6, 20)] == [32, 8, 2]


def test_a_small_space_is_tried_once_and_the_budget_goes_to_training():
    space = {"x": tune.choice([0.1, 0.3, 0.9]), "y": tune.choice([0.2, 0.7])}
    run = CurveRun(bowl, space, 10, step_budget=500).finish()

    assert [trial.iteration for trial in run.trials] == [10] * 6 and run.best.params == {"x": 0.3, "y": 0.7}


def test_each_suggestion_is_crossed_with_the_grid():
    run = CurveRun(bowl, SPACE | {"seed": tune.grid_search([0, 1])}, 10, step_budget=100).finish()

    assert_ends_well(run, 100)
    assert all(a.params["x"] == b.params["x"] for a, b in zip(run.trials[::2], run.trials[1::2], strict=True))


def test_mixed_hyperparameters_and_diverging_trials():
    space = {"rate": tune.loguniform(1e-5, 1), "kind": tune.choice(["a", "b", None, (1, 2)]), "n": tune.randint(1, 200)}

    def curve(params, step):
        loss = math.log10(params["rate"] / 1e-2) ** 2 + (params["kind"] != "b") + abs(params["n"] - 50) / 200
        return math.nan if params["rate"] > 0.1 else loss + 1 / step

    best = CurveRun(curve, space, 10, step_budget=150).finish().best.params

    assert best["kind"] == "b" and 5e-3 < best["rate"] < 2e-2 and type(best["n"]) is int


def test_trials_are_not_judged_while_they_all_stand_at_chance():
    run = CurveRun(lambda params, step: 2 if step < 5 else bowl(params, step), SPACE, 30, step_budget=300).finish()

    assert min(trial.iteration for trial in run.trials[8:]) >= 5 and miss(run.best.params) < 0.01


@pytest.mark.parametrize("own", [(0.35, 0.65), (1.0, 0.0)])
def test_the_users_values_guide_the_first_trials_and_bad_ones_are_left_behind(own):
    space = {name: tune.uniform(0, 1, default=value) for name, value in zip("xy", own, strict=True)}
    run = CurveRun(bowl, space, 20, step_budget=100).finish()

    assert run.trials[0].params == dict(zip("xy", own, strict=True)) and miss(run.best.params) < 0.004


def test_the_users_values_are_trained_to_the_end_once_the_budget_is_ample():
    space = {"x": tune.uniform(0, 1, default=1.0), "y": tune.uniform(0, 1, default=0.0)}
    run = CurveRun(bowl, space, 10, step_budget=40).finish()
    assert run.trials[0].state == "PRUNED"
    run.give(cmd.Extend(step_budget=120))

    assert run.finish().trials[0].state == "DONE"


def test_a_pruned_trial_that_the_user_resumes_runs_to_its_end():
    run = CurveRun(bowl, SPACE, 20, samples=8).finish()
    worst = max(run.trials, key=lambda trial: miss(trial.params))
    run.give(cmd.Resume([worst.id]))

    assert run.finish().trials[worst.id].iteration == 20


def test_a_raised_step_limit_waits_for_a_budget_that_has_room_for_it():
    run = CurveRun(bowl, SPACE, 99, steps=10, step_budget=40).finish()
    run.give(cmd.Extend(steps=30))
    assert run.finish().best.state == "DONE" and "raise the step budget" in run.run.notices["budget too short"][1]
    run.give(cmd.Extend(step_budget=100))

    assert run.finish().best.iteration == 30 and run.steps_run <= 100 and "budget too short" not in run.run.notices


@pytest.mark.parametrize("command", [cmd.Kill([1]), cmd.Pause([1], now=True)])
def test_a_trial_that_the_user_stops_while_it_waits_is_not_promoted(command):
    run = CurveRun(lambda params, step: 1 / step - run.trials[-1].id, SPACE, 20, samples=2)
    while len(run.trials) < 2 or run.trials[1].scheduling.waits_at != 2:
        run.advance()
    run.give(command)

    assert [trial.iteration for trial in run.finish().trials] == [20, 2]


@pytest.mark.parametrize("search", ["auto", "random"])
def test_a_grid_that_is_too_large_for_the_budget_keeps_to_it(search):
    space = {"x": tune.grid_search([0.9, 0.8, 0.7, 0.6, 0.5, 0.3]), "y": 0.7}
    run = CurveRun(lambda p, step: bowl(p | {"y": 0.7}, step), space, 12, step_budget=40, samples=1, search=search)

    assert_ends_well(run.finish(), 40)
    assert run.best.params == {"x": 0.3 if search == "auto" else 0.7}


def test_steps_since_a_functions_last_checkpoint_count_when_they_are_repeated():
    run = CurveRun(bowl, SPACE, 20, step_budget=80)
    run.saves_on_request = False

    assert_ends_well(run.finish(), 80)
    assert run.steps_run > sum(trial.iteration for trial in run.trials)


@pytest.mark.parametrize("seed", range(3))
def test_finalists_that_diverge_neither_overrun_the_budget_nor_pass_unnoticed(seed):
    run = CurveRun(lambda p, step: math.nan if step > 9 else bowl(p, step), SPACE, 12, step_budget=60, seed=seed)

    assert run.finish().steps_run <= 60 and "gave NaN" in run.run.notices["no winner"][1]


def test_a_warning_says_if_the_finalists_end_worse_than_most_pruned_trials():
    run = CurveRun(lambda p, step: 50.0 if step > 9 else bowl(p, step), SPACE, 12, step_budget=60)

    assert "may diverge" in run.finish().run.notices["no winner"][1]
    assert "no winner" not in CurveRun(bowl, SPACE, 12, step_budget=60).finish().run.notices


def test_a_conditional_space_is_searched_by_the_values_that_trials_reach():
    space = {"kind": tune.choice(["a", "b", "c"]), **{name: tune.uniform(0, 1) for name in "abc"}}

    def loss(params):
        return {"a": 0.2, "b": 0, "c": 0.4}[params["kind"]] + 3 * (params[params["kind"]] - 0.3) ** 2

    def regret(seed):
        run = CurveRun(lambda p, step: loss(p) + 1 / step, space, 6, conditional="abc", step_budget=70, seed=seed)
        run.reached = lambda params: [params["kind"]]
        return loss(run.finish().best.params)

    assert statistics.median(map(regret, range(5))) < 0.005


def test_the_run_halts_if_every_trial_that_gets_to_its_end_fails_there():
    run = CurveRun(bowl, SPACE, 10, step_budget=40)
    run.ending = Outcome.RAISED

    assert run.finish().run.state == "FAILED" and "failed after step 10" in run.run.reason and run.steps_run <= 40


@pytest.mark.parametrize("diverged", [math.nan, 1e9])
@pytest.mark.parametrize("seed", range(4))
def test_a_leader_that_diverges_late_does_not_make_the_worst_look_best(seed, diverged):
    def curve(params, step):
        return diverged if params["rate"] > 0.08 and step > 8 else 13 * (1 - 2 * params["rate"]) ** (2 * step)

    space = {"rate": tune.loguniform(0.001, 0.3, default=0.01)}

    run = CurveRun(curve, space, 12, step_budget=80, seed=seed).finish()
    first, *later = (trial.params["rate"] for trial in run.trials if trial.state == "DONE")

    assert first > 0.08 and later and all(0.02 < rate < first for rate in later)


@pytest.mark.parametrize("seed", range(8))
def test_the_number_of_steps_may_be_a_hyperparameter(seed):
    run = CurveRun(bowl, SPACE | {"epochs": tune.choice([10, 20, 60])}, None, step_budget=100, seed=seed).finish()

    assert run.run.hold is None and run.steps_run <= 100 and any(trial.state == "DONE" for trial in run.trials)


def test_a_slow_first_config_does_not_take_the_whole_time_budget():
    space = {"x": tune.uniform(0, 1, default=1.0), "y": tune.uniform(0, 1, default=0.0)}
    run = CurveRun(bowl, space, 30, time_budget=100.0)
    run.step_seconds = lambda params: 4.0 if params == run.trials[0].params else 0.5

    assert run.finish().best.state == "DONE" and run.best.id and len(run.trials) >= 8


@pytest.mark.parametrize("seed", range(3))
def test_a_time_budget_is_not_spent_on_configs_that_are_too_slow_to_finish(seed):
    run = CurveRun(lambda params, step: 1 - params["y"] + 1 / step, SPACE, 30, time_budget=200.0, seed=seed)
    run.step_seconds = lambda params: 0.1 * 200 ** params["y"]

    chosen = run.finish().trials[4:]
    assert len(chosen) >= 4 and all(30 * run.step_seconds(trial.params) < 200 for trial in chosen)
    assert run.best.state == "DONE" and run.best.params["y"] > 0.4


def test_a_raised_step_limit_also_continues_trials_that_have_no_score():
    run = CurveRun(lambda params, step: math.nan, SPACE, 99, search="random", samples=2, steps=5, step_budget=40)
    run.finish().give(cmd.Extend(steps=10))

    assert [trial.iteration for trial in run.finish().trials] == [10, 10]


def noisy(params, step):
    return bowl(params, step) + random.Random(f"{params}{step}").gauss(0, 0.05)


def crossing(params, step):
    """The lower `x` is, the later a trial starts to learn. So at first, the best configs are behind."""
    return miss(params) + math.exp(-step * (0.15 + params["x"]))


@pytest.mark.breadth
@pytest.mark.parametrize("curve", [noisy, crossing])
def test_noisy_and_slow_starting_curves_are_searched_better_than_by_chance_with_asha(curve):
    def regret(**options):
        runs = [CurveRun(curve, SPACE, 20, step_budget=160, seed=seed, **options) for seed in range(16)]
        for run in runs:
            run.is_checked = False
        return statistics.mean(miss(run.finish().best.params) for run in runs)

    assert regret() < 0.7 * regret(search="random", scheduler="asha")


@pytest.mark.parametrize("seed", range(3))
def test_it_does_not_keep_repeating_a_curve_by_changing_what_has_no_effect(seed):
    run = CurveRun(lambda params, step: 1 - params["x"] + 1 / step, SPACE, 8, step_budget=100, seed=seed).finish()

    assert len(run.trials) > 20 and 1 <= sum(trial.params["x"] == 1 for trial in run.trials) <= 2

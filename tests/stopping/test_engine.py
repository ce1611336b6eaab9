"""`--until`, `--patience` and requests to stop, on the real state machine with trials whose results are known."""

import random

import pytest

import tune_magic as tune
from tests.simulation.curve_run import CurveRun
from tests.support.bench import Bench
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome
from tune_magic.model import commands as cmd
from tune_magic.model.errors import TuneError
from tune_magic.model.objectives import Objective
from tune_magic.model.search_stop import StopRequest, WindDown
from tune_magic.model.settings.stopping import parse_rules as rules

SPACE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}


def bowl(params, step):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.7) ** 2 + 0.1 / step


def bench(**settings):
    return Bench(**{"metric": "score", "mode": "max", "samples": 50} | settings)


def play(run, trial, *rows, outcome=Outcome.FINISHED):
    """Run a trial through these rows, of which a number is the score."""
    run.start(trial)
    for iteration, row in enumerate(rows, 1):
        run.tell(trial, ev.Reported, iteration, row if isinstance(row, dict) else {"score": row})
    run.end(trial, outcome)


def play_all(run, scores):
    """Give the scores to the next trials, one at a time, for as long as the search goes on."""
    for score in scores:
        if "PENDING" in run.states:
            play(run, run.states.index("PENDING"), score)


def test_the_search_ends_with_the_trial_that_meets_the_target():
    run = bench(until=rules("score>=0.9"))

    play_all(run, [0.5, 0.89, 0.9, 1.0])

    assert (run.states, run.run.state, run.run.total) == (["DONE"] * 3, "DONE", 3)
    assert run.run.reason == "The search stopped, as trial 2 met the target score>=0.9 with score=0.9."


def test_a_passing_step_a_failed_trial_and_an_infeasible_one_meet_no_target():
    run = bench(until=rules("score>=0.9"), require=rules("size<=5"), samples=4)

    play(run, 0, {"score": 0.95, "size": 1}, {"score": 0.7, "size": 1})
    play(run, 1, {"score": 0.99, "size": 1}, outcome=Outcome.RAISED)
    play(run, 2, {"score": 0.99, "size": 6})
    play(run, 3, {"score": float("nan"), "size": 1})

    assert run.run.stop is None
    assert run.run.reason == "The target score>=0.9 was not met. The best, trial 0, has score=0.7."


def test_a_target_on_another_metric_must_be_met_by_the_best_trial():
    run = bench(until=rules(["f1>=0.9", "score>=0.5"]))

    play_all(run, [{"score": 0.8, "f1": 0.1}, {"score": 0.7, "f1": 0.95}, {"score": 0.85, "f1": 0.9}, 1])

    assert (len(run.trials), run.run.stop.trial) == (3, 2)


def test_a_target_that_nothing_reports_gets_a_notice():
    run = bench(until=rules("acuracy>=0.9"))

    play(run, 0, {"score": 1, "accuracy": 1})

    assert [text for _, text in run.run.notices.values()] == [
        "The target needs acuracy, which trial 0 has not reported. Did you mean accuracy?"
    ]


def test_at_the_target_running_trials_keep_their_work_and_go_on_when_it_is_raised():
    run = bench(until=rules("score>=0.9"))
    run.start(1, 2)
    run.tell(1, ev.Resumable)
    play(run, 0, 0.1, 0.9)

    assert [(order.trial, order.patience) for order in run.changes.instructions if hasattr(order, "patience")] == [
        (1, None),
        (2, None),
    ]
    run.report(1, 0.99, save=True)
    run.end(1, Outcome.YIELDED)
    run.report(2, 0.3)
    run.end(2)
    assert (run.states, run.run.state, run.kept(1)) == (["DONE", "KILLED", "DONE"], "DONE", [1])

    run.redeclare(concurrency=3)
    assert run.run.state == "DONE"
    with pytest.raises(TuneError, match=r"Trial 0 has met score>=0\.8 already"):
        run.give(cmd.Extend(until=rules("score>=0.8")))
    run.give(cmd.Extend(until=rules("score>=0.95")))
    assert (run.states[:3], run.run.total, run.run.reason) == (["DONE", "PENDING", "DONE"], 50, "")
    assert [trial.params for trial in run.trials] == [trial.params for trial in bench().trials]


def test_patience_counts_the_trials_after_the_last_gain_whatever_became_of_them():
    run = bench(patience=3)
    play_all(run, [1, 0, 1, 2, 2, float("nan")])
    run.give(cmd.Kill([6]))
    assert run.run.stop is None

    play(run, 7, 5, outcome=Outcome.RAISED)

    assert (len(run.trials), run.run.state) == (8, "DONE")
    assert run.run.reason == "The search stopped, as 3 trials after trial 3 gave no gain (1 failed)."


def test_a_late_gain_by_a_running_trial_lets_the_search_go_on():
    run = bench(patience=2)
    run.start(3)
    play_all(run, [5, 1, 1])
    assert run.run.stop and run.states == ["DONE", "DONE", "DONE", "RUNNING"] and not run.trials[3].attempt.intent

    run.report(3, 6)
    run.end(3)
    play_all(run, [1] * 9)

    assert (len(run.trials), run.run.stop.trial) == (6, 3)


def test_with_several_objectives_a_gain_is_a_change_of_the_front():
    run = bench(patience=2, other_objectives=(Objective("size", "min"),))

    pairs = [(5, 5), (4, 6), (1, 1), (5, 5), (3, 3), (3, 4), (0, 1), (9, 0)]
    play_all(run, [{"score": score, "size": size} for score, size in pairs])

    assert (len(run.trials), run.run.stop.trial) == (7, 4)


def test_until_a_trial_is_feasible_coming_nearer_is_a_gain():
    run = bench(patience=2, require=rules("size<=5"))

    play_all(run, [{"score": 9 - at, "size": size} for at, size in enumerate([9, 9, 8, 9, 5, 6, 5, 1])])

    assert (len(run.trials), run.run.stop.trial) == (7, 4)


@pytest.mark.parametrize("command", [cmd.Resume(), cmd.Extend(samples=60)])
def test_resuming_or_more_samples_overrule_the_stop(command):
    patient, aiming = bench(patience=2), bench(until=rules("score>=3"))
    for run in (patient, aiming):
        play_all(run, [3, 1, 1])
        run.give(command)
        play_all(run, [1] * 70)

    assert (len(patient.trials), patient.run.state) == (5, "DONE")
    assert (len(aiming.trials), aiming.run.reason) == (aiming.run.spec.settings.samples, "")


def test_a_raised_patience_counts_the_trials_that_have_run():
    run = bench(patience=2)
    play_all(run, [3, 1, 1, 1])

    run.redeclare(patience=5)
    play_all(run, [1] * 9)

    assert len(run.trials) == 6


def test_training_the_finished_trials_further_does_not_restart_the_search():
    run = bench(patience=2, steps=1)
    for trial, score in enumerate([3, 1, 2]):
        play(run, trial, score, outcome=Outcome.STEP_LIMIT)

    run.give(cmd.Extend(steps=2))
    for trial, score in [(2, 3), (0, 4), (1, 2)]:
        play(run, trial, score, score, outcome=Outcome.STEP_LIMIT)

    assert (run.states, run.run.state) == (["DONE"] * 3, "DONE")


def test_the_search_goes_on_if_an_update_drops_the_score_that_met_the_target():
    run = bench(until=rules("score>=0.9"))
    play_all(run, [0.9])

    run.redeclare(update=True)
    assert run.states == ["PENDING"]
    play(run, 0, 0.2)

    assert (run.run.stop, run.run.total) == (None, 50)


@pytest.mark.parametrize(("wind_down", "patience"), [(WindDown.FINISH, []), (WindDown.CUT, [1, 1])])
def test_a_trial_can_ask_for_the_search_to_stop(wind_down, patience):
    run = bench()
    run.start(0, 1)

    orders = run.tell(0, ev.StopAsked, StopRequest("trial 0 said so", wind_down))

    assert [order.patience for order in orders if hasattr(order, "patience")] == patience
    assert (len(run.trials), run.run.reason) == (2, "The search stopped, as trial 0 said so.")


def crashing(run, seed, chance=0.01):
    pick = random.Random(seed)
    return run.finish(lambda: run.crash() if pick.random() < chance else None)


@pytest.mark.parametrize("seed", range(8))
def test_patience_ends_where_a_plain_loop_would_whatever_crashes(seed):
    options = {"search": "random", "samples": 60, "seed": seed}
    losses = [bowl(trial.params, 3) for trial in CurveRun(bowl, SPACE, 3, **options).finish().trials]
    count = next(at + 1 for at in range(60) if at - losses.index(min(losses[: at + 1])) >= 6)

    alone = crashing(CurveRun(bowl, SPACE, 3, patience=6, concurrency=1, **options), seed)
    crowd = crashing(CurveRun(bowl, SPACE, 3, 4, patience=6, **options), seed)

    assert (len(alone.trials), alone.best.id) == (count, losses.index(min(losses[:count])))
    assert count <= len(crowd.trials) < 60 and len(crowd.trials) - crowd.best.id > 6
    assert {trial.state for trial in crowd.trials} == {"DONE"}


@pytest.mark.parametrize("seed", range(16))
def test_the_winner_meets_the_target_and_is_trained_to_the_end_under_any_scheduler(seed):
    policies = [{"step_budget": 3000}, *({"search": "random", "scheduler": s} for s in ("asha", "median", "hyperband"))]
    policy = {"samples": 300 * bool(seed % 4), "steps": 12} | policies[seed % 4]
    run = CurveRun(bowl, SPACE, 12, 1 + seed % 3, until=rules("loss<=0.04"), seed=seed, **policy)
    run.can_resume = seed % 5 > 0

    crashing(run, seed, 0.002)

    assert run.run.state == "DONE" and run.run.stop.is_early
    assert (run.best.state, run.best.iteration) == ("DONE", 12) and run.best.latest["loss"] <= 0.04


@pytest.mark.parametrize("seed", range(4))
def test_the_search_auto_leaves_its_budget_unspent_and_still_trains_a_winner(seed):
    def make():
        return CurveRun(bowl, SPACE, 16, 1 + 2 * (seed % 2), patience=8, step_budget=5000, seed=seed)

    run = make().finish()

    assert run.run.state == "DONE" and run.run.stop.option == "patience" and run.steps_run < 1000
    assert (run.best.state, run.best.iteration) == ("DONE", 16)
    assert sum(trial.state == "PRUNED" for trial in run.trials) > len(run.trials) / 2
    if run.workers == 1:
        assert [(t.params, t.iteration) for t in crashing(make(), seed).trials] == [
            (t.params, t.iteration) for t in run.trials
        ]
    count = len(run.trials)
    run.give(cmd.Resume())
    assert len(run.finish().trials) >= count + 8

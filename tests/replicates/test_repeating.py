"""`--repeats` in the engine, on losses whose first seed points the wrong way."""

import random

import pytest

import tune_magic as tune
from tests.replicates.runs import FAILS, SeededRun
from tune_magic.model import commands as cmd
from tune_magic.model.errors import TuneError
from tune_magic.model.run import RunState
from tune_magic.model.settings.stopping import parse_rules
from tune_magic.model.trial import DONE, FAILED, PRUNED, UNFINISHED

RANGE = {"x": tune.uniform(0, 1)}
GRID = {"x": tune.grid_search([0.1, 0.2, 0.3])}
POLICIES = [
    {"scheduler": "fifo"},
    {"scheduler": "asha"},
    {"scheduler": "median"},
    {"scheduler": "hyperband", "steps": 9},
    {"scheduler": "asha", "search": "tpe"},
    {"scheduler": "asha", "step_budget": 120},
    {"scheduler": "asha", "require": parse_rules(["loss<=5"])},
    {"search": "auto", "samples": 0, "step_budget": 180},
]


def misleading(params, step, seed):
    """The mean over three seeds is x + 1 / step, but the first seed alone favours a large x."""
    return (-1, 1, 3)[seed % 100 % 3] * params["x"] + 1 / step


def repeated(space=RANGE, loss=misleading, **options):
    return SeededRun(loss, space, **{"length": 9, "samples": 12 if space is RANGE else 1, "repeats": 3} | options)


def outcome(run):
    return [
        (trial.params, trial.state, [(at, round(cost, 9)) for at, cost in trial.scheduling.costs])
        for trial in run.configs
    ]


def check_whole(run):
    assert run.run.state is RunState.DONE and not any(trial.state in UNFINISHED for trial in run.trials)
    assert run.best.state is DONE and run.best.params["x"] == min(t.params["x"] for t in run.configs if t.state is DONE)
    for trial in run.configs:
        assert [each.params for each in run.seeds_of(trial)] == [trial.params] * 2
        assert [cost for _, cost in trial.scheduling.costs] == pytest.approx(
            [trial.params["x"] + 1 / step for step, _ in trial.scheduling.costs]
        )
        if trial.state is DONE:
            assert trial.scored["loss"] == pytest.approx(trial.params["x"] + 1 / trial.iteration)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("options", POLICIES, ids=lambda options: "-".join(map(str, options.values()))[:30])
def test_ranking_searching_and_pruning_all_go_by_the_mean(options, workers):
    run = repeated(workers=workers, **options).finish()

    check_whole(run)
    assert run.best.params["x"] == min(trial.params["x"] for trial in run.configs)
    assert run.steps_run <= options.get("step_budget", 12 * 27)
    assert (PRUNED in {trial.state for trial in run.replicates}) == (options.get("scheduler") != "fifo")
    assert len(run.configs) == 12 or "step_budget" in options
    assert {trial.id % 3 for trial in run.heard} <= {0}
    for heard in (trial for trial in run.heard if trial.state is DONE):
        assert heard.scored["loss"] == pytest.approx(heard.params["x"] + 1 / 9)


@pytest.mark.parametrize("options", [{"scheduler": "hyperband", "steps": 9}, {"search": "tpe", "samples": 14}], ids=str)
def test_the_search_is_the_one_that_the_mean_alone_would_give(options):
    alone = repeated(loss=lambda params, step, seed: misleading(params, step, 1), repeats=1, **options).finish()

    assert outcome(repeated(**options).finish()) == outcome(alone)


@pytest.mark.breadth
@pytest.mark.parametrize("options", [POLICIES[1], POLICIES[2], POLICIES[3], POLICIES[-1]], ids=str)
@pytest.mark.parametrize("can_resume", [True, False])
def test_crashes_and_pauses_leave_no_config_waiting(options, can_resume):
    run, chance = repeated(workers=2, **options), random.Random(0)
    run.can_resume = can_resume

    def disturb():
        if (roll := chance.random()) < 0.004:
            run.crash()
        elif roll < 0.008:
            run.give(cmd.Pause(now=roll < 0.006))
            run.finish()
            run.give(cmd.Resume())

    check_whole(run.finish(disturb))


def test_a_time_budget_ends_with_a_config_that_finished_on_every_seed():
    run = repeated(workers=2, search="auto", samples=0, time_budget=100).finish()

    assert run.run.elapsed < 105 and len(run.configs) > 5
    assert [trial.iteration for trial in (run.best, *run.seeds_of(run.best))] == [9] * 3


def test_a_config_that_fails_on_one_seed_has_no_score_until_that_is_retried():
    run = repeated(
        GRID, lambda p, step, seed: FAILS if (p["x"], seed) == (0.1, 2) else misleading(p, step, seed)
    ).finish()
    assert run.ranking == [3, 6] and run.trials[0].config_state is FAILED

    run.loss = misleading
    run.give(cmd.Retry())
    assert run.finish().ranking == [0, 3, 6]


def test_replicates_are_killed_and_resumed_with_their_trial():
    run = repeated(GRID, scheduler="asha")
    run.advance()
    run.give(cmd.Kill([0]))
    assert [trial.state for trial in run.finish().trials[1:3]] == [PRUNED] * 2
    with pytest.raises(TuneError, match="stopped with trial 0"):
        run.give(cmd.Resume([1]))

    run.give(cmd.Resume([0]))
    assert run.finish().best.id == 0


def test_extending_and_adding_keep_every_config_on_all_seeds():
    run = repeated(samples=2, steps=4).finish()
    run.give(cmd.Extend(samples=4, steps=6))
    run.give(cmd.Add({"x": 0.0}, "token"))

    check_whole(run.finish())
    assert [trial.iteration for trial in run.trials] == [6] * 15 and run.best.params == {"x": 0.0}


@pytest.mark.parametrize(("shift", "steps"), [(0, 9), (5, 27)])
def test_after_an_update_no_mean_mixes_old_code_and_new(shift, steps):
    run = repeated(GRID).finish()
    run.loss, run.steps_run = lambda *given: misleading(*given) + shift, 0
    run.give(cmd.Redeclare(run.run.spec, update=True, new_code=True))

    assert run.finish().trials[0].scored["loss"] == pytest.approx(0.1 + 1 / 9 + shift) and run.steps_run == steps


def test_an_update_midway_gives_replicates_their_trials_new_values():
    run = repeated(samples=4, workers=2, scheduler="asha")
    while run.steps_run < 20:
        run.advance()
    run.give(
        cmd.Redeclare(
            repeated({"x": tune.uniform(2, 3)}, samples=4, scheduler="asha").run.spec, update=True, new_code=True
        )
    )

    check_whole(run.finish())
    assert run.configs[-1].params["x"] >= 2


def test_confirming_uses_other_seeds_and_finishes_a_pruned_leader_on_all_of_its_own():
    run = repeated(GRID, scheduler="asha").finish()
    verdict = run.confirm(top=2, seeds=3)

    assert verdict.winner.trial == 0 and run.trials[3].scored["loss"] == pytest.approx(0.2 + 1 / 9)
    assert len({trial.replicate.seed(run.run.spec.settings) for trial in run.replicates}) == 2 + 3


def test_seeds_that_change_nothing_are_pointed_out():
    notices = [repeated(GRID, loss, length=1).finish().run.notices for loss in (lambda p, *_: p["x"], misleading)]

    assert "All 3 seeds of trial 0 gave the same loss" in str(notices[0]) and not notices[1]


def test_a_search_stops_only_at_a_mean_that_meets_its_target_and_counts_its_patience_in_configs():
    space = {"x": tune.grid_search([0.9, 0.5, 0.1, 0.6, 0.7, 0.8, 0.95])}
    reached = repeated(space, until=parse_rules(["loss<=0.3"])).finish()
    patient = repeated(space, patience=2).finish()

    assert [trial.params["x"] for trial in reached.configs if trial.state is DONE] == [0.9, 0.5, 0.1]
    assert [trial.params["x"] for trial in patient.configs if trial.state is DONE] == [0.9, 0.5, 0.1, 0.6, 0.7]
    assert reached.confirm(top=2, seeds=3).winner.trial == 6 and reached.run.stop

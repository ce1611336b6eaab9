"""`confirm` in the engine, on losses whose true order is known."""

import math
from dataclasses import replace

import pytest

import tune_magic as tune
from tests.replicates.runs import FAILS, SeededRun
from tune_magic.model import commands as cmd
from tune_magic.model.errors import TuneError
from tune_magic.model.run import RunState
from tune_magic.model.settings.stopping import parse_rules
from tune_magic.model.trial import DONE, KILLED, PRUNED, RUNNING

GRID = {"x": tune.grid_search([0, 1, 2, 3, 4])}
RANGE = {"x": tune.uniform(0, 1, default=0.9)}


def noise(params, seed):
    return 0.01 * math.sin(seed * (7 + params["x"]))


def lucky(params, step, seed):
    """The lowest x is best, but 2 and 3 had luck in the search."""
    return params["x"] + noise(params, seed) - (10 if not seed and params["x"] in (2, 3) else 0)


def falling(params, step, seed):
    return params["x"] + 1 / step + noise(params, seed)


def advance_until(run, condition):
    while not condition():
        run.advance()


def test_the_mean_on_fresh_seeds_decides_and_only_what_is_missing_runs():
    run = SeededRun(lucky, GRID).finish()
    verdict = run.confirm(top=3, seeds=4)

    assert run.ranking[:3] == [2, 3, 0] and verdict.reorder(run.ranking) == [0, 2, 3, 1, 4]
    assert verdict.compared[1].mean["loss"] == pytest.approx(2, abs=0.01) and verdict.tied == []
    assert run.steps_run == 5 + 12
    run.confirm(top=3, seeds=4), run.confirm(), run.confirm(top=1, seeds=2)
    assert run.steps_run == 5 + 12
    assert run.confirm(top=4, seeds=6).seeds == [1, 2, 3, 4, 5, 6] and run.steps_run == 5 + 24


def test_a_request_during_the_search_waits_for_its_end_and_survives_crashes():
    run = SeededRun(lucky, GRID, length=7, workers=2)
    run.advance()
    run.give(cmd.Confirm(2, 3))
    assert not run.replicates
    advance_until(run, lambda: run.trials[2].state is RUNNING)
    run.crash()
    advance_until(run, lambda: any(trial.iteration == 6 for trial in run.replicates))
    run.crash()

    assert [leader.trial for leader in run.finish().verdict.compared] == [2, 3]
    assert [trial.state for trial in run.replicates] == [DONE] * 6 and run.run.steps_made == 35


@pytest.mark.parametrize("outcome", [FAILS, math.nan, math.inf])
def test_a_leader_that_fails_on_a_seed_comes_behind_those_that_do_not(outcome):
    run = SeededRun(lambda p, step, seed: outcome if (p["x"], seed) == (0, 102) else falling(p, step, seed), GRID)
    verdict = run.finish().confirm(top=3, seeds=5)

    assert verdict.reorder(run.ranking)[:3] == [1, 2, 0] and len(verdict.seeds) == 5
    assert "trial 0 failed or gave NaN on 1 fresh seed" in verdict.summary()


def test_a_killed_replicates_seed_is_left_out_for_all_until_confirm_runs_it():
    run = SeededRun(lucky, GRID).finish()
    run.give(cmd.Confirm(2, 4))
    run.give(cmd.Kill([run.replicates[-1].id]))

    assert run.finish().verdict.seeds == [1, 2, 3] and "are missing" in run.verdict.summary()
    assert run.confirm().seeds == [1, 2, 3, 4] and len(run.replicates) == 8


def test_a_kill_calls_off_a_confirmation_that_has_not_begun():
    run = SeededRun(lucky, GRID)
    advance_until(run, lambda: run.trials and run.trials[0].state is DONE)
    run.give(cmd.Confirm())
    run.give(cmd.Kill())

    assert run.run.state is RunState.DONE and not run.replicates
    assert run.confirm(seeds=2).winner.trial == 0


def test_a_mean_that_misses_a_requirement_cannot_win():
    run = SeededRun(
        lambda p, step, seed: p["x"] + 1 + noise(p, seed) - bool(seed), GRID, require=parse_rules(["loss>=0.5"])
    )
    verdict = run.finish().confirm(top=2)

    assert run.ranking[0] == 0 and verdict.reorder(run.ranking) == [1, 2, 3, 4]
    assert "trial 0 missed the requirements" in verdict.summary()


@pytest.mark.parametrize(
    "options",
    [
        {"search": "auto", "samples": 0, "step_budget": 60},
        {"search": "auto", "samples": 0, "time_budget": 60},
        {"search": "tpe", "samples": 8, "scheduler": "asha"},
        {"samples": 30, "time_budget": 40},
    ],
    ids=str,
)
def test_replicates_are_no_part_of_the_search_and_every_leader_is_trained_to_its_end(options):
    run = SeededRun(falling, RANGE, length=9, workers=2, **options).finish()
    before = len(run.trials), run.run.steps_made, pytest.approx(run.run.elapsed, abs=0.1)
    run.give(cmd.Confirm(3, 3))
    advance_until(run, lambda: any(trial.iteration for trial in run.replicates))
    run.give(cmd.Pause())
    assert run.finish().run.state is RunState.PAUSED
    run.crash()
    run.advance()
    run.give(cmd.Resume())
    verdict = run.finish().verdict

    assert (len(run.configs), run.run.steps_made, run.run.elapsed) == before
    assert {(trial.state, trial.iteration) for trial in run.replicates} == {(DONE, 9)}
    assert {run.trials[leader.trial].iteration for leader in verdict.compared} == {9}
    assert not {trial.id for trial in run.heard} & {trial.id for trial in run.replicates}
    assert len(verdict.compared) == 4 and "your own values (trial 0)" in verdict.summary().partition("ahead of")[2]


@pytest.mark.parametrize("search", ["random", "tpe", "auto"])
def test_an_extended_search_is_the_one_that_it_would_have_been_and_is_confirmed_again(search):
    def bowl(params, step, seed):
        return abs(params["x"] - 0.37) + 0.01 * seed

    runs = [SeededRun(bowl, RANGE, search=search, samples=2, scheduler="fifo").finish() for _ in range(2)]
    first = runs[0].confirm(top=1, seeds=2).winner.trial
    for run in runs:
        run.give(cmd.Extend(samples=14))
        run.finish()

    assert [trial.params for trial in runs[0].configs] == [trial.params for trial in runs[1].configs]
    assert first != runs[0].verdict.winner.trial == runs[0].ranking[0]


def test_replicates_follow_a_raised_step_limit():
    run = SeededRun(falling, GRID, length=9, steps=2).finish()
    run.confirm(top=2, seeds=2)
    run.give(cmd.Extend(steps=4))

    assert run.finish().verdict.winner.mean["loss"] == pytest.approx(1 / 4, abs=0.01) and len(run.replicates) == 4


@pytest.mark.parametrize(("shift", "steps"), [(0, 1), (5, 1 + 3)])
def test_after_an_update_replicates_run_again_only_if_the_old_scores_do_not_hold(shift, steps):
    run = SeededRun(falling, GRID).finish()
    run.confirm(top=1, seeds=3)
    run.loss, run.steps_run = lambda *given: falling(*given) + shift, 0
    run.give(cmd.Redeclare(run.run.spec, update=True, new_code=True))

    assert run.finish().verdict.winner.mean["loss"] == pytest.approx(1 + shift, abs=0.01) and run.steps_run == steps


def test_replicates_run_again_when_their_seeding_changes():
    run = SeededRun(falling, GRID).finish()
    run.confirm(top=1, seeds=3)
    run.give(cmd.Redeclare(replace(run.run.spec, settings=replace(run.run.declared, keep_seeds=True))))

    assert run.finish().steps_run == 5 + 3 + 3 and all(trial.replicate.keeps_seeds for trial in run.replicates)


def test_what_cannot_be_confirmed_is_refused():
    population = SeededRun(falling, {"x": tune.uniform(0, 1)}, length=3, samples=2, scheduler="pbt").finish()
    paused = SeededRun(falling, GRID)
    paused.advance()
    paused.give(cmd.Pause())
    unscored = SeededRun(lambda *_: math.nan, GRID).finish()

    for run, why in ((population, "schedule of values"), (paused, "Resume it"), (unscored, "nothing to confirm")):
        with pytest.raises(TuneError, match=why):
            run.give(cmd.Confirm())
        assert run.run.confirmation is None and not any(t.state in (PRUNED, KILLED) for t in run.trials)

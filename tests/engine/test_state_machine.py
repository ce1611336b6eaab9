"""The state machine alone: events in, instructions out. Its invariants are checked after every step."""

import json
import pickle
from dataclasses import replace

import pytest

from tests.simulation import invariants
from tests.support.bench import Bench
from tune_magic import ASHA
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome
from tune_magic.engine.instructions import Abort, Proceed, Rollback, Start, Withdraw, Yield
from tune_magic.model import codec
from tune_magic.model import commands as cmd
from tune_magic.model.errors import TuneError
from tune_magic.model.run import RunRecord, explain
from tune_magic.model.settings.resources import Request
from tune_magic.model.settings.stopping import parse_rules
from tune_magic.model.trial import DONE, RUNNING, TRANSITIONS, Cause, CheckpointRecord, TrialState


def test_the_table_covers_every_state_and_is_enforced():
    assert set(TRANSITIONS) == set(TrialState)
    bench = Bench()
    bench.start(0)
    bench.end(0)

    with pytest.raises(AssertionError, match="from DONE to RUNNING"):
        bench.machine.live.move(bench.trials[0], RUNNING, Cause.ITSELF, "")


def test_the_invariant_check_notices_a_state_set_behind_its_back():
    bench = Bench()
    bench.trials[0].state = DONE

    with pytest.raises(invariants.InvariantError):
        invariants.check(bench.machine)


def test_its_state_survives_pickle_and_json():
    bench = Bench(samples=3, resources=Request([{"CPU": 1}, {"GPU": 0.5}], "SPREAD"), stop=parse_rules("score>9"))
    bench.start(0)
    bench.report(0, save=True)
    bench.give(cmd.Pause([0]))

    copy = pickle.loads(pickle.dumps(bench.machine))

    invariants.check(copy)
    assert (copy.run, copy.trials) == (bench.run, bench.trials)
    trial = bench.trials[0]
    assert codec.decode_trial(json.loads(json.dumps(codec.encode_trial(trial)))) == replace(trial, checkpoints=[])
    saved = trial.resume_point
    assert codec.decode(CheckpointRecord, json.loads(json.dumps(codec.encode(saved)))) == saved
    assert codec.decode(RunRecord, json.loads(json.dumps(codec.encode(bench.run)))) == bench.run


def test_concurrency_holds_trials_back_and_they_say_so():
    bench = Bench(samples=3, concurrency=1)
    assert [start.trial for start in bench.changes.instructions] == [0]
    bench.start(0)

    assert explain(bench.trials[2], bench.run) == "waiting its turn: the concurrency limit is 1"
    assert [start.trial for start in bench.end(0)] == [1]


def test_a_huge_run_draws_only_the_front_of_its_queue():
    bench = Bench(samples=1_000_000)

    assert (len(bench.trials), bench.run.total, len(bench.changes.instructions)) == (1000, 1_000_000, 4)


def test_a_stale_attempts_events_are_dropped():
    bench = Bench()
    bench.start(0)
    old = bench.trials[0].attempt.lease
    assert bench.give(cmd.Kill([0])) == [Abort(0, old)]
    bench.give(cmd.Resume([0]))
    bench.start(0)

    bench.give(ev.Reported(0, old, 1, {"score": 1}))
    bench.give(ev.Ended(0, old, Outcome.FINISHED))

    assert (bench.states, bench.trials[0].iteration, bench.changes.needs_commit) == (["RUNNING"], 0, False)


def test_rows_past_the_checkpoint_give_way_when_the_next_attempt_starts():
    bench = Bench()
    bench.start(0)
    bench.report(0, score=1, save=True)
    bench.report(0, score=2)

    (start,) = bench.end(0, Outcome.NODE_LOST)
    assert (start.checkpoint.iteration, bench.trials[0].latest) == (1, {"score": 2})
    bench.start(0)

    assert bench.changes.history[0] == Rollback(0, 1)
    assert (bench.trials[0].iteration, bench.trials[0].latest, bench.trials[0].retries.failures) == (1, {"score": 1}, 0)


def test_a_trial_with_no_checkpoint_says_that_it_starts_over():
    bench = Bench()
    bench.start(0)
    bench.report(0)
    bench.end(0, Outcome.NODE_LOST)

    assert "it has no checkpoint, so it starts over" in bench.trials[0].reason


def test_a_pause_waits_for_the_step_and_survives_the_runner():
    bench = Bench(samples=2, concurrency=1)
    bench.start(0)

    assert bench.give(cmd.Pause()) == [Yield(0, bench.trials[0].attempt.lease)]
    assert (bench.states, bench.run.state) == (["RUNNING", "PAUSED"], "RUNNING")
    bench.give(ev.Adopted("another"))
    assert (bench.states, bench.run.state) == (["PAUSED", "PAUSED"], "PAUSED")


def test_a_resume_overtakes_a_pause_that_has_not_happened_yet():
    bench = Bench()
    bench.start(0)
    bench.give(cmd.Pause([0]))
    bench.give(cmd.Resume([0]))

    assert [type(instruction) for instruction in bench.end(0, Outcome.YIELDED)] == [Start]


def test_exceptions_use_max_failures():
    bench = Bench(max_failures=1)
    bench.start(0)
    bench.end(0, Outcome.RAISED)
    assert (bench.states, bench.trials[0].reason) == (["PENDING"], "why; retry 1 of 1")
    bench.start(0)
    bench.end(0, Outcome.RAISED)

    assert (bench.states, bench.run.state, bench.trials[0].error) == (["FAILED"], "FAILED", "the error")


def test_crashes_back_off_and_three_with_no_progress_fail_the_trial():
    bench = Bench()
    for delay in (1, 2):
        bench.start(0)
        assert bench.end(0, Outcome.CRASHED) == []
        assert bench.wait(delay - 1) == []
        assert len(bench.wait(1)) == 1
    bench.start(0)
    bench.end(0, Outcome.CRASHED)

    assert (bench.states, bench.trials[0].reason) == (["FAILED"], "why, 3 times in a row with no progress")


def test_progress_forgives_crashes_but_repeating_old_steps_does_not():
    bench = Bench(samples=2)
    for _ in range(3):
        bench.start(0, 1)
        bench.report(0, save=True)
        bench.report(1)
        bench.end(0, Outcome.CRASHED)
        bench.end(1, Outcome.CRASHED)
        bench.wait(3)

    assert bench.states == ["PENDING", "FAILED"]


@pytest.mark.parametrize(
    ("limit", "survivors", "words"),
    [
        ("trial_timeout", ["KILLED", "KILLED", "PENDING"], "trial timeout of 3s"),
        ("stall_timeout", ["KILLED", "RUNNING", "PENDING"], "stall timeout of 3s"),
        ("time_budget", ["KILLED", "KILLED", "KILLED"], "time budget of 3s"),
    ],
)
def test_time_limits_end_silent_trials(limit, survivors, words):
    bench = Bench(samples=3, **{limit: 3.0})
    bench.start(0, 1)
    bench.wait(2)
    bench.report(1)
    assert bench.states == ["RUNNING", "RUNNING", "PENDING"]

    bench.wait(1)

    assert bench.states == survivors
    assert words in bench.trials[0].reason
    bench.redeclare(**{limit: 60.0})
    assert "KILLED" not in bench.states


def test_a_spent_budget_refuses_a_resume():
    bench = Bench(time_budget=1.0)
    bench.wait(1)
    assert bench.run.state == "DONE"

    with pytest.raises(TuneError, match="larger --time-budget"):
        bench.give(cmd.Resume())


def test_a_laptops_sleep_ends_no_trial():
    bench = Bench(stall_timeout=60.0)
    bench.start(0)
    bench.now += 8 * 3600

    bench.give(ev.Tick())

    assert bench.states == ["RUNNING"]


def test_a_pruned_trial_checkpoints_first_and_can_be_resumed():
    bench = Bench(scheduler=ASHA(grace_period=2), samples=2, metric="score", mode="max")
    assert {start.milestone for start in bench.changes.instructions} == {2}
    bench.start(0, 1)
    bench.report(0), bench.report(1)

    assert bench.report(0, 1, milestone=True) == [Proceed(0, 1, 6)]
    assert bench.report(1, milestone=True, save=True) == [Yield(1, 2, patience=0), Proceed(1, 2, 6)]
    bench.end(1, Outcome.YIELDED)
    assert bench.states == ["RUNNING", "PRUNED"]
    assert bench.give(cmd.Resume([1]))[0].checkpoint.iteration == 2


def test_the_two_newest_checkpoints_and_the_best_are_kept():
    bench = Bench(metric="score", mode="max")
    bench.start(0)
    for score in (1, 9, float("nan"), 2, 3):
        bench.report(0, score, save=True)

    assert bench.kept(0) == [2, 4, 5]


def test_a_disk_budget_spares_live_paused_and_best_checkpoints():
    bench = Bench(samples=5, metric="score", mode="max", disk_budget=1, keep="all")
    for trial, score in enumerate([1, 2, 9, 3, 4]):
        bench.start(trial)
        bench.report(trial, score - 1, save=True)
        bench.report(trial, score, save=True)
    bench.give(cmd.Pause([1]))
    bench.end(1, Outcome.YIELDED)
    for trial in (2, 3, 4):
        bench.end(trial)

    assert [bench.kept(trial) for trial in range(5)] == [[2], [2], [2], [], []]
    assert "exceed the disk budget" in bench.run.notices["disk budget"][1]


def test_a_disk_budget_takes_no_more_than_it_must_and_the_worst_first():
    bench = Bench(samples=3, metric="score", mode="min", disk_budget=20)
    for trial, score in enumerate([2, 3, 1]):
        bench.start(trial)
        bench.report(trial, score, save=True)
        bench.end(trial)

    assert [bench.kept(trial) for trial in range(3)] == [[1], [], [1]]


def test_a_full_disk_pauses_and_room_resumes_only_what_it_paused():
    bench = Bench(samples=3)
    bench.start(0, 1)
    bench.give(cmd.Pause([2]))

    bench.end(0, Outcome.DISK_FULL)
    assert (bench.states, bench.run.state) == (["PAUSED"] * 3, "PAUSED")
    assert bench.run.reason.startswith("The disk is full")
    bench.give(ev.DiskFreed())
    assert bench.states == ["PENDING", "PENDING", "PAUSED"]


def test_resuming_a_killed_run_leaves_trials_that_were_killed_one_by_one():
    bench = Bench(samples=2)
    bench.give(cmd.Kill([0]))
    bench.give(cmd.Kill())
    assert bench.run.state == "DONE"

    bench.give(cmd.Resume())

    assert bench.states == ["KILLED", "PENDING"]


def test_a_limit_that_is_raised_as_a_trial_reaches_it_still_counts():
    bench = Bench(steps=1)
    bench.start(0)
    bench.report(0, save=True)
    bench.give(cmd.Extend(steps=2))

    (start,) = bench.end(0, Outcome.STEP_LIMIT)

    assert (start.checkpoint.iteration, start.spec.settings.steps) == (1, 2)


def test_trials_that_no_node_can_hold_do_not_block_smaller_ones():
    bench = Bench(samples=6, resources=None)
    assert {start.request for start in bench.changes.instructions} == {None}
    (start,) = bench.tell(0, ev.ResourcesRequested, Request([{"GPU": 8}]))
    assert (start.trial, start.request) == (0, Request([{"GPU": 8}]))

    (start,) = bench.tell(0, ev.Waiting, "needs 8 GPU", True)

    assert start.trial == 4
    assert explain(bench.trials[0], bench.run) == "needs 8 GPU"


def test_pausing_a_finished_run_does_not_hold_up_its_extension():
    bench = Bench()
    bench.start(0)
    bench.end(0)

    bench.give(cmd.Pause())
    bench.give(cmd.Extend(samples=2))

    assert (bench.states, bench.run.state) == (["DONE", "PENDING"], "RUNNING")


def test_attaching_leaves_a_trial_that_the_user_paused():
    bench = Bench(samples=2)
    bench.give(cmd.Pause([0]))

    bench.redeclare()

    assert bench.states == ["PAUSED", "PENDING"]


def test_the_iteration_count_can_be_the_objective():
    bench = Bench(metric="training_iteration", mode="min")
    bench.start(0)
    bench.report(0)

    assert bench.run.spec.settings.objectives.cost(bench.trials[0].scored) == 1


def test_saving_the_same_early_checkpoint_again_is_no_progress():
    bench = Bench()
    for _ in range(3):
        bench.start(0)
        bench.tell(0, ev.StartedOver)
        bench.report(0, save=True)
        bench.end(0, Outcome.CRASHED)
        bench.wait(3)

    assert bench.states == ["FAILED"]


def test_a_passing_lead_does_not_cost_the_best_finished_trial_its_checkpoint():
    bench = Bench(samples=2, metric="score", mode="max", disk_budget=10)
    bench.start(0, 1)
    bench.report(0, 85, save=True)
    bench.end(0)

    bench.report(1, 90, save=True)
    bench.report(1, 50, save=True)
    bench.end(1)

    assert [bench.kept(0), bench.kept(1)] == [[1], []]


def test_an_update_does_not_undo_a_pause_that_is_under_way():
    bench = Bench(samples=2)
    bench.start(0)
    bench.give(cmd.Pause([0]))

    bench.redeclare(update=True)
    bench.end(0, Outcome.YIELDED)

    assert bench.states == ["PAUSED", "PENDING"]


def test_while_its_runner_drains_a_waiting_trial_says_so():
    bench = Bench(samples=2)
    bench.start(0)

    bench.give(ev.Draining())

    assert explain(bench.trials[1], bench.run).endswith("so that another runner can take over")


def test_a_stream_of_reports_has_the_effect_of_each_on_its_own():
    rows = [{"score": step} | ({"rare": step} if step == 3 else {}) for step in range(1, 8)]
    one_by_one, streamed = Bench(metric="score", mode="max"), Bench(metric="score", mode="max")
    for bench in (one_by_one, streamed):
        bench.start(0)
        bench.report(0, save=True)
    stored = []
    for step, row in enumerate(rows, 2):
        one_by_one.tell(0, ev.Reported, step, row, False, None, step / 2)
        stored += one_by_one.changes.history

    streamed.tell(0, ev.Streamed, 2, rows, [step / 2 for step in range(2, 9)])

    assert streamed.trials == one_by_one.trials
    assert [(*row[:3], row.timing[:2]) for row in streamed.changes.history] == [(*r[:3], r.timing[:2]) for r in stored]


def test_trials_are_handed_out_as_far_ahead_as_the_executor_asks_and_taken_back_when_it_stops():
    bench = Bench(samples=200)
    for trial in range(40):
        bench.start(trial)
        bench.end(trial)
    bench.give(ev.Prefetch(32))
    assert len(bench.machine.live.leased) == 36

    bench.start(40)
    bench.machine.handle(ev.Prefetch(0), bench.now)
    orders = bench.end(40)

    assert {(type(order), order.trial) for order in orders} == {(Withdraw, trial) for trial in range(45, 77)}
    begun, *waiting = orders
    bench.start(begun.trial)
    for order in waiting:
        bench.machine.handle(ev.Withdrawn(order.trial, order.lease), bench.now)
    assert bench.machine.live.leased == {41, 42, 43, 44, begun.trial}
    assert bench.machine.trials[begun.trial].attempt.lease == begun.lease

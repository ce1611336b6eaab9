"""Ending a run's attempts without losing their work, when its budget is spent or its runner shuts down.

Running trials go on to their next checkpoint, as at a pause. But no user may be there to insist, so a trial that hangs
or never checkpoints is cut off at a deadline.
"""

import math

from tune_magic.engine.live_run import Deadline, LiveRun
from tune_magic.engine.trial_creation import BUDGET_NOTICE
from tune_magic.model.run import Hold
from tune_magic.model.settings import quantities
from tune_magic.model.trial import KILLED, PAUSED, PENDING, RUNNING, UNFINISHED, Cause, Intent

LEAST_SECONDS = 60.0
_STEPS_OF_SILENCE = 3


def _deadline(live: LiveRun, most: float) -> Deadline:
    longest_step = max((trial.timing.step for trial in live.trials), default=0.0)
    return Deadline(live.clock, max(LEAST_SECONDS, _STEPS_OF_SILENCE * longest_step), most)


def begin_shutdown(live: LiveRun) -> None:
    live.shutdown_deadline = live.shutdown_deadline or _deadline(live, math.inf)


def end_budget(live: LiveRun, kind: str) -> None:
    """Kill the unfinished trials: those that can be resumed at their next checkpoint, and the others now."""
    if live.is_only_confirming:
        return
    run, seconds = live.run, (live.settings.time_budget if kind == "time" else live.run.elapsed) or 0
    size = quantities.show_duration(seconds) if kind == "time" else f"{live.settings.step_budget:,}"
    reason = f"the {kind} budget of {size} ran out"
    lets_finish = kind == "time" and run.spec.space.is_define_by_run  # As Optuna's `timeout` does.
    if run.hold is not Hold.BUDGET:
        live.budget_deadline = None if lets_finish else _deadline(live, max(LEAST_SECONDS, seconds))
        if live.having(*UNFINISHED) or len(live.trials) < run.total or run.awaits_plugins:
            live.set_hold(Hold.BUDGET, reason)
        if kind == "step" and live.by_state[RUNNING]:
            live.notice(BUDGET_NOTICE, "Trials were longer than the step budget had room for. Raise it to go on.")
        run.check_stalled = live.changes.run = True
    for trial in live.having(PENDING, PAUSED) if lets_finish else live.having(PENDING, PAUSED, RUNNING):
        if trial.scheduling.is_confirming:
            continue
        if trial.id not in live.resumable:
            live.move(trial, KILLED, Cause.BUDGET, reason)
        elif not trial.attempt.intent or trial.attempt.intent.state in UNFINISHED:
            live.ask_to_yield(trial, Intent(KILLED, Cause.BUDGET, reason))


def cut_off_overdue(live: LiveRun) -> None:
    """Stop the running trials that have missed their deadline. Called at each tick."""
    budget = live.budget_deadline if live.run.hold is Hold.BUDGET else None
    for deadline in filter(None, (budget, live.shutdown_deadline)):
        waited = live.clock - deadline.since
        for trial in live.having(RUNNING):
            if deadline is budget and trial.scheduling.is_confirming:
                continue
            most = deadline.most if trial.id in live.resumable else LEAST_SECONDS
            silent = min(waited, live.clock - live.last_heard[trial.id])
            if waited >= most or silent >= max(deadline.silence, _STEPS_OF_SILENCE * trial.timing.step):
                text = f"cut off, as it reached no checkpoint in {quantities.show_duration(round(waited))}"
                live.log(trial, "notice", text)
                live.requeue(trial, text)

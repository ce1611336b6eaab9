"""Carrying out the automatic search's decisions on which trials go on.

Each trial has a goal: the iteration at which it next waits. There the searcher gives it a later goal, or prunes it. A
pruned trial keeps its checkpoint, so the searcher can bring it back whenever a slot is free.
"""

import statistics
from dataclasses import replace

from tune_magic.engine import scheduling, step_budget, trial_creation
from tune_magic.engine.interfaces import Decision
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.plugin_messages import LiveTrial, Outlook, Promotion
from tune_magic.engine.replicates.members import replicates_of
from tune_magic.engine.stopping import search_stop
from tune_magic.model.milestones import TO_THE_END
from tune_magic.model.ranking import scores_of
from tune_magic.model.run import Hold
from tune_magic.model.trial import DONE, FAILED, PRUNED, UNFINISHED, Cause, TrialRecord

_REPEATS = (
    "Trial {} cannot go on from step {}, where it was pruned, so it repeats steps to train further. The search allows "
    "for that, but would get more from the same budget if trials could be resumed from every step."
)
_DIVERGED = (
    "The trials that were trained to the end are all worse than most of those that were pruned early. They may diverge "
    "or overfit. Narrow the ranges, train for fewer steps, or give --rank best."
)
_NO_WINNER = "no winner"
_ENOUGH_PRUNED = 3


def outlook(live: LiveRun, wants_work: bool) -> Outlook | None:
    """The question for the searcher: about the first waiting trial, or with `wants_work` about a free slot."""
    waiting = next((waiter.trial for waiter in scheduling.waiting_trials(live)), None)
    wants_work &= not search_stop.ends_trials(live)
    if waiting is None and not (wants_work and trial_creation.has_free_slot(live)):
        return None
    run, settings = live.run, live.settings
    going_on = (t for t in live.having(*UNFINISHED) if _goes_on(t) and not t.scheduling.is_confirming)
    configs = (live.trials[t.replicate.of] if t.replicate else t for t in going_on)
    repeats = settings.repeats  # The search counts a step on all of a config's seeds as one.
    return Outlook(
        waiting,
        waiting in live.blocked and waiting not in live.resumable,
        {trial.id: _as_live(live, trial) for trial in configs if _goes_on(trial) or trial.state is DONE},
        step_budget.usual_length(live),
        -(-run.steps_made // repeats),
        settings.step_budget and settings.step_budget // repeats,
        settings.time_budget and settings.time_budget / repeats,
        run.elapsed / repeats,
        trial_creation.slot_count(live),
        trial_creation.can_sample(live) and step_budget.has_room(live),
        run.baseline,
        run.stop is not None,
    )


def _as_live(live: LiveRun, trial: TrialRecord) -> LiveTrial:
    seeds = [trial, *replicates_of(live, trial, confirming=False)]
    goal = TO_THE_END if trial.state is DONE else trial.scheduling.goal
    return LiveTrial(sum(each.steps_made for each in seeds) // len(seeds), goal, step_budget.own_length(live, trial))


def _goes_on(trial: TrialRecord) -> bool:
    now = trial.attempt.intent or trial
    return now.state in UNFINISHED and (now.cause is not Cause.USER or trial.attempt.intent is not None)


def decide_waiting(live: LiveRun, trial: TrialRecord, waits_at: int, promotion: Promotion | None) -> None:
    """The searcher was asked about the trial at `waits_at`. Unless it is promoted, it is pruned."""
    if trial.scheduling.waits_at != waits_at:
        return  # A crash has set it back since.
    if promotion:
        trial.scheduling.goal = promotion.goal
    scheduling.apply_decision(live, trial, waits_at, Decision.CONTINUE if promotion else Decision.PRUNE)


def revive(live: LiveRun, promotion: Promotion) -> None:
    """Queue a pruned trial for a free slot, unless the user has stopped the run or moved the trial meanwhile."""
    trial = live.trials[promotion.trial]
    if live.run.hold is not None or search_stop.ends_trials(live) or trial.state is not PRUNED:
        return
    trial.scheduling.goal = promotion.goal
    live.withdraw_notice(_NO_WINNER)
    if unsaved := trial.scheduling.unsaved:
        trial.scheduling.repeated, trial.scheduling.unsaved = trial.scheduling.repeated + unsaved, 0
        step_budget.count(live, trial, unsaved)
        if "repeats steps" not in live.run.notices:
            live.notice("repeats steps", _REPEATS.format(trial.id, trial.iteration), "info")
    live.requeue(trial, "promoted to " + ("its end" if promotion.goal == TO_THE_END else f"step {promotion.goal}"))


def review(live: LiveRun) -> None:
    """In a killed run the searcher is not asked, so a trial that the user has started there runs to its end."""
    if live.scheduler.promotes and live.run.hold is Hold.KILLED:
        for waiter in scheduling.waiting_trials(live):
            decide_waiting(live, live.trials[waiter.trial], waiter.iteration, Promotion(waiter.trial, TO_THE_END))


def check_ending(live: LiveRun) -> None:
    """The searcher has nothing more to do. Halt or warn if that leaves no trial that ran to its end with a score."""
    live.withdraw_notice(_NO_WINNER)
    done, failed = live.having(DONE), live.having(FAILED)
    unrestricted = replace(live.settings, require=())
    if finalists := scores_of(done, unrestricted):
        pruned = [score.cost for score in scores_of(live.having(PRUNED), unrestricted)]
        is_worse = len(pruned) >= _ENOUGH_PRUNED and min(score.cost for score in finalists) > statistics.median(pruned)
        if is_worse and not live.settings.objectives.have_trade_offs:
            live.notice(_NO_WINNER, _DIVERGED)
        return
    if not live.by_state[PRUNED] or not (done or failed or live.settings.step_budget):
        return
    if not (done or failed):
        needs = f", which takes up to {length:,} steps" if (length := step_budget.usual_length(live)) else ""
        live.notice(_NO_WINNER, f"The budget ended before any trial had run to its end{needs}. Raise it to go on.")
    elif failed and not (done or live.run.overruled):
        furthest = max(failed, key=lambda trial: trial.iteration)
        live.halt(
            f"No trial reached its end. Trial {furthest.id} failed after step {furthest.iteration}:\n{furthest.error}"
        )
    else:
        text = "The trials that were trained to the end failed or gave NaN, so the best is one that was pruned early."
        live.notice(_NO_WINNER, f"{text} Narrow the ranges, or raise the budget.")

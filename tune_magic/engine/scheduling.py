"""Asking the scheduler, and putting its decisions into effect.

A trial that reports the objective at or past a milestone is blocked until it gets a `Proceed`. If the scheduler cannot
decide yet, the trial's `scheduling.waits_at` holds that iteration.
That field is stored, so no crash lets a trial slip past.
"""

from dataclasses import replace

from tune_magic.engine import retention, step_budget, trial_creation
from tune_magic.engine.checks import trade_offs
from tune_magic.engine.instructions import Proceed
from tune_magic.engine.interfaces import Copy, Decision, WaitingTrial
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.replicates.members import replicates_of
from tune_magic.engine.stopping import search_stop
from tune_magic.model import results
from tune_magic.model.run import Hold
from tune_magic.model.spaces.space import identity
from tune_magic.model.trial import (
    PAUSED,
    PENDING,
    PRUNED,
    RUNNING,
    UNFINISHED,
    Cause,
    Intent,
    LineageEntry,
    TrialRecord,
)

_HOW_TO_CHECKPOINT = (
    "Train in `for i in tune.steps():`, give a Trainable save_checkpoint and load_checkpoint, or call "
    "tune.report(…, checkpoint=…) and tune.get_checkpoint()."
)
_SEE_WHY = "Its events() and the experiment's notices say why."
_ANSWER_SECONDS = 10.0
_HOW_OFTEN = "A function should pass a checkpoint with every report"
_OR_LESS_OFTEN = ", or with every Nth under tune.PBT(interval=N)"
_UNJUDGED = "unjudged"


def milestone_after(live: LiveRun, trial: TrialRecord, iteration: int) -> int | None:
    """The milestone of a trial that goes on from this iteration. It may lie behind, if no value has come since."""
    if trial.scheduling.is_confirming:
        return None
    config = trial.replicate.of if trial.replicate else trial.id
    milestone = live.scheduler.next_milestone(config, _last_judged(trial, iteration))
    if milestone and live.scheduler.promotes and (budget := live.settings.step_budget):
        return min(milestone, max(iteration + 1, trial.steps_made + budget - live.run.steps_made))
    return milestone


def _last_judged(trial: TrialRecord, iteration: int) -> int:
    """The last iteration, up to this one, at which the trial gave the scheduler a cost or copied another trial."""
    judged = next((at for at, _ in reversed(trial.scheduling.passed or trial.scheduling.costs) if at <= iteration), 0)
    copied = trial.ancestry[-1].iteration
    return max(judged, copied) if copied <= iteration else judged


def reached_milestone(live: LiveRun, trial: TrialRecord, is_last: bool) -> None:
    live.blocked.add(trial.id)
    decision = judge(live, trial, is_last)
    if decision is Decision.WAIT:
        live.set_waiting(trial, trial.iteration)
        return
    if decision is Decision.PRUNE:
        apply_decision(live, trial, trial.iteration, decision)
    let_proceed(live, trial)


def judge(live: LiveRun, trial: TrialRecord, is_last: bool) -> Decision:
    """Record the trial's cost and ask the scheduler. A last iteration is recorded too, but leaves nothing to decide."""
    decision = Decision.CONTINUE
    objectives = live.settings.objectives
    trade_off = objectives.trade_off(trial.scored) if objectives.have_trade_offs else ()
    if trade_off is None:
        trade_offs.note_late(live, trial)
    elif results.has_score(trial.row, live.settings.metric):
        # Where trials have reported the objective only as they ended, a first value is likely to be the last.
        is_last |= _UNJUDGED in live.run.notices and not trial.scheduling.costs
        result = trial.iteration, live.settings.objectives.cost(trial.scored)
        trial.scheduling.costs.append(result)
        trial.scheduling.trade_offs += filter(None, [trade_off])
        is_recorded = live.is_comparable(trial, trial.iteration)
        if is_recorded:
            live.record_cost(trial, -1)
        is_open = is_recorded and trial.iteration > trial.scheduling.decided_at and not is_last
        is_open &= trial.iteration >= trial.scheduling.goal and not search_stop.is_spared(live, trial)
        decision = live.scheduler.on_result(trial.id, *result) if is_open else Decision.CONTINUE
        if not is_last and step_budget.stops_here(live, trial):
            decision = Decision.PRUNE
    return decision


def release_outdated(live: LiveRun) -> None:
    """Let through the waiting trials whose costs an update has made incomparable."""
    for trial in [live.trials[i] for i in sorted(live.awaiting)]:
        if not live.is_comparable(trial, trial.scheduling.waits_at):
            apply_decision(live, trial, trial.scheduling.waits_at, Decision.CONTINUE)


def let_proceed(live: LiveRun, trial: TrialRecord) -> None:
    if trial.id in live.blocked:
        assert trial.attempt.lease is not None
        live.blocked.remove(trial.id)
        live.last_heard[trial.id] = live.clock
        milestone = milestone_after(live, trial, trial.iteration)
        live.changes.instructions.append(Proceed(trial.id, trial.attempt.lease, milestone))


def apply_decision(live: LiveRun, trial: TrialRecord, iteration: int, decision: Decision | Copy) -> None:
    """Apply the decision about a trial's milestone, whether it came from the scheduler, a plug-in or the user."""
    if iteration <= trial.scheduling.decided_at:
        return  # The user has resumed the trial meanwhile, which overrules the scheduler.
    if trial.id == live.run.baseline and not live.scheduler.promotes:
        decision = Decision.CONTINUE
    trial.scheduling.decided_at = iteration
    live.set_waiting(trial, 0)
    reason = f"let through by the scheduler at iteration {iteration}"
    if isinstance(decision, Copy):
        reason = _copy(live, trial, decision)
    if decision is Decision.PRUNE:
        how = "for now, by the search" if live.scheduler.promotes else "by the scheduler"
        reason = f"pruned {how} at iteration {iteration}"
        if trial.state is RUNNING:
            live.ask_to_yield(trial, Intent(PRUNED, Cause.SCHEDULER, reason), patience=0)
        elif trial.state in UNFINISHED:
            live.move(trial, PRUNED, Cause.SCHEDULER, reason)
    elif trial.is_paused_by_scheduler and trial.attempt.intent:
        # The worker already has its `Yield`, which cannot be taken back. So the trial stops, and then starts again.
        trial.attempt.intent = Intent(PENDING, Cause.ITSELF, reason)
    elif trial.is_paused_by_scheduler and live.run.hold not in (None, Hold.KILLED):
        live.move(trial, PAUSED, Cause.EXPERIMENT, "the experiment is not running")
    elif trial.is_paused_by_scheduler:
        live.requeue(trial, reason)
    let_proceed(live, trial)


def _copy(live: LiveRun, trial: TrialRecord, copy: Copy) -> str:
    """Give the trial its parent's last checkpoint and new params. Returns the reason to show."""
    parent = live.trials[copy.parent]
    source = parent.resume_point
    assert source is not None
    while trial.checkpoints and trial.checkpoints[-1].iteration > source.iteration:
        live.drop_checkpoint(trial, trial.checkpoints[-1])
    name = f"checkpoint-{source.iteration:06d}-from{parent.id}-{live.run.leases}"
    saved = replace(source, path=f"runs/{live.run.number}/{trial.id}/{name}")
    if source.iteration == trial.iteration:  # The trial's history keeps the metrics that it reported itself.
        saved = trial.at_present(saved)
    live.keep_checkpoint(trial, saved)
    live.changes.copied[saved.path] = source.path
    if source.iteration < trial.iteration:  # Its later rows are not those of the params that it is about to get.
        live.roll_back(trial, saved)
    for old in retention.superseded(trial, live.settings):
        live.drop_checkpoint(trial, old)
    inherited = [entry for entry in parent.ancestry if entry.iteration < source.iteration]
    trial.origin.first_params = trial.origin.first_params or trial.params
    trial.origin.lineage = [*inherited, LineageEntry(source.iteration, trial.id, copy.params, parent.version)]
    trial.version, trial.updates.first_version = parent.version, parent.updates.first_version
    trial.params, trial.reached, trial.attempt.request = copy.params, parent.reached, None
    changes = [
        f"{name} {_shown(parent.params.get(name))} → {_shown(value)}"
        for name, value in copy.params.items()
        if identity(value) != identity(parent.params.get(name))
    ]
    reason = f"copied trial {parent.id} at iteration {source.iteration}" + "".join(f", {text}" for text in changes)
    live.log(trial, "copied", reason, parent=parent.id)
    return reason


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)


def waiting_trials(live: LiveRun) -> list[WaitingTrial]:
    """The trials that wait for a decision, less those that the user has paused or killed, which wait until resumed."""
    return [
        WaitingTrial(
            t.id,
            t.scheduling.waits_at,
            t.scheduling.costs[-1][1],
            t.params,
            t.state is PAUSED,
            t.resume_point is not None,
            _last_judged(t, t.scheduling.waits_at - 1),
        )
        for t in (live.trials[i] for i in sorted(live.awaiting))
        if (t.state is RUNNING or t.is_paused_by_scheduler) and not t.waits_for_seeds
    ]


def review(live: LiveRun) -> None:
    """Ask the scheduler about the waiting trials, and pause those that must wait longer. Called at each flush."""

    def is_expected(trials: range | None, iteration: int) -> bool:
        if trial_creation.is_open(live) and (trials is None or trials.stop > len(live.trials)):
            return True
        unfinished = (live.trials[i] for state in (RUNNING, PENDING) for i in live.by_state[state])
        return any(_is_coming(live, t, iteration) for t in unfinished if trials is None or t.id in trials)

    # While the whole run is paused no trial is expected, which would mislead the scheduler into deciding.
    while live.awaiting and live.needs_review and live.run.hold in (None, Hold.KILLED):
        live.needs_review = False
        for index, decision in list(live.scheduler.decide_waiting(waiting_trials(live), is_expected)):
            apply_decision(live, live.trials[index], live.trials[index].scheduling.waits_at, decision)
    # A plug-in answers soon, so trials stay on their workers for it, unless the run is in no state to ask.
    for trial in [live.trials[i] for i in sorted(live.blocked)]:
        answers_soon = live.scheduler.keeps_workers and live.run.hold not in (Hold.HALTED, Hold.DISK)
        if live.scheduler.promotes:  # The searcher decides, and it is asked only while the run goes on.
            answers_soon = live.run.hold is None and not live.draining
        if trial.waits_for_seeds:
            answers_soon = _are_seeds_running(live, trial)
        if trial.attempt.intent and trial.attempt.intent.state is not PENDING:
            if answers_soon and _has_unsaved_steps(trial) and live.clock - live.last_heard[trial.id] < _ANSWER_SECONDS:
                continue  # Once the plug-in answers, the trial can go on to its next checkpoint.
            live.ask_to_yield(trial, trial.attempt.intent, patience=0)
        elif answers_soon:
            continue
        else:
            live.ask_to_yield(trial, Intent(PAUSED, Cause.SCHEDULER, live.why_waiting(trial)), patience=0)
        let_proceed(live, trial)


def _are_seeds_running(live: LiveRun, trial: TrialRecord) -> bool:
    """Whether the seeds that the trial waits for have workers, so that it need not give up its own."""
    if trial.replicate:
        awaited = [live.trials[trial.replicate.of]]
    else:
        others = (each for each in replicates_of(live, trial, confirming=False) if each.state in UNFINISHED)
        awaited = [each for each in others if not any(at >= trial.iteration for at, _ in each.scheduling.passed[-1:])]
    return all(each.state is RUNNING and not each.attempt.intent for each in awaited)


def _has_unsaved_steps(trial: TrialRecord) -> bool:
    point = trial.resume_point
    return point is None or point.iteration < trial.iteration


def _is_coming(live: LiveRun, trial: TrialRecord, iteration: int) -> bool:
    leaving = trial.attempt.intent is not None and trial.attempt.intent.state is not PENDING
    return not (
        trial.scheduling.waits_at or leaving or trial.scheduling.decided_at >= iteration or trial.id in live.unplaceable
    )


def check_checkpointed(live: LiveRun, trial: TrialRecord) -> None:
    """Warn or halt if a trial that the scheduler has paused has no checkpoint there to resume or copy from."""
    point, name = trial.resume_point, live.settings.scheduler
    if (
        not trial.is_paused_by_scheduler
        or (live.scheduler.keeps_workers and not trial.waits_for_seeds)
        or (point and point.iteration >= trial.scheduling.waits_at)
    ):
        return
    iteration = trial.scheduling.waits_at
    if any(saved.iteration == iteration for saved in trial.checkpoints):
        lacking = f"trial {trial.id} cannot be resumed exactly from iteration {iteration}. {_SEE_WHY}"
    else:
        advice = _HOW_OFTEN + _OR_LESS_OFTEN * live.scheduler.needs_checkpoints
        advice = advice if point else f"{_HOW_TO_CHECKPOINT} {advice}"
        lacking = f"trial {trial.id} had no checkpoint at iteration {iteration}. {advice}."
    fate = "repeat the steps since their last checkpoint" if point else "start over"
    text = f"Trials that {'--repeats' if trial.waits_for_seeds else name} pauses will {fate}: {lacking}"
    if live.scheduler.needs_checkpoints and not (point or live.run.overruled):
        live.halt(f"The scheduler {name} copies checkpoints from trial to trial, but {lacking}")
    elif "no checkpoint" not in live.run.notices:
        live.notice("no checkpoint", text)


def warn_if_never_compared(live: LiveRun, finished: TrialRecord) -> None:
    """Warn if a trial reported the objective only at its end, which leaves the scheduler nothing to decide."""
    if finished.replicate or finished.scheduling.is_confirming:
        return
    metric, first = live.settings.metric, live.scheduler.next_milestone(finished.id, 0)
    earlier = (saved.latest for saved in finished.checkpoints if saved.iteration < finished.iteration)
    if live.settings.objectives.have_trade_offs and not finished.scheduling.costs:
        return  # Another notice names the metric that came late.
    if _went_past_a_cost(finished) or any(metric in latest for latest in earlier):
        live.withdraw_notice(_UNJUDGED)
    elif first and first < finished.iteration and metric in finished.latest and _UNJUDGED not in live.run.notices:
        text = f"The scheduler could not judge trial {finished.id}, as {metric} came too late. Report it at every step."
        if not any(map(_went_past_a_cost, live.trials)):
            live.notice(_UNJUDGED, text)


def _went_past_a_cost(trial: TrialRecord) -> bool:
    return bool(trial.scheduling.costs) and trial.scheduling.costs[0][0] < trial.iteration

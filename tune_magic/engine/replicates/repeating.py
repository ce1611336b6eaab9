"""`--repeats`: a config's trial and its replicates are scored, pruned and promoted as one.

The trial runs the first seed, and stands for the config: the scheduler and the searcher hear only of it. At a milestone
it waits until every replicate has got as far, and is then judged by their mean. The replicates follow its fate.
"""

import math

from tune_magic.engine import scheduling, step_budget
from tune_magic.engine.interfaces import Decision
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.replicates import members
from tune_magic.engine.replicates.members import replicates_of
from tune_magic.model import results
from tune_magic.model.replicates.records import mean_of
from tune_magic.model.replicates.verdict import is_current
from tune_magic.model.run import Hold
from tune_magic.model.trial import (
    DONE,
    FAILED,
    KILLED,
    PAUSED,
    PENDING,
    PRUNED,
    RUNNING,
    UNFINISHED,
    Cause,
    Intent,
    Metrics,
    TrialRecord,
    TrialState,
)
from tune_magic.model.versions import Validity

_ALIKE = "repeats alike"
_RUN_AHEAD = 2
"""A replicate that has waited goes on for this many times as far, so that dense milestones do not pause it at each."""


def reached_milestone(live: LiveRun, trial: TrialRecord, is_last: bool) -> None:
    """A replicate notes its score. The config's trial is judged if it has all of theirs, and otherwise waits."""
    live.blocked.add(trial.id)
    has_score = results.has_score(trial.row, live.settings.metric)
    if trial.replicate and has_score:
        scored = trial.own_scored
        kept = {name: scored[name] for name in live.settings.objectives.metrics if name in scored}
        trial.scheduling.passed = sorted({**dict(trial.scheduling.passed), trial.iteration: kept}.items())
        is_new = trial.iteration >= _RUN_AHEAD * trial.scheduling.decided_at
        if is_new and not is_last and _is_ahead(live, trial, live.trials[trial.replicate.of]):
            live.set_waiting(trial, trial.iteration)
            return
    if trial.replicate or not has_score:
        scheduling.let_proceed(live, trial)
    elif mean := _mean_at_milestone(live, trial):
        trial.replication.mean = mean
        scheduling.reached_milestone(live, trial, is_last)
    elif is_last or trial.iteration <= trial.scheduling.decided_at:
        scheduling.let_proceed(live, trial)
    else:
        live.set_waiting(trial, trial.iteration)


def _is_ahead(live: LiveRun, replicate: TrialRecord, trial: TrialRecord) -> bool:
    """Whether the replicate has got as far as the next decision on its config needs."""
    if trial.state is DONE or trial.scheduling.is_confirming:
        return False
    needed = trial.scheduling.waits_at or scheduling.milestone_after(live, trial, trial.iteration)
    return needed is not None and replicate.iteration >= max(needed, trial.scheduling.goal)


def _mean_at_milestone(live: LiveRun, trial: TrialRecord) -> Metrics | None:
    """The mean of all seeds at the trial's iteration, or None until every replicate has got there or has ended."""
    names, found = live.settings.objectives.metrics, []
    for replicate in replicates_of(live, trial, confirming=False):
        if passed := next((metrics for at, metrics in replicate.scheduling.passed if at >= trial.iteration), None):
            found.append(passed)
        elif replicate.state is DONE:
            found.append(replicate.own_scored)
        elif replicate.state is FAILED or replicate.cause is Cause.TIMEOUT:
            found.append(dict.fromkeys(names, math.nan))
        elif not (replicate.state is KILLED and replicate.cause is Cause.USER):  # That says nothing of the config.
            return None
    return mean_of([{name: value for name, value in trial.own_scored.items() if name in names}, *found]) or None


def _comes_back(replicate: TrialRecord) -> bool:
    """Whether it was stopped only along with its trial or its run."""
    return replicate.state in (PRUNED, KILLED) and replicate.cause not in (Cause.USER, Cause.TIMEOUT)


def review(live: LiveRun) -> bool:
    """Bring up to date each config in which a trial has changed. Returns whether that started or stopped any."""
    if live.settings.repeats == 1:
        return False
    changed = live.trials if live.is_replanned else [live.trials[index] for index in live.changes.trials]
    live.is_replanned, before = False, (len(live.changes.log), len(live.changes.instructions), set(live.awaiting))
    for index in sorted({each.replicate.of if each.replicate else each.id for each in changed}):
        trial = live.trials[index]
        replicates = replicates_of(live, trial, confirming=False)
        for replicate in replicates:
            _renew(live, replicate, trial)
        if trial.waits_for_seeds and (trial.state is RUNNING or trial.is_paused_by_scheduler):
            _judge(live, trial)
        for replicate in replicates:
            _follow(live, replicate, trial)
        _update_mean(live, trial, replicates)
    return before != (len(live.changes.log), len(live.changes.instructions), live.awaiting)


def _renew(live: LiveRun, replicate: TrialRecord, trial: TrialRecord) -> None:
    """Start the replicate over if an update has drawn its trial again, or has left it with scores that do not count."""
    run = live.run
    if trial.updates.backup or trial.state in (PRUNED, KILLED):
        return
    is_redrawn = not trial.iteration and trial.version > replicate.version
    is_settled = run.checking is None and not run.versions.held and run.validity(trial.version) is Validity.COUNTS
    if is_redrawn or (is_settled and not is_current(replicate, run)):
        was_stopped = replicate.state is not PENDING and replicate.state is not RUNNING
        members.start_over(live, replicate)
        if was_stopped:
            _obey_hold(live, replicate, trial)


def _judge(live: LiveRun, trial: TrialRecord) -> None:
    if mean := _mean_at_milestone(live, trial):
        trial.replication.mean, live.needs_review = mean, True
        live.touch(trial)
        judged = len(trial.scheduling.costs)
        decision = scheduling.judge(live, trial, is_last=False)
        if decision is not Decision.WAIT or len(trial.scheduling.costs) == judged:
            scheduling.apply_decision(live, trial, trial.scheduling.waits_at, decision)


def _follow(live: LiveRun, replicate: TrialRecord, trial: TrialRecord) -> None:
    now = trial.attempt.intent or trial
    is_given_up = now.state in (PRUNED, KILLED) and now.cause not in (Cause.EXPERIMENT, Cause.BUDGET)
    is_needed = now.state in (PENDING, RUNNING)
    is_needed |= replicate.state is PRUNED and (now.state is DONE or (now.state is PAUSED and trial.waits_for_seeds))
    # A failed trial's replicates run while they need no decision, so that a fault in the code shows as it would alone.
    if is_given_up or (trial.state is FAILED and replicate.scheduling.waits_at):
        _stop(live, replicate, f"stopped with trial {trial.id}, which is {now.state}")
    elif replicate.scheduling.waits_at and not _is_ahead(live, replicate, trial):
        scheduling.apply_decision(live, replicate, replicate.scheduling.waits_at, Decision.CONTINUE)
    elif _comes_back(replicate) and is_needed and not trial.updates.backup:
        step_budget.count(live, replicate, replicate.scheduling.unsaved)
        replicate.scheduling.repeated += replicate.scheduling.unsaved
        replicate.scheduling.unsaved = 0
        live.requeue(replicate, f"goes on with trial {trial.id}")
        _obey_hold(live, replicate, trial)


def _obey_hold(live: LiveRun, replicate: TrialRecord, trial: TrialRecord) -> None:
    if live.run.hold not in (None, Hold.KILLED) and trial.state not in (PENDING, RUNNING):
        live.pause([replicate], Cause.EXPERIMENT, "the experiment is not running")


def _stop(live: LiveRun, replicate: TrialRecord, reason: str) -> None:
    if (replicate.attempt.intent or replicate).state not in UNFINISHED:
        return
    replicate.scheduling.decided_at = max(replicate.scheduling.decided_at, replicate.scheduling.waits_at)
    live.set_waiting(replicate, 0)
    if replicate.state is RUNNING:
        live.ask_to_yield(replicate, Intent(PRUNED, Cause.SCHEDULER, reason), patience=0)
        scheduling.let_proceed(live, replicate)
    else:
        live.move(replicate, PRUNED, Cause.SCHEDULER, reason)


def _update_mean(live: LiveRun, trial: TrialRecord, replicates: list[TrialRecord]) -> None:
    """A finished trial has a score only once all its seeds have one. Until then it has that of its last milestone."""
    replication, run = trial.replication, live.run
    mean, state = replication.mean, None
    own = [each.own_scored for each in (trial, *replicates)]
    if trial.state is DONE:
        state = _state_of(replicates)
        if run.validity(trial.version) is Validity.COUNTS and not all(is_current(each, run) for each in replicates):
            state = RUNNING
        mean = {} if state else mean_of(own)
    elif not trial.scheduling.costs:
        mean = mean_of(own) if all(own) and not any(each.state is FAILED for each in replicates) else {}
    if repr((mean, state)) != repr((replication.mean, replication.state)):  # As text, since NaN equals nothing.
        replication.mean, replication.state = mean, state
        live.touch(trial)
        live.best_may_be_stale |= trial.version < run.versions.code
        if trial.state is DONE and state is None:
            _check_spread(live, trial, own)


def _state_of(replicates: list[TrialRecord]) -> TrialState | None:
    """What keeps a finished trial from having its mean, as the state that its searcher is shown."""
    states = {each.state for each in replicates} - {DONE}
    return FAILED if FAILED in states else RUNNING if states - {KILLED} else KILLED if states else None


def _check_spread(live: LiveRun, finished: TrialRecord, own: list[Metrics]) -> None:
    cost = live.settings.objectives.cost
    if len({cost(each) for each in own}) > 1:
        live.withdraw_notice(_ALIKE)
    elif _ALIKE not in live.run.notices and cost(own[0]) is not None:
        complete = (t for t in live.having(DONE) if t.replication.mean and not t.replication.state)
        if all(cost(trial.scored) == cost(trial.own_scored) for trial in complete):
            live.notice(
                _ALIKE,
                f"All {len(own)} seeds of trial {finished.id} gave the same {live.settings.metric}, so --repeats adds "
                "nothing so far. Either the code has no randomness, or the seeds do not reach it.",
            )

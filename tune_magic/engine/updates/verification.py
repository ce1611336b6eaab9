"""Checking old scores after an update, by running the trial that would be best again under the new code.

The trial's old results are set aside meanwhile. They are given up once it has a new score to compare, and put back
if it fails or is killed, so a mistake in the new code loses nothing.
"""

import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace

from tune_magic.engine import trial_creation
from tune_magic.engine.instructions import HistoryBackup
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.updates import updating
from tune_magic.model import ranking
from tune_magic.model.objectives import TIMED, number
from tune_magic.model.run import Hold
from tune_magic.model.spaces.space import Space, identity
from tune_magic.model.trial import DONE, FAILED, KILLED, PENDING, PRUNED, RUNNING, Cause, TrialRecord
from tune_magic.model.versions import Validity

NOTICE = "old scores"
_NOISE = 1e-5
"""The relative difference that counts as equal: what another order of sums in 32 bits can make."""
_REPLACE = "Raise --samples or the budget for more trials, or use --new to run them all again."
_KEEP = "To count them anyway, add --old-scores keep."


def review(live: LiveRun) -> None:
    """Conclude the check that is under way, and begin the next. Called at each flush."""
    run = live.run
    if run.checking is not None:
        _conclude(live, live.trials[run.checking])
    if run.checking is not None or run.check_stalled or live.settings.old_scores == "keep":
        return
    if run.versions.code == 1 or run.hold not in (None, Hold.KILLED):
        return
    is_last_call = not (live.by_state[PENDING] or live.by_state[RUNNING] or trial_creation.is_open(live))
    if run.versions.held:
        _check_other_branches(live)
    if run.checking is None and (live.best_may_be_stale or is_last_call):
        live.best_may_be_stale = False
        _begin_if_due(live, is_last_call)
    if run.checking is None and is_last_call and run.hold is None and live.settings.old_scores == "check":
        _check_unscored_branches(live)


def branching(space: Space) -> list[str]:
    """The hyperparameters with an option that is no number, as a class, a name or a switch may reach other code."""
    listed = (parameter for parameter in space.parameters if parameter.kind in ("choice", "grid_search"))
    return [parameter.name for parameter in listed if not all(map(_is_number, parameter.args))]


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _branches(live: LiveRun, trial: TrialRecord) -> set[tuple[str, str]]:
    """The branches that the trial takes, as names and options. All of a hyperparameter's numbers are one branch."""
    values = updating.with_new_names(live, trial)
    names = (name for name in live.run.versions.branching if name in values)
    return {(name, "" if _is_number(values[name]) else identity(values[name])) for name in names}


def _begin_other_branch(live: LiveRun, covering: Iterable[TrialRecord], versions: list[int]) -> bool:
    """Run the best trial of these versions that takes a branch which none of `covering` takes, if there is one."""
    if not (live.run.versions.branching and versions):
        return False
    covered = {branch for trial in covering for branch in _branches(live, trial)}
    scores = ranking.scores_of((trial for trial in live.trials if trial.version in versions), live.settings)
    for trial in (live.trials[score.trial] for score in ranking.ranked(scores)):
        is_new = _branches(live, trial) - covered
        if is_new and _can_repeat(live, trial) and not updating.removed_options(live, trial):
            _begin(live, trial)
            return True
    return False


def _check_unscored_branches(live: LiveRun) -> None:
    """Check a trial of each option that has no score that counts, as the update may have fixed just that option."""
    run = live.run
    counting = (trial for trial in live.trials if run.validity(trial.version) is Validity.COUNTS)
    unchecked = [version for group in run.versions.unchecked for version in group]
    _begin_other_branch(live, counting, [*run.versions.differing, *unchecked])


def _check_other_branches(live: LiveRun) -> None:
    """Check the best trial of each other branch, as a score that holds says nothing of code that it did not reach."""
    run = live.run
    versions, group = run.versions, run.versions.group_of(run.versions.held[0][1])
    checked = [live.trials[index] for index, _ in versions.held]
    if _begin_other_branch(live, checked, group):
        return
    text = f"Trial {checked[0].id} gave {_score(live, checked[0])} again under the new code"
    if others := ", ".join(str(trial.id) for trial in checked[1:]):
        text += f", and the best of the other branches ({others}) held too"
    live.notice(NOTICE, f"{text}, so the scores of {_named(group)} stand.", "info")
    run.versions = versions.settled(group, holds=True)
    live.revalue()


def _begin_if_due(live: LiveRun, is_last_call: bool) -> None:
    """Begin a check if an old score may be best. Unfinished leaders may yet be passed, so they wait for the end."""
    run = live.run
    standing = [trial for trial in live.trials if run.validity(trial.version) is not Validity.DROPPED]
    scores = ranking.scores_of(standing, live.settings)
    for leader in (live.trials[score.trial] for score in ranking.possible_winners(scores)):
        if group := run.versions.group_of(leader.version):
            if leader.state is not DONE and not is_last_call:
                continue
            if trial := _trial_to_repeat(live, (live.trials[score.trial] for score in ranking.ranked(scores)), group):
                _begin(live, trial)
                return
            text = f"The scores of {_named(group)} do not count, as none of those trials can run again as it did."
            live.notice(NOTICE, f"{text} {_KEEP}")
        elif is_last_call and _began_under_other_code(live, leader) and _can_repeat(live, leader):
            _begin(live, leader)
            return
    # Any confirmed leader may be the best, whatever its score in the search.
    for leader in (live.trials[index] for index in run.confirmation.leaders) if run.confirmation else ():
        is_mixed = run.validity(leader.version) is Validity.COUNTS and _began_under_other_code(live, leader)
        if is_last_call and is_mixed and _can_repeat(live, leader):
            _begin(live, leader)
            return


def _trial_to_repeat(live: LiveRun, best_first: Iterable[TrialRecord], group: list[int]) -> TrialRecord | None:
    """The trial to run again. One whose option was removed is a last resort, as the new code may not know it."""
    last_resort = None
    for trial in (trial for trial in best_first if trial.version in group and _can_repeat(live, trial)):
        if not updating.removed_options(live, trial):
            return trial
        last_resort = last_resort or trial
    return last_resort


def _began_under_other_code(live: LiveRun, trial: TrialRecord) -> bool:
    """Whether the trial's first steps ran under code whose scores do not count, and that could wrong a rival.

    A population goes through an update together, and a single trial has no rival.
    """
    has_rivals = len(live.trials) > 1 and not live.scheduler.needs_checkpoints
    return has_rivals and live.run.validity(trial.updates.first_version) is not Validity.COUNTS


def _can_repeat(live: LiveRun, trial: TrialRecord) -> bool:
    has_ended = trial.state in (DONE, PRUNED) or trial.cause is Cause.TIMEOUT
    is_copy = any(entry.trial != trial.id for entry in trial.ancestry)
    return has_ended and not (is_copy or updating.lost_object(live, trial))


def _begin(live: LiveRun, trial: TrialRecord) -> None:
    live.forget_costs(trial)
    old = trial.updates.backup = deepcopy(replace(trial, cursors={}))
    live.changes.history.append(HistoryBackup(trial.id, "set aside"))
    trial.checkpoints, trial.scheduling.costs, trial.iteration, trial.attempt.request = [], [], 0, None
    live.roll_back(trial, None)
    trial.scheduling.decided_at = max(
        old.scheduling.decided_at, old.iteration
    )  # The scheduler must let it get as far as it did.
    trial.retries.failures, trial.retries.crashes, trial.retries.timeout_from = 0, 0, trial.elapsed
    trial.retries.furthest = trial.retries.furthest_saved = 0
    live.set_waiting(trial, 0)
    live.run.checking = trial.id
    live.move(trial, PENDING, Cause.ITSELF, f"to run again, as a check of {_score(live, old)}")
    origin = "is from older code" if live.run.versions.group_of(old.version) else "builds on steps of older code"
    text = f"Trial {trial.id} runs again under the new code, as its {_score(live, old)} {origin}."
    if old.version not in live.run.versions.differing:  # The warning that those scores were dropped stays.
        live.notice(NOTICE, text, "info")


def note_report(live: LiveRun, trial: TrialRecord) -> None:
    """Keep the cost that the check compares: the last, leaving out steps that the old trial was not allowed to make."""
    old = trial.updates.backup
    if old and (trial.iteration <= old.iteration or old.cause is Cause.ITSELF):
        trial.updates.repeated_cost = live.settings.objectives.cost(trial.own_scored)


def _conclude(live: LiveRun, trial: TrialRecord) -> None:
    old, run = trial.updates.backup, live.run
    assert old is not None
    if trial.state in (DONE, PRUNED) or (old.state is not DONE and trial.iteration >= old.iteration):
        _compare(live, trial, old)
    elif trial.state in (FAILED, KILLED):
        what = f"failed ({trial.reason})" if trial.state is FAILED else f"was stopped ({trial.reason})"
        call_off(live)
        run.check_stalled = True
        text = f"Trial {trial.id} ran again to check the old scores, and {what}. It has its old results back."
        if run.versions.group_of(old.version):
            text += f" Those scores do not count until resume() or an update has checked them. {_KEEP}"
        live.notice(NOTICE, text)


def _compare(live: LiveRun, trial: TrialRecord, old: TrialRecord) -> None:
    run, before, now = live.run, live.settings.objectives.cost(old.own_scored), trial.updates.repeated_cost
    holds = before is not None and now is not None and math.isclose(before, now, rel_tol=_NOISE, abs_tol=1e-12)
    others = [name for name in live.settings.objectives.metrics[1:] if name not in TIMED]
    changed = [name for name in others if trial.iteration == old.iteration and _differs(name, trial, old)]
    holds &= not changed
    for saved in old.checkpoints:
        live.disk.remove(saved)
        live.changes.deleted.append(saved)
    live.changes.history.append(HistoryBackup(trial.id, "discard"))
    trial.updates.backup = trial.updates.repeated_cost = run.checking = None
    given = "no value" if now is None else f"{now if live.settings.mode == 'min' else -now:.6g}"
    text = f"Trial {trial.id} gave {_score(live, old)} " + ("again" if holds else f"before, and {given}")
    text += "".join(f" with another {name}" for name in changed[:1]) + " under the new code"
    live.log(trial, "notice", text)
    live.touch(trial)
    group = run.versions.group_of(old.version)
    # A trial that began under yet older code may differ for that reason, which says nothing of its group.
    if not group or not (holds or old.updates.first_version in group):
        if old.version not in run.versions.differing:
            live.notice(NOTICE, f"{text}.", "info")
    elif holds:
        run.versions = replace(run.versions, held=[*run.versions.held, [trial.id, old.version]])
    else:
        live.notice(NOTICE, f"{text}, so the scores of {_named(group)} no longer count. {_REPLACE} {_KEEP}")
        run.versions = run.versions.settled(group, holds)
    live.revalue()


def _differs(name: str, trial: TrialRecord, old: TrialRecord) -> bool:
    now, before = number(trial.own_scored, name), number(old.own_scored, name)
    return now is None or before is None or not math.isclose(before, now, rel_tol=_NOISE, abs_tol=1e-12)


def call_off(live: LiveRun) -> None:
    """End the check, if one is under way, and give its trial the old results back."""
    if live.run.checking is None:
        return
    trial = live.trials[live.run.checking]
    old = trial.updates.backup
    assert old is not None
    live.roll_back(trial, None)
    live.set_waiting(trial, 0)
    live.move(trial, PENDING, Cause.ITSELF, "its check is over, and it has its old results back")
    live.move(trial, old.state, old.cause, old.reason)
    live.changes.history.append(HistoryBackup(trial.id, "put back"))
    old.attempt.number, old.replication.replicates = trial.attempt.number, trial.replication.replicates
    vars(trial).update(vars(replace(old, cursors=trial.cursors, elapsed=trial.elapsed)))
    live.record_costs(trial)
    live.run.checking, live.changes.run = None, True
    live.withdraw_notice(NOTICE)


def _score(live: LiveRun, trial: TrialRecord) -> str:
    metric = live.settings.metric or ""
    return f"{metric}={trial.own_scored[metric]:.6g}"


def _named(versions: list[int]) -> str:
    *others, last = map(str, versions)
    return f"versions {', '.join(others)} and {last}" if others else f"version {last}"

"""Stopping a search at `--until` or `--patience` or on request, and letting it go on.

A stopped search makes no more trials, but the run is not on hold: its scheduler and plug-ins see it to its end.
"""

from dataclasses import replace

from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.stopping.standings import Standings
from tune_magic.model.errors import TuneError, did_you_mean
from tune_magic.model.objectives import number
from tune_magic.model.run import Hold
from tune_magic.model.search_stop import SearchStop, StopRequest, WindDown
from tune_magic.model.settings.quantities import plural
from tune_magic.model.settings.stopping import listed
from tune_magic.model.spec import Settings, Spec
from tune_magic.model.trial import (
    DONE,
    FAILED,
    KILLED,
    PENDING,
    RUNNING,
    UNFINISHED,
    Cause,
    Intent,
    TrialRecord,
)

_UNREPORTED, _WAIVED = "target unreported", "target waived"
_STOPPED, _GOES_ON = "the search stopped", "the search goes on"


def review(live: LiveRun) -> bool:
    """Stop the search if its target is met or its patience is spent, and undo that if it ceases to hold.

    Returns whether it did either.
    """
    run, before = live.run, live.run.stop
    if live.standings:
        live.standings.update(sorted(live.changes.trials))
    if not (live.settings.until or live.settings.patience):
        return False
    _check_reported(live)
    if run.hold is not None or (run.stop and not run.stop.option):
        return False
    if found := _due(live, live.settings):
        _stop(live, found)
    elif run.stop and not _still_stands(live, run.stop):
        _go_on(live)
    return run.stop != before


def request(live: LiveRun, asked: StopRequest) -> None:
    """A trial or a plug-in has asked for the search to stop."""
    stop = live.run.stop
    if stop is None or _is_firmer(asked.wind_down, stop.wind_down) or stop.option == "patience":
        _stop(live, SearchStop(f"The search stopped, as {asked.reason}.", asked.wind_down))


def meets_target(settings: Settings, trial: TrialRecord) -> bool:
    """Whether the trial's score, as it is now, meets every rule of the target and every requirement."""
    if not settings.until or settings.objectives.standing_cost(trial.scored) is None:
        return False
    values = ((rule, number(trial.scored, rule.metric)) for rule in settings.until)
    return all(value is not None and rule.is_met_by(value) for rule, value in values)


def is_spared(live: LiveRun, trial: TrialRecord) -> bool:
    """Whether the scheduler must let the trial go on, as it would meet the target if it ended now."""
    return not live.run.is_target_waived and meets_target(live.settings, trial)


def ends_trials(live: LiveRun) -> bool:
    """Whether the search has stopped for good, so that no pruned trial is brought back either."""
    return live.run.stop is not None and live.run.stop.wind_down is not WindDown.FINISH


def reason(live: LiveRun, is_done: bool) -> str:
    """What the run says of its stop, or of a target that it has missed."""
    run, until = live.run, live.settings.until
    if run.stop:
        return run.stop.reason
    if not (is_done and until) or run.is_target_waived:
        return ""
    nearest = [f" The best, trial {trial.id}, has {_values(live.settings, trial)}." for trial in _leaders(live)]
    return f"The target {listed(until)} was not met.{nearest[0] if len(nearest) == 1 else ''}"


def overrule(live: LiveRun) -> None:
    """The user wants a stopped search to go on. A target that is met is set aside, and patience counts afresh."""
    run = live.run
    if run.stop is None:
        return
    run.patience_from = len(live.trials)
    if _target_met(live, live.settings):
        run.is_target_waived = True
        live.notice(_WAIVED, f"The search goes on past its target, {listed(live.settings.until)}.", "info")
    _go_on(live)


def check_extension(live: LiveRun, new: Settings) -> None:
    """Refuse a target or a patience that would stop the search at once."""
    old = live.settings
    if new.until != old.until and (trial := _target_met(live, new)):
        raise TuneError(f"Trial {trial.id} has met {listed(new.until)} already, with {_values(new, trial)}.")
    if new.patience != old.patience and live.run.stop and (found := _due(live, new)):
        raise TuneError(f"That adds no trial. {found.reason} Raise {found.option}, or call resume().")


def follow_edit(live: LiveRun, old: Spec, has_more_to_try: bool) -> None:
    """Apply an edit to a stopped search. New rules for stopping are obeyed, and any other growth overrules the old."""
    run, before, settings = live.run, old.settings, live.settings
    if before.until != settings.until:
        run.is_target_waived = False
        live.withdraw_notice(_WAIVED)
        live.withdraw_notice(_UNREPORTED)
    if not run.stop:
        return
    if (before.until, before.patience) != (settings.until, settings.patience):
        found = _due(live, settings)
        _stop(live, found) if found else _go_on(live)
    elif has_more_to_try or old.space.parameters != run.spec.space.parameters:
        overrule(live)


def _standings(live: LiveRun) -> Standings:
    live.standings = live.standings or Standings(live.run, live.trials)
    return live.standings


def _leaders(live: LiveRun) -> list[TrialRecord]:
    return _standings(live).leaders


def _target_met(live: LiveRun, settings: Settings) -> TrialRecord | None:
    """Only a leader can meet the target, so that the run's best trial does."""
    return next((trial for trial in _leaders(live) if meets_target(settings, trial)), None)


def _values(settings: Settings, trial: TrialRecord) -> str:
    values = {rule.metric: number(trial.scored, rule.metric) for rule in settings.until}
    return " and ".join(f"no {name}" if value is None else f"{name}={value:.6g}" for name, value in values.items())


def _due(live: LiveRun, settings: Settings) -> SearchStop | None:
    if not live.run.is_target_waived and (trial := _target_met(live, settings)):
        text = f"trial {trial.id} met the target {listed(settings.until)} with {_values(settings, trial)}"
        return SearchStop(f"The search stopped, as {text}.", WindDown.SAVE, "until", trial.id)
    gain = _standings(live).last_gain
    first = max(live.run.patience_from, 0 if gain is None else gain + 1)
    if not settings.patience or _standings(live).count_ended_from(first) < settings.patience:
        return None
    text = f"{plural(settings.patience, 'trial')}{'' if gain is None else f' after trial {gain}'} gave no gain"
    if failed := sum(index >= first for index in live.by_state[FAILED]):
        text += f" ({failed:,} failed)"
    return SearchStop(f"The search stopped, as {text}.", WindDown.FINISH, "patience", gain)


def _still_stands(live: LiveRun, stop: SearchStop) -> bool:
    """Whether a stop outlasts its rule, as trials that had ended are only being trained further."""
    if stop.trial is not None and live.trials[stop.trial].state in UNFINISHED:
        return True
    is_training = bool(live.by_state[PENDING] or live.by_state[RUNNING])
    return stop.option == "patience" and is_training and _standings(live).last_gain == stop.trial


def _is_firmer(one: WindDown, other: WindDown) -> bool:
    return list(WindDown).index(one) > list(WindDown).index(other)


def _stop(live: LiveRun, stop: SearchStop) -> None:
    run, before = live.run, live.run.stop
    if before and before.option and _is_firmer(before.wind_down, stop.wind_down):
        _go_on(live)  # The target no longer holds, so the trials that it ended are due their turn.
        before = None
    is_early = before.is_early if before else len(live.trials) < run.total
    if before is None or _is_firmer(stop.wind_down, before.wind_down):
        is_early |= _wind_down(live, stop.wind_down)
    run.stop, run.total = replace(stop, is_early=is_early), len(live.trials)
    if run.stop != before:
        live.changes.run = live.needs_review = True


def _wind_down(live: LiveRun, how: WindDown) -> bool:
    """Drop the trials that have not started, and end the others as `how` says. Returns whether that touched any."""
    count, is_random = len(live.trials), live.settings.search == "random"
    while is_random and live.trials and live.is_untouched(live.trials[-1]):
        live.discard_last(restarts_plugins=False)  # A random draw comes out the same, should the search go on.
    if is_touched := count > len(live.trials):
        live.replan()
    # With several workers, a trial may start before an earlier one. Letting that run too leaves no gap.
    begun = (t for t in live.trials if t.attempt.number and not (t.origin.token or t.scheduling.is_confirming))
    last_begun = max((t.replicate.of if t.replicate else t.id for t in begun), default=-1)
    for trial in live.having(*UNFINISHED):
        now = trial.attempt.intent or trial
        is_users = trial.origin.token or trial.updates.backup or (now.cause is Cause.USER and now.state is not PENDING)
        follows_another = trial.replicate or trial.scheduling.is_confirming
        if is_users or follows_another or (how is WindDown.FINISH and trial.id <= last_begun):
            continue
        is_touched = True
        if trial.state is not RUNNING:
            live.move(trial, KILLED, Cause.SEARCH, _STOPPED if trial.attempt.number else f"not started, as {_STOPPED}")
        elif now.state in UNFINISHED or now.cause is Cause.SEARCH:
            ask = live.ask_to_yield if how is WindDown.SAVE else live.ask_to_yield_soon
            ask(trial, Intent(KILLED, Cause.SEARCH, _STOPPED))
    return is_touched


def _go_on(live: LiveRun) -> None:
    run = live.run
    run.stop, live.changes.run = None, True
    live.replan()
    live.plugin_generation += live.scheduler.promotes  # It may have had nothing to do, and must be asked again.
    stopped = [t for t in live.having(KILLED, RUNNING) if (t.attempt.intent or t).cause is Cause.SEARCH]
    for trial in stopped:
        if trial.state is RUNNING:  # Its worker may have been told to stop already, so it stops and starts again.
            live.ask_to_yield(trial, Intent(PENDING, Cause.ITSELF, _GOES_ON))
        else:
            live.requeue(trial, _GOES_ON)
    if run.hold in (Hold.PAUSED, Hold.HALTED):
        live.pause(stopped, Cause.EXPERIMENT, "the experiment is not running")


def _check_reported(live: LiveRun) -> None:
    """Warn about a target on a metric that no finished trial has, as the search would never meet it."""
    finished = [live.trials[index] for index in live.changes.trials & live.by_state[DONE]]
    names = {rule.metric for rule in live.settings.until}
    if any(names <= trial.latest.keys() for trial in finished):
        live.withdraw_notice(_UNREPORTED)
        return
    if finished and _UNREPORTED not in live.run.notices and not any(names <= t.latest.keys() for t in live.trials):
        trial = min(finished, key=lambda each: each.id)
        name = min(names - trial.latest.keys())
        text = f"The target needs {name}, which trial {trial.id} has not reported."
        live.notice(_UNREPORTED, text + did_you_mean(name, trial.latest))

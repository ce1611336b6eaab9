"""What pause, resume, kill and retry do in each state of a trial and of a run.

The engine carries out what these tables allow, the panel takes its buttons from them, and the verbs their messages.
"""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from tune_magic.model.commands import CONTROLS, ControlVerb
from tune_magic.model.run import Hold, RunRecord, RunState
from tune_magic.model.trial import (
    FAILED,
    KILLED,
    PAUSED,
    PENDING,
    PRUNED,
    REVIVABLE,
    RUNNING,
    UNFINISHED,
    Cause,
    TrialRecord,
    TrialState,
)


class Effect(Enum):
    APPLY = auto()
    ACCEPT = auto()
    """It is applied too, but a press of a button would move no trial, so the panel has none."""
    IGNORE = auto()
    REFUSE = auto()


class CommandRule(NamedTuple):
    """A cell of a table."""

    effect: Effect
    why: str = "it is {state}"
    """The error, if the command is refused. If it is ignored, the end of "Nothing to pause: …"."""

    @property
    def is_applied(self) -> bool:
        return self.effect in (Effect.APPLY, Effect.ACCEPT)


Rules = dict[str, CommandRule]
"""A row of a table, by verb."""

_APPLY, _ACCEPT, _IGNORE = map(CommandRule, (Effect.APPLY, Effect.ACCEPT, Effect.IGNORE))
_IS_DONE = CommandRule(Effect.REFUSE, "Trial {id} is DONE. To take it further, use extend(steps=…).")
_NOT_FAILED = CommandRule(Effect.REFUSE, "Trial {id} is {state}, and only a failed trial can be retried.")
_BY_NUMBER = CommandRule(Effect.IGNORE, "it is DONE. To revive killed or failed trials, give their numbers")
_NONE_FAILED = CommandRule(Effect.IGNORE, "no trial has failed")

# fmt: off
TRIAL_TABLE = {
    #                pause    resume    kill     retry
    "PENDING":      (_APPLY,  _IGNORE,  _APPLY,  _NOT_FAILED),
    "RUNNING":      (_APPLY,  _IGNORE,  _APPLY,  _NOT_FAILED),
    "to be PAUSED": (_APPLY,  _APPLY,   _APPLY,  _NOT_FAILED),  # A second pause stops it at once.
    "to be KILLED": (_ACCEPT, _APPLY,   _APPLY,  _NOT_FAILED),  # Only a pause with `now` ends these two sooner.
    "to be PRUNED": (_ACCEPT, _IGNORE,  _APPLY,  _NOT_FAILED),
    "held":         (_APPLY,  _APPLY,   _APPLY,  _NOT_FAILED),  # The scheduler has paused it, or is about to.
    "PAUSED":       (_IGNORE, _APPLY,   _APPLY,  _NOT_FAILED),
    "DONE":         (_IGNORE, _IS_DONE, _IGNORE, _NOT_FAILED),
    "PRUNED":       (_IGNORE, _APPLY,   _IGNORE, _NOT_FAILED),
    "KILLED":       (_IGNORE, _APPLY,   _IGNORE, _NOT_FAILED),
    "FAILED":       (_IGNORE, _APPLY,   _IGNORE, _APPLY),
}
RUN_TABLE = {
    #                  pause    resume      kill        In every state, retry applies if a trial has failed.
    "RUNNING":        (_APPLY,  _ACCEPT,    _APPLY),   # A resume still gives it this process's environment variables.
    "partly stopped": (_APPLY,  _APPLY,     _APPLY),   # Some trials go on, and others are stopped or stopping.
    "INTERRUPTED":    (_APPLY,  _APPLY,     _APPLY),
    "disk full":      (_APPLY,  _APPLY,     _APPLY),   # A pause keeps it from going on once there is room.
    "PAUSED":         (_ACCEPT, _APPLY,     _APPLY),
    "halted":         (_IGNORE, _APPLY,     _APPLY),   # FAILED, with trials left to run.
    "FAILED":         (_IGNORE, _APPLY,     _IGNORE),
    "cut short":      (_IGNORE, _APPLY,     _IGNORE),  # DONE after a kill, a budget, a stop or a failed check.
    "partly DONE":    (_IGNORE, _BY_NUMBER, _IGNORE),  # Some trials were pruned, killed one by one, or failed.
    "DONE":           (_IGNORE, _IGNORE,    _IGNORE),
}
# fmt: on
STARTING_VERBS = ("resume", "retry", "add")
"""The verbs that are refused in every state once the run has spent its time budget."""


def trial_row(trial: TrialRecord) -> str:
    """The trial's row in `TRIAL_TABLE`."""
    if trial.is_paused_by_scheduler:
        return "held"
    intent = trial.attempt.intent
    return f"to be {intent.state}" if intent and intent.state in (PAUSED, KILLED, PRUNED) else trial.state


def resumes_with_run(trial: TrialRecord) -> bool:
    """Whether resuming the whole run revives this trial. Trials that were killed one by one stay killed."""
    if (trial.attempt.intent or trial).cause is Cause.SEARCH:  # It goes on when the search does.
        return False
    if trial.state is KILLED:
        return trial.cause in (Cause.EXPERIMENT, Cause.BUDGET)
    return trial_row(trial) in ("PAUSED", "to be PAUSED", "to be KILLED")


def run_row(run: RunRecord, state: RunState, counts: Mapping[TrialState, int], trials: Iterable[TrialRecord]) -> str:
    """The run's row in `RUN_TABLE`. `trials` needs only one trial for each state, cause and intent."""
    if state is RunState.INTERRUPTED:
        return state
    if state is RunState.FAILED:
        return "halted" if any(counts[each] for each in UNFINISHED) or sum(counts.values()) < run.total else state
    if state is not RunState.DONE and run.hold is Hold.DISK:
        return "disk full"
    if state is RunState.PAUSED or (state is RunState.RUNNING and run.hold and not counts[RUNNING] + counts[PENDING]):
        return "PAUSED"  # If it shows as RUNNING, that is only until its plug-ins have answered.
    if state is RunState.DONE and run.stop and run.stop.is_early:
        return "cut short"
    if run.hold or run.check_stalled or any(map(resumes_with_run, trials)):
        return "partly stopped" if state is RunState.RUNNING else "cut short"
    return "partly DONE" if state is RunState.DONE and any(counts[each] for each in REVIVABLE) else state


def for_trial(trial: TrialRecord) -> Rules:
    return _filled_in(TRIAL_TABLE[trial_row(trial)], id=trial.id, state=trial.state)


def for_run(run: RunRecord, state: RunState, counts: Mapping[TrialState, int], trials: Iterable[TrialRecord]) -> Rules:
    retry = _APPLY if counts[FAILED] else _NONE_FAILED
    pause, resume, kill = RUN_TABLE[run_row(run, state, counts, trials)]
    if run.trackers_behind and not resume.is_applied:
        resume = _ACCEPT
    return _filled_in([pause, resume, kill, retry], state=state)


def _filled_in(row: Iterable[CommandRule], **facts: object) -> Rules:
    return {verb: rule._replace(why=rule.why.format(**facts)) for verb, rule in zip(CONTROLS, row, strict=True)}


def spent_budget(run: RunRecord) -> str | None:
    """The kind of budget that the run has overrun, if any. A trial that makes the very last step may still finish."""
    settings = run.spec.settings
    if settings.time_budget is not None and run.elapsed >= settings.time_budget:
        return "time"
    return "step" if settings.step_budget is not None and run.steps_made > settings.step_budget else None


def buttons(rules: Rules, run: RunRecord) -> list[ControlVerb]:
    """The verbs that would have an effect, given the rules for `run` or for one of its trials."""
    refused = STARTING_VERBS if spent_budget(run) else ()
    return [verb for verb in CONTROLS if rules[verb].effect is Effect.APPLY and verb not in refused]

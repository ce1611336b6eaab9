"""Keeping a run within its step budget.

A step counts once, so what a crash makes a trial repeat is free, and does not change the search. A trial counts as at
least one step. The automatic search plans its own steps. Under any other, a trial starts only if it could finish.
"""

from tune_magic.engine.live_run import LiveRun
from tune_magic.model.ranking import ranked, scores_of
from tune_magic.model.spec import AUTO
from tune_magic.model.trial import PENDING, RUNNING, UNFINISHED, TrialRecord

_TOO_SHORT = "budget too short"
_MARGIN = 2
"""How many times longer than the longest so far a trial is allowed for, where its length is in doubt."""


def count(live: LiveRun, trial: TrialRecord, steps: int) -> None:
    if trial.scheduling.is_confirming:
        trial.scheduling.unbudgeted += steps
        return
    live.run.steps_made += steps
    live.changes.run |= bool(steps and live.settings.step_budget)


def own_length(live: LiveRun, trial: TrialRecord) -> int | None:
    """The most steps that the trial will make, if the step limit or its loop's count tells."""
    return min(filter(None, (live.settings.steps, trial.scheduling.length)), default=None)


def usual_length(live: LiveRun) -> int | None:
    """The steps to allow for a trial. Early stopping may end trials long before their count."""
    most, finished = min(filter(None, (live.settings.steps, live.longest_count)), default=None), live.longest_finished
    return (
        min(most, _MARGIN * finished) if most and finished and not live.counts_are_reached else most or finished or None
    )


def has_room(live: LiveRun) -> bool:
    """Whether the next trials could run to their end, along with the unfinished trials."""
    budget = live.settings.step_budget
    if budget is None or not live.trials:
        return True
    if not (usual_length(live) or live.trials[0].retries.furthest) and live.trials[0].state in (PENDING, RUNNING):
        return False  # Its first step may tell how long a trial is.
    if live.scheduler.promotes:
        return True
    length = usual_length(live) or _MARGIN * max([1, *(trial.retries.furthest for trial in live.having(*UNFINISHED))])
    trials = live.settings.repeats * (1 if admits_singly(live) else live.run.spec.space.grid_size)
    return _committed(live, length) + length * trials <= budget


def stops_here(live: LiveRun, trial: TrialRecord) -> bool:
    """Whether a trial of the automatic search has made the budget's last step, and has more to make."""
    is_last_step = live.scheduler.promotes and live.run.steps_made == live.settings.step_budget
    may_end = trial.iteration in (own_length(live, trial), live.longest_finished)
    return is_last_step and trial.iteration == trial.steps_made and not may_end


def admits_singly(live: LiveRun) -> bool:
    """Whether a sample's trials are made one at a time. Another library's searcher is asked once for all of them."""
    settings = live.settings
    return live.scheduler.promotes or bool(settings.step_budget and settings.search in ("random", AUTO))


def _committed(live: LiveRun, length: int) -> int:
    """The steps that will have been made once the unfinished trials have ended."""
    unfinished = (trial for trial in live.having(*UNFINISHED) if not trial.scheduling.is_confirming)
    owed = (min(length, own_length(live, trial) or length) - trial.steps_made for trial in unfinished)
    return live.run.steps_made + sum(max(0, steps) for steps in owed)


def affordable(live: LiveRun, finished: list[TrialRecord]) -> list[TrialRecord]:
    """Those of the finished trials that can go on to a raised step limit, best first. A notice tells of the others."""
    budget, steps = live.settings.step_budget, live.settings.steps
    live.withdraw_notice(_TOO_SHORT)
    if not (budget and steps and finished):
        return finished
    total, going_on = _committed(live, steps), []
    places = {score.trial: place for place, score in enumerate(ranked(scores_of(finished, live.settings)))}
    configs: dict[int, list[TrialRecord]] = {}
    for trial in finished:
        if trial.scheduling.is_confirming:
            going_on.append(trial)
        else:
            configs.setdefault(trial.replicate.of if trial.replicate else trial.id, []).append(trial)
    for index in sorted(configs, key=lambda index: places.get(index, len(places))):
        total += sum(steps - trial.iteration for trial in configs[index])
        going_on += configs[index] * (total <= budget)
    if total > budget:
        text = f"To take every finished trial on to {steps:,} steps, raise the step budget to {total:,}."
        live.notice(_TOO_SHORT, text)
    return going_on

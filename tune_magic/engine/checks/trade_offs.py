"""What a run with several objectives or with requirements tells the user."""

from tune_magic.engine.live_run import LiveRun
from tune_magic.model import front
from tune_magic.model.errors import did_you_mean
from tune_magic.model.run import RunState
from tune_magic.model.trial import DONE, TrialRecord
from tune_magic.model.versions import Validity

_OUTCOME, _MISSING, _LATE = "outcome", "missing metric", "late metric"
_ENOUGH = 3


def note_state(live: LiveRun) -> None:
    """Once the run stands still, name its Pareto front, or the nearest trial if none meets the requirements."""
    objectives = live.settings.objectives
    live.withdraw_notice(_OUTCOME)
    if not objectives.have_trade_offs or live.run.state is RunState.RUNNING:
        return
    counting = [trial for trial in live.trials if live.run.validity(trial.version) is Validity.COUNTS]
    if text := front.shortfall(counting, objectives):
        live.notice(_OUTCOME, text)
    elif text := front.describe_front(counting, objectives):
        live.notice(_OUTCOME, text, "info")


def require_metrics(live: LiveRun, finished: TrialRecord) -> None:
    """Halt if the first trials to end with a score all lack another objective, or a requirement's metric."""
    objectives = live.settings.objectives
    if not objectives.have_trade_offs or objectives.cost(finished.latest) is None:
        return
    lacking = [name for name in objectives.metrics if not _has(finished, name)]
    if not (never := [name for name in lacking if not any(_has(trial, name) for trial in live.trials)]):
        live.withdraw_notice(_MISSING)
        return
    name, value = never[0], finished.latest.get(never[0])
    if value is None:
        hint = did_you_mean(name, finished.latest) or f" It reported {', '.join([*finished.latest][:20])}."
        text = f"No trial can win without {name}, and trial {finished.id} ended without it.{hint}"
    else:
        text = f"{name} must be a number, but trial {finished.id} reported {value!r:.60}."
    live.notice(_MISSING, text)
    enough = min(_ENOUGH + live.run.spec.space.grid_size // 2, live.run.total)
    if len(live.by_state[DONE]) >= enough and not live.run.overruled:
        live.halt(text)


def _has(trial: TrialRecord, name: str) -> bool:
    return isinstance(trial.latest.get(name), int | float)


def note_late(live: LiveRun, trial: TrialRecord) -> None:
    """The trial is at a milestone, where the metrics that it has yet to report keep it from being judged."""
    if _LATE not in live.run.notices and trial.iteration > 1:
        names = " and ".join(name for name in live.settings.objectives.metrics if trial.latest.get(name) is None)
        text = (
            f"A trial is not pruned until it has a value of {names}. To save steps, give that before the loop or in it."
        )
        live.notice(_LATE, text, "info")

"""Detecting mistakes that would waste a whole run. Each gives a notice, or halts the run so that it can be resumed."""

import re
from itertools import islice

from tune_magic.engine.checks.ties import check_ties
from tune_magic.engine.live_run import LiveRun
from tune_magic.model.errors import did_you_mean, is_typo, nearest
from tune_magic.model.objectives import TIMED
from tune_magic.model.trial import CAUGHT, DONE, FAILED, UNFINISHED, TrialRecord

FIRST_TRIALS = 5
STOP_RULE_NOTICE = "stop rule"
_PATIENCE = 3
_FOLD = re.compile(r"(cv_?|k_?)?(fold|split)(_?(id|idx|index|no|num|number))?", re.IGNORECASE)
_SILENT_TRIALS = 20
_SILENT_SECONDS = 60.0
"""With no objective, a run halts after so many trials, or after this long if `FIRST_TRIALS` have finished."""


def watch_objective(live: LiveRun, trial: TrialRecord) -> None:
    """Look for the objective in a new row. A trial may rightly report it late, so only a clear typo halts the run."""
    metric = live.settings.metric
    _show_declared_notices(live)
    _check_stop_rules(live, trial, finished=False)
    if metric is None or isinstance(trial.row.get(metric), int | float):
        live.run.objective_seen = live.changes.run = True
        live.withdraw_notice("objective")
    elif not live.run.overruled and any(is_typo(metric, name) for name in trial.row):
        live.halt(_missing_objective(metric, trial))
    elif trial.iteration == _PATIENCE and not (live.run.spec.program.reads_variable or "objective" in live.run.notices):
        live.notice("objective", _missing_objective(metric, trial))


def require_objective(live: LiveRun, finished: TrialRecord) -> None:
    _show_declared_notices(live)
    if finished.latest:
        _check_stop_rules(live, finished, finished=True)
    _halt_if_none_reports(live, finished)
    _check_folds(live, finished)
    check_ties(live)


def _check_folds(live: LiveRun, finished: TrialRecord) -> None:
    """Warn about one report for each fold: it looks like a learning curve, so only the last fold would count."""
    metric, fold = live.settings.metric, next(filter(_FOLD.fullmatch, finished.row), None)
    is_combined = f"{metric}/values" in finished.row or re.search("mean|av(era)?g|cv|oof", metric or "")
    if fold and metric in finished.row and finished.iteration > 1 and not is_combined:
        live.notice(
            "folds",
            f"Trials are ranked by their last {metric}, and each report names a {fold}. If {metric} is that one's "
            "alone, report the mean so far instead.",
        )


def _show_declared_notices(live: LiveRun) -> None:
    for key, (level, text) in live.run.spec.space.notices.items():
        live.notice(key, text, level)


def _halt_if_none_reports(live: LiveRun, ended: TrialRecord) -> None:
    """Halt if no trial reports the objective. It waits for several, as code may rightly skip a senseless config."""
    run, metric = live.run, live.settings.metric
    if not metric or run.objective_seen or run.overruled:
        return
    if not (done := [index for index in live.by_state[DONE] if not live.trials[index].is_imported]):
        return
    is_no_number = ended.state is DONE and ended.latest.get(metric) is not None
    reason = _missing_objective(metric, ended if is_no_number else live.trials[min(done)])
    count = min(_trials_to_wait_for(live), run.total)
    count = (
        min(count + sum(trial.is_imported for trial in live.trials), run.total) if run.spec.settings.imported else count
    )
    over = sum(trial.state not in UNFINISHED for trial in live.trials[:count])
    is_costly = len(done) >= FIRST_TRIALS and run.elapsed >= _SILENT_SECONDS and live.trials[0].state is DONE
    if is_no_number or over == count or is_costly:
        live.withdraw_notice("objective")
        live.halt(reason)
    else:
        live.notice("objective", reason, "info")


def _trials_to_wait_for(live: LiveRun) -> int:
    """How many trials must end without the objective before the run halts.

    A grid's first option is in many trials in a row, and may be the one option that reports nothing.
    """
    space = live.run.spec.space
    if not space.declared:
        return 1
    in_a_row = space.grid_size // len(space.grid[0].args) if len(space.grid) > 1 else 0
    return _SILENT_TRIALS + in_a_row


def _check_stop_rules(live: LiveRun, trial: TrialRecord, finished: bool) -> None:
    """Warn about a stop rule on a metric that nothing reports, as it would never end a trial."""
    for rule in live.settings.stop:
        unseen = rule.metric not in trial.latest and rule.metric not in TIMED
        if unseen and (finished or any(is_typo(rule.metric, name) for name in trial.latest)):
            hint = did_you_mean(rule.metric, trial.latest)
            if STOP_RULE_NOTICE not in live.run.notices:
                text = f"The stop rule {rule} needs {rule.metric}, which trial {trial.id} has not reported.{hint}"
                live.notice(STOP_RULE_NOTICE, text)
            return
    if finished:
        live.withdraw_notice(STOP_RULE_NOTICE)


def _missing_objective(metric: str, trial: TrialRecord) -> str:
    if metric in trial.latest:
        value = trial.latest[metric]
        hint = " Report its mean, and the list under another name." if isinstance(value, list) else ""
        return f"The objective {metric} must be a number, but trial {trial.id} reported {value!r:.60}.{hint}"
    names = list(trial.latest)
    if not names:
        return (
            f"The objective {metric} has not been reported: trial {trial.id} reported nothing. "
            f"Call tune.report({{{metric!r}: …}})."
        )
    shown = ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
    hint = did_you_mean(metric, names) or f" The nearest name is {nearest(metric, names, cutoff=0)}."
    return f"The objective {metric} has not been reported: trial {trial.id} reported {shown}.{hint}"


def check_first_trials(live: LiveRun, failed: TrialRecord) -> None:
    _show_declared_notices(live)
    _check_whole_numbers(live, failed)
    check_ties(live)
    _halt_if_none_reports(live, failed)
    first = list(islice((trial for trial in live.trials if not (trial.is_imported or _is_caught(trial))), FIRST_TRIALS))
    if len(first) < FIRST_TRIALS or failed.id > first[-1].id or live.run.overruled:
        return
    if all(trial.state is FAILED for trial in first):
        live.halt(f"The first {FIRST_TRIALS} trials all failed. Trial {first[0].id}:\n{first[0].error}")


def _is_caught(trial: TrialRecord) -> bool:
    return bool(trial.definition and CAUGHT in trial.definition.system_attributes)


def _check_whole_numbers(live: LiveRun, failed: TrialRecord) -> None:
    """Point to the float distribution behind a library's demand for an integer, which its error does not name."""
    complaint = failed.reason
    if not re.search(r"\b(int|integer|integers|Integral)\b", complaint):
        return
    for parameter in live.run.spec.space.parameters:
        value = failed.params.get(parameter.name)
        if "uniform" not in parameter.kind or not all(float(bound).is_integer() for bound in parameter.args):
            continue
        is_named = re.search(rf"(?<![\d.]){re.escape(repr(value))}(?!\d)", complaint)
        if is_named or (parameter.args[1] > 1 and re.search(r"\bfloat\b", complaint)):
            whole = {"uniform": "randint", "loguniform": "lograndint"}.get(parameter.kind, "qrandint")
            live.notice(
                f"float {parameter.name}",
                f"A trial failed for want of an integer, and tune.{parameter.kind} gives {parameter.name} as a float. "
                f"If it must be whole, use tune.{whole}.",
            )

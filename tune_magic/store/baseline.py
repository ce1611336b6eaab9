"""How the best trial compares with the baseline, which ran the user's own values."""

import math

from tune_magic.model.trial import DONE, PRUNED, UNFINISHED, TrialRecord
from tune_magic.model.versions import Validity
from tune_magic.store.reader import RunView


def comparison(view: RunView, best: TrialRecord | None) -> str | None:
    """Such as "0.05 ahead of your own values (0.92, trial 0)". None until the baseline has a final score.

    It also says what the best score is the mean of, and what `confirm` has shown, or else why no trial is best.
    """
    repeats, objectives = view.record.spec.settings.repeats, view.record.spec.settings.objectives
    if view.verdict and view.verdict.compared:
        return view.verdict.summary()
    if objectives.are_several:
        return f"no one trial, as there are {len(objectives.each)} objectives"
    if objectives.requirements and not best:
        return f"no trial has met {' and '.join(map(str, objectives.requirements))}"
    mean = f"the mean of {repeats} seeds" if best and repeats > 1 else None
    parts = mean, _with_baseline(view, best), view.verdict.summary() if view.verdict else None
    return "; ".join(filter(None, parts)) or None


def _with_baseline(view: RunView, best: TrialRecord | None) -> str | None:
    run, settings = view.record, view.record.spec.settings
    if run.baseline is None or best is None or settings.metric is None:
        return None
    (baseline,) = view.trials(run.baseline, 1)
    if baseline.config_state in UNFINISHED or run.validity(baseline.version) is not Validity.COUNTS:
        return None
    if baseline.state is PRUNED:
        return f"your own values were pruned at step {baseline.iteration} (trial {baseline.id})"
    if baseline.state is not DONE:
        return f"your own values did not finish (trial {baseline.id}, {baseline.state})"
    if not settings.objectives.is_feasible(baseline.scored):
        return f"your own values miss the requirements (trial {baseline.id})"
    own, lowest = settings.objectives.cost(baseline.scored), settings.objectives.cost(best.scored)
    if own is None or lowest is None or not math.isfinite(own):
        return f"your own values gave no finite {settings.metric} (trial {baseline.id})"
    if lowest >= own:
        return "no trial is ahead of your own values"
    return f"{own - lowest:.3g} ahead of your own values ({baseline.scored[settings.metric]:.4g}, trial {baseline.id})"

"""Warnings about options that are valid, yet are seldom what was meant."""

import re
from collections.abc import Iterable, Iterator

from tune_magic.model.objectives import TIMED
from tune_magic.model.settings.quantities import plural
from tune_magic.model.settings.stopping import Bound, StopRule
from tune_magic.model.spec import OPEN_ENDED, OWN_SCHEDULER, Settings, Spec
from tune_magic.worker.trial.metrics import is_counter

_BETTER = {
    "max": {"accuracy", "acc", "auc", "auroc", "f1", "r2", "precision", "recall", "ndcg", "bleu", "rouge", "reward"},
    "min": {"loss", "logloss", "mlogloss", "error", "mse", "rmse", "rmsle", "mae", "mape", "perplexity", "wer"},
}
_REVERSING = {"neg", "negative", "negated", "minus", "inv", "inverse", "std", "sd", "var", "gap", "drop", "diff"}
_RANDOM_AT_FIRST = {"tpe": 10, "gp": 10}


def likely_mistakes(spec: Spec) -> Iterator[str]:
    settings = spec.settings
    total = settings.samples * spec.space.grid_size
    for metric, mode in settings.objectives.each:
        if (usual := _usual_mode(metric)) not in (None, mode):
            end = "lowest" if mode == "min" else "highest"
            yield f"The trial with the {end} {metric} will count as best. Did you mean --{usual}?"
    if settings.samples == OPEN_ENDED:
        return
    if total == 1 and settings.scheduler not in ("fifo", OWN_SCHEDULER):
        yield (
            f"The scheduler {settings.scheduler} compares trials with each other, so with one trial it does nothing. "
            "Raise --samples."
        )
    if total <= (first := _RANDOM_AT_FIRST.get(settings.search, 0)):
        yield (
            f"The search {settings.search} draws its first {first} trials at random, so with {plural(total, 'trial')} "
            "it is a random search. Raise --samples."
        )


def falls(metric: str, settings: Settings) -> bool:
    """Whether a metric falls as a trial gets further. Counters and clocks rise, even where they are minimised."""
    if metric in TIMED or is_counter(metric):
        return False
    return dict(settings.objectives.each).get(metric, _usual_mode(metric)) == "min"


def inferred_bounds(rules: Iterable[StopRule], settings: Settings) -> Iterator[str]:
    """A warning for each stop bound whose direction was inferred from the name of its metric."""
    for rule in rules:
        if isinstance(rule, Bound) and rule.metric != settings.metric and falls(rule.metric, settings):
            yield (
                f"Trials stop at {StopRule(rule.metric, '<=', rule.bound)}, as lower is usually better. "
                f"To stop them when it rises, give the rule as text: '{rule}'."
            )


def _usual_mode(metric: str) -> str | None:
    """The direction in which a metric of this name improves, if the name leaves no doubt."""
    words = re.findall(r"[a-z0-9]+", metric.lower())
    modes = [mode for mode, names in _BETTER.items() if names.intersection(words)]
    return modes[0] if len(modes) == 1 and _REVERSING.isdisjoint(words) else None

"""Settings that can be run, yet are seldom what was meant."""

import re
from collections.abc import Iterator

from tune_magic.core.quantities import plural
from tune_magic.core.spec import OWN_SCHEDULER, Spec

_BETTER = {
    "max": {"accuracy", "acc", "auc", "auroc", "f1", "r2", "precision", "recall", "ndcg", "bleu", "rouge", "reward"},
    "min": {"loss", "logloss", "mlogloss", "error", "mse", "rmse", "rmsle", "mae", "mape", "perplexity", "wer"},
}
_REVERSING = {"neg", "negative", "negated", "minus", "inv", "inverse", "std", "sd", "var", "gap", "drop", "diff"}
_RANDOM_AT_FIRST = {"tpe": 10, "gp": 10}


def doubts(spec: Spec) -> Iterator[str]:
    settings = spec.settings
    total = settings.samples * spec.space.grid_size
    if settings.metric and (usual := _usual_mode(settings.metric)) not in (None, settings.mode):
        end = "lowest" if settings.mode == "min" else "highest"
        yield f"The trial with the {end} {settings.metric} will count as best. Did you mean --{usual}?"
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


def _usual_mode(metric: str) -> str | None:
    """The direction in which a metric of this name improves, if the name leaves no doubt."""
    words = re.findall(r"[a-z0-9]+", metric.lower())
    modes = [mode for mode, names in _BETTER.items() if names.intersection(words)]
    return modes[0] if len(modes) == 1 and _REVERSING.isdisjoint(words) else None

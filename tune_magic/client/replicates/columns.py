"""The columns that replicates add to `results()`."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import pandas

from tune_magic.model.objectives import number
from tune_magic.model.trial import DONE, TrialRecord
from tune_magic.store.reader import RunView


def of_replicates(view: RunView, every: Sequence[TrialRecord], shown: Sequence[TrialRecord]) -> dict[str, Any]:
    """`every` is all the run's trials, by id, and `shown` are those that have a row."""
    settings, table = view.record.spec.settings, dict[str, Any]()
    for objective in settings.objectives.each if settings.repeats > 1 else ():
        table[f"{objective.metric}/std"] = [_spread(every, trial, objective.metric) for trial in shown]
    if verdict := view.verdict:
        found = {
            leader.trial: (leader.mean[settings.metric or ""], *(verdict.interval(leader) or (math.nan, math.nan)))
            for leader in verdict.compared
            if leader.mean
        }
        for place, name in enumerate(("confirmed", "low", "high")):
            table[f"{settings.metric}/{name}"] = [found[t.id][place] if t.id in found else math.nan for t in shown]
    if any(trial.replicate for trial in shown):
        table["replicate_of"] = pandas.array([t.replicate.of if t.replicate else None for t in shown], dtype="Int64")
        seeds = [trial.replicate.seed(settings) if trial.replicate else None for trial in shown]
        table["replicate_seed"] = pandas.array(seeds, dtype="Int64")
    return table


def _spread(every: Sequence[TrialRecord], trial: TrialRecord, metric: str) -> float:
    """The standard deviation over the seeds of a config that has finished on all."""
    replicates = (every[index] for index in trial.replication.replicates)
    seeds = [trial, *(each for each in replicates if each.replicate and not each.replicate.confirms)]
    values = [number(each.own_scored, metric) for each in seeds if each.state is DONE]
    finite = [value for value in values if value is not None and math.isfinite(value)]
    return statistics.stdev(finite) if len(finite) == len(seeds) > 1 else math.nan

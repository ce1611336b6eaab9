"""The replicates of a trial, and starting one over."""

from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.updates import updating
from tune_magic.model.trial import PENDING, Cause, TrialRecord


def replicates_of(live: LiveRun, trial: TrialRecord, confirming: bool) -> list[TrialRecord]:
    """Those that `confirm` made, or else those of `--repeats`."""
    every = (live.trials[index] for index in trial.replication.replicates)
    return [each for each in every if each.replicate and each.replicate.confirms == confirming]


def start_over(live: LiveRun, replicate: TrialRecord) -> None:
    """Queue it from its first step, with its trial's present values and under the run's present code."""
    assert replicate.replicate
    replicate.replicate = replicate.replicate._replace(keeps_seeds=live.settings.keep_seeds)
    if replicate.attempt.number or replicate.state is PENDING:
        live.move(replicate, PENDING, Cause.ITSELF, "to start over, as the code, its values or its seeding changed")
        live.changes.resampled.add(replicate.id)
    updating.start_over(live, replicate, updating.values_to_repeat(live, live.trials[replicate.replicate.of]))
    replicate.scheduling.passed, replicate.scheduling.decided_at = [], 0
    replicate.retries.failures = replicate.retries.crashes = 0

"""What a searcher and the user's own scheduler hear of a run with replicates: only configs, each with its mean."""

from dataclasses import replace

from tune_magic.engine.plugin_messages import Role, TrialSummary
from tune_magic.model.trial import TrialRecord


def decides(role: Role) -> bool:
    return role in (Role.SEARCH, Role.SCHEDULER)


def is_hidden(trial: TrialRecord, role: Role) -> bool:
    """A replicate of a define-by-run trial is not hidden from the searcher, which must answer its questions."""
    return trial.replicate is not None and decides(role) and not (role is Role.SEARCH and trial.definition)


def as_config(summary: TrialSummary, trial: TrialRecord, objectives: list[str]) -> TrialSummary:
    """The summary of a trial of `--repeats`, which has not ended until all its seeds have."""
    if (mean := trial.replication.mean) is None:
        return summary
    others = {name: value for name, value in trial.own_scored.items() if name not in objectives}
    waits_at = 0 if trial.waits_for_seeds else summary.waits_at
    return replace(summary, state=trial.config_state, latest=others | mean, of_best_step={}, waits_at=waits_at)

"""Beginning a run with the finished trials of a study. They belong to no sample, and searchers learn from them."""

from collections.abc import Sequence

from tune_magic.engine import trial_creation
from tune_magic.engine.instructions import Row
from tune_magic.engine.live_run import LiveRun
from tune_magic.model.trial import FAILED, IMPORTED, PENDING, ImportedTrial, Origin, Timing, TrialRecord


def add(live: LiveRun, imported: Sequence[ImportedTrial]) -> None:
    """Call it on a run that has no trials yet."""
    if not imported:
        return
    trial_creation.keep_baseline(live)  # The defaults stay the run's first trial.
    space, now = live.run.spec.space, live.run.created
    for old in imported:
        index = len(live.trials)
        trial = TrialRecord(index, live.sampler.complete(-1 - index, old.params), origin=Origin(token=IMPORTED))
        trial.reached = sorted(
            p.name for p in space.with_members(old.params).parameters if p.conditional and p.name in old.params
        )
        live.add(trial, is_extra=True)
        live.by_state[PENDING].remove(index)
        live.by_state[old.state].add(index)
        trial.state, trial.reason, trial.definition = old.state, "imported from a study", old.definition
        trial.error = "It failed in the study from which it was imported." if old.state is FAILED else None
        for trial.iteration, trial.row in enumerate(old.rows, 1):
            trial.timing = Timing(now, old.seconds * trial.iteration / len(old.rows), old.seconds / len(old.rows))
            trial.latest = trial.latest | trial.row
            live.changes.history.append(Row(index, trial.iteration, trial.row, trial.timing))
    live.run.patience_from = len(live.trials)

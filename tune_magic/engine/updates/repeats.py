"""Telling the sampler which configs have been tried, under whichever version, so that no sample repeats one."""

from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.updates import updating
from tune_magic.model.spaces.coverage import Reach
from tune_magic.model.trial import FAILED, KILLED, PENDING, RUNNING, UNFINISHED, TrialRecord
from tune_magic.model.versions import Validity


def tell_sampler(live: LiveRun) -> None:
    """Tell it of the trials that have changed since the last flush, or of all if it is new."""
    live.sampler.searcher_may_repeat = live.searcher_may_repeat
    if live.sampler.avoids_repeats:
        for index in sorted(live.changes.trials) if live.is_sampler_told else range(len(live.trials)):
            tell_of(live, live.trials[index])
    live.is_sampler_told = True


def tell_of(live: LiveRun, trial: TrialRecord) -> None:
    run = live.run
    is_dropped = trial.state not in UNFINISHED and run.validity(trial.version) is Validity.DROPPED
    if live.sampler.avoids_repeats and not (is_dropped or trial.replicate):
        params = trial.params if trial.version == run.version else updating.own_values(live, trial, with_constants=True)
        live.sampler.note(trial.id, params, trial.reached, _reach(live, trial))


def _reach(live: LiveRun, trial: TrialRecord) -> Reach:
    if trial.state in (FAILED, KILLED) or trial.version < live.run.versions.code:
        return Reach.UNKNOWN
    if trial.state in (PENDING, RUNNING):
        return Reach.TRAINING if trial.iteration else Reach.STARTING
    return Reach.UNKNOWN if trial.state in UNFINISHED and not trial.iteration else Reach.KNOWN

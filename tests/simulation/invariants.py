"""What must hold of a `RunStateMachine` after every flush. Tests and the simulator check it after each event."""

from tune_magic.engine import retention
from tune_magic.engine.state_machine import RunStateMachine
from tune_magic.engine.updates import verification
from tune_magic.model import ranking
from tune_magic.model.run import RunState, derive_state, explain
from tune_magic.model.trial import FAILED, PAUSED, PENDING, RUNNING, TrialState
from tune_magic.model.versions import Validity


class InvariantError(AssertionError):
    pass


def require(condition: object, what: str) -> None:
    if not condition:
        raise InvariantError(what)


def _config_of(trial):
    return trial.replicate.of if trial.replicate else trial.id


def check(machine: RunStateMachine) -> None:
    live, run, trials = machine.live, machine.run, machine.trials
    require([trial.id for trial in trials] == list(range(len(trials))), "ids count from 0")
    require(len(trials) <= run.total, "no more trials are drawn than planned")
    for state in TrialState:
        require(
            live.by_state[state] == {t.id for t in trials if t.state is state},
            f"the {state} index is right",
        )
    leases = [trial.attempt.lease for trial in trials if trial.attempt.lease is not None]
    require(live.leased == {t.id for t in trials if t.attempt.lease is not None}, "the lease index is right")
    require(len(set(leases)) == len(leases), "no two attempts share a lease")
    require(run.state is derive_state(run, live.counts()), "the run's state follows from its trials")
    # A config's seeds rightly wait for one that the user has paused.
    paused = {_config_of(trial) for trial in trials if trial.state is PAUSED and not trial.is_paused_by_scheduler}
    waiting = (trial for trial in trials if trial.is_paused_by_scheduler and _config_of(trial) not in paused)
    stuck = run.state is RunState.PAUSED and run.hold is None and any(waiting)
    require(not stuck, "no trial waits for a decision that will never come")
    held = retention.DiskUse(saved for trial in trials for saved in trial.stored_checkpoints)
    require(live.disk.total == held.total, "disk use adds up")
    require(live.awaiting == {t.id for t in trials if t.scheduling.waits_at}, "the index of open decisions is right")
    require(
        live.resumable | live.not_resumable | live.hurried | live.outdated <= live.leased,
        "nothing is known of an attempt that is over",
    )
    checked = [] if run.checking is None else [run.checking]
    require([t.id for t in trials if t.updates.backup] == checked, "only the trial being checked has results set aside")
    if run.state is RunState.DONE and run.hold is None and verification.NOTICE not in run.notices:
        standing = [t for t in trials if run.validity(t.version) is not Validity.DROPPED]
        leaders = ranking.possible_winners(ranking.scores_of(standing, live.settings))
        unchecked = any(run.validity(trials[leader.trial].version) is Validity.UNCHECKED for leader in leaders)
        require(not unchecked or run.check_stalled, "a run is not done while an unchecked score may be best")
    queued = {*(index for _, index in live.queue), *live.backing_off, *live.leased}
    for trial in trials:
        name = f"trial {trial.id}"
        require(trial.state is not RUNNING or trial.attempt.lease is not None, f"running {name} has a lease")
        require(trial.attempt.lease is None or trial.state in (PENDING, RUNNING), f"only a live {name} has a lease")
        require(trial.attempt.intent is None or trial.state is RUNNING, f"only a running {name} has an intent")
        require(trial.state is not PENDING or trial.id in queued, f"pending {name} is not forgotten")
        require(trial.state is not FAILED or trial.error, f"failed {name} has an error")
        require(
            trial.state is not PENDING or not trial.scheduling.waits_at, f"{name} does not start before its decision"
        )
        require(not trial.is_paused_by_scheduler or trial.scheduling.waits_at, f"{name} is held only for a decision")
        require(explain(trial, run), f"{name} says why it is {trial.state}")
        require(trial.updates.first_version <= trial.version <= run.version, f"the versions of {name} are in order")
        require(0 <= trial.score_age <= trial.iteration, f"{name} was scored at a step that it has made")
        iterations = [saved.iteration for saved in trial.checkpoints]
        require(iterations == sorted(iterations), f"the checkpoints of {name} are in order")
        require(max(iterations, default=0) <= trial.iteration, f"no checkpoint of {name} is ahead of its rows")

"""`confirm`: once the search has ended, its leaders and its baseline run again on the same fresh seeds.

These replicates are no part of the search. They are not pruned, no searcher hears of them, and no budget counts them.
"""

from tune_magic.engine import trial_creation
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.replicates import members
from tune_magic.engine.replicates.members import replicates_of
from tune_magic.engine.updates import updating
from tune_magic.model import commands as cmd
from tune_magic.model import ranking
from tune_magic.model.errors import TuneError
from tune_magic.model.milestones import TO_THE_END
from tune_magic.model.replicates.records import DEFAULT_SEEDS, DEFAULT_TOP, ConfirmationPlan, Replicate
from tune_magic.model.replicates.verdict import is_current
from tune_magic.model.run import Hold, RunRecord
from tune_magic.model.settings import limits
from tune_magic.model.spaces.space import identity
from tune_magic.model.trial import DONE, FAILED, KILLED, PAUSED, PENDING, PRUNED, RUNNING, Cause, TrialRecord
from tune_magic.model.versions import Validity

_ENDED = (None, Hold.KILLED, Hold.BUDGET)
"""The holds under which a search counts as over."""


def check_possible(run: RunRecord) -> None:
    """Raise if the run cannot be confirmed. A client asks too, so that it starts no runner in vain."""
    settings = run.spec.settings
    if not settings.metric:
        raise TuneError("confirm needs an objective, which tells the leaders. Give --max or --min.")
    if settings.objectives.are_several:
        raise TuneError(
            "confirm compares trials by one objective, and this run has several. Keep one and bound the others with "
            "--require, or give --repeats N, which makes the Pareto front one of means."
        )
    if settings.scheduler == "pbt":
        raise TuneError(
            "confirm cannot repeat a winner of pbt, which is a schedule of values that passed through several trials. "
            "Its lineage has them. To measure luck, run the cell again with --new and another --seed."
        )
    if run.hold not in _ENDED:
        raise TuneError("confirm follows the search, and this run is stopped midway. Resume it, or kill it, first.")


def request(live: LiveRun, command: cmd.Confirm) -> None:
    """Raise the plan's numbers, and queue those of its replicates that were stopped."""
    check_possible(live.run)
    old = live.run.confirmation
    top = max(command.top or 0, old.top if old else 0) or DEFAULT_TOP
    seeds = max(command.seeds or 0, old.seeds if old else 0) or DEFAULT_SEEDS
    if live.run.total + (min(top, live.run.total) + 1) * seeds > limits.TRIALS_PER_RUN:
        raise TuneError(f"A run holds at most {limits.TRIALS_PER_RUN:,} trials. Ask for fewer seeds.")
    if not (_is_searching(live) or trial_creation.is_open(live) or _leaders(live, top)):
        raise TuneError("No trial has a score that can win, so there is nothing to confirm.")
    live.run.confirmation, live.changes.run = ConfirmationPlan(top, seeds, old.leaders if old else []), True
    for trial in (live.trials[index] for index in sorted(live.confirming)):
        if trial.state in (PAUSED, KILLED) and trial.cause is not Cause.TIMEOUT:
            live.requeue(trial, "resumed by confirm")


def call_off(live: LiveRun) -> None:
    if live.run.confirmation:
        live.run.confirmation.is_due = False


def _is_searching(live: LiveRun) -> bool:
    return not all(live.by_state[state] <= live.confirming for state in (PENDING, RUNNING))


def review(live: LiveRun) -> bool:
    """Queue the missing replicates if the search has ended. Returns whether it did. Called at each flush."""
    run, plan = live.run, live.run.confirmation
    if plan is None:
        return False
    for trial in (live.trials[index] for index in live.confirming & live.changes.trials):
        if trial.state is DONE and not (trial.replicate and trial.replicate.confirms):
            live.set_confirming(trial, False)
    if (live.changes.spec or (run.hold is None and _is_searching(live))) and not plan.is_due:
        plan.is_due = live.changes.run = True
    is_over = not (_is_searching(live) or trial_creation.is_open(live) or run.awaits_plugins)
    if not (plan.is_due and is_over and run.hold in _ENDED and run.checking is None):
        return False
    plan.is_due, live.changes.run = False, True
    plan.leaders = list(dict.fromkeys([*plan.leaders, *_leaders(live, plan.top)]))
    leaders = [live.trials[index] for index in plan.leaders if _can_run_again(live, live.trials[index])]
    for leader in leaders:
        _finish(live, leader)
    for number in range(1, plan.seeds + 1):  # Seed by seed, so that the leaders can be compared early.
        for leader in leaders:
            _supply(live, leader, number)
    return True


def _can_run_again(live: LiveRun, trial: TrialRecord) -> bool:
    is_given_up = trial.state is FAILED or (trial.state is not DONE and trial.cause in (Cause.USER, Cause.TIMEOUT))
    counts = live.run.validity(trial.version) is Validity.COUNTS
    return counts and not (is_given_up or updating.lost_object(live, trial))


def _leaders(live: LiveRun, top: int) -> list[int]:
    """The search's best, and the baseline. A config that a sampler has repeated takes one place."""
    able = (trial for trial in live.trials if _can_run_again(live, trial))
    by_config: dict[str, int] = {}
    for score in ranking.ranked(ranking.scores_of(able, live.settings)):
        trial = live.trials[score.trial]
        by_config.setdefault(identity(sorted(trial.visible_params(live.run.spec.space).items())), trial.id)
        if len(by_config) == top:
            break
    best = [*by_config.values()]
    baseline = live.run.baseline
    return [*best, baseline] if best and baseline is not None and _can_run_again(live, live.trials[baseline]) else best


def _finish(live: LiveRun, leader: TrialRecord) -> None:
    """Train a leader that was cut short to its end, as it may win, and its model must then be whole."""
    if leader.state is DONE or leader.scheduling.is_confirming:
        return
    for trial in (leader, *replicates_of(live, leader, confirming=False)):
        if trial.state in (PAUSED, PRUNED, KILLED):
            live.set_confirming(trial, True)
            live.set_waiting(trial, 0)
            trial.scheduling.goal, trial.scheduling.unsaved = TO_THE_END, 0
            live.requeue(trial, "going on to its end, to be confirmed")


def _supply(live: LiveRun, leader: TrialRecord, number: int) -> None:
    for replicate in replicates_of(live, leader, confirming=True)[number - 1 : number]:
        if not is_current(replicate, live.run):
            members.start_over(live, replicate)
        return
    values = updating.values_to_repeat(live, leader)
    live.add_replicate(leader, values, Replicate(leader.id, number, True, live.settings.keep_seeds), is_extra=True)

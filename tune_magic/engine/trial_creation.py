"""Adding trials to a run: at random, from a searcher, or by hand."""

from tune_magic.engine import step_budget
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.updates import repeats, updating
from tune_magic.model.errors import TuneError
from tune_magic.model.settings import limits
from tune_magic.model.settings.quantities import plural
from tune_magic.model.spaces.space import Params, identity
from tune_magic.model.trial import PENDING, RUNNING, UNFINISHED, Origin, TrialRecord
from tune_magic.model.versions import Validity

EXHAUSTED_NOTICE = "exhausted"
USED_UP_NOTICE = "space used up"
BUDGET_NOTICE = "step budget"
_LOOKAHEAD = 1_000


def is_open(live: LiveRun) -> bool:
    return live.run.hold is None and len(live.trials) < live.run.total


def has_room(live: LiveRun) -> bool:
    """Whether to ask the searcher for a trial: only when one could start at once, so that it knows the most."""
    return has_free_slot(live) and can_sample(live) and step_budget.has_room(live)


def has_free_slot(live: LiveRun) -> bool:
    """None is free while old scores are being checked, as the searcher would not know which to learn from."""
    if live.run.checking is not None and live.trials[live.run.checking].state in (PENDING, RUNNING):
        return False
    return len(live.by_state[PENDING]) + len(live.by_state[RUNNING]) + live.slots_kept < slot_count(live)


def slot_count(live: LiveRun) -> int:
    return min(live.max_parallel_trials, live.settings.concurrency or live.max_parallel_trials)


def can_sample(live: LiveRun) -> bool:
    """Whether the run has a sample left that would not repeat a config by chance."""
    return is_open(live) and (live.searcher_may_repeat or not live.sampler.is_used_up())


def review_space(live: LiveRun) -> None:
    """End the search if its space is used up, and reopen it if that no longer holds. Called at each flush."""
    repeats.tell_sampler(live)
    if live.run.exhausted and USED_UP_NOTICE in live.run.notices and not live.sampler.is_used_up():
        reopen(live)
        repeats.tell_sampler(live)
    has_live_trials = live.by_state[PENDING] or live.by_state[RUNNING]
    if is_open(live) and not can_sample(live) and not (has_live_trials and live.sampler.is_in_doubt()):
        text = (
            f"The search ends with {plural(len(live.trials), 'trial')}, as any more would repeat a config. "
            "To run each several times, add a grid, as in seed = tune.grid_search(range(3))."
        )
        _close(live, USED_UP_NOTICE, text)


def review_budget(live: LiveRun) -> None:
    """End the search if its step budget has no room for another trial, and reopen it if pruning has made room."""
    if live.run.exhausted and BUDGET_NOTICE in live.run.notices and step_budget.has_room(live):
        reopen(live)
    if is_open(live) and not (live.by_state[PENDING] or live.by_state[RUNNING] or step_budget.has_room(live)):
        _close(live, BUDGET_NOTICE, _out_of_budget(live))


def _out_of_budget(live: LiveRun) -> str:
    budgets = {"step": live.settings.step_budget, "time": live.settings.time_budget}
    flags = " or ".join(f"--{kind}-budget" for kind, budget in budgets.items() if budget)
    return f"The budget has no room for another trial. To go on with the search, raise {flags}."


def add_random(live: LiveRun) -> None:
    """Add the trials that need no searcher."""
    settings = live.settings
    keep_baseline(live)
    review_space(live)
    while len(live.by_state[PENDING]) < _LOOKAHEAD and can_sample(live) and step_budget.has_room(live):
        is_early = settings.step_budget or (settings.search == "random" and live.sampler.is_in_doubt())
        if is_early and not has_free_slot(live):
            return
        if settings.search == "random" and not settings.step_budget:
            _add_sampled(live, {})
        elif settings.search == "random" or live.sampler.upcoming() < len(live.run.spec.first_samples):
            add_sample(live, {})
        else:
            return
    review_space(live)


def _add_sampled(live: LiveRun, chosen: Params) -> None:
    live.add(trial := TrialRecord(len(live.trials), live.sampler.suggest(chosen)))
    repeats.tell_of(live, trial)


def keep_baseline(live: LiveRun) -> None:
    """Give the defaults a trial: the run's first, and another if an update changes them or drops that one's score."""
    run, defaults = live.run, live.run.spec.space.defaults
    if run.baseline is not None:
        trial = live.trials[run.baseline]
        values = updating.own_values(live, trial, with_constants=True)
        is_dropped = trial.state not in UNFINISHED and run.validity(trial.version) is Validity.DROPPED
        if defaults and not is_dropped and all(identity(values.get(n)) == identity(v) for n, v in defaults.items()):
            return
        run.baseline, live.changes.run = None, True
    if not defaults or run.hold is not None or len(live.trials) >= limits.TRIALS_PER_RUN:
        return
    index = run.baseline = len(live.trials)
    live.changes.run = True
    if not index:
        live.add(TrialRecord(index, live.sampler.suggest()))
        return
    # Like a trial that is added by hand, it belongs to no sample.
    live.add(
        TrialRecord(index, live.sampler.complete(-1 - index, defaults), origin=Origin(token=f"baseline {index}")),
        is_extra=True,
    )


def add_sample(live: LiveRun, chosen: Params) -> None:
    """Add a trial for each point of the grid, or only for the next one where a budget admits them one at a time."""
    if step_budget.admits_singly(live):
        if live.sampler.is_within_sample():
            last = next(trial for trial in reversed(live.trials) if not (trial.origin.token or trial.replicate))
            chosen = {name: last.params[name] for name in chosen if name in last.params}
        _add_sampled(live, chosen)
        return
    sample = live.sampler.upcoming()
    while can_sample(live) and live.sampler.upcoming() == sample:
        _add_sampled(live, chosen)


def add_by_hand(live: LiveRun, values: Params, token: str) -> None:
    if any(trial.origin.token == token for trial in live.trials):
        return  # The client sent its request again, as the reply was lost.
    if live.run.total >= limits.TRIALS_PER_RUN:
        raise TuneError(f"A run holds at most {limits.TRIALS_PER_RUN:,} trials.")
    index = len(live.trials)
    # Negative numbers belong to no sample, so the values that are left to chance repeat no other trial's.
    trial = TrialRecord(
        index, live.sampler.complete(-1 - index, values), reason="added by hand", origin=Origin(token=token)
    )
    live.add(trial, is_extra=True)
    live.log(trial, "notice", trial.reason)
    live.changes.run = True


def reopen(live: LiveRun) -> None:
    live.run.exhausted, live.changes.run = False, True
    live.withdraw_notice(EXHAUSTED_NOTICE)
    live.withdraw_notice(USED_UP_NOTICE)
    live.withdraw_notice(BUDGET_NOTICE)
    live.replan()


def exhaust(live: LiveRun) -> None:
    """End the search, as the searcher has nothing to suggest. It reopens if a paused trial later ends."""
    text = f"The search had nothing more to suggest after {plural(len(live.trials), 'trial')}."
    _close(live, EXHAUSTED_NOTICE, _out_of_budget(live) if live.scheduler.promotes else text)


def _close(live: LiveRun, key: str, text: str) -> None:
    live.needs_review = live.changes.run = True
    live.run.exhausted, live.run.total = True, len(live.trials)
    live.notice(key, text, "info")

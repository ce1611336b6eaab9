"""Warning when all trials give the same results, as their hyperparameters may never have reached the model."""

import re
from typing import Any

from tune_magic.engine.live_run import LiveRun
from tune_magic.model.spaces.families import SEED
from tune_magic.model.trial import DONE, PRUNED, UNFINISHED, TrialRecord

_NOTICE = "ties"
_CLOCK = re.compile(r"time|second|elapsed|duration", re.IGNORECASE)


def check_ties(live: LiveRun) -> None:
    """Give or withdraw the warning. The check waits for the last trial, since the first few may well tie."""
    if len(live.trials) < live.run.total or any(live.by_state[state] for state in UNFINISHED):
        return
    done, metric = [trial for trial in live.having(DONE) if not trial.replicate], live.settings.metric
    costs = {live.settings.objectives.vector(trial.scored) for trial in done}
    is_tie = len(costs) == 1 and None not in costs and not live.by_state[PRUNED]
    names = [name for name in done[0].params if name != SEED] if is_tie else []
    varied = [name for name in names if _differ([t.params.get(name) for t in done])]
    if not varied or "unread" in live.run.spec.space.notices or _another_result_differs(done, varied):
        live.withdraw_notice(_NOTICE)
        return
    live.notice(
        _NOTICE,
        f"All {len(done)} finished trials reported exactly the same {metric}, so {', '.join(varied)} "
        f"{'seems' if len(varied) == 1 else 'seem'} to have no effect, and the best trial is only the first. "
        "Look for a value that is overwritten, or a default or a copy that an earlier cell has already fixed.",
    )


def _differ(values: list[Any]) -> bool:
    return len(set(map(repr, values))) > 1


def _another_result_differs(done: list[TrialRecord], varied: list[str]) -> bool:
    """Whether any metric varies, other than times and the hyperparameters that trials report under their own names."""
    labels = {name.rpartition("/")[2] for name in varied}
    names = {name for trial in done for name in trial.latest if name not in labels and not _CLOCK.search(name)}
    return any(_differ([trial.latest.get(name) for trial in done]) for name in names)

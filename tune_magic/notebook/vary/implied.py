"""What a line with `--vary` may leave out: the experiment's name, and the scheduler."""

import re
from contextlib import suppress
from itertools import count
from typing import Any

from tune_magic.client.declaration.loops.step_loops import StepLoops
from tune_magic.client.declaration.policies import implies_auto
from tune_magic.model.errors import TuneError
from tune_magic.model.spec import AUTO
from tune_magic.notebook.vary import flag
from tune_magic.schedulers.asha import ASHA
from tune_magic.store.layout import Folder, experiment_names, store_path
from tune_magic.store.reader import view_run

_LAST_TO_FIRST_RUNG = 9


def experiment_name(options: dict[str, Any]) -> str:
    """`tune_` and the objective, so that no edit of the cell or of its ranges changes it.

    Another cell with that objective gets `_2`, and so on. Cells are told apart by the names that they vary.
    """
    objective = options.get("metric") or "cell"
    base = "tune_" + re.sub(r"\W+", "_", objective, flags=re.ASCII).strip("_")[:60]
    store, wanted = store_path(options.get("store")), {each.name.casefold() for each in flag.parse(options["vary"])}
    existing = sorted(name for name in experiment_names(store) if re.fullmatch(rf"{base}(_\d+)?", name))
    likeness = {name: _likeness(Folder(store / name), wanted) for name in existing}
    if likeness and (max(likeness.values()) or (options.get("update") and len(existing) == 1)):
        return max(likeness, key=likeness.__getitem__)
    names = (base if number == 1 else f"{base}_{number}" for number in count(1))
    return next(name for name in names if name not in existing)


def _likeness(folder: Folder, wanted: set[str]) -> float:
    with suppress(TuneError, OSError), view_run(folder) as view:
        varied = {name.rpartition("/")[2].casefold() for name in view.record.spec.space.defaults}
        # `dropout@all` may have given `dropout_1` or `dropout1`.
        varied = {name if name in wanted else re.sub(r"_?\d+$", "", name) for name in varied}
        return len(varied & wanted) / len(varied | wanted)
    return 0


def with_scheduler(options: dict[str, Any], loops: StepLoops) -> tuple[dict[str, Any], list[str]]:
    """The options, with ASHA if `--vary` leaves the scheduler open, and the line that says so.

    A searcher that is an object may need every trial to finish, or a scheduler of its own.
    """
    has_objective = "metric" in options
    is_open = "vary" in options and "scheduler" not in options and isinstance(options.get("search", ""), str)
    if implies_auto(options) or options.get("search") == AUTO or not (is_open and has_objective and loops.can_prune):
        return options, []
    # The first of 500 episodes says nothing. --steps plays no part, so that raising it starts no new run.
    grace = max(1, (loops.count or 0) // _LAST_TO_FIRST_RUNG)
    since = f" from step {grace} on" * (grace > 1)
    note = f"Trials that fall behind are stopped early, by ASHA{since}. To let them all finish, add --scheduler fifo."
    return options | {"scheduler": ASHA(grace_period=grace)}, [note]

"""A run's results as pandas frames."""

from typing import Any

import pandas

from tune_magic.core import plain
from tune_magic.core.plain import Opaque
from tune_magic.store.reader import RunView

_OWN = ("trial", "state", "training_iteration")


def _column(name: str, taken: Any, prefix: str) -> str:
    return f"{prefix}/{name}" if name in taken else name


def results(view: RunView) -> pandas.DataFrame:
    trials, space = view.trials(), view.record.spec.space
    metrics = {name: _column(name, _OWN, "metric") for trial in trials for name in trial.latest}
    taken = {*_OWN, *metrics.values()}
    parameters = {p.name: _column(p.name, taken, "config") for p in space.parameters}
    rows = [
        {"trial": trial.id, "state": str(trial.state), "training_iteration": trial.iteration}
        | {
            parameters[name]: plain.replace_leaves(value, _labelled)
            for name, value in trial.visible_draw(space).items()
        }
        | {metrics[name]: value for name, value in trial.latest.items()}
        for trial in trials
    ]
    return pandas.DataFrame(
        rows, columns=["trial", "state", *parameters.values(), "training_iteration", *metrics.values()]
    )


def _labelled(leaf: Any) -> Any:
    return leaf.label if isinstance(leaf, Opaque) else leaf


def history(view: RunView) -> pandas.DataFrame:
    rows = [
        {"trial": row.trial, "training_iteration": row.iteration}
        | {_column(name, ("trial",), "metric"): value for name, value in row.metrics.items()}
        for row in view.history()
    ]
    return pandas.DataFrame(rows, columns=None if rows else ["trial", "training_iteration"])

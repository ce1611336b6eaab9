"""A run's results as pandas frames."""

import csv
import os
import unicodedata
from typing import Any

import pandas

from tune_magic.core import plain
from tune_magic.core import results as fields
from tune_magic.core.plain import Opaque
from tune_magic.store.reader import RunView

_OWN = ("trial", "state", "training_iteration")


def _column(name: str, taken: Any, prefix: str) -> str:
    return f"{prefix}/{name}" if name in taken else name


def results(view: RunView, automatic: bool) -> pandas.DataFrame:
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
    frame = pandas.DataFrame(
        rows, columns=["trial", "state", *parameters.values(), "training_iteration", *metrics.values()]
    )
    return _with(frame, [fields.of_trial(t) if t.iteration else {} for t in trials]) if automatic else frame


def _with(frame: pandas.DataFrame, automatic: list[dict[str, Any]]) -> pandas.DataFrame:
    more = pandas.DataFrame(automatic)
    return frame.join(more[[name for name in more.columns if name not in frame.columns]])


def _labelled(leaf: Any) -> Any:
    return leaf.label if isinstance(leaf, Opaque) else leaf


def history(view: RunView, automatic: bool) -> pandas.DataFrame:
    stored = list(view.history())
    rows = [
        {"trial": row.trial, "training_iteration": row.iteration}
        | {_column(name, ("trial",), "metric"): value for name, value in row.metrics.items()}
        for row in stored
    ]
    frame = pandas.DataFrame(rows, columns=None if rows else ["trial", "training_iteration"])
    return _with(frame, [fields.of_row(r.iteration, r.timing) for r in stored if r.timing]) if automatic else frame


def to_csv(frame: pandas.DataFrame, path: "str | os.PathLike[str] | None") -> str | None:
    """Text is quoted, and gets an apostrophe in front where a spreadsheet would take it for a formula."""

    def harmless(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.encode(errors="replace").decode()
        starts_formula = unicodedata.normalize("NFKC", text).lstrip()[:1] in tuple("=+-@") or text[:1] in ("\t", "\r")
        return f"'{text}" if starts_formula else text

    return frame.map(harmless).rename(columns=harmless).to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC)

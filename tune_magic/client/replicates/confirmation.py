"""What `Experiment.confirm` returns."""

from typing import TYPE_CHECKING, Any

from tune_magic.client.handle import Handle
from tune_magic.client.trial import Trial
from tune_magic.model.replicates.verdict import Leader, Verdict, span
from tune_magic.model.spaces.plain import escape_surrogates
from tune_magic.store.reader import RunView

if TYPE_CHECKING:
    import pandas


class Confirmation:
    """A live view of how a run's leaders did on fresh seeds. Printing it gives a table and the conclusion."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @property
    def tied(self) -> list[Trial]:
        """The leaders that cannot be told apart from the best."""
        with self._handle.view() as view:
            return [Trial(self._handle, index) for index in _verdict(view).tied]

    def results(self) -> "pandas.DataFrame":
        """A row per leader, best first.

        It has the `search` score, the `mean` on the `seeds` that all share with its `low` and `high`, the `gap` to the
        best with `gap_low` and `gap_high`, whether that makes it `told_apart`, and how many replicates `failed`.
        """
        import pandas

        with self._handle.view() as view:
            frame = pandas.DataFrame(rows(view), columns=list(_COLUMNS))
        return frame.astype(_COLUMNS)

    def __repr__(self) -> str:
        with self._handle.view() as view:
            return escape_surrogates(in_words(view))


_COLUMNS = {
    "trial": "int64",
    "baseline": "bool",
    **dict.fromkeys(("search", "mean", "low", "high", "gap", "gap_low", "gap_high"), "float64"),
    "told_apart": "boolean",
    "seeds": "int64",
    "failed": "int64",
}


def _verdict(view: RunView) -> Verdict:
    assert view.verdict
    return view.verdict


def rows(view: RunView) -> list[dict[str, Any]]:
    verdict = _verdict(view)
    return [_row(view, verdict, leader) for leader in (*verdict.compared, *verdict.others)]


def _row(view: RunView, verdict: Verdict, leader: Leader) -> dict[str, Any]:
    metric, gap, margin = view.record.spec.settings.metric or "", leader.gap, leader.gap_margin
    values = [
        leader.trial,
        leader.trial == view.record.baseline,
        view.trials(leader.trial, 1)[0].scored.get(metric),
        leader.mean and leader.mean[metric],
        *(verdict.interval(leader) or (None, None)),
        gap,
        *((None, None) if gap is None or margin is None else (gap - margin, gap + margin)),
        None if gap is None else leader.is_told_apart,
        len(leader.costs or leader.results),
        leader.failed,
    ]
    return dict(zip(_COLUMNS, values, strict=True))


def in_words(view: RunView) -> str:
    metric, best = view.record.spec.settings.metric or "", view.best()

    def shown(value: float | None) -> str:
        return "" if value is None else f"{value:.6g}"

    def between(low: float | None, high: float | None) -> str:
        return "" if low is None or high is None else span(low, high)

    table = [["trial", "in the search", "fresh seeds", f"mean {metric}", "interval", "behind by", "interval"]]
    for row in rows(view):
        table.append(
            [
                f"{row['trial']}{' (yours)' * row['baseline']}",
                shown(row["search"]),
                f"{row['seeds']}" + f", {row['failed']} failed" * bool(row["failed"]),
                shown(row["mean"]),
                between(row["low"], row["high"]),
                shown(row["gap"]),
                between(row["gap_low"], row["gap_high"]),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table] if table[1:] else []
    lead = f"The best is trial {best.id}, with {metric}={best.scored[metric]:.6g}" if best else "No trial is best"
    return "\n".join([*lines, f"{lead}: {_verdict(view).summary()}."])

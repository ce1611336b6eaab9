"""The queries behind a panel. They are answered in SQL, so that their cost does not grow with what is not shown."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tune_magic.model.run import RunState
from tune_magic.model.spaces.families import SEED
from tune_magic.model.trial import PENDING, RUNNING, TrialRecord, TrialState
from tune_magic.model.versions import Validity
from tune_magic.store.reader import SQL_RECORD, RunView

_RANK = f"CASE state {' '.join(f'WHEN {state.value!r} THEN {rank}' for rank, state in enumerate(TrialState))} END"
_OWN = {
    "id": "trial",
    "state": _RANK,
    "iteration": f"ifnull(json_extract({SQL_RECORD}, '$.iteration'), 0)",
    "version": "version",
}
_ATTENTION = "CASE state WHEN 'RUNNING' THEN 0 WHEN 'FAILED' THEN 1 ELSE 2 END"

Operator = Literal["<", "<=", "=", "!=", ">=", ">"]
_Sql = tuple[str, list[Any]]

_SCORED = (
    f"json_patch(json_extract({SQL_RECORD}, '$.latest'), "
    f"iif(json_extract({SQL_RECORD}, '$.best_step[2]'), json_extract({SQL_RECORD}, '$.best_step[1]'), '{{}}'))"
)
"""`TrialRecord.own_scored` in SQL."""
_MEAN = f"ifnull(json_extract({SQL_RECORD}, '$.replication.mean'), {_SCORED})"


@dataclass(frozen=True)
class Comparison:
    column: str
    """`id`, `iteration`, `version`, `config:NAME` or `metric:NAME`."""
    operator: Operator
    value: float | str


@dataclass(frozen=True)
class Filter:
    states: Sequence[str] = ()
    words: Sequence[str] = ()
    comparisons: Sequence[Comparison] = ()


def _as_stored(text: str) -> str:
    return text.replace("NaN", "null").replace("Infinity", "9e999")


def _column(view: RunView, name: str) -> _Sql:
    if name in _OWN:
        return _OWN[name], []
    kind, _, key = name.partition(":")
    place = "$.params" if kind == "config" else "$.latest"
    source = _SCORED if kind != "config" and view.record.spec.settings.by_best_step else f"{SQL_RECORD}, '{place}'"
    source = _MEAN if kind != "config" and view.record.spec.settings.repeats > 1 else source
    # An object is compared by its label.
    value = "iif(type = 'object' AND json_extract(value, '$.\"$\"') = 'object', json_extract(value, '$.of[1]'), value)"
    stored = _as_stored(key).encode(errors="surrogatepass")  # As SQLite reads a surrogate in JSON.
    return f"(SELECT {value} FROM json_each({source}) WHERE key = CAST(? AS TEXT))", [stored]


def _where(view: RunView, wanted: Filter) -> _Sql:
    clauses, values = ["run = ?"], list[Any]([view.record.number])
    if wanted.states:
        states = set(wanted.states)
        if view.state is RunState.INTERRUPTED:  # What is stored as running shows as pending.
            states = states | {RUNNING} if PENDING in states else states - {RUNNING}
        clauses.append(f"state IN ({', '.join('?' * len(states))})")
        values += states
    for word in wanted.words:
        in_config = (
            f"SELECT 1 FROM json_tree({SQL_RECORD}, '$.params') "
            f"WHERE key NOT IN ('$', '{SEED}') AND instr(lower(atom), lower(?))"
        )
        in_reason = f"instr(lower(state || ' ' || ifnull(json_extract({SQL_RECORD}, '$.reason'), '')), lower(?))"
        clauses.append(f"(CAST(trial AS TEXT) = ? OR {in_reason} OR EXISTS ({in_config}))")
        values += [_as_stored(word)] * 3
    for comparison in wanted.comparisons:
        column, bound = _column(view, comparison.column)
        clauses.append(f"{column} {comparison.operator} ?")
        values += [*bound, comparison.value]
        if not isinstance(comparison.value, str) and comparison.operator != "!=":  # SQL ranks text above any number.
            clauses.append(f"typeof({column}) != 'text'")
            values += bound
    return " AND ".join(clauses), values


def count(view: RunView, wanted: Filter) -> int:
    where, values = _where(view, wanted)
    return int(view.tables.query(f"SELECT count(*) FROM trials WHERE {where}", values).fetchone()[0])


def page(view: RunView, wanted: Filter, sort: str | None, descending: bool, offset: int, size: int) -> list[int]:
    """The ids of one page of trials. With no `sort`, running trials come first, and then failed ones."""
    where, values = _where(view, wanted)
    settings = view.record.spec.settings
    if sort == f"metric:{settings.metric}" and not settings.objectives.have_trade_offs:
        by_cost = f"SELECT trial, cost FROM trials WHERE {where} ORDER BY cost, trial"
        costs = dict(view.tables.query(by_cost, values).fetchall())
        ranked = [trial for trial in view.ranking() if trial in costs]
        if descending == (settings.mode == "min"):
            ranked.reverse()
        # Scores that do not count follow, and then the trials that have none.
        ids = list(dict.fromkeys([*ranked, *(trial for trial, cost in costs.items() if cost is not None), *costs]))
        return ids[offset:] if size < 0 else ids[offset : offset + size]
    column, bound = _column(view, sort) if sort else (_ATTENTION, [])
    order = f"{column} {'DESC' if descending else 'ASC'} NULLS LAST, trial"
    found = view.tables.query(
        f"SELECT trial FROM trials WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?", [*values, *bound, size, offset]
    )
    return [trial for (trial,) in found]


def records(view: RunView, ids: Iterable[int]) -> list[TrialRecord]:
    return [trial for index in ids for trial in view.trials(index, 1)]


def one_of_each_kind(view: RunView) -> Iterator[TrialRecord]:
    """A trial for each state, cause and intent that may be resumed. A panel cannot read every trial at each refresh."""
    for (index,) in view.tables.query(
        "SELECT min(trial) FROM trials WHERE run = ? AND state IN ('RUNNING', 'PAUSED', 'KILLED') "
        f"GROUP BY state, json_extract({SQL_RECORD}, '$.cause', '$.attempt.intent.state', '$.attempt.intent.cause')",
        (view.record.number,),
    ).fetchall():
        yield from view.trials(index, 1)


class Standing(NamedTuple):
    trial: int
    state: str
    cost: float | None
    step: int
    counts: bool
    at: float
    """The time of its last report."""


def standings(view: RunView) -> list[Standing]:
    """The standing of every trial that has reported, by id."""
    last = "SELECT time FROM history WHERE run = trials.run AND trial = trials.trial ORDER BY iteration DESC LIMIT 1"
    found = view.tables.query(
        f"SELECT trial, state, cost, step, version, ({last}) FROM trials WHERE run = ? ORDER BY trial",
        (view.record.number,),
    )
    shown = {RUNNING.value: PENDING.value} if view.state is RunState.INTERRUPTED else {}
    counting = view.record.versions_that_are(Validity.COUNTS)
    return [
        Standing(trial, shown.get(state, state), cost, step, version in counting, at)
        for trial, state, cost, step, version, at in found
        if at is not None
    ]


def curve(view: RunView, trial: TrialRecord, metric: str, most: int) -> list[tuple[int, Any]]:
    """The metric's last value in each of `most` intervals. The first iteration is an interval of its own."""
    if metric not in trial.latest:
        return []
    ends = sorted({1 + (trial.iteration - 1) * part // (most - 1) for part in range(most)})
    points = []
    for after, end in zip([0, *ends], ends, strict=False):
        for iteration, metrics in view.tables.query(
            "SELECT iteration, metrics FROM history WHERE run = ? AND trial = ? AND iteration > ? AND iteration <= ? "
            "AND instr(metrics, ?) AND NOT instr(metrics, ?) ORDER BY iteration DESC LIMIT 1",
            (view.record.number, trial.id, after, end, f"{json.dumps(metric)}:", f"{json.dumps(metric)}:null"),
        ):
            points.append((iteration, json.loads(metrics).get(metric)))
    return points

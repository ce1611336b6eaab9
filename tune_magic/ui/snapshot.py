"""From the store to what a panel shows. Every view of an experiment is made here."""

from pathlib import Path
from typing import Any

from tune_magic.client.handle import Handle
from tune_magic.core.errors import TuneError
from tune_magic.core.run import Hold, RunState
from tune_magic.core.spec import Spec
from tune_magic.core.trial import PAUSED, PENDING, REVIVABLE, RUNNING, UNFINISHED, TrialRecord
from tune_magic.link.home import Target
from tune_magic.store.layout import Folder, experiment_names
from tune_magic.store.reader import RunView, view_run
from tune_magic.ui.view import Action, Listing, Snapshot, Summary, TrialRow

PAGE_SIZE = 20
_MOST_METRICS = 12
_WIDEST = 60
_LONGEST_ERROR = 6_000


class ExperimentSource:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def read(self, offset: int) -> Snapshot:
        with self._handle.view() as view:
            return snapshot(view, offset)

    def act(self, action: Action, name: str, run: int, trial: int | None) -> None:
        self._handle.command(action, trials=None if trial is None else [trial])


class StoreSource:
    def __init__(self, store: Path, target: Target | None = None) -> None:
        self._store, self._target = store, target

    def read(self, offset: int) -> Listing:
        summaries = [_summary_of(Folder(self._store / name)) for name in experiment_names(self._store)]
        return {"kind": "listing", "store": str(self._store), "experiments": summaries}

    def act(self, action: Action, name: str, run: int, trial: int | None) -> None:
        if name not in experiment_names(self._store):
            raise TuneError(f"There is no experiment named {name} in {self._store}.")
        ExperimentSource(Handle(Folder(self._store / name), run, self._target)).act(action, name, run, trial)


def _summary_of(folder: Folder) -> Summary:
    try:
        with view_run(folder) as view:
            return summary(view)
    except (TuneError, OSError) as error:
        return {
            "name": folder.name,
            "run": 0,
            "state": "UNREADABLE",
            "reason": str(error),
            "total": 0,
            "counts": {},
            "metric": None,
            "mode": None,
            "best": None,
            "actions": [],
        }


def summary(view: RunView) -> Summary:
    run, best, counts = view.record, view.best(), view.counts()
    actions: list[Action] = []
    if view.state is RunState.RUNNING and run.hold is not Hold.PAUSED:
        actions.append("pause")
    if view.state not in (RunState.RUNNING, RunState.DONE) or run.hold in (Hold.PAUSED, Hold.KILLED) or counts[PAUSED]:
        actions.append("resume")
    if view.state not in (RunState.DONE, RunState.FAILED):
        actions.append("kill")
    settings = run.spec.settings
    return {
        "name": view.tables.folder.name,
        "run": run.number,
        "state": str(view.state),
        "reason": view.reason[:_LONGEST_ERROR],
        "total": run.total,
        "counts": {str(state): count for state, count in counts.items() if count},
        "metric": settings.metric,
        "mode": settings.mode,
        "best": _row(best, run.spec, [settings.metric or ""]) if best else None,
        "actions": actions,
    }


def snapshot(view: RunView, offset: int) -> Snapshot:
    run, head = view.record, summary(view)
    settings = run.spec.settings
    last_page = max(0, sum(head["counts"].values()) - 1) // PAGE_SIZE * PAGE_SIZE
    offset = min(max(0, offset), last_page)
    trials = view.trials(offset, PAGE_SIZE)
    names = [*filter(None, [settings.metric]), *(name for trial in trials for name in trial.latest)]
    metrics = list(dict.fromkeys(names))[:_MOST_METRICS]
    return {
        **head,
        "kind": "experiment",
        "cluster": run.cluster,
        "steps": settings.steps,
        "elapsed": int(run.elapsed),
        "notices": [
            {"level": "info" if level == "info" else "warning", "text": text} for level, text in run.notices.values()
        ],
        "parameters": [parameter.name for parameter in run.spec.space.parameters],
        "metrics": metrics,
        "trials": [_row(trial, run.spec, metrics) for trial in trials],
        "offset": offset,
        "page_size": PAGE_SIZE,
    }


def _row(trial: TrialRecord, spec: Spec, metrics: list[str]) -> TrialRow:
    pausing = trial.intent is not None and trial.intent.state is PAUSED
    allowed: dict[Action, bool] = {
        "pause": trial.state in (PENDING, RUNNING) and not pausing,
        "resume": trial.state in REVIVABLE or pausing,
        "kill": trial.state in UNFINISHED,
    }
    return {
        "id": trial.id,
        "state": str(trial.state),
        "reason": trial.reason,
        "iteration": trial.iteration,
        "config": {name: show(value) for name, value in trial.visible_draw(spec.space).items()},
        "metrics": {name: show(trial.latest[name]) for name in metrics if name in trial.latest},
        "error": trial.error and trial.error[:_LONGEST_ERROR],
        "workers": [f"Workers: {trial.workers}", *trial.workers.causes] if trial.workers else [],
        "actions": [action for action, is_allowed in allowed.items() if is_allowed],
    }


def show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    text = (value if isinstance(value, str) else repr(value)).encode(errors="replace").decode()
    return text if len(text) <= _WIDEST else text[: _WIDEST - 1] + "…"

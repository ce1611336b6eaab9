"""The rows that a library's metrics make, and a finished trial's score."""

import copy
import functools
import re
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tune_magic.model.digests import digest_text
from tune_magic.model.errors import is_typo
from tune_magic.model.spec import Settings
from tune_magic.model.trial import Metrics
from tune_magic.program.loops.plan import FitPlan
from tune_magic.worker.trial.metrics import is_counter, to_row

_OF_VALIDATION = re.compile(r"(?i)(val|eval|test|dev)")
_OF_TRAINING = re.compile(r"(?i)^\w*(train|learn)\w*-")
_KEPT = "The code keeps a fit's best step, so a finished trial's last row has that step's metrics."
_NOT_KEPT = "With --rank last, a trial's score is its last step's, but the code leaves the model of its best step."


@dataclass
class ScoreState:
    """All that a checkpoint stores of the scores, as JSON."""

    of_model: Metrics = field(default_factory=dict)
    """The metrics of the newest model. One that has the objective is not replaced by one that lacks it."""
    evaluated: Metrics = field(default_factory=dict)
    folds: list[Metrics] = field(default_factory=list)
    source: str | None = None
    """The library's name of the metric that has last stood for the objective."""
    is_held_out: bool = False
    """Whether that was measured on other data than its fit trained on. No training metric may then replace it."""
    best: Metrics = field(default_factory=dict)
    by_weights: dict[str, Metrics] = field(default_factory=dict)
    """The rows of the newest fit, by a digest of their steps' weights."""
    is_fold_open: bool = False
    """Whether the last fit was a fold that is not yet among `folds`. The code may still load its best weights."""
    is_out_of_step: bool = False
    """Whether a fold has stopped early. Later steps then cannot be compared with other trials'."""


class FitScores:
    def __init__(self, settings: Settings, plan: FitPlan | None, remark: Callable[[str, str, str], None]) -> None:
        self._settings, self._objective, self._remark = settings, settings.metric, functools.cache(remark)
        self._hides, self._takes_best = (bool(plan and plan[key]) for key in ("hides_objective", "takes_best"))
        self.state = ScoreState()

    def row(self, metrics: Mapping[str, Any], of_training: tuple[str, ...] = ()) -> Metrics:
        """The metrics, with the objective among them if one stands for it. See `FitLoop.of_training`."""
        row, objective, state = to_row(metrics), self._objective, self.state
        if objective is None:
            return row
        evaluated = [name for name in row if not (_OF_TRAINING.search(name) or name.startswith(of_training))]
        others = (name for name in self._settings.objectives.metrics[1:] if name not in row)
        row |= {other: row[name] for other in others for name in evaluated if _is_short_for(other, name)}
        names = [objective] * (objective in row) + [name for name in row if _is_short_for(objective, name)]
        held_out = [name for name in names if name in evaluated]
        if state.is_held_out and state.source != objective:  # Transformers' `loss`, beside its `eval_loss`.
            held_out = [name for name in held_out if name != objective]
        source = next(reversed(held_out if held_out or state.is_held_out else names), None)
        if objective in row and source != objective:
            row[f"{objective}/loop"] = row.pop(objective)
        if source:
            row[objective], state.source, state.is_held_out = row[source], source, bool(held_out)
        return row

    def explain(self) -> None:
        if self.state.source not in (None, self._objective):
            text = f"The objective {self._objective} is taken to be {self.state.source}."
            self._remark("short objective", text, "info")

    def shown(self, row: Metrics) -> Metrics:
        """What to report of a row. Where the code may compute the objective, a training metric may bear its name."""
        objective, row = self._objective, dict(row)
        if objective and self._hides:
            if self.state.source != objective:
                row.pop(objective, None)
            for name in [name for name in row if name == objective or is_typo(objective, name)]:
                if name != objective or not _OF_VALIDATION.match(name):
                    row[f"{name}/loop"] = row.pop(name)
        elif objective in row:
            self.explain()
        return row

    def begin_fit(self) -> None:
        self._close_fold()
        self.state.best, self.state.by_weights = {}, {}

    def note_step(self, row: Metrics, weights: Any) -> None:
        state = self.state
        self._note_model(row)
        if weights is not None:
            state.by_weights[digest_text(repr(weights))] = row
        now, lowest = map(self._settings.objectives.step_order, (row, state.best))
        if now is not None and (lowest is None or now < lowest):
            state.best = row

    def end_fit(self, kept: Metrics) -> None:
        settings = self._settings
        if settings.rank == "best" and not settings.by_best_step and self.state.best:
            self._note_model(self.state.best)
        elif row := kept or (self.state.best if self._takes_best else {}):
            self._keep(row)

    def note_loaded(self, samples: Iterable[Any]) -> None:
        rows = (self.state.by_weights.get(digest_text(repr(sample))) for sample in samples)
        if row := next(filter(None, rows), None):
            self._keep(row)

    def _keep(self, row: Metrics) -> None:
        if self._settings.rank is None:
            self._note_model(row)
            self._remark("kept step", _KEPT, "info")
        elif self._settings.rank == "last":
            self._remark("kept step", _NOT_KEPT, "warning")

    def _note_model(self, row: Metrics) -> None:
        self.state.evaluated = {}
        if self._objective in row or self._objective not in self.state.of_model:
            self.state.of_model = row

    def note_evaluation(self, metrics: Mapping[str, Any]) -> None:
        """Only new names count. What is evaluated later under a name that is taken may be the test set."""
        state = self.state
        source, was_held_out = state.source, state.is_held_out
        row, taken = self.row(metrics), {*state.of_model, *state.evaluated}
        if state.source != source and state.is_held_out and (not was_held_out or source == self._objective):
            taken -= {self._objective}  # It has stood for a training metric so far.
        elif self._objective in taken:
            state.source, state.is_held_out = source, was_held_out
        state.evaluated = state.evaluated | {name: value for name, value in row.items() if name not in taken}

    def note_fold(self) -> None:
        state = self.state
        if row := state.of_model | state.evaluated:
            state.folds.append(row)
        state.of_model, state.evaluated, state.by_weights, state.is_fold_open = {}, {}, {}, False

    def _close_fold(self) -> None:
        if self.state.is_fold_open:
            self.note_fold()

    def final_row(self) -> Metrics:
        """It has the library's value of the objective, for code that turns out not to give its own."""
        self._close_fold()
        state = self.state
        scored = [fold for fold in state.folds if self._objective in fold]
        if not scored and (state.of_model or not state.folds):
            row = state.of_model | state.evaluated
        else:
            row = state.evaluated | _means(scored or state.folds)
        return self.shown(row) | {name: value for name, value in row.items() if name == self._objective}

    def saved(self) -> dict[str, Any]:
        return {name: copy.copy(value) for name, value in vars(self.state).items()}


def _is_short_for(objective: str, name: str) -> bool:
    """`rmse` stands for `validation_0-rmse` and `test-rmse-mean`, and `f1` for `eval_f1`."""
    short = name.removesuffix("-mean").partition("-")[2] or name.partition("eval_")[2]
    return short.casefold() == objective.casefold() and not name.endswith(("-std", "-stdv"))


def _means(folds: list[Metrics]) -> Metrics:
    columns = {name: [fold.get(name) for fold in folds] for name in folds[-1] if not is_counter(name)}
    return {name: statistics.fmean(numbers) for name, values in columns.items() if (numbers := _numbers(values))}


def _numbers(values: list[Any]) -> list[float]:
    return values if all(isinstance(value, int | float) for value in values) else []

"""The objective of a cell that does not report it, which is the last value given to a variable."""

import re
import statistics
from contextlib import suppress
from types import FrameType
from typing import Any

from tune_magic.checkpoints.resuming.frames import Frames, merged
from tune_magic.model.errors import TuneError
from tune_magic.model.trial import Metrics
from tune_magic.program.loops.hooks import VariableHooks
from tune_magic.program.loops.plan import LoopPlan
from tune_magic.worker.trial.metrics import to_row

_RECORD = re.compile(r"best|lowest|highest|(?<![a-z])(min|max|top|peak)(?![a-z])", re.IGNORECASE)


class MetricVariable(VariableHooks):
    def __init__(self, plan: LoopPlan) -> None:
        self._name, self._plan = plan["metric"], plan
        self._total = self._weight = 0.0
        self._next_weight = 1.0
        self._is_saved = False
        self._of_saved: Metrics = {}
        """The row of the last step whose weights the code has kept."""
        self._assigned: dict[str, Any] = {}
        """The value as it is. Making a number of a tensor waits for its device, so that is done once in a step."""
        self._items: list[Any] | None = None
        """A copy of the list whose mean is the value. The code may clear its own before the step ends."""
        self._before_reset: dict[str, Any] = {}
        self._folds: list[float] = []
        self._frames = Frames()
        self.is_fresh = False
        """Whether the code has set the variable during this step."""
        self.is_record = bool(_RECORD.search(self._name or ""))
        """Whether it is named as the best value so far, which is up to date also at a step that leaves it alone."""

    def assigned(self, value: Any, frame: FrameType | None = None) -> Any:
        """With a `frame`, its variables and its callers' are kept for `load()`."""
        assert self._name
        self._assigned[self._name], self.is_fresh = value, True
        if frame and frame not in self._frames.all:
            self._frames = Frames(frame)
        return value

    def collected(self, items: Any, value: Any) -> Any:
        if self._items is None or len(self._items) != len(items):
            self._items = list(items)
        self._items.append(value)
        self.is_fresh = True
        return value

    def begin_terms(self) -> None:
        self._total = self._weight = 0.0

    def weighed(self, factor: Any, power: int) -> Any:
        number = float(to_row({"weight": factor})["weight"])
        self._next_weight *= number**power if number else 0.0
        return factor

    def add_term(self, value: Any) -> None:
        weight, self._next_weight = self._next_weight, 1.0
        self._total += float(to_row({"term": value})["term"]) * weight
        self._weight += weight
        self.is_fresh = True

    def note_save(self) -> None:
        self._is_saved = True

    def keep(self, row: Metrics) -> None:
        """Take the value in a step's row for that of the weights which are kept."""
        self._of_saved = {self._name: row[self._name]} if self._name in row else {}

    @property
    def kept(self) -> Metrics:
        return self._of_saved

    def note_reset(self) -> None:
        self._before_reset = dict(self._assigned)

    def row(self) -> Metrics:
        if self._name and self._items:
            self._assigned = {self._name: sum(map(float, self._items)) / len(self._items)}
        self._assigned, self._before_reset = self._before_reset or self._assigned, {}
        if self._name and self._weight:
            self._assigned = {self._name: self._total / self._weight}
        row = to_row(self._assigned) if self._assigned else {}
        if self._plan["averages_items"]:
            row = {name: statistics.fmean(v) if v and isinstance(v, list) else v for name, v in row.items()}
        if self._is_saved:
            self._of_saved, self._is_saved = row, False
        return row

    def number(self) -> Metrics:
        """The row, or nothing if the variable holds something else, as it may outside the loop."""
        with suppress(TuneError):
            return {name: value for name, value in self.row().items() if isinstance(value, int | float)}
        return {}

    def note_fold(self) -> None:
        self.note_run(len(self._folds))
        self._folds = self._folds[-(self._plan["window"] or 0) :]
        self._of_saved = {}

    @property
    def fold_count(self) -> int:
        return len(self._folds)

    def note_run(self, place: int) -> None:
        """As `note_fold`, for a loop that a resume may end a second time."""
        latest = self.number()
        self._folds[place:] = (self._of_saved or latest).values()

    def final_row(self) -> Metrics:
        """What a finished trial has in place of its last step's value, if anything."""
        if not (self._name and self._folds):
            return self._of_saved
        return {self._name: self._folds[0] if len(set(self._folds)) == 1 else sum(self._folds) / len(self._folds)}

    def last_value(self) -> Metrics:
        """The value of a further objective or requirement in a finished trial's last row."""
        return self.number() if self._plan["reads_at_end"] else self.final_row() or self.number()

    def saved(self) -> dict[str, Any]:
        return {"row": self.number(), "folds": [*self._folds], "saved": self._of_saved}

    def restore(self, saved: dict[str, Any]) -> None:
        self.is_fresh = False
        if self._name in saved.get("row", ()):
            self._assigned, self._folds = dict(saved["row"]), saved["folds"]
            self._items, self._before_reset, self._of_saved, self._weight = None, {}, saved["saved"], 0.0

    def locals(self) -> dict[str, Any]:
        return merged(self._frames.scopes())

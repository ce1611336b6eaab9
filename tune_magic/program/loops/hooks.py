"""What the planned loops call as they run. This class counts their steps, and holds them to a step limit.

A trial's subclass adds the rows and the checkpoints.
"""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tune_magic.model.errors import TuneError
from tune_magic.program.loops import counting
from tune_magic.program.loops.counting import Count, StepOptions, Steps
from tune_magic.program.loops.plan import LoopPlan, PlannedLoop, plan_of

if TYPE_CHECKING:
    from tune_magic.program.loops.fits import FitLoop

Ending = Literal["exhausted", "break", "return", "raise"]
_END = object()
_current: ContextVar["RunningLoop | None"] = ContextVar("current loop", default=None)
_ended: ContextVar[tuple[Ending | None, list[Any]]] = ContextVar("ended loop")
"""How the last loop ended, with its return value until that is taken."""


class AtLimit(BaseException):
    """Ends code that would go on to a step past its limit. Not an `Exception`, so that handlers let it through."""


class RunningLoop:
    """One execution of a planned loop, from its entry to its end."""

    def __init__(self, hooks: "LoopHooks", number: int, frame: FrameType, is_followed: bool) -> None:
        self._hooks, self.number, self.frame = hooks, number, frame
        self.is_followed = is_followed
        """False where it runs as a plain loop: on another thread, in a child process, or beside another task's."""
        self.parent = _current.get()
        self.options = StepOptions()
        self.iterator: Iterator[Any] | None = None
        self.count: Count | None = None
        self.passes = self.passes_at_last_step = 0
        self.has_started = self.is_in_pass = self.is_lengthened = False
        self.has_items = False
        """Whether it is a `for`."""
        self.has_result_of_pass = False
        """Whether the present pass has reported, or has set the metric's variable."""
        self.progress_before_pass = 0
        self.ending: Ending | None = None
        self.result: Any = None
        """What it has returned or raised."""
        self.objects: dict[str, Any] = {}
        """By name, the objects of a library's loop that may be in no variable."""
        self.shown: Mapping[str, Any] = {}
        """Variables that `load()` gives, although the code has not assigned them yet."""

    @property
    def planned(self) -> PlannedLoop:
        return self._hooks.plan["loops"][self.number]

    @property
    def may_lengthen(self) -> bool:
        """Of the `for` loops, only a count can go on past its end."""
        return self.planned["may_lengthen"] and (self.count is not None or not self.has_items)

    def with_outer(self) -> list["RunningLoop"]:
        """The loops around it, outermost first, and then itself."""
        return [*(self.parent.with_outer() if self.parent else ()), self]

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.ending, self.result = "raise", error
        self.ending = self.ending or "break"
        self.iterator = None  # A generator's `finally` runs now, as it would in plain Python.
        try:
            if self.is_followed:
                self._hooks.leave(self)
        finally:
            _current.reset(self._token)
            _ended.set((self.ending, [self.result] if self.ending == "return" else []))
            self.result = None
            del self.frame


class VariableHooks:
    """What the code calls as it sets a metric's variable."""

    def assigned(self, value: Any) -> Any:
        """Called with the metric's variable, each time that it is set."""
        return value

    def collected(self, items: Any, value: Any) -> Any:
        """Called as `value` is about to be appended to the list whose mean is the metric."""
        return value

    def begin_terms(self) -> None:
        """Called before the loop of a `RunningMean`."""

    def weighed(self, factor: Any, power: int) -> Any:
        """Called with each factor of the next term's weight."""
        return factor

    def add_term(self, value: Any) -> None: ...

    def note_reset(self) -> None:
        """Called as the metric's sum is set back to 0."""


class LoopHooks(VariableHooks):
    current: ClassVar["LoopHooks | None"] = None
    """Those that a library's fit calls."""

    def __init__(self, plan: LoopPlan | None = None, limit: int | None = None) -> None:
        """With no `plan`, every loop runs as a plain one."""
        self.plan, self._limit = plan or plan_of(), limit
        self.innermost: RunningLoop | None = None
        self.has_rival = False
        """Whether another task has run a planned loop beside the one that is followed."""
        self.is_in_fit = False
        self.is_cut_short = False
        """Whether the step limit has ended a loop. Those around it then end too."""
        self.progress = 0
        """How many steps there have been in this process. A loop that a resume has skipped counts as one."""
        self._options: list[StepOptions] = []
        self._options_by_loop: dict[int, StepOptions] = {}
        self.follow_this_thread()

    def follow_this_thread(self) -> None:
        self._owner = os.getpid(), threading.get_ident()

    def is_on_own_thread(self) -> bool:
        return self._owner == (os.getpid(), threading.get_ident())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A library may send the user's function to another process, with its globals."""
        return LoopHooks, ()

    # What a subclass overrides.

    @property
    def steps_done(self) -> int:
        return self.progress

    @property
    def limit(self) -> int | None:
        return self._limit

    def start(self, loop: RunningLoop) -> None:
        """Called before the first pass. It may skip passes, or set the loop's ending."""

    def begin_pass(self, loop: RunningLoop) -> None: ...

    def end_pass(self, loop: RunningLoop, is_step: bool) -> None: ...

    def end(self, loop: RunningLoop, is_step: bool) -> None:
        """Called when a loop that has started is left. `is_step` is about a pass that this has cut short."""

    def stop_at_limit(self) -> None:
        """Called as a loop is entered with no steps left. With no passes, it would leave an untrained model."""
        raise AtLimit

    def note_save(self) -> None:
        """Called as the code keeps weights that give the trial its score."""

    def note_record(self) -> None:
        """Called as the code keeps its best model so far."""

    def other(self, number: int) -> VariableHooks:
        """The hooks of one of the plan's `others`."""
        return VariableHooks()

    def other_values(self) -> dict[str, Any]:
        """The present values of the plan's `others`."""
        return {}

    # What a subclass overrides for a library's fit.

    @property
    def steps_left(self) -> int | None:
        return None if self._limit is None else self._limit - self.progress

    @property
    def mutated(self) -> Mapping[str, Any]:
        """The values of the hyperparameters that population based training changes."""
        return {}

    def require_mutable(self, values: Iterable[Any]) -> None:
        """Called with the settings of a fit that can change during training."""

    def enter_fit(self, fit: "FitLoop") -> None:
        """Called before the library's call. It may say how far that had got."""

    def note_replayed(self, fit: "FitLoop") -> None: ...

    def check_replayed(self, fit: "FitLoop") -> None:
        """Called when the library's call has returned."""

    def leave_fit(self, fit: "FitLoop") -> None: ...

    def note_evaluation(self, metrics: Mapping[str, Any]) -> None: ...

    def note_loaded(self, samples: Callable[[Any], Iterable[Any]]) -> None: ...

    # What the rewritten code calls.

    def note_result(self) -> None:
        """Call it at each report."""
        loop = self.innermost
        while loop:
            loop.has_result_of_pass, loop = True, loop.parent

    def steps(self, arguments: tuple[Any, ...], options: StepOptions) -> Steps:
        if not self.is_on_own_thread():
            raise TuneError("tune.steps() works only on the trial's own thread, as a resume must enter the loop there.")
        self._options.append(options)
        return counting.steps_over(arguments)

    def enter(self, number: int) -> RunningLoop:
        is_owner = bool(self.plan["loops"]) and self.is_on_own_thread()
        loop = RunningLoop(self, number, sys._getframe(1), is_owner and _current.get() is self.innermost)
        if loop.is_followed:
            self.innermost = loop
        self.has_rival |= is_owner and not loop.is_followed
        return loop

    def items(self, iterable: Iterable[Any]) -> Iterable[Any]:
        if not (loop := _running()).is_followed:
            return iterable
        loop.count, loop.iterator, loop.has_items = counting.count_of(iterable), iter(iterable), True
        return self._iterate(loop)

    def _iterate(self, loop: RunningLoop) -> Iterator[Any]:
        while self._may_go_on(loop):
            assert loop.iterator is not None
            item = next(loop.iterator, _END)
            if item is _END and loop.count and self._lengthens(loop, loop.count.length or 0):
                loop.iterator = map(loop.count.item, itertools.count(loop.passes))
                item = next(loop.iterator)
            if item is _END or (loop.is_lengthened and not self._lengthens(loop, loop.count and loop.count.length)):
                return
            self._begin_pass(loop)
            yield item

    def may_go_on(self) -> bool:
        return not (loop := _running()).is_followed or self._may_go_on(loop)

    def goes_on(self, test: Any) -> bool:
        if not (loop := _running()).is_followed:
            return bool(test)
        if goes_on := bool(test) or self._lengthens(loop, loop.passes_at_last_step):
            self._begin_pass(loop)
        return goes_on

    def note_exhausted(self) -> None:
        loop = _running()
        loop.ending = loop.ending or "exhausted"

    def returning(self, value: Any) -> Any:
        for loop in _running().with_outer():
            if loop.frame is _running().frame:
                loop.ending, loop.result = "return", value
        return value

    def has_returned(self) -> bool:
        return _ended.get()[0] == "return"

    def returned_value(self) -> Any:
        return _ended.get()[1].pop()

    def was_exhausted(self) -> bool:
        return _ended.get()[0] == "exhausted"

    def leave(self, loop: RunningLoop) -> None:
        try:
            if loop.has_started:
                self.progress += (is_step := loop.is_in_pass and self._is_step(loop))
                self.end(loop, is_step)
        finally:
            self.innermost = loop.parent

    def _may_go_on(self, loop: RunningLoop) -> bool:
        if loop.is_in_pass:
            loop.is_in_pass, loop.ending, loop.result = False, None, None  # A `finally` may have undone a `return`.
            if is_step := self._is_step(loop):
                loop.passes_at_last_step = loop.passes
                self.progress += 1
            self.end_pass(loop, is_step)
        elif not loop.has_started:
            if self.progress and (self.is_cut_short or self._is_at_limit()):
                self.stop_at_limit()
            if loop.planned["role"] == "explicit" and self._options:
                self._options_by_loop[loop.number] = self._options.pop(0)
            loop.options = self._options_by_loop.get(loop.number, loop.options)
            self.start(loop)
            loop.has_started = True
            if loop.ending == "raise":
                raise loop.result
        if loop.ending or self.is_cut_short:
            return False
        is_counted_out = loop.count and loop.count.length is not None and loop.passes >= loop.count.length
        if self._is_at_limit():
            self.is_cut_short = not is_counted_out or loop.may_lengthen
        loop.has_result_of_pass, loop.progress_before_pass = False, self.progress
        return not self.is_cut_short

    def _is_at_limit(self) -> bool:
        return self.limit is not None and self.steps_done >= self.limit

    def _begin_pass(self, loop: RunningLoop) -> None:
        loop.is_in_pass = True
        loop.passes += 1
        self.begin_pass(loop)

    def _is_step(self, loop: RunningLoop) -> bool:
        """A pass that has had steps inside it is none itself."""
        role = loop.planned["role"]
        is_step = loop.has_result_of_pass if role in ("reporting", "fit") else role != "outer"
        return is_step and self.progress == loop.progress_before_pass

    def _lengthens(self, loop: RunningLoop, patience: int | None) -> bool:
        """Whether to go on past the loop's own end. It stops after `patience` passes in a row that make no step."""
        loop.is_lengthened = loop.may_lengthen and self.limit is not None
        return loop.is_lengthened and loop.passes - loop.passes_at_last_step < (patience or 0)


def _running() -> RunningLoop:
    loop = _current.get()
    assert loop
    return loop

"""The variables that stand for a run's further objectives and requirements, in a cell that does not report them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tune_magic.client.declaration.loops import fit_calls, metric_variable, scoring
from tune_magic.client.declaration.loops.fit_calls import FitCall
from tune_magic.client.declaration.loops.metric_variable import Assignments, NoSuchVariable
from tune_magic.client.declaration.loops.step_loops import StepLoops
from tune_magic.client.declaration.loops.trace import Trace
from tune_magic.model.errors import DeclarationError


def of_steps(names: list[str], trace: Trace) -> str:
    """The metric that tells what a step is: the first that a loop sets, as a model's size is set only once."""
    for name in names:
        with suppress(DeclarationError):
            if metric_variable.find(name, trace).loops:
                return name
    return names[0]


def add(
    found: StepLoops, names: list[str], fits: list[FitCall], may_be_reported: Callable[[str], bool], trace: Trace
) -> None:
    for name in names:
        if variable := _variable(name, fits, may_be_reported(name), trace):
            _add(found, name, variable, trace)


def _variable(name: str, fits: list[FitCall], may_be_reported: bool, trace: Trace) -> Assignments | None:
    try:
        return fit_calls.variable_or_metric(name, fits, trace)[0] if fits else metric_variable.find(name, trace)
    except NoSuchVariable as missing:
        if may_be_reported:
            return None
        advice = missing.hint or " Put its value in a variable of that name."
        raise DeclarationError(f"The run needs {name}, but the cell neither reports it nor sets it.{advice}") from None
    except DeclarationError:
        if may_be_reported:
            return None
        raise


def _add(found: StepLoops, name: str, variable: Assignments, trace: Trace) -> None:
    loops = [loop for loop in metric_variable.without_outer(found.steps) if loop.start < trace.called_until]
    in_steps = [loop for loop in loops if any(loop in use.around.loops for use in variable.uses)]
    own = StepLoops(steps=in_steps, can_prune=bool(in_steps))
    own.plan["metric"] = name
    end = max((each.end for loop in in_steps for each in (*loop.around.loops, loop)), default=0)
    later = [use for use in variable.uses if use.index >= end]
    is_averaged = any(loop["averaged"] for loop in found.plan["loops"])
    if in_steps:
        own.plan["reads_at_end"] = bool(later) and metric_variable.is_finished_later(later, trace)
    else:
        own.plan["reads_at_end"] = not (is_averaged and variable.uses[-1].around.loops)
    own.plan["window"] = found.plan["window"]
    scoring.add_assignments(own, replace(variable, loops=in_steps), trace)
    found.plan.setdefault("others", []).append(own.plan)
    found.explanation = f"{found.explanation} {name} is read from its variable.{own.explanation}".lstrip()

"""What a trial's code calls."""

from collections.abc import Iterable, Mapping
from typing import Any

from tune_magic.checkpoints.directory import Checkpoint
from tune_magic.engine.events import StopAsked
from tune_magic.model.errors import TuneError
from tune_magic.model.search_stop import StopRequest, WindDown
from tune_magic.program.loops.counting import options_of, steps_over
from tune_magic.program.trial_context import StandIn, TrialContext
from tune_magic.registry.trials import directory_checkpoints
from tune_magic.worker.trial.metrics import to_row
from tune_magic.worker.trial.session import Session


def current_session(call: str) -> Session:
    if StandIn.current:
        raise TuneError(f"tune.{call} needs a trial's own process, so this cell cannot run with --here.")
    if Session.current is None:
        raise TuneError(
            f"tune.{call} works only inside a trial: in a cell that starts with %%tune, "
            "or in a function given to tune.run."
        )
    return Session.current


def is_foreign_checkpoint(value: Any) -> bool:
    """Whether this is another library's checkpoint that names a folder, and so would be useless as a pickle."""
    return isinstance(value, tuple(directory_checkpoints.imported().values()))


def report(metrics_dict: Mapping[str, Any] | None = None, checkpoint: Any = None, **metrics: Any) -> None:
    """Record one iteration's metrics. In a step loop, a step's reports merge into one row.

    `checkpoint` is any picklable object, or a `tune.Checkpoint`. It is stored by the time that this returns.
    """
    row = to_row(metrics) if metrics_dict is None else to_row(metrics_dict) | to_row(metrics)
    if StandIn.current:
        StandIn.current.report(row)
        return
    session = current_session("report")
    if checkpoint is not None and is_foreign_checkpoint(checkpoint):
        with checkpoint.as_directory() as folder:
            session.report(row, Checkpoint(folder))
    else:
        session.report(row, checkpoint)


stop_requests: list[StopRequest] = []
"""The requests that were made outside a trial. A plug-in's process sends them with its reply."""


def stop_search(reason: str, wind_down: WindDown = WindDown.FINISH) -> None:
    """Ask for the whole search to stop, from a trial or from a plug-in. It is for integrations, and is not public.

    `reason` completes the sentence "The search stopped, as …". The call returns, and a trial goes on to its end.
    """
    if Session.current:
        Session.current.send(StopAsked, StopRequest(reason, wind_down))
    else:
        stop_requests.append(StopRequest(reason, wind_down))


def get_checkpoint() -> Any:
    """The checkpoint that this attempt should go on from, or None."""
    return None if StandIn.current else current_session("get_checkpoint").get_checkpoint()


def steps(
    n: Any = None,
    *bounds: int,
    keep: Iterable[str] | None = None,
    ignore: Iterable[str] = (),
    combine: str | Mapping[str, str] | None = None,
) -> Iterable[Any]:
    """Make a `for` loop's passes the trial's steps: its variables are saved between them, and restored on resume.

    It takes what `range` takes, or something to go through. With neither, it counts from 0 to `--steps`.
    `keep` narrows what is saved to the named variables, and those that share objects with them.
    `ignore` names variables or attributes that no result depends on, which a resume leaves as the set-up made them.
    `combine` is what a step's row has of a metric that it reports several times: `mean`, `last`, `min`, `max` or `sum`.
    """
    arguments = n, *bounds
    if StandIn.current:
        return steps_over(arguments)
    loops = current_session("steps").loops
    if not any(loop["role"] == "explicit" for loop in loops.plan["loops"]):
        raise TuneError(
            "tune.steps() works as `for i in tune.steps():` in a %%tune cell or a function given to tune.run, or in "
            "a function of yours that those call. It needs that function's source, and a Trainable has step() instead."
        )
    return loops.steps(arguments, options_of(keep, ignore, combine))


def get_context() -> TrialContext:
    """Which trial this is."""
    if StandIn.current:
        return StandIn.current.context
    session = current_session("get_context")
    return TrialContext(session.assignment.trial, session.assignment.attempt, session.config, session.home)

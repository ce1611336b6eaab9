"""An Optuna objective as a trainable, and what its study is made of."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna
from optuna.trial import TrialState as OptunaState

from tune_magic.checkpoints import contents
from tune_magic.checkpoints.snapshots import PackedState
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome
from tune_magic.integrations.optuna import conversion, internals
from tune_magic.integrations.optuna.define_by_run import live_study
from tune_magic.integrations.optuna.define_by_run.remote import StudyLink, remote_trial
from tune_magic.model.digests import digest_text
from tune_magic.model.errors import TuneError
from tune_magic.model.objectives import Objectives
from tune_magic.model.settings.quantities import plural
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.space import Params, identity
from tune_magic.model.trial import CAUGHT, Metrics
from tune_magic.worker.trial.api import current_session
from tune_magic.worker.trial.session import Session, TrialEnded

_UNREQUIRED = (
    f"Trials break constraints that were not seen when the run was declared, and may still be best. To rule them out, "
    f"give require='{conversion.VIOLATION}<=0'."
)


@dataclass
class StudySetup:
    """The run's searcher, as it is stored with the code."""

    name: str
    sampler: Any
    """None for Optuna's default, with the run's seed."""
    pruner: Any
    callbacks: list[Callable[..., Any]]
    user_attrs: dict[str, Any]
    system_attrs: Sequence[tuple[str, Any]] = ()
    enqueued: Sequence[tuple[Params, Params]] = ()
    """The values and the user attributes of the study's enqueued trials, if any has attributes."""
    places: Sequence[tuple[str, str]] = ()
    """The modules that hold the study, each with its name there."""

    def described(self) -> dict[str, str]:
        """A digest of the settings that the sampler's description misses, so that a change of them is an edit."""
        listed = {
            name: each for name, each in internals.listed_values(self.sampler).items() if not plain.is_plain(each)
        }
        given = [conversion.stored_attributes(self.user_attrs), [*self.enqueued], listed]
        return {"given": digest_text(identity(given))[:12]} if any(given) else {}


@dataclass(eq=False, repr=False)
class OptunaObjective:
    function: Callable[..., Any]
    study_name: str
    may_prune: bool
    catch: tuple[type, ...] = ()
    places: Sequence[tuple[str, str]] = ()
    """As in `StudySetup`."""

    def __tune_arguments__(self) -> dict[str, Any] | None:
        """What a refit may replace; see `program/varied/replaced.py`."""
        return self.function.keywords if isinstance(self.function, functools.partial) else None

    def __call__(self, config: Any) -> None:
        session = current_session("optimize")
        objectives = session.orders.settings.objectives
        link = StudyLink.current = StudyLink(session)
        modes = [objective.mode for objective in objectives.each]
        link.user_attributes |= link.ask("begin")
        trial = remote_trial(
            self.study_name, session.assignment.trial, modes, self.may_prune, dict(link.user_attributes)
        )
        live_study.connect(trial.study, self.places)
        try:
            values = _checked(self.function(trial), len(modes))
        except optuna.TrialPruned as pruned:
            _finish(link, OptunaState.PRUNED, None)
            step = session.row.get(conversion.STEP)
            reason = "pruned by its objective" if step is None else f"pruned at step {step}"
            session.end(Outcome.PRUNED, f"{reason}: {pruned!s:.200}" if str(pruned) else reason)
        except TrialEnded:  # A limit or a scheduler of ours has ended it, and the study hears of that from the runner.
            _finish(link, OptunaState.RUNNING, None)
            raise
        except Exception as error:
            if isinstance(error, self.catch):
                link.tell("set_system_attr", CAUGHT, True)
            _finish(link, OptunaState.FAIL, None)
            raise
        else:
            _finish(link, OptunaState.COMPLETE, values)


def _checked(returned: Any, count: int) -> list[float]:
    """The objective's values. What Optuna would fail the trial for raises."""
    items = returned if isinstance(returned, Sequence) and not isinstance(returned, str) else [returned]
    try:
        values = [float(item) for item in items]
    except (TypeError, ValueError):
        values = []
    if len(values) != count or any(map(math.isnan, values)):
        hint = " For several objectives, give directions=[…]." if len(values) > count == 1 else ""
        wanted = "a number" if count == 1 else plural(count, "number")
        raise TuneError(f"The objective must return {wanted}, but it returned {plain.label(returned)}.{hint}")
    return values


def _finish(link: StudyLink, state: OptunaState, values: list[float] | None) -> None:
    """Tell the study how the trial has ended, and record the trial's values and user attributes."""
    session, objectives = link.session, link.session.orders.settings.objectives
    names, attributes = [each.metric for each in objectives.each], conversion.stored_attributes(link.user_attributes)
    row = dict(zip(names, values or (), strict=False)) | conversion.attribute_metrics(attributes, names)
    link.tell("set_user_attrs", attributes)  # The objective may have added to a list since it was set.
    own = [rule for rule in objectives.requirements if rule.metric != conversion.VIOLATION]
    for rule in own if values else ():
        link.tell("set_system_attr", f"constraints:{rule}", Objectives((), (rule,)).violation(row))
    violation = link.ask("finish", state, values)
    if values is None:
        _add_to_last_row(session, row)
        return
    if len(own) < len(objectives.requirements):
        row[conversion.VIOLATION] = violation
    elif violation and not own:
        row[conversion.VIOLATION] = violation
        session.send_notice("constraints", _UNREQUIRED)
    assert session.function
    session.function.report_returned(row)
    if not plain.is_plain(link.user_attributes):
        _save_objects(session, link.user_attributes)


def _add_to_last_row(session: Session, metrics: Metrics) -> None:
    if metrics and session.iteration:
        session.send(ev.Reported, session.iteration, session.row | metrics, False, None, session.seconds)
    elif metrics:
        session.orders.milestone = None
        session.record(metrics)


def _save_objects(session: Session, attributes: dict[str, Any]) -> None:
    """Store the user attributes for `load()`, as they hold objects, such as a model."""
    try:
        state = replace(PackedState("object", contents.pack_object(attributes, session.namespace)), resumable=False)
    except Exception as error:
        session.send_notice("user attributes", f"load() will not have the trials' user attributes. {error}")
    else:
        session.checkpoints.store(session.checkpoints.take(state, session.iteration, session.row))

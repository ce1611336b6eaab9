"""Running one attempt from its assignment to its outcome."""

import numbers
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from tune_magic.checkpoints.errors import CannotResume
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome
from tune_magic.model.settings.resources import DEFAULT_REQUEST, to_request
from tune_magic.program import generators, import_watch, tracebacks
from tune_magic.program.cell import PARAMS_VARIABLE
from tune_magic.program.loops.hooks import LoopHooks
from tune_magic.program.varied import places
from tune_magic.registry.fits import FITS
from tune_magic.registry.trials import adapters
from tune_magic.store import files
from tune_magic.worker.notebook_output import notebook_output
from tune_magic.worker.protocol import RunContext
from tune_magic.worker.run_environment import RunEnvironment
from tune_magic.worker.storage_client import StoreFull
from tune_magic.worker.trial import metrics
from tune_magic.worker.trial.bundles import BundleAllocator
from tune_magic.worker.trial.cell_run import run_cell
from tune_magic.worker.trial.config import SampledValues, Values
from tune_magic.worker.trial.family_values import values_of_families
from tune_magic.worker.trial.loops.trial_fits import TrialFits
from tune_magic.worker.trial.seeds import training
from tune_magic.worker.trial.session import Session, TrialEnded
from tune_magic.worker.trial.stop_function import StopFunction
from tune_magic.worker.trial.trainable import SizedFunction, run_class
from tune_magic.worker.trial.unset import drop_unset

_NEARLY_FULL = 64 << 20


@dataclass(frozen=True)
class RunningAttempt:
    """The attempt that this process runs, for the integrations that its code calls."""

    current: ClassVar["RunningAttempt | None"] = None

    session: Session
    context: RunContext
    scratch: Path


def run_attempt(session: Session, environment: RunEnvironment, scratch: Path, node: str) -> ev.AttemptEvent:
    """Returns the event that ends the attempt."""
    assignment, storage = session.assignment, environment.storage
    who = assignment.trial, assignment.lease
    storage.forget_parts()
    if (saved := assignment.checkpoint) and assignment.request:
        try:
            session.restored, session.restored_meta = storage.open_checkpoint(saved, scratch)
        except files.Damaged as damage:
            return ev.Ended(*who, Outcome.BAD_CHECKPOINT, str(damage))
    if not environment.has_cwd and storage.direct:
        session.send_notice(
            "cwd", f"The working folder {environment.context.cwd} is gone, so trials run in a temporary one."
        )
    try:
        with environment.entered() as session.namespace:
            Session.current, BundleAllocator.current = session, BundleAllocator(session, environment)
            RunningAttempt.current = RunningAttempt(session, environment.context, scratch)
            try:
                with notebook_output(environment, assignment, session.home):
                    return _run(session, environment, scratch)
            finally:
                session.checkpoints.store_held()
                RunningAttempt.current = None
                for release in reversed(session.at_exit):
                    release()
                Session.current = BundleAllocator.current = LoopHooks.current = None
    except StoreFull:
        return ev.Ended(*who, Outcome.DISK_FULL, "a checkpoint did not fit")
    except BaseException as error:
        if session.ending and isinstance(error, TrialEnded):
            return ev.Ended(*who, *session.ending)
        if saved and (refusal := _cannot_resume_behind(error)):
            return ev.Ended(*who, Outcome.CANNOT_RESUME, str(refusal))
        if isinstance(error, SystemExit) and not error.code:
            session.settle_early_reports()
            return ev.Ended(*who, Outcome.FINISHED)
        if (
            files.is_disk_full(error)
            and storage.direct
            and shutil.disk_usage(environment.context.staging).free < _NEARLY_FULL
        ):
            return ev.Ended(*who, Outcome.DISK_FULL, "a trial could not write")
        remote = None if environment.is_embedded else node
        reason, text = tracebacks.describe(error, environment.places(), remote)
        return ev.Ended(*who, Outcome.RAISED, reason, tracebacks.as_typed(text, environment.program.manifest["cell"]))


def _cannot_resume_behind(error: BaseException) -> CannotResume | None:
    """The `CannotResume` that led to `error`, if any. A library or a clean-up may have raised another on its way."""
    chain = [error]
    for link in chain:
        if isinstance(link, CannotResume):
            return link
        causes = (link.__cause__, link.__context__, *(link.exceptions if isinstance(link, BaseExceptionGroup) else ()))
        chain += [cause for cause in causes if cause is not None and all(cause is not known for known in chain)]
    return None


def _run(session: Session, environment: RunEnvironment, scratch: Path) -> ev.AttemptEvent:
    assignment, spec, namespace = session.assignment, environment.context.spec, session.namespace

    def seed_for(purpose: str) -> int:
        return spec.settings.seed_for(session.seeded_as, purpose)

    import_watch.install()  # Again, to get ahead of the finder of the run's stored modules.
    training.prepare(session)
    adapt_libraries()
    # One seed for every trial: what a local module samples as it loads, such as a split, the notebook sampled once.
    generators.seed(spec.settings.seed_for_modules)
    plan = environment.program.manifest["loops"]
    loops = session.loops = LoopHooks.current = TrialFits(session, plan, environment.context.version)
    entry = environment.program.load(namespace, loops)
    values = Values(spec.space, assignment.params, entry["objects"], seed_for, session.seeded_as)
    session.config = values.fill(spec.space.template)
    if values.computed:
        drop_unset(session.config)
        session.send(ev.Configured, values.computed, [])
    session.stop_function, trainable = StopFunction(entry["stop"], assignment.trial, namespace), entry["trainable"]
    if assignment.request is None:
        asked = trainable.default_resource_request(session.config)
        return ev.ResourcesRequested(
            assignment.trial, assignment.lease, DEFAULT_REQUEST if asked is None else to_request(asked)
        )

    if isinstance(trainable, type) and issubclass(trainable, SizedFunction):
        trainable = trainable.function
    training.seed(session, [*namespace.values(), trainable, session.config])
    # A replicate has changed the seeds in the notebook's data, so it neither takes nor leaves their digests.
    digests = dict.fromkeys(environment.known_digests) if assignment.replicate else environment.known_digests
    if cell := environment.program.cell:
        conditional = {parameter.name for parameter in spec.space.parameters if parameter.conditional}
        namespace.setdefault("tune", sys.modules["tune_magic"])
        families = values_of_families(spec.space, assignment.params, entry["objects"], partial(_note_draw, session))
        places.apply(environment.program.varied, session.config, namespace)
        for name in places.variables_of(environment.program.varied):  # They are no longer the notebook's own.
            digests.pop(name, None)
        namespace[PARAMS_VARIABLE] = SampledValues(
            session.config | families, conditional, lambda name: session.send(ev.Configured, {}, [name])
        )
        outcome = run_cell(session, cell, loops, digests)
    elif isinstance(trainable, type):
        outcome = run_class(session, trainable, scratch)
    elif loops.plan["loops"]:
        namespace[PARAMS_VARIABLE] = dict(session.config)
        outcome = loops.run(lambda: _report_returned(session, trainable(session.config)))
    else:
        session.end_if_at_limit()
        _report_returned(session, trainable(session.config))
        outcome = Outcome.FINISHED
    return ev.Ended(assignment.trial, assignment.lease, *(session.ending or (outcome, "")))


def _note_draw(session: Session, name: str, stored: Any, value: Any) -> None:
    session.config[name] = value
    session.send(ev.Configured, {name: stored}, [name])


def adapt_libraries() -> None:
    """Have each library that is or will be imported made fit for a trial."""
    for module in adapters.libraries:
        import_watch.after_import(module, partial(_adapt, module))
    for module, support in FITS.items():
        import_watch.after_import(module, partial(support.install, module))


def _adapt(module: str) -> None:
    adapters[module]()


def _report_returned(session: Session, returned: Any) -> None:
    """Report what a function returned: a mapping of metrics, or a number, which counts as the objective."""
    if not session.ending:
        session.settle_early_reports()
    metric = session.orders.settings.metric
    if metric and isinstance(returned, numbers.Real) and metric not in session.row:
        returned = {metric: returned}
    if isinstance(returned, Mapping) and not session.ending:
        row = metrics.to_row(returned)
        if metric and session.loops.plan["fits"] and isinstance(row.get(metric), list):  # A library's history.
            row[f"{metric}/returned"] = row.pop(metric)
        session.function.report_returned(row) if session.function else session.report(row, None)

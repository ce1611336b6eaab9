"""The seed with which a trial trains, and how a replicate's gets past the seeds that the code fixes."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from tune_magic.program import generators, import_watch
from tune_magic.program.reseeding import mixing, notebook_objects
from tune_magic.registry.generators import RESEEDING
from tune_magic.worker.trial.session import Session


def prepare(session: Session) -> None:
    """Call it before the notebook's code is loaded, as that may hold a library's seeding functions by name."""
    if (replicate := session.assignment.replicate) and not replicate.keeps_seeds:
        mixing.install()
        for module in RESEEDING.libraries:
            import_watch.after_import(module, partial(_install, module))


def _install(module: str) -> None:
    RESEEDING[module]()


def seed(session: Session, given: Iterable[Any]) -> None:
    """Seed the generators. `given` are the objects that the notebook gives the trial."""
    settings, replicate = session.orders.settings, session.assignment.replicate
    value = replicate.seed(settings) if replicate else settings.seed_for(session.seeded_as)
    if replicate and not replicate.keeps_seeds:
        mixing.begin(value)
        notebook_objects.reseed(given, value)
        session.at_exit.append(partial(_say_what_changed, session))
    generators.seed(value)


def _say_what_changed(session: Session) -> None:
    if text := mixing.remark():
        session.send_notice("mixed seeds", text, "info")

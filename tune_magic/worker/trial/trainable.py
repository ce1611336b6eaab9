"""Trainables that are classes, and the loop that drives them."""

import os
import sys
from pathlib import Path
from typing import Any, ClassVar

from tune_magic.checkpoints import contents
from tune_magic.checkpoints.directory import PackedDirectory
from tune_magic.checkpoints.snapshots import PackedState
from tune_magic.engine.events import Outcome
from tune_magic.program import generators
from tune_magic.serialization.archive import Archive
from tune_magic.store import files
from tune_magic.store.trials import trees
from tune_magic.worker.trial import metrics
from tune_magic.worker.trial.session import Session
from tune_magic.worker.trial.step_reports import StepReports

PARTS = "__tune_parts__"
"""The attribute in which a wrapping trainable lists the user's objects by name, so that each is compared on its own."""
EXTRAS = ".tune_magic"
"""An archive in the checkpoint's folder, with the random generators and what `save_checkpoint` returned."""


class Trainable:
    """Training as a class. Only `step` is required; add the two checkpoint methods to make it resumable.

    >>> class Counter(Trainable):
    ...     def setup(self, config):
    ...         self.total = 0
    ...     def step(self):
    ...         self.total += self.config["by"]
    ...         return {"total": self.total}
    """

    config: dict[Any, Any]
    iteration: int = 0
    """How many steps it has completed, across resumes."""

    def __init__(self, config: dict[Any, Any] | None = None) -> None:
        self.config = {} if config is None else config
        self.setup(self.config)

    @classmethod
    def default_resource_request(cls, config: dict[Any, Any]) -> Any:
        """What a trial with this config needs: a dictionary or a `PlacementGroupFactory`."""
        return None

    def setup(self, config: dict[Any, Any]) -> None:
        """Build the model. It runs on every attempt, before `load_checkpoint`."""

    def step(self) -> dict[str, Any] | None:
        """Train for one iteration and return its metrics.

        A true `done` among them ends the trial, and a true `should_checkpoint` has this step saved.
        """
        raise NotImplementedError

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        """Write files to the folder. Or return an object, which `load_checkpoint` then gets in its place."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Read back what `save_checkpoint` saved."""

    def cleanup(self) -> None:
        """Release what `setup` took. It does not run when the trial is killed."""


class SizedFunction(Trainable):
    """A function whose resources depend on its config, wrapped in a class, as only classes are asked for resources."""

    function: ClassVar[Any]

    def step(self) -> None:
        raise AssertionError("The function is called in place of these methods, and reports its own checkpoints.")

    save_checkpoint = load_checkpoint = step  # type: ignore[assignment]


def overrides(cls: type[Trainable], method: str) -> bool:
    return next(base for base in cls.__mro__ if method in vars(base)) is not Trainable


def run_class(session: Session, cls: type[Trainable], scratch: Path) -> Outcome:
    steps = session.reports = StepReports(session)
    instance = cls(session.config)

    def pack(for_resume: bool) -> PackedState:
        folder = scratch / "saving"
        files.remove(folder)
        folder.mkdir(parents=True)
        returned = instance.save_checkpoint(str(folder))
        is_path = isinstance(returned, str | os.PathLike)
        extras = {"generators": generators.capture() if for_resume else None, "returned": None if is_path else returned}
        with (folder / EXTRAS).open("wb") as file:
            file.writelines(contents.pack_object(extras, session.namespace, share_from=sys.maxsize).file.chunks)
        return PackedState("directory", PackedDirectory.of(trees.scan(folder, session.began_at)), for_resume)

    if overrides(cls, "save_checkpoint"):
        steps.pack = pack
        session.note_resumable()
    try:
        if restored := session.claim("directory"):
            _restore(instance, restored, session)
        session.start_over_if_unclaimed()
        steps.end_set_up(is_repeated=session.has_resumed)
        done = bool(session.row.get("done"))
        session.end_if_stopped()
        while not done and not session.at_step_limit():
            result = instance.step()
            row = steps.take_row(metrics.to_row({} if result is None else result))
            instance.iteration = session.iteration + 1
            done = bool(row.get("done"))
            last = done or session.at_step_limit(ahead=1)
            must_save = bool(row.pop("should_checkpoint", False))
            steps.finish_step(row, last, must_save)
        return Outcome.FINISHED if done else Outcome.STEP_LIMIT
    finally:
        instance.cleanup()


def returned_by_save(folder: Path) -> Any:
    """What `save_checkpoint` returned for this checkpoint, or None. It is for use outside a trial."""
    stored = _open_extras(folder)
    return stored and contents.load_alone(stored, "object")["checkpoint"]["returned"]


def _open_extras(folder: Path) -> Archive | None:
    return Archive(folder / EXTRAS, folder.joinpath) if (folder / EXTRAS).exists() else None


def _restore(instance: Trainable, folder: Path, session: Session) -> None:
    stored = _open_extras(folder)
    extras = contents.resume_object(stored, session.namespace) if stored else {}
    (folder / EXTRAS).unlink(missing_ok=True)
    instance.iteration = session.iteration
    instance.load_checkpoint(str(folder) if extras.get("returned") is None else extras["returned"])
    if extras:
        generators.restore(extras["generators"])

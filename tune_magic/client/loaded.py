"""Getting the user's objects back out of a store. This is the only client code that unpickles."""

import types
from collections.abc import Mapping
from typing import Any

from tune_magic.client.handle import Handle
from tune_magic.core import plain
from tune_magic.core.errors import did_you_mean
from tune_magic.core.plain import Opaque
from tune_magic.core.spec import Spec
from tune_magic.core.trial import CheckpointRecord, TrialRecord
from tune_magic.packing.archive import Archive
from tune_magic.store import files
from tune_magic.worker import contents
from tune_magic.worker.checkpoint import Checkpoint
from tune_magic.worker.config import materialise
from tune_magic.worker.trainable import returned_by_save

_LEFT_OUT = {
    "unsaved": " It could not be pickled.",
    "too_large": " Only a tune.steps() loop saves one so large. tune.steps(1) will do for a single fit.",
    "unchanged": " It is the notebook's own, and the cell did not change it.",
}


class Variables(types.SimpleNamespace):
    """A cell's variables at a checkpoint, as attributes."""

    __slots__ = ("__left_out",)

    def __init__(self, values: Mapping[str, Any] = {}, left_out: Mapping[str, str] = {}) -> None:
        super().__init__(**values)
        self.__left_out = left_out

    def __getattr__(self, name: str) -> Any:
        hint = (
            self.__left_out.get(name) or did_you_mean(name, vars(self)) or f" It has {', '.join(sorted(vars(self)))}."
        )
        raise AttributeError(f"The checkpoint has no variable {name}.{hint}")

    def __repr__(self) -> str:
        shown = (name for name, value in vars(self).items() if not isinstance(value, types.ModuleType))
        return f"<Variables {', '.join(sorted(shown))}>"


def load_checkpoint(handle: Handle, saved: CheckpointRecord, spec: Spec) -> Any:
    for name, (_, digest) in saved.files.items():
        files.verify(handle.folder.inside(f"{saved.path}/{name}"), digest)
    path = handle.folder.inside(saved.path)
    program = handle.program(spec)
    try:
        with program.modules.as_fallback():
            if saved.kind == "directory":
                returned = returned_by_save(path)
                return Checkpoint(path) if returned is None else returned
            stored = Archive(path, handle.blob)
            values = contents.load_alone(stored, saved.kind)
            program.import_submodules()
    except FileNotFoundError:
        if path.exists():
            raise
        raise files.Damaged(f"{path.name} is missing") from None
    if saved.kind == "object":
        return values["checkpoint"]
    left_out = {name: why for key, why in _LEFT_OUT.items() for name in stored.meta.get(key, ())}
    return Variables({name: value for name, value in values.items() if name.isidentifier()}, left_out)


def real_config(handle: Handle, record: TrialRecord, spec: Spec) -> dict[Any, Any]:
    config = spec.space.config(record.visible_draw(spec.space))
    leaves: list[Any] = []
    plain.replace_leaves(config, leaves.append)
    if any(isinstance(leaf, Opaque) and leaf.key for leaf in leaves):
        program = handle.program(spec)
        with program.modules.as_fallback():
            config = materialise(config, program.objects())
    return config

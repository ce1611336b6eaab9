"""Reading what Ray does not promise to keep. A name that has gone is an error, never a default."""

from importlib.metadata import version
from typing import Any

from tune_magic.core.errors import DeclarationError

TESTED_RAY = "2.61"


def unsupported_ray(lack: str) -> str:
    return (
        f"tune_magic cannot run Ray Tune's code on Ray {version('ray')}, as {lack}. "
        f"Upgrade tune_magic, or run: pip install 'ray[tune]=={TESTED_RAY}.*'"
    )


def private(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        kind = getattr(owner, "__name__", type(owner).__name__)
        raise DeclarationError(unsupported_ray(f"its {kind} has no {name}")) from None

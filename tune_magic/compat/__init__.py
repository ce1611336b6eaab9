"""Every use of Ray Tune and RLlib. Nothing here is loaded until a user's code needs it."""

from collections.abc import Mapping
from typing import Any

from tune_magic.compat import rllib


def adapt(trainable: Any, space: Any, options: Mapping[str, Any]) -> tuple[Any, Any, Mapping[str, Any]]:
    """A declaration in our own terms. `trainable` is None for a cell. What is not Ray's comes back as it is."""
    return (*rllib.adapt(trainable, space), options)

"""Every use of Ray Tune and RLlib. Nothing here imports Ray until a user's code has."""

import sys
from collections.abc import Mapping
from typing import Any

from tune_magic.compat import rllib


def adapt(trainable: Any, space: Any, options: Mapping[str, Any]) -> tuple[Any, Any, Mapping[str, Any]]:
    """A declaration in our own terms. `trainable` is None for a cell. What is not Ray's comes back as it is."""
    trainable = rllib.look_up(trainable)
    if "ray.tune" not in sys.modules:
        return trainable, space, options
    from tune_magic.compat.declaration import translate

    return translate(trainable, space, options)

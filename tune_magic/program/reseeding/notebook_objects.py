"""The generators and the estimators that earlier cells made, of which every trial gets the same copy."""

from collections.abc import Iterable
from typing import Any

from tune_magic.model.digests import seed_from
from tune_magic.program import own_generators
from tune_magic.program.reachable import reachable
from tune_magic.program.reseeding import mixing


def reseed(roots: Iterable[Any], seed: int) -> None:
    """Give each that the roots lead to a seed of the replicate's. A splitter keeps its own, and so its folds."""
    found = list(reachable(roots))
    splitters = [item for item in found if hasattr(type(item), "get_n_splits")]
    kept = set(map(id, reachable(splitters)))
    found = [item for item in found if id(item) not in kept]
    if own_generators.reseed(found, lambda number: seed_from(f"{seed}/<generator {number}>")):
        mixing.note("the generators of earlier cells")
    for item in found:
        is_estimator = hasattr(type(item), "set_params") and hasattr(type(item), "fit")
        if is_estimator and "random_state" in (state := getattr(item, "__dict__", {})):
            state["random_state"] = mixing.mixed(state["random_state"], "random_state")

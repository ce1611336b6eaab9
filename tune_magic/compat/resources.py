"""Ray Tune's `PlacementGroupFactory`, to ours and back."""

from typing import Any

from tune_magic.compat.private import private
from tune_magic.core.errors import DeclarationError
from tune_magic.core.resources import Request, to_request


def from_ray(asked: Any) -> Request:
    """Also takes whatever `to_request` does."""
    from ray import tune

    if not isinstance(asked, tune.PlacementGroupFactory):
        return to_request(asked)
    if further := [*map(repr, private(asked, "_args")), *private(asked, "_kwargs")]:
        raise DeclarationError(
            f"A PlacementGroupFactory takes only bundles and a strategy here. Leave out {', '.join(further)}."
        )
    head: list[dict[str, float]] = [{}] if asked.head_bundle_is_empty else []
    return Request(head + asked.bundles, asked.strategy)


def to_ray(request: Request) -> Any:
    from ray import tune

    bundles = [dict(bundle) for bundle in request.bundles]
    return tune.PlacementGroupFactory(bundles, request.strategy) if any(bundles) else None

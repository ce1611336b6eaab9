"""What a trial has to offer its worker sets: the bundles of its placement group, and its surroundings."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from tune_magic.core import events as ev
from tune_magic.core.errors import TuneError
from tune_magic.core.quantities import plural
from tune_magic.core.resources import Amounts
from tune_magic.worker.session import Session
from tune_magic.worker.world import World


@dataclass
class Berth:
    current: ClassVar["Berth | None"] = None

    session: Session
    world: World
    sets: dict[int, Any] = field(default_factory=dict)
    """By the order in which they were made, which is how a checkpoint refers to them."""
    _taken: set[int] = field(default_factory=set)
    _health: dict[object, tuple[int, int]] = field(default_factory=dict)

    def take_bundles(self, count: int) -> dict[int, Amounts]:
        """Bundles by their index in Ray's group, which leaves out an empty first one."""
        request = self.session.assignment.request
        assert request
        further = dict(enumerate(request.bundles[1:], start=1 if request.bundles[0] else 0))
        free = [index for index in further if index not in self._taken]
        if len(free) < count:
            in_use = f", and other open sets hold {len(self._taken)}" if self._taken else ""
            raise TuneError(
                f"A WorkerSet of {count} needs {plural(count, 'bundle')} besides the trial's own, but the trial "
                f"reserved {len(further)}{in_use}. Give it tune.WorkerSet.resources({count + len(self._taken)}), "
                "through --resources, resources= or default_resource_request."
            )
        self._taken.update(free[:count])
        return {index: further[index] for index in free[:count]}

    def give_back(self, fleet: object, bundles: list[int]) -> None:
        self._taken.difference_update(bundles)
        self._health.pop(fleet, None)

    def announce(self, fleet: object, healthy: int, total: int, change: str, restarted: bool) -> None:
        self._health[fleet] = healthy, total
        everywhere = map(sum, zip(*self._health.values(), strict=True))
        self.session.send(ev.WorkersChanged, *everywhere, change, restarted)

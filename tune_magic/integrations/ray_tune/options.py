"""A declaration's options, as Ray Tune's objects add the limits and the objective that they carry."""

from collections.abc import Mapping
from typing import Any

from tune_magic.model.errors import DeclarationError
from tune_magic.model.settings.options import OPTIONS, objectives_in, with_objectives

UNNAMED_METRIC = "_metric"
"""What Ray Tune calls a number that is returned or yielded on its own."""


class Options(dict[str, Any]):
    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        self._given = given
        self._lacks_metric = False

    def limit(self, name: str, value: Any, source: str) -> None:
        """Add a limit of Ray's. The lowest limit counts, so a higher option from the user is refused, not ignored."""
        limit = OPTIONS[name].read(value, source)
        if self._given.get(name, limit) > limit:
            raise DeclarationError(
                f"{name} is {self._given[name]:g}, but {source} is {limit:g}. Raise that, or leave {name} out."
            )
        self[name] = min(limit, self.get(name, limit))

    @property
    def objective(self) -> tuple[Any, Any]:
        """The metric and the mode as Ray's objects take them: lists, if there are several."""
        if "other_objectives" not in self:
            return self.get("metric"), self.get("mode")
        each = objectives_in(self).each
        return [objective.metric for objective in each], [objective.mode for objective in each]

    def adopt_objective(self, metric: Any, mode: Any, owner: str) -> None:
        """Take the metric and mode of one of Ray's objects, which must agree with the run's."""
        if isinstance(metric, list) and isinstance(mode, list) and self.objective == (None, None):
            self.update(with_objectives({"metric": metric, "mode": mode}))
        metric, mode = (given[0] if isinstance(given, list) and len(given) == 1 else given for given in (metric, mode))
        for name, theirs, ours in zip(("metric", "mode"), (metric, mode), self.objective, strict=True):
            if theirs and ours and theirs != ours:
                raise DeclarationError(f"{owner} has {name}={theirs!r}, but the run's is {ours!r}. Leave one out.")
            if theirs and not ours:
                self[name] = theirs
        self._lacks_metric |= bool(mode)

    def settle_objective(self) -> None:
        """Name the metric where Ray's objects gave only a mode, which to them means the number that a trial returns."""
        if self._lacks_metric and not self.objective[0]:
            self["metric"] = UNNAMED_METRIC

"""Numbering a run's configs with no gaps, as Optuna's study and the search auto need. Replicates leave gaps in ids."""

import bisect
from dataclasses import replace

from tune_magic.engine.plugin_messages import PluginRequest, Promotion


class ConfigNumbers:
    """A searcher's first request has every config, and later ones have the new, so their ids only ever come last."""

    def __init__(self) -> None:
        self._ids: list[int] = []

    def _number(self, trial: int) -> int:
        return bisect.bisect_left(self._ids, trial)

    def in_request(self, request: PluginRequest) -> PluginRequest:
        """The request, with each config's number in place of its trial's id."""
        self._ids += sorted(u.trial.id for u in request.updates if not self._ids or u.trial.id > self._ids[-1])
        last = max([*self._ids[-1:], request.suggest or 0])
        if last < len(self._ids) or (last == len(self._ids) == request.suggest):
            return request
        number = self._number
        updates = [
            replace(update, trial=replace(update.trial, id=number(update.trial.id))) for update in request.updates
        ]
        if outlook := request.outlook:
            outlook = replace(
                outlook,
                waiting=outlook.waiting and number(outlook.waiting),
                baseline=outlook.baseline and number(outlook.baseline),
                live={number(index): trial for index, trial in outlook.live.items()},
            )
        return replace(request, updates=updates, suggest=request.suggest and number(request.suggest), outlook=outlook)

    def by_id(self, promotion: Promotion | None) -> Promotion | None:
        return promotion and promotion._replace(trial=self._ids[promotion.trial])

"""The automatic search, as the plug-in process drives it. Its decisions depend only on the trials and on `state`."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from tune_magic.engine.plugin_messages import Outlook, Promotion, TrialSummary
from tune_magic.model.spaces.space import Params
from tune_magic.model.spec import Spec
from tune_magic.model.trial import DONE, UNFINISHED
from tune_magic.search.auto.curves import LearningCurves
from tune_magic.search.auto.encoding import Array
from tune_magic.search.auto.plan import RungPlan
from tune_magic.search.auto.predictions import Predictions

_MOST_AT_RANDOM = 8


class AutoSearch:
    def __init__(self, spec: Spec, state: dict[str, Any]) -> None:
        self._spec, self._curves, self._memory = spec, LearningCurves(spec), state
        self._priors = [prior for prior in (spec.space.defaults, *spec.settings.earlier_best[:1]) if prior]

    def learn(self, trials: Iterable[TrialSummary], dropped: Collection[int] = ()) -> None:
        self._curves.learn(trials, dropped)

    def state(self) -> dict[str, Any]:
        return self._memory

    def suggest(self, trial_id: int) -> Params:
        """The next config, where another scheduler decides which trials go on."""
        trials = self._curves.trials.values()
        self._curves.set_rungs(max([1, *(trial.iteration for trial in trials if trial.state is DONE)]))
        return self._new_config([trial.id for trial in trials if trial.state in UNFINISHED])

    def _new_config(self, running: Iterable[int], log_weight: Callable[[Array], Array] | None = None) -> Params:
        curves, levels = self._curves, self._curves.levels
        if not curves.space.is_random or (levels >= 0).sum() < (
            1 if self._priors else min(_MOST_AT_RANDOM, len(curves.cube.axes) + 1)
        ):
            return {}
        generator = np.random.default_rng(self._spec.settings.seed_for(len(curves.trials), "<search>"))
        unscored = np.array([index for index in running if levels[index] < 0], int)
        chosen = curves.cube.params_at(self._predictions().next_point(unscored, generator, log_weight))
        return {name: value for name, value in chosen.items() if name not in {p.name for p in curves.space.grid}}

    def _predictions(self) -> Predictions:
        return Predictions(self._curves, self._priors, self._memory)

    def decide(self, outlook: Outlook) -> Params | Promotion | None:
        """What to do with a free slot. A waiting trial keeps its own slot if it is the best use of one."""
        plan = RungPlan(self._curves, outlook, self._memory)
        if promotion := plan.required():
            return promotion
        level, candidates = plan.next()
        if level == 0 and outlook.waiting is None:
            if (early := plan.pruned_too_early()) is not None:
                return Promotion(early, plan.goal_at(0))
            return self._new_config(outlook.live, plan.log_chance_to_finish)
        if not level or (outlook.waiting is not None and outlook.waiting not in candidates):
            return None
        best = self._predictions().most_promising(candidates)
        return Promotion(best, plan.goal_at(level)) if outlook.waiting in (None, best) else None

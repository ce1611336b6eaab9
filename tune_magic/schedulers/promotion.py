"""The scheduler of the automatic search, which decides in the searcher's process. See `engine/promotion.py`."""

from tune_magic.engine.interfaces import Decision, TrialScheduler
from tune_magic.model.milestones import milestone_after


class PromotionScheduler(TrialScheduler):
    """It is asked only about a trial that has reached its goal, which then waits for the searcher."""

    keeps_workers = promotes = True

    def next_milestone(self, trial: int, iteration: int) -> int:
        return milestone_after(iteration)

    def on_result(self, trial: int, iteration: int, cost: float | None) -> Decision:
        return Decision.WAIT

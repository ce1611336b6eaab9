"""The default scheduler: every trial runs to its end, and never waits for a decision."""

from tune_magic.core.policies import Decision, Scheduler


class Fifo(Scheduler):
    def next_decision(self, iteration: int) -> None:
        return None

    def decide(self, trial: int, iteration: int, cost: float | None) -> Decision:
        return Decision.CONTINUE

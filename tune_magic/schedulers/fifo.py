"""The default scheduler: every trial runs to its end, and never waits for a decision."""

from tune_magic.core.policies import Decision, Rule


class Fifo(Rule):
    def next_decision(self, trial: int, iteration: int) -> None:
        return None

    def decide(self, trial: int, iteration: int, cost: float | None) -> Decision:
        return Decision.CONTINUE

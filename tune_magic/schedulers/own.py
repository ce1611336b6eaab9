"""Stands in for a `tune.Scheduler` of the user's, which decides in a process of its own."""

from tune_magic.core.policies import Decision, Rule


class Own(Rule):
    def __init__(self, interval: int) -> None:
        self._interval = interval

    def next_decision(self, trial: int, iteration: int) -> int:
        return iteration + self._interval - iteration % self._interval

    def decide(self, trial: int, iteration: int, cost: float | None) -> Decision:
        return Decision.ASK

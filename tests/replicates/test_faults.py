"""Replicates under the simulator's faults, commands and updates, with the real dispatcher and store."""

import random
from collections import Counter

import pytest

from tests.simulation.invariants import require
from tests.simulation.schedules import Simulation, quick_folder
from tests.simulation.worker import METRIC, next_score
from tests.support.policies import EverySeventh
from tune_magic.model import commands as cmd
from tune_magic.store.reader import RunView


class WithReplicates(Simulation):
    """A simulated trial's scores do not depend on its seed, so every mean is known."""

    def fault(self):
        super().fault()
        if self.stormy and self.random.random() < 0.1:
            self.command(cmd.Confirm(self.random.choice([1, 2]), 2))

    def check_stored(self, view):
        # A replicate starts over whenever an update leaves it behind, and a pruned one follows its trial back.
        for trial in view.trials():
            for known in (self.done_at, self.resumable_at, self.stopped) if trial.replicate else ():
                known.pop(trial.id, None)
            if trial.scheduling.is_confirming:
                self.stopped.pop(trial.id, None)
        super().check_stored(view)

    def check_best(self):
        super().check_best()
        run = self.opened.machine.run
        view, trials = RunView(self.controller.writer.tables, run, run.state), self.opened.machine.trials
        self.tally["confirmations"] += bool(view.verdict and view.verdict.winner)
        if self.is_overruled or run.check_stalled or run.total == 1:
            return
        best, score = view.best(), 0
        for _ in range(best.iteration):
            score = next_score(run.spec, best.params, score)
        require(best.scored[METRIC] == pytest.approx(score), "the best mean is one that the code now in force gives")
        repeats = Counter(trial.replicate.of for trial in trials if trial.replicate and not trial.replicate.confirms)
        configs = (trial for trial in trials if not trial.replicate)
        require(all(repeats[trial.id] == run.spec.settings.repeats - 1 for trial in configs), "each has all its seeds")


def simulate(seed):
    pick = random.Random(seed).choice
    policies = pick([{"scheduler": name} for name in ("fifo", "asha", "median", "hyperband", EverySeventh())])
    policies = pick([policies] * 4 + [{"search": "auto", "scheduler": None}])
    with quick_folder() as root:
        options = {"repeats": pick([1, 2, 2]), "samples": pick([1, 2, 3]), "time_budget": pick([None, None, 6.0])}
        return WithReplicates(seed, root, **policies, **options).run()


@pytest.mark.breadth
def test_every_promise_holds_with_replicates():
    tally = sum(map(simulate, range(10)), Counter())

    assert {"confirmations", "runner crashes", "updates", "spent time budgets"} <= set(+tally)

"""Searches that stop early, under seeded faults, with the real dispatcher and store."""

import pytest

from tests.simulation.invariants import require
from tests.simulation.schedules import ShortTrials, Simulation, quick_folder
from tune_magic.engine.stopping.standings import Standings
from tune_magic.model.settings.stopping import parse_rules


class WatchesStops:
    def check(self):
        super().check()
        live = self.opened.machine.live
        if live.standings:
            fresh = Standings(live.run, live.trials)
            kept = [(each.leaders, each.last_gain, each.count_ended_from(0)) for each in (live.standings, fresh)]
            require(kept[0] == kept[1], "the standings are what a new runner would work out")
        require(self.controller.writer.tables.run(1).stop == live.run.stop, "a stop is stored")
        require(not live.run.stop or live.run.total == len(live.trials), "a stopped search plans no trial")
        self.tally["events while stopped"] += bool(live.run.stop)


class StoppingSimulation(WatchesStops, Simulation):
    pass


class StoppingShortTrials(WatchesStops, ShortTrials):
    pass


def simulate(seed):
    rule = {"patience": 2} if seed % 2 else {"until": parse_rules("score>=600")}
    kind, samples = (StoppingShortTrials, 24) if seed % 6 > 3 else (StoppingSimulation, 6)
    with quick_folder() as root:
        return kind(seed, root, mode="max", samples=samples, **rule).run()


@pytest.mark.breadth
def test_every_promise_holds_while_searches_stop_and_go_on():
    assert sum(simulate(seed)["events while stopped"] > 0 for seed in range(6)) >= 4

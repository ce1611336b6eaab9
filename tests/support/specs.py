from tune_magic.core.distributions import uniform
from tune_magic.core.policies import Decision, Scheduler
from tune_magic.core.run import RunRecord
from tune_magic.core.space import build_space
from tune_magic.core.spec import Program, Settings, Spec


def make_spec(space=None, **settings):
    built, _ = build_space({"x": uniform(0, 1)} if space is None else space)
    return Spec(Settings(**{"seed": 0, **settings}), built, Program("0" * 32))


def make_run(number=1, **settings):
    spec = make_spec(**settings)
    return RunRecord(number, spec, spec.settings, created=0.0)


class PruneOdd(Scheduler):
    """Prunes odd trials at iteration 2, once. Its stored state is what it has been told."""

    def __init__(self, spec, state):
        self.told = state or {"states": {}, "pruned": []}

    def on_state(self, trial, state):
        self.told["states"][str(trial)] = str(state)

    def next_decision(self, iteration):
        return 2 if iteration < 2 else None

    def decide(self, trial, iteration, cost):
        if trial % 2 and trial not in self.told["pruned"]:
            self.told["pruned"].append(trial)
            return Decision.PRUNE
        return Decision.CONTINUE

    def state(self):
        return self.told

"""Runs on the real engine and searchers, whose losses depend on the seed in a way that a test chooses."""

from tests.simulation.curve_run import CurveRun
from tune_magic.engine.events import Outcome
from tune_magic.model import commands as cmd
from tune_magic.model import ranking
from tune_magic.model.replicates.verdict import Verdict

FAILS = object()


class SeededRun(CurveRun):
    """`loss(params, step, seed)` gets 0 for a config's own trial, 1, 2, … for its repeats, and 101, … to confirm it."""

    def __init__(self, loss, space, length=1, workers=1, **options):
        self.loss, self.heard = loss, []
        super().__init__(None, space, length, workers, **{"search": "random", "samples": 1} | options)

    def _step(self, attempt):
        replicate = attempt.start.replicate
        seed = replicate.number + 100 * replicate.confirms if replicate else 0
        if (loss := self.loss(attempt.start.params, attempt.iteration + 1, seed)) is FAILS:
            self._end(attempt, Outcome.RAISED)
        else:
            self.curve = lambda params, step: loss
            super()._step(attempt)

    def _ask(self, request):
        self.heard += [update.trial for update in request.updates]
        super()._ask(request)

    def confirm(self, top=None, seeds=None):
        self.give(cmd.Confirm(top, seeds))
        return self.finish().verdict

    @property
    def configs(self):
        return [trial for trial in self.trials if not trial.replicate]

    @property
    def replicates(self):
        return [trial for trial in self.trials if trial.replicate]

    def seeds_of(self, trial):
        return [self.trials[index] for index in trial.replication.replicates]

    @property
    def verdict(self):
        leaders = self.run.confirmation.leaders
        return Verdict(
            self.run, {i: [t for t in self.seeds_of(self.trials[i]) if t.replicate.confirms] for i in leaders}
        )

    @property
    def ranking(self):
        return [score.trial for score in ranking.ranked(ranking.scores_of(self.trials, self.run.spec.settings))]

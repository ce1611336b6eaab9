"""Experiments that the real state machine and store have written, with no cluster behind them."""

from tests.support.specs import make_run
from tune_magic.client.handle import Handle
from tune_magic.core import events as ev
from tune_magic.core.events import Outcome
from tune_magic.service.hosted import Hosted
from tune_magic.store.layout import Folder
from tune_magic.store.writer import Writer


class Idle:
    """An executor, and desks, that do nothing."""

    def apply(self, job, instructions):
        pass

    def dismiss(self, job):
        pass


class Scribe:
    """Plays the trials of a run by hand. Each event takes a second."""

    def __init__(self, path, **options):
        path.mkdir(parents=True)
        self.now, self.handle, self.open = 0.0, Handle(Folder(path), 1), True
        self.hosted = Hosted(Writer(Folder(path), "test"), Idle(), Idle(), lambda: self.now)
        self.hosted.writer.tables.query("PRAGMA synchronous = OFF")
        self.live = self.hosted.create(make_run(**options), "test", {})
        self.trials = self.live.runner.trials
        self.hosted.commit()

    def tell(self, trial, *events):
        """Each event is a class, and its arguments after the trial and the lease."""
        self.now += 1
        who = trial, self.trials[trial].lease
        self.hosted.handle(self.live.job, [kind(*who, *arguments) for kind, *arguments in events])
        self.hosted.commit()
        if self.live.runner.run.state == "DONE":  # As a runner would. Readers wait for that.
            self.close()

    def play(self, trial, rows, outcome=Outcome.FINISHED, node="node"):
        """With no `outcome`, the trial goes on running."""
        reports = [(ev.Reported, step, row) for step, row in enumerate(rows, 1)]
        self.tell(trial, (ev.Started, node), *reports)
        if outcome:
            self.tell(trial, (ev.Ended, outcome, f"it {outcome.value}", "The line\n\nThe traceback"))

    def close(self):
        if self.open:
            self.open = False
            self.hosted.close()

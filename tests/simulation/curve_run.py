"""A run on the real state machine and searcher, whose trials follow given learning curves on a virtual clock.

Unlike `schedules.py` it has no dispatcher and no store, so it is quick enough to measure how well a search does.
"""

import copy
import time
from functools import partial

from tests.simulation import invariants
from tests.simulation.cluster import VirtualTime
from tests.support.specs import declare, run_of
from tune_magic.engine import events as ev
from tune_magic.engine.events import Outcome
from tune_magic.engine.instructions import Abort, Proceed, Start, Yield
from tune_magic.engine.state_machine import RunStateMachine
from tune_magic.model import commands as cmd
from tune_magic.model import ranking
from tune_magic.model.run import RunState
from tune_magic.model.trial import CheckpointRecord
from tune_magic.plugins.messages import PluginCall
from tune_magic.plugins.process import PluginProcess
from tune_magic.schedulers import make_scheduler
from tune_magic.search.random_search import RandomSearch


class _Attempt:
    def __init__(self, start):
        self.start, self.who, self.milestone = start, (start.trial, start.lease), start.milestone
        self.iteration = self.saved_at = start.checkpoint.iteration if start.checkpoint else 0
        self.seconds = start.checkpoint.seconds if start.checkpoint else 0.0
        self.must_yield = False


class CurveRun(VirtualTime):
    """`curve(params, step)` gives the loss, or a row, or None for no report. Trials end after `length` steps."""

    is_checked = True
    can_resume = saves_on_request = tells_length = True
    ending = Outcome.FINISHED
    start_seconds = 0.0

    def __init__(self, curve, space, length, workers=1, **options):
        super().__init__()
        self.curve, self.length, self.workers = curve, length, workers
        spec, _ = declare(space, **{"metric": "loss", "mode": "min", "search": "auto", "samples": 0} | options)
        self.steps_run, self.search_seconds, self.most_running = 0, 0.0, 0
        self._state = None
        self._open(run_of(spec), [])

    def step_seconds(self, params):
        return 1.0

    def reached(self, params):
        return []

    def length_of(self, params):
        return params.get("epochs", self.length)

    def _open(self, run, trials):
        self.run, self.trials = run, trials
        self.machine = RunStateMachine(run, trials, RandomSearch, make_scheduler)
        self._attempts, self._queue, self._plugin, self._agenda = {}, [], None, []
        self.after(0, partial(self.give, ev.Adopted("simulated")))
        self.after(0, partial(self.give, ev.Capacity(self.workers, {"CPU": self.workers})))
        self.after(1, self._tick)

    def crash(self):
        """Lose the runner, the searcher's process and every attempt."""
        self._open(*copy.deepcopy((self.run, self.trials)))

    def _tick(self):
        self.after(1, self._tick)
        self.give(ev.Tick())

    def finish(self, each_event=lambda: None):
        self.advance()
        while self.run.state is RunState.RUNNING:
            each_event()
            self.advance()
            assert self.now < 1e5, "the run never ends"
        return self

    def give(self, item):
        (self.machine.command if isinstance(item, cmd.Command) else self.machine.handle)(item, self.now)
        changes = self.machine.flush()
        if self.is_checked:
            invariants.check(self.machine)
        self._state = next(iter(changes.plugin_states.values()), self._state)
        for request in changes.plugin_requests:
            self.after(0.001, partial(self._ask, copy.deepcopy(request) if self.is_checked else request))
        for instruction in changes.instructions:
            self._obey(instruction)
        while self._queue and len(self._attempts) < self.workers:
            attempt = _Attempt(self._queue.pop(0))
            self._attempts[attempt.who] = attempt
            self._later(0.001, self._begin, attempt)

    def _ask(self, request):
        began = time.process_time()
        if request.fresh:
            self._plugin = PluginProcess(request.role, self.run.spec, {}, {}, self._state)
        reply = self._plugin.answer(PluginCall(request, None, {}, {}))
        self.search_seconds += time.process_time() - began
        self.give(reply)

    def _obey(self, instruction):
        attempt = self._attempts.get(who := (instruction.trial, instruction.lease))
        match instruction:
            case Start():
                self._queue.append(instruction)
            case Abort():
                self._attempts.pop(who, None)
                self._queue = [start for start in self._queue if start.lease != instruction.lease]
            case Yield() if attempt:
                attempt.must_yield |= self.can_resume or instruction.patience is not None
            case Proceed() if attempt:
                attempt.milestone = instruction.milestone
                self._later(0, self._go_on, attempt)

    def _later(self, delay, action, attempt):
        self.after(delay, lambda: action(attempt) if attempt.who in self._attempts else None)

    def _begin(self, attempt):
        params, who = attempt.start.params, attempt.who
        self.most_running = max(self.most_running, len(self._attempts))
        self.give(ev.Started(*who, "node"))
        self.give((ev.Resumable if self.can_resume else ev.NotResumable)(*who))
        if reached := self.reached(params):
            self.give(ev.Configured(*who, {}, reached))
        if self.tells_length:
            self.give(ev.Counted(*who, params.get("epochs", self.length)))
        self._later(self.start_seconds, self._go_on, attempt)

    def _go_on(self, attempt):
        params, limit = attempt.start.params, self.run.spec.settings.steps
        is_at_limit = limit and attempt.iteration >= limit
        if is_at_limit or attempt.iteration >= self.length_of(params):
            self._end(attempt, Outcome.STEP_LIMIT if is_at_limit else self.ending)
        elif attempt.must_yield:
            self._end(attempt, Outcome.YIELDED)
        else:
            self._later(self.step_seconds(params), self._step, attempt)

    def _step(self, attempt):
        self.steps_run += 1
        attempt.iteration += 1
        attempt.seconds += self.step_seconds(attempt.start.params)
        loss = self.curve(attempt.start.params, attempt.iteration)
        waits = loss is not None and attempt.milestone is not None and attempt.iteration >= attempt.milestone
        row = {} if loss is None else loss if isinstance(loss, dict) else {"loss": loss}
        saved = None if attempt.iteration % 5 else self._checkpoint(attempt)
        self.give(ev.Reported(*attempt.who, attempt.iteration, row, waits, saved, attempt.seconds))
        if not waits:
            self._later(0, self._go_on, attempt)

    def _checkpoint(self, attempt):
        attempt.saved_at, path = attempt.iteration, f"{attempt.who}/{attempt.iteration}"
        return CheckpointRecord(attempt.iteration, path, "object", {"": (1, "")}, {}, self.can_resume)

    def _end(self, attempt, outcome):
        if self.saves_on_request and attempt.saved_at < attempt.iteration:
            self.give(ev.Checkpointed(*attempt.who, self._checkpoint(attempt)))
        self._attempts.pop(attempt.who, None)
        self.give(ev.Ended(*attempt.who, outcome, "why", "the error"))

    @property
    def best(self):
        return self.trials[next(ranking.ranked(ranking.scores_of(self.trials, self.run.spec.settings))).trial]

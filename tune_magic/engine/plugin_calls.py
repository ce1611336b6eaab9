"""When a run sends a request to each of its plug-ins, and how it applies their replies.

No queue of news is kept. Each trial has a cursor for each plug-in, and the news is what lies beyond it. A reply moves
the cursors and is stored with them, so a crash neither drops news nor delivers it twice.
"""

from dataclasses import dataclass, field, replace

from tune_magic.engine import promotion, scheduling, trial_creation
from tune_magic.engine.interfaces import Decision
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.plugin_messages import (
    Outlook,
    PluginFailed,
    PluginReply,
    PluginRequest,
    Role,
    TrialSummary,
    TrialUpdate,
)
from tune_magic.engine.plugin_trackers import TrackerCalls
from tune_magic.engine.replicates import hearing
from tune_magic.engine.stopping import search_stop
from tune_magic.engine.studies import define_by_run
from tune_magic.engine.updates import repeats, updating
from tune_magic.model import ranking
from tune_magic.model.run import Hold, RunState, natural_state
from tune_magic.model.spec import OWN_SCHEDULER, OWN_SEARCH, Settings
from tune_magic.model.trial import KILLED, PENDING, PRUNED, RUNNING, UNFINISHED, Cursor, TrialRecord
from tune_magic.model.versions import Validity

_ROWS_AT_ONCE = 1_000
_PATIENCE = 10.0
_CRASHES_IN_A_ROW = 3
_CUT_SHORT = (
    f"The callbacks were still at work {_PATIENCE:g} s after the run was stopped, and have not heard everything."
)


@dataclass
class _PluginStatus:
    unsent: set[int] = field(default_factory=set)
    """The trials that have news for the plug-in."""
    request: PluginRequest | None = None
    """The request that waits for its reply."""
    sent_at: float = 0.0
    is_current: bool = False
    """Whether the plug-in's process holds exactly the stored state."""
    broken: bool = False
    declined: bool = False
    """Whether the searcher had nothing to suggest. It is not asked again until a trial ends."""
    crashes: int = 0


def roles(settings: Settings) -> list[Role]:
    """The plug-ins that the run depends on. Its trackers are left to `plugin_trackers.py`."""
    present = {
        Role.SEARCH: settings.search != "random",
        Role.SCHEDULER: settings.scheduler == OWN_SCHEDULER,
        Role.CALLBACKS: bool(settings.callbacks),
    }
    return [role for role, is_present in present.items() if is_present]


def _cursor(trial: TrialRecord, role: Role) -> Cursor:
    """Where the plug-in's cursor will stand once it has been sent the trial's news."""
    state = trial.config_state if hearing.decides(role) else trial.state
    ending = "" if state in UNFINISHED else f"{state}/{trial.attempt.number}"
    sent = trial.cursors[role].iteration if role in trial.cursors else 0
    if role is not Role.CALLBACKS:
        rung = trial.scheduling.costs[-1][0] if role is Role.SEARCH and trial.scheduling.costs else 0
        return Cursor(trial.attempt.number > 0, max(sent, rung), ending)
    reached = min(max(sent, trial.iteration), sent + _ROWS_AT_ONCE)
    return Cursor(trial.attempt.number > 0, reached, ending if reached >= trial.iteration else "")


def _has_news(trial: TrialRecord, role: Role) -> bool:
    return not hearing.is_hidden(trial, role) and _cursor(trial, role) != trial.cursors.get(role)


class PluginCalls:
    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._plugins: dict[Role, _PluginStatus] = {}
        self._number = 0
        self._generation: int | None = None
        self._hold = live.run.hold
        self._live_at = 0.0
        """When the run last had a pending or running trial, or was put on hold."""
        self.trackers = TrackerCalls(live)
        self.awaits_only_trackers = False

    def ask(self) -> None:
        """Send the requests that are due, and note whether the run must wait for replies. Called at each flush."""
        live, run = self._live, self._live.run
        if self._generation != live.plugin_generation:
            self._generation = live.plugin_generation
            self._plugins = {role: _PluginStatus(set(range(len(live.trials)))) for role in roles(live.settings)}
        awaits_plugins = False
        if run.hold is None or run.hold is not self._hold or self._has_live_trials:
            self._hold, self._live_at = run.hold, live.clock
        for role, plugin in self._plugins.items():
            self._update_unsent(role, plugin)
            plugin.broken &= run.hold is not None
            if self._is_skipped(role, plugin):
                self._skip(role, plugin)
                continue
            if role is Role.SEARCH and trial_creation.EXHAUSTED_NOTICE in run.notices and self._has_endings(plugin):
                trial_creation.reopen(live)
            if live.draining:  # The next runner sends the rest, but blocked trials need their decisions now.
                awaits_plugins |= run.hold is None and self._is_due(role, plugin)
                is_awaited = {Role.SCHEDULER: bool(live.blocked), Role.SEARCH: bool(live.questions)}.get(role)
                if is_awaited and not plugin.request:
                    self._send(role, plugin)
            else:
                if not plugin.request and self._is_due(role, plugin):
                    self._send(role, plugin)
                awaits_plugins |= plugin.request is not None
        self.awaits_only_trackers = self.trackers.ask() and not awaits_plugins
        awaits_plugins |= self.awaits_only_trackers
        if run.awaits_plugins != awaits_plugins:
            run.awaits_plugins, live.changes.run = awaits_plugins, True

    @property
    def awaits_stopper(self) -> bool:
        """Whether a stopper has yet to hear of a trial that has ended. Until it has, no other may start."""
        live, plugin = self._live, self._plugins.get(Role.CALLBACKS)
        if not live.settings.has_search_stopper:
            return False
        trials = live.trials
        if plugin and self._generation == live.plugin_generation:
            trials = [trials[index] for index in plugin.unsent | live.changes.trials if index < len(trials)]
        return any(trial.state not in UNFINISHED and _has_news(trial, Role.CALLBACKS) for trial in trials)

    def stop(self) -> None:
        """Forget the open requests, as the plug-ins' processes are being ended."""
        for role, plugin in self._plugins.items():
            self._abandon(role, plugin)
        self.trackers.stop()

    def _abandon(self, role: Role, plugin: _PluginStatus) -> None:
        plugin.request, plugin.is_current = None, False
        self._live.withdraw_notice(f"slow {role}")

    def _skip(self, role: Role, plugin: _PluginStatus) -> None:
        if role is Role.CALLBACKS and plugin.request and self._live.run.hold in (Hold.KILLED, Hold.BUDGET):
            self._live.notice(_CUT_SHORT, _CUT_SHORT)
        if role is Role.SEARCH:
            define_by_run.give_up(self._live)
        self._abandon(role, plugin)

    def _has_endings(self, plugin: _PluginStatus) -> bool:
        return any(self._live.trials[index].config_state not in UNFINISHED for index in plugin.unsent)

    @property
    def _has_live_trials(self) -> bool:
        return bool(self._live.by_state[PENDING] or self._live.by_state[RUNNING])

    def _update_unsent(self, role: Role, plugin: _PluginStatus) -> None:
        trials = self._live.trials
        plugin.unsent -= self._live.changes.discarded
        for index in self._live.changes.trials:
            if _has_news(trials[index], role):
                plugin.unsent.add(index)
        if not plugin.is_current and not plugin.request:
            plugin.unsent = {i for i in plugin.unsent if _has_news(trials[i], role)}

    def _is_skipped(self, role: Role, plugin: _PluginStatus) -> bool:
        """Whether a paused or killed run stops waiting for this plug-in. The unsent news keeps
        until the run resumes.
        """
        live, hold = self._live, self._live.run.hold
        if hold is None:
            return False
        is_unneeded = role is Role.SEARCH and not live.run.spec.space.is_define_by_run
        return plugin.broken or is_unneeded or hold is Hold.DISK or live.clock - self._live_at > _PATIENCE

    def _is_due(self, role: Role, plugin: _PluginStatus) -> bool:
        if role is Role.CALLBACKS and (plugin.unsent or self._ending()):
            return True
        if role is Role.SEARCH and self._live.questions:
            return True
        if self._has_live_trials and not plugin.is_current:  # Start it early, so that a faulty one fails early.
            return True
        wanted = (
            self._suggestion_wanted(role, plugin) is not None or self._questions(role) or self._outlook(role, plugin)
        )
        return bool(wanted or (plugin.unsent and not self._has_live_trials))

    def _suggestion_wanted(self, role: Role, plugin: _PluginStatus) -> int | None:
        if role is not Role.SEARCH or self._live.scheduler.promotes or not trial_creation.has_room(self._live):
            return None
        if self.awaits_stopper or (plugin.declined and self._has_live_trials and not self._has_endings(plugin)):
            return None
        return len(self._live.trials)

    def _outlook(self, role: Role, plugin: _PluginStatus) -> Outlook | None:
        live = self._live
        if role is not Role.SEARCH or not live.scheduler.promotes:
            return None
        must_close = trial_creation.is_open(live) and not self._has_live_trials
        return promotion.outlook(live, not plugin.declined or must_close or self._has_endings(plugin))

    def _questions(self, role: Role) -> list[int]:
        return [waiter.trial for waiter in scheduling.waiting_trials(self._live)] if role is Role.SCHEDULER else []

    def _ending(self) -> str:
        """A token for this ending of the run, if the run has ended and the callbacks have not been sent that yet."""
        live, run = self._live, self._live.run
        over = run.hold is not Hold.HALTED and natural_state(run, live.counts()) in (RunState.DONE, RunState.FAILED)
        token = f"{len(live.trials)}/{run.leases}"
        return token if over and token != run.ending_sent else ""

    def _send(self, role: Role, plugin: _PluginStatus) -> None:
        live, outlook = self._live, self._outlook(role, plugin)
        questions = [outlook.waiting] if outlook and outlook.waiting is not None else self._questions(role)
        ending = self._ending() if role is Role.CALLBACKS and not plugin.unsent else ""
        everyone = ending or (role is Role.SEARCH and not plugin.is_current)
        asked = define_by_run.questions(live) if role is Role.SEARCH else []
        concerned = {*plugin.unsent, *questions, *(question.trial for question in asked)}
        trials = live.trials if everyone else [live.trials[i] for i in sorted(concerned)]
        trials = [trial for trial in trials if not hearing.is_hidden(trial, role)]
        updates = [TrialUpdate(self._summary(t, role), t.cursors.get(role), _cursor(t, role)) for t in trials]
        self._number += 1
        may_suggest = outlook and outlook.waiting is None and outlook.can_sample
        suggest = len(live.trials) if may_suggest else self._suggestion_wanted(role, plugin)
        dropped = live.run.versions_that_are(Validity.DROPPED)
        costs = self._comparable_costs(trials, dropped) if role is Role.SEARCH else {}
        plugin.request = PluginRequest(
            role, self._number, not plugin.is_current, updates, suggest, questions, ending, dropped, costs, {}, outlook
        )
        plugin.request = replace(plugin.request, questions=asked)
        plugin.sent_at = live.clock
        live.changes.plugin_requests.append(plugin.request)

    def _summary(self, trial: TrialRecord, role: Role) -> TrialSummary:
        summary = TrialSummary.of(trial, updating.with_new_names(self._live, trial))
        return (
            hearing.as_config(summary, trial, self._live.settings.objectives.metrics)
            if hearing.decides(role)
            else summary
        )

    def _comparable_costs(self, trials: list[TrialRecord], dropped: list[int]) -> dict[int, float]:
        live, cut_short = self._live, [trial.id for trial in trials if trial.state in (PRUNED, KILLED)]
        objectives = live.settings.objectives
        if live.settings.search != OWN_SEARCH or not (cut_short or objectives.requirements):
            return {}
        standing = [trial for trial in live.trials if trial.version not in dropped]
        costs = ranking.comparable_costs(ranking.scores_of(standing, replace(live.settings, require=())))
        ended = (trial for trial in trials if trial.state not in UNFINISHED)
        missed = {trial.id: violation for trial in ended if (violation := objectives.violation(trial.scored))}
        costs = ranking.penalised(costs, missed)
        return {index: costs[index] for index in (*cut_short, *missed) if index in costs}

    def on_reply(self, reply: PluginReply | PluginFailed) -> None:
        live, role = self._live, reply.role
        self.trackers.on_reply(reply)
        plugin = self._plugins.get(role)
        request = plugin and plugin.request
        if not plugin or not request or request.number != reply.number or self._generation != live.plugin_generation:
            return
        self._abandon(role, plugin)
        if isinstance(reply, PluginFailed):
            plugin.crashes += reply.crashed
            if not reply.crashed or plugin.crashes >= _CRASHES_IN_A_ROW:
                plugin.broken, plugin.crashes = True, 0
                live.halt(reply.error)
            return
        if role is Role.SEARCH:
            live.searcher_may_repeat = reply.may_repeat
            repeats.tell_sampler(live)
        if request.suggest is None or (request.suggest == len(live.trials) and trial_creation.can_sample(live)):
            plugin.is_current, plugin.crashes = True, 0
            self._accept(plugin, request, reply)
            if reply.stop:
                search_stop.request(live, reply.stop)

    def _accept(self, plugin: _PluginStatus, request: PluginRequest, reply: PluginReply) -> None:
        live, role = self._live, request.role
        live.changes.plugin_states[role], live.changes.run = reply.state, True
        live.run.ending_sent = request.ending or live.run.ending_sent
        if request.ending:
            live.withdraw_notice(_CUT_SHORT)
        for text in reply.notices:
            live.notice(text, text)
        for update in (update for update in request.updates if update.trial.id < len(live.trials)):
            trial = live.trials[update.trial.id]
            if update.before != update.after:
                trial.cursors = {**trial.cursors, role: update.after}
                live.touch(trial)
            (plugin.unsent.discard if _cursor(trial, role) == update.after else plugin.unsent.add)(trial.id)
            if trial.id in request.decide and request.outlook:
                promotion.decide_waiting(live, trial, update.trial.waits_at, reply.promotion)
            elif trial.id in request.decide:
                decision = Decision.PRUNE if trial.id in reply.pruned else Decision.CONTINUE
                scheduling.apply_decision(live, trial, update.trial.waits_at, decision)
        if reply.study:
            define_by_run.take(live, request.questions, reply.study)
        # A searcher that leaves every value to chance does not mean to repeat a config.
        suggestion = None if reply.suggestion == {} and live.sampler.is_used_up() else reply.suggestion
        has_slot = request.suggest is not None or bool(request.outlook and not request.decide)
        plugin.declined = has_slot and suggestion is None and reply.promotion is None
        if has_slot and reply.promotion:
            promotion.revive(live, reply.promotion)
        elif request.suggest is not None:
            if suggestion is not None:
                trial_creation.add_sample(live, suggestion)
                return
            self._update_unsent(role, plugin)
            if not (self._has_live_trials or plugin.unsent or reply.stop):
                trial_creation.exhaust(live)
        if request.outlook and plugin.declined and not (self._has_live_trials or plugin.unsent or live.run.hold):
            promotion.check_ending(live)

    def explain_waits(self) -> None:
        for role, plugin in self._plugins.items():
            if plugin.request and self._live.clock - plugin.sent_at > _PATIENCE:
                text = f"Waiting for the {role}: one call has taken more than {_PATIENCE:g} s."
                self._live.notice(f"slow {role}", text, "info")

"""The one line that says what running a cell has just done."""

import time

from tune_magic.engine.updates.rerun import Action
from tune_magic.model.command_table import spent_budget
from tune_magic.model.run import Hold, RunRecord, RunState
from tune_magic.model.settings.quantities import plural, show_duration
from tune_magic.model.settings.stopping import listed
from tune_magic.model.spec import AUTO, OPEN_ENDED, Settings
from tune_magic.rpc.wire import Message

_OLD_SCORES = {
    "check": "an old score that would be best is checked first",
    "keep": "the old scores are kept unchecked",
    "drop": "the old scores no longer count",
}


def announce(name: str, reply: Message, before: RunRecord | None, state: RunState | None, settings: Settings) -> str:
    """`before` and `state` describe the newest run as the cell found it."""
    run, action = reply["run"], Action(reply["action"])
    if action is Action.NEW:
        size = _budget(settings) if settings.samples == OPEN_ENDED else plural(reply["total"], "trial")
        started = f"{name}: started run {run}, with {size}{' and the search auto' * (settings.search == AUTO)}"
        started += _stopping(settings)
        started += f", running each config on {settings.repeats} seeds" * (settings.repeats > 1)
        if settings.warm_start:
            found = reply.get("earlier_best")
            started += (
                f", from the best {plural(found, 'config')} so far" if found else ", and no earlier result to use"
            )
        if not reply["why"]:
            return f"{started}."
        fate = "paused and kept" if reply["paused"] else "kept"
        return f"{started}, as a new run: {reply['why']}. The last one is {fate} as {name}@{reply['previous']}."
    if action is Action.SHOW:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(before.finished if before else None))
        ending, advice = _ending(before, state)
        return f"{name}: run {run} {ending} on {when}, and nothing has changed. {advice} --new to run it anew."
    if action is Action.TRACK:
        return f"{name}: run {run} has ended, and no trial runs again{''.join(f'; {x}' for x in reply['limits'])}."
    effects = _effects(reply | {"total": reply["had"]} if settings.samples == OPEN_ENDED else reply)
    if action in (Action.UPDATE, Action.WIDEN):
        return f"{name}: updated run {run}: {'; '.join([reply['why'], *reply['limits'], *effects])}."
    if action is Action.SUPPLY:
        did = "resumed" if state in (RunState.INTERRUPTED, RunState.PAUSED) else "opened"
        return f"{name}: {did} run {run}: {'; '.join([reply['why'], *reply['limits'], *effects])}."
    if reply["limits"]:
        return f"{name}: applied to run {run}: {'; '.join([*reply['limits'], *effects])}."
    if state in (RunState.INTERRUPTED, RunState.PAUSED):
        where = f", on {reply['moved']}" if reply["moved"] else ""
        return f"{name}: resumed run {run}, which was {state.lower()}{where}."
    return f"{name}: {'; '.join([f'attached to run {run}, which is running', *effects])}."


def _budget(settings: Settings) -> str:
    sizes = [plural(settings.step_budget, "step")] if settings.step_budget else []
    sizes += map(show_duration, filter(None, [settings.time_budget]))
    return f"a budget of {' or '.join(sizes)}" if sizes else "no limit on its trials"


def _stopping(settings: Settings) -> str:
    rules = [listed(settings.until)] if settings.until else []
    rules += [f"{plural(settings.patience, 'trial')} with no gain"] if settings.patience else []
    ends_trials = ", where a trial ends too" * (settings.stop == settings.until and not settings.patience)
    return f", to stop early at {' or '.join(rules)}{ends_trials}" if rules else ""


def _ending(run: RunRecord | None, state: RunState | None) -> tuple[str, str]:
    """How the run ended, and the start of a sentence about what can be done."""
    if state is RunState.FAILED:
        return "failed", "Resume it, or add"
    if run and run.hold is Hold.KILLED:
        return "was killed", "Resume it, or add"
    if run and run.hold is None and run.stop and run.stop.is_early:
        change = f"Change --{run.stop.option} or resume" if run.stop.option else "Resume"
        return "stopped early", f"{run.stop.reason} {change} it to go on, or add"
    is_open_ended = run and run.spec.settings.samples == OPEN_ENDED and not run.spec.space.is_define_by_run
    if run and (run.hold is Hold.BUDGET or is_open_ended):
        kind = spent_budget(run) or ("step" if run.spec.settings.step_budget else "time")
        return f"finished its {kind} budget", f"Raise --{kind}-budget to go on, or add"
    return "finished", "Add"


def _effects(reply: Message) -> list[str]:
    had, total, revived = reply["had"], reply["total"], reply["revived"]
    effects = [f"moved to {reply['moved']}"] if reply["moved"] else []
    if total > had:
        effects.append(f"{plural(had, 'trial')} kept, {total - had:,} added")
    elif total < had:
        effects.append(f"{plural(total, 'trial')} kept, {had - total:,} dropped before starting")
    elif any(limit.startswith("samples") for limit in reply["limits"]):
        effects.append(f"{plural(had, 'trial')} kept, as all have started")
    for state, verb in (("DONE", "continued"), ("FAILED", "retried"), ("KILLED", "resumed"), ("PAUSED", "resumed")):
        if count := revived.get(state):
            effects.append(f"{plural(count, ('finished' if state == 'DONE' else state.lower()) + ' trial')} {verb}")
    if reply.get("old_scores") and not any(limit.startswith("old scores") for limit in reply["limits"]):
        effects.append(_OLD_SCORES[reply["old_scores"]])
    if stopped := reply.get("stopped"):
        effects.append(stopped.replace("The search stopped", "the search stays stopped").removesuffix("."))
    if kind := reply["spent_budget"]:
        effects.append(f"no trial will run until --{kind}-budget is raised, as it is spent")
    return effects

"""What `%tune VERB …` does."""

import re
from typing import Any

from tune_magic.client import api, deletion, routing
from tune_magic.client.experiment import Experiment
from tune_magic.client.trial import Trial
from tune_magic.client.waiting import wait_for_pause
from tune_magic.core.errors import DeclarationError, TuneError
from tune_magic.core.options import OPTIONS, split_run
from tune_magic.core.quantities import plural
from tune_magic.core.run import Hold, RunState
from tune_magic.core.trial import FAILED, PENDING, REVIVABLE, RUNNING, UNFINISHED
from tune_magic.store.layout import store_path
from tune_magic.ui import display
from tune_magic.ui.sources import PAST, StoreSource

_APPLIES_TO = {"pause": {PENDING, RUNNING}, "resume": REVIVABLE, "kill": UNFINISHED, "retry": {FAILED}}
_MOST_LOGS = 20
_LOG_TAIL = 20


def carry_out(verb: str, words: list[str], options: dict[str, Any]) -> Experiment | None:
    """Returns the experiment, if it is one that the notebook should now have by name."""
    may_start_trials = verb in ("list", "show", "resume", "retry")
    for name in sorted(options.keys() - {"store", *(("address", "runtime_env") if may_start_trials else ())}):
        raise DeclarationError(f"%tune {verb} does not take {OPTIONS[name].flag}. To change that, run the cell again.")
    store, address, runtime_env = (options.get(name) for name in ("store", "address", "runtime_env"))
    if verb in ("list", "shutdown"):
        if words:
            raise DeclarationError(f"%tune {verb} takes no name.")
        if verb == "shutdown":
            _shut_down()
        else:
            target = routing.choose_target(address, runtime_env) if address or runtime_env else None
            display.show(StoreSource(store_path(store), target))
        return None
    if not words:
        raise DeclarationError(f"Name the experiment: %tune {verb} NAME. Plain %tune lists them.")
    if verb == "delete":
        _delete(words, store)
        return None
    experiment = api.get_experiment(words[0], store, address=address, runtime_env=runtime_env)
    trials = _select(experiment, words[1:])
    if verb == "logs":
        _print_logs(experiment, trials)
    elif verb == "show" and trials:
        for trial in trials:
            print("\n".join([repr(trial), trial.reason, *filter(None, [trial.error])]))
    elif verb == "show":
        display.show_experiment(experiment._handle)
    else:
        _control(verb, experiment, trials, move=verb == "resume" and bool(address or runtime_env))
    return None if "@" in words[0] else experiment


def _control(verb: str, experiment: Experiment, chosen: list[Trial], move: bool) -> None:
    """Acts where there is something to act on, and says just what it did."""
    run = f"{experiment.name}, run {experiment.run}"
    trials = [trial for trial in chosen if _applies(verb, trial)]
    for trial in chosen:
        if trial not in trials:
            print(f"Nothing to {verb} in trial {trial.id}: it is {trial.state}.")
    if chosen and not trials:
        return
    if not chosen and not move and (why := _nothing_to_do(verb, experiment)):
        print(f"Nothing to {verb} in {run}: {why}.")
        return
    ids = [trial.id for trial in trials]
    experiment._handle.command(verb, move=move, trials=ids or None)
    which = f"trial{'s' * (len(ids) > 1)} {', '.join(map(str, ids))} of " if ids else ""
    which = which or ("the failed trials of " if verb == "retry" else "")

    def running() -> bool:
        return any(trial.state is RUNNING for trial in trials) if trials else experiment._is_winding_down()

    if verb == "pause":
        wait_for_pause(running)
        if running():
            print(f"Pausing {which}{run}. A trial stops at the end of its step; %tune kill stops it now.")
            return
    print(f"{PAST[verb]} {which}{run}.")
    if verb in ("resume", "retry"):
        display.show_experiment(experiment._handle)


def _applies(verb: str, trial: Trial) -> bool:
    record, _ = trial._read()
    return record.state in _APPLIES_TO[verb] or (verb == "resume" and record.intent is not None)


def _nothing_to_do(verb: str, experiment: Experiment) -> str | None:
    with experiment._handle.view() as view:
        state, hold, counts = view.state, view.record.hold, view.counts()
        if verb == "retry":
            return None if counts[FAILED] else "no trial has failed"
        if verb == "resume":
            if state is RunState.DONE and hold not in (Hold.KILLED, Hold.BUDGET):
                stopped = any(counts[revivable] for revivable in REVIVABLE)
                return "it is DONE" + (". To revive killed or failed trials, give their numbers" if stopped else "")
            return None
        halted = verb == "kill" and any(counts[unfinished] for unfinished in UNFINISHED)
        return f"it is {state}" if state in (RunState.DONE, RunState.FAILED) and not halted else None


def _select(experiment: Experiment, words: list[str]) -> list[Trial]:
    """`3 5`, `3,5`, `[3, 5]` and `3-5` all work."""
    chosen: list[Trial] = []
    trials = experiment.trials if words else []
    numbers = list(filter(None, re.split(r"[,\s\[\]()]+", " ".join(words))))
    if words and not numbers:  # An empty `$ids` must not come to mean the whole experiment.
        raise DeclarationError("The list of trials is empty. For the whole experiment, leave it out.")
    for word in numbers:
        found = re.fullmatch(r"(\d{1,9})(?:[-\u2013](\d{1,9}))?", word)
        if not found:
            raise DeclarationError(f"Trials go by their numbers, such as 3 or 3-5, not {word!r}.")
        first, last = sorted((int(found[1]), int(found[2] or found[1])))
        if last >= len(trials):
            raise TuneError(f"There is no trial {last}: this run has trials 0 to {len(trials) - 1}.")
        chosen += trials[first : last + 1]
    return list(dict.fromkeys(chosen))


def _print_logs(experiment: Experiment, chosen: list[Trial]) -> None:
    """The whole logs of the chosen trials, or the ends of the first few."""
    shown = 0
    for trial in chosen or experiment.trials:
        lines = trial.logs().splitlines()
        if not chosen and lines and shown == _MOST_LOGS:
            print(f"There are more. Name the trials: %tune logs {experiment.name} {trial.id}")
            return
        if lines or chosen:
            cut = not chosen and len(lines) > _LOG_TAIL
            print(f"--- trial {trial.id}{f' (last {_LOG_TAIL} lines)' if cut else ''} ---")
            print("\n".join(lines[-_LOG_TAIL:] if cut else lines) or "(it has printed nothing)")
            shown += 1
    if not shown:
        print(f"No trial of {experiment.name} has printed anything.")


def _delete(words: list[str], store: Any) -> None:
    if len(words) > 1:
        raise DeclarationError("%tune delete takes one experiment, or one run as NAME@2. Trials can only be killed.")
    name, run = split_run(words[0])
    deletion.delete(api.find_folder(name, store), run)
    print(f"Deleted {name}, with all its runs." if run is None else f"Deleted run {run} of {name}.")


def _shut_down() -> None:
    interrupted = routing.shut_down()
    if interrupted is None:
        print("No runner was running.")
    elif interrupted:
        print(f"Stopped the runner. {plural(len(interrupted), 'experiment')} can be resumed: {', '.join(interrupted)}.")
    else:
        print("Stopped the runner.")

"""One run of an experiment: its results, and the controls."""

import asyncio
import copy
import os
import time
import uuid
import warnings
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from tune_magic.client import activity, attribute_hints, deletion, waiting
from tune_magic.client.handle import Handle, run_rules
from tune_magic.client.replicates.confirmation import Confirmation
from tune_magic.client.targets import Choice
from tune_magic.client.trial import Trial
from tune_magic.engine.replicates import confirming
from tune_magic.model import commands
from tune_magic.model.errors import TuneError
from tune_magic.model.run import RunState
from tune_magic.model.settings import quantities, stopping
from tune_magic.model.settings.options import OPTIONS
from tune_magic.model.settings.verbs import SWITCHES
from tune_magic.model.spaces import plain, points
from tune_magic.model.trial import RUNNING
from tune_magic.registry.views import VIEWS
from tune_magic.store import access
from tune_magic.store.layout import Folder

if TYPE_CHECKING:
    import optuna
    import pandas
    from matplotlib.figure import Figure


class Experiment:
    """A live view of the store. Get one from `%%tune`, `tune.run` or `tune.get_experiment`. Looking starts nothing.

    It belongs to one run of one experiment: it follows a rename, and never passes to a namesake or a copy.
    """

    def __init__(self, folder: Folder, run: int, choice: Choice = Choice()) -> None:
        self._handle = Handle(folder, run, choice)
        activity.watch(self._handle)

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name):
            if hasattr(type(self), name):  # A property has raised AttributeError, which must not be hidden.
                return object.__getattribute__(self, name)
            raise attribute_hints.missing(self, name, attribute_hints.ON_EXPERIMENT)

    @property
    def name(self) -> str:
        return self._handle.last_path.name

    @property
    def run(self) -> int:
        """The run's number, from 1."""
        return self._handle.run

    @property
    def path(self) -> Path:
        """The folder that holds all the experiment's runs."""
        return self._handle.folder.path

    @property
    def state(self) -> RunState:
        """Equal to one of RUNNING, PAUSED, INTERRUPTED, DONE and FAILED."""
        with self._handle.view() as view:
            return view.state

    @property
    def reason(self) -> str:
        """Why the run is in its state, where there is something to say."""
        with self._handle.view() as view:
            return view.reason

    @property
    def notices(self) -> list[str]:
        """The warnings and remarks that the panel shows."""
        with self._handle.view() as view:
            return [plain.escape_surrogates(text) for _, text in view.record.notices.values()]

    @property
    def seed(self) -> int | None:
        """The seed that was given, or else the one that was chosen at random."""
        with self._handle.view() as view:
            return view.record.spec.settings.seed

    @property
    def trials(self) -> list[Trial]:
        """The trials, by id. In a very large run, those far down the queue are not created yet."""
        with self._handle.view() as view:
            return [Trial(self._handle, index) for index in range(sum(view.counts().values()))]

    @property
    def best(self) -> Trial | None:
        """The trial with the best score. None until there is a value that counts, and is not NaN.

        A trial that was cut short does not win on the strength of an early step, and failed trials come last. It raises
        `TuneError` if the run has several objectives, or has ended with no trial that meets its requirements.
        """
        with self._handle.view() as view:
            if not (best := view.best()) and (why := view.why_none_is_best()):
                raise TuneError(why)
        return Trial(self._handle, best.id) if best else None

    @property
    def pareto(self) -> list[Trial]:
        """The trials that meet the requirements and that no other beats in every objective, best in the first first."""
        with self._handle.view() as view:
            if not view.record.spec.settings.metric:
                raise TuneError(f"{self.name} has no objectives, so it has no Pareto front. Give --max and --min.")
            return [Trial(self._handle, trial) for trial, front in view.fronts().items() if front == 1]

    def results(self, automatic: bool = False, *, replicates: bool = False) -> "pandas.DataFrame":
        """A row per trial: `trial`, `state`, its hyperparameters, `training_iteration` and the metrics of its `result`.

        Then come its `rank`, where `best` is 1, and after an update its `version` and whether its score `counts`.
        `automatic` adds the other fields of `last_result`, such as `time_total_s` and `node_ip`.
        Replicates have rows, here and in `history`, only with `replicates`.
        """
        from tune_magic.client import frames

        with self._handle.view() as view:
            return frames.results(view, automatic, replicates)

    def history(self, automatic: bool = False, *, replicates: bool = False) -> "pandas.DataFrame":
        """A row per iteration: `trial`, `training_iteration` and the metrics. `automatic` adds the times."""
        from tune_magic.client import frames

        with self._handle.view() as view:
            return frames.history(view, automatic, replicates)

    def to_csv(self, path: "str | os.PathLike[str] | None" = None, *, history: bool = False) -> str | None:
        """Write `results()`, or `history()`, so that a spreadsheet runs none of it. With no path, returns the text."""
        from tune_magic.client import frames

        return frames.to_csv(self.history() if history else self.results(), path)

    def to_optuna(self, storage: Any = None, *, name: str | None = None) -> "optuna.Study":
        """A copy of the run as an Optuna study, for Optuna's plots and dashboard.

        `storage` is a file for SQLite, a database's URL or one of Optuna's storages. The study's `name` there is by
        default the run's, such as `mlp@2`. An earlier copy is replaced, unless trials have been added to it.
        """
        from tune_magic.integrations.optuna import exporting

        with self._handle.view() as view:
            study = exporting.StudyCopy(view)
        return study.write(storage, name or f"{self.name}@{self.run}")

    def plot(self, kind: str = "curves", *, metric: str | None = None, ax: Any = None) -> "Figure":
        """A Matplotlib figure of the learning `curves`, the best value's `progress`, or parameter `importance`."""
        figure: Figure = VIEWS["plot"](self._handle, kind, metric, ax)
        return figure

    def logs(self) -> str:
        """What its searcher, scheduler and callbacks printed."""
        return self._handle.log(None)

    def wait(self, timeout: float | str | None = None) -> Self:
        """Block until the run is DONE or PAUSED, resuming it if it is interrupted.

        Raises `ExperimentFailed` or `TimeoutError`. Interrupting the wait leaves the trials running.
        """
        seconds = None if timeout is None else 0.0 if timeout == 0 else _seconds(timeout)
        return self._wait(seconds, waiting.ProgressLine())

    def _wait(self, timeout: float | None, progress: waiting.ProgressLine | None) -> Self:
        with waiting.ending_with_hooks():
            for step in waiting.watch(self._handle, timeout, progress):
                if callable(step):
                    step()
                else:
                    time.sleep(step)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        """As `wait()`, but the panel's buttons answer meanwhile."""

        async def wait() -> Self:
            with waiting.ending_with_hooks():
                for step in waiting.watch(self._handle, None, waiting.ProgressLine()):
                    await (asyncio.to_thread(step) if callable(step) else asyncio.sleep(step))
            return self

        return wait().__await__()

    def pause(self, *, now: bool = False) -> None:
        """Start no more trials, and stop the running ones at their next checkpoint, or `now`, losing unsaved steps."""
        if self._allows("pause"):
            self._handle.command(commands.Pause(now=SWITCHES["now"].read(now, "now")))
            waiting.wait_for_pause(self._is_winding_down)

    def _allows(self, verb: commands.ControlVerb) -> bool:
        """Whether the runner would apply the verb to this run. If not, no runner is started for it."""
        with self._handle.view() as view:
            access.check_writable(view.tables.folder)
            return run_rules(view)[verb].is_applied

    def _is_winding_down(self) -> bool:
        """Whether trials still run, or plug-ins have yet to answer."""
        with self._handle.view() as view:
            return view.state is RunState.RUNNING and bool(view.counts()[RUNNING] or view.record.awaits_plugins)

    def resume(self, address: str | None = None, runtime_env: dict[str, Any] | None = None) -> None:
        """Go on after an interruption, a pause, a halt, an early stop or `kill()`; with `address`, on that cluster."""
        move = address is not None or runtime_env is not None
        handle = self._handle
        if move:
            handle = copy.copy(handle)
            handle.choice = handle.choice.updated(Choice.of(address, runtime_env))
        if move or self._allows("resume"):
            handle.command(commands.Resume(), move)
        self._handle.choice = handle.choice

    def kill(self) -> None:
        """End every unfinished trial now. They keep their results and checkpoints."""
        if self._allows("kill"):
            self._handle.command(commands.Kill())
            waiting.wait_for_pause(self._is_winding_down)

    def delete(self) -> None:
        """Move this run to the trash, without asking. `tune.restore_experiment` brings it back."""
        deletion.delete(self._handle.checked_folder(), self.run)

    def retry(self) -> None:
        """Run the failed trials again, from their checkpoints."""
        if self._allows("retry"):
            self._handle.command(commands.Retry())

    def extend(
        self,
        samples: int | None = None,
        steps: int | None = None,
        *,
        concurrency: int | None = None,
        time_budget: float | str | None = None,
        step_budget: int | None = None,
        until: float | str | Sequence[str] | None = None,
        patience: int | None = None,
    ) -> None:
        """Raise totals or when to stop, or change the concurrency. Trials that reached an old limit go on from it."""
        given: dict[str, Any] = {"samples": samples, "steps": steps, "concurrency": concurrency}
        given |= {"time_budget": time_budget, "step_budget": step_budget, "until": until, "patience": patience}
        totals = {name: OPTIONS[name].read(value, name) for name, value in given.items() if value is not None}
        if not totals:
            raise TuneError("extend needs a new total: extend(samples=40), extend(steps=50), extend(time_budget='2h').")
        if until is not None or patience is not None:
            with self._handle.view() as view:
                objectives = view.record.spec.settings.objectives.each
            if not objectives:
                raise TuneError(f"{self.name} has no objective, so it cannot stop at a target or for want of a gain.")
            totals |= {"until": stopping.aimed(totals["until"], objectives)} if until is not None else {}
        self._handle.command(commands.Extend(**totals))

    def add(self, config: Mapping[Any, Any] | None = None, /, **values: Any) -> Trial:
        """Add a trial with these values, ahead of the queue. What is left out is drawn at random."""
        with self._handle.view() as view:
            space = view.record.spec.space
        params: dict[str, Any] = {}
        for given in ({} if config is None else config, values):
            params |= points.to_params(given, space, {}, "The config to add")
        if not params:
            raise TuneError("add needs values, as in add(lr=0.01). For more random trials, use extend(samples=…).")
        reply = self._handle.command(commands.Add(params, uuid.uuid4().hex))
        return Trial(self._handle, reply["trial"])

    def confirm(self, top: int | None = None, seeds: int | None = None, *, wait: bool = True) -> Confirmation:
        """Run the `top` leaders (3) and the baseline again on `seeds` fresh seeds (5), once the search has ended.

        `best` then follows their means. Only what is missing runs. Interrupting the wait leaves the replicates running.
        """
        given = {"top": top, "seeds": seeds}
        totals = {name: SWITCHES[name].read(value, name) for name, value in given.items() if value is not None}
        is_waiting = OPTIONS["wait"].read(wait, "wait")
        with self._handle.view() as view:
            confirming.check_possible(view.record)
        self._handle.command(commands.Confirm(**totals))
        if is_waiting:
            self.wait()
        return Confirmation(self._handle)

    @property
    def confirmation(self) -> Confirmation | None:
        """What `confirm` has shown, or None if it has not been called."""
        with self._handle.view() as view:
            return Confirmation(self._handle) if view.record.confirmation else None

    def _winner(self) -> Trial:
        """The best trial, or the only one."""
        with self._handle.view() as view:
            is_alone, is_running = view.record.total == 1, view.state is not RunState.DONE
        if not (winner := Trial(self._handle, 0) if is_alone else self.best):
            raise TuneError(f"No trial of {self.name} has a score yet. Wait for one, or choose a trial.")
        if is_running and not is_alone:
            warnings.warn(f"{self.name} has not finished, so trial {winner.id} is only its best so far.", stacklevel=3)
        return winner

    def refit(
        self, values: Mapping[str, Any] | None = None, /, *, steps: int | None = None, wait: bool = True, **named: Any
    ) -> Trial:
        """`Trial.refit`, for the best trial."""
        return self._winner().refit(values, steps=steps, wait=wait, **named)

    def export(
        self,
        path: "str | os.PathLike[str]",
        *,
        model: str | Sequence[str] | None = None,
        data: Literal["keep", "drop"] | None = None,
        overwrite: bool = False,
    ) -> Path:
        """`Trial.export`, for the best trial."""
        return self._winner().export(path, model=model, data=data, overwrite=overwrite)

    def __repr__(self) -> str:
        try:
            with self._handle.view() as view:
                return f"<Experiment {waiting.progress_line(view).replace(':', f'@{self.run}:', 1)}>"
        except TuneError as error:
            return f"<Experiment {self.name}@{self.run}: {error}>"

    def _ipython_display_(self) -> None:
        VIEWS["panel"](self._handle)


def _seconds(timeout: Any) -> float:
    try:
        return quantities.duration(timeout)
    except ValueError as expected:
        raise TuneError(f"timeout must be a number of seconds or {expected}, not {timeout!r}.") from None

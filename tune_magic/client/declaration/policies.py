"""Checking the search, the scheduler and the callbacks of a declaration, and describing them for the store."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from tune_magic.client.capture.trial_code import Code
from tune_magic.integrations.optuna import internals as optuna_internals
from tune_magic.model.digests import digest_text
from tune_magic.model.errors import DeclarationError, did_you_mean
from tune_magic.model.plugins import Callback, Plugin, Scheduler, Searcher
from tune_magic.model.settings import quantities
from tune_magic.model.settings.options import SCHEDULERS, SEARCHERS
from tune_magic.model.spaces import plain, points
from tune_magic.model.spaces.space import Space, identity
from tune_magic.model.spec import AUTO, OWN_SCHEDULER, OWN_SEARCH, PROMOTION
from tune_magic.plugins.messages import SCHEDULER, SEARCH, callback_key
from tune_magic.schedulers import DEFAULTS
from tune_magic.schedulers.settings import SchedulerSettings
from tune_magic.worker.trial.trainable import overrides

_PACKAGES = {"tpe": (), "qmc": ("scipy",), "gp": ("scipy", "torch"), "cmaes": ("cmaes",)}
_SAMPLERS = {"TPESampler": "tpe", "QMCSampler": "qmc", "GPSampler": "gp", "CmaEsSampler": "cmaes"}
_APPLY_IN_LOOP = """Give it a variable, and apply that at the top of the loop:
    lr = tune.loguniform(1e-4, 1e-1)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for epoch in tune.steps():
        optimizer.param_groups[0]["lr"] = lr"""


class Policies:
    """The checked plug-ins. `settings` are fields of `Settings`, and `objects` are the user's, to
    store with the code.
    """

    def __init__(
        self, options: Mapping[str, Any], space: Space, options_objects: Mapping[str, Any], code: Code, has_goal: bool
    ) -> None:
        self._space, self._code, self._has_goal = space, code, has_goal
        self.settings: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        self._has_several = "other_objectives" in options
        self._take_search(options.get("search", "random"))
        if self.settings["search"] == AUTO and "scheduler" not in options:
            self.settings["scheduler"] = PROMOTION
        else:
            self._take_scheduler(options.get("scheduler", "fifo"), options.get("steps"))
        self._take_callbacks(options.get("callbacks", ()))
        self.settings["points"] = tuple(
            points.to_params(point, space, options_objects, f"Point {number} of those to try first")
            for number, point in enumerate(options.get("points", ()), 1)
        )

    def _require_objective(self, what: str) -> None:
        if not self._has_goal:
            raise DeclarationError(f"{what} needs an objective. Give --max or --min.")

    def _take_search(self, search: Any) -> None:
        samplers = sys.modules.get("optuna.samplers")
        if isinstance(search, str):
            name = self.settings["search"] = search
        elif self._space.is_define_by_run:
            described = _described(search.sampler) | {"pruner": _described(search.pruner)} | search.described()
            self.settings |= {"search": OWN_SEARCH, "search_settings": described}
            name, self.objects[SEARCH] = "", search
        elif isinstance(search, Searcher) or (samplers and isinstance(search, samplers.BaseSampler)):
            self.settings |= {"search": OWN_SEARCH, "search_settings": _described(search)}
            if isinstance(search, Searcher):
                _require_method(search, Searcher, "suggest(self, trial_id)")
                name = ""
            else:
                name, search = _SAMPLERS.get(type(search).__name__, ""), optuna_internals.without_locks(search)
            self.objects[SEARCH] = search
        else:
            raise _unusable("search", search, f"{', '.join(SEARCHERS)}, an Optuna sampler or a tune.Searcher")
        if name == AUTO:
            self._require_objective("The search auto")
        if name not in _PACKAGES:
            return
        if name != "qmc":
            self._require_objective(f"The search {name}")
        if missing := [package for package in ("optuna", *_PACKAGES[name]) if not importlib.util.find_spec(package)]:
            raise DeclarationError(
                f"The search {name} needs {' and '.join(missing)}. Install it: %pip install {' '.join(missing)}"
            )
        kinds = {parameter.kind for parameter in self._space.declared} - {"grid_search", "sample_from"}
        if not kinds:
            raise DeclarationError(
                f"The search {name} has nothing to choose: the space has no distribution, but for grid_search and "
                "sample_from. Use tune.choice or a range."
            )
        if name == "cmaes" and self._has_several:
            raise DeclarationError("The search cmaes takes one objective. For several, use auto, tpe or gp.")
        if name == "cmaes" and kinds == {"choice"}:
            raise DeclarationError("The search cmaes needs ranges of numbers, and the space has only choices. Use tpe.")

    def _take_scheduler(self, scheduler: Any, steps: int | None) -> None:
        scheduler = DEFAULTS.get(scheduler, scheduler) if isinstance(scheduler, str) else scheduler
        if isinstance(scheduler, str):
            self.settings["scheduler"] = scheduler
        elif isinstance(scheduler, Scheduler):
            _require_method(scheduler, Scheduler, "decide(self, trial)")
            try:
                interval = quantities.count(scheduler.interval)
            except ValueError as expected:
                name = type(scheduler).__name__
                raise DeclarationError(f"{name}.interval must be {expected}, not {scheduler.interval!r}.") from None
            described = _described(scheduler) | {"interval": interval}
            self.settings |= {"scheduler": OWN_SCHEDULER, "scheduler_settings": described}
            self.objects[SCHEDULER] = scheduler
        elif isinstance(scheduler, SchedulerSettings):
            # Defaults are stored too, so that a run keeps those that it began with.
            chosen = scheduler.stored()
            self.settings |= {"scheduler": scheduler.name, "scheduler_settings": chosen}
            self._require_objective(f"The scheduler {scheduler.name}")
            scheduler.check(steps)
            if scheduler.name == "pbt":
                self._require_checkpoints()
                self.settings["mutating"] = self._mutating(chosen["mutate"])
        else:
            takes = f"{', '.join(SCHEDULERS)}, the settings of one, such as tune.ASHA(…), or a tune.Scheduler"
            raise _unusable("scheduler", scheduler, takes)

    def _require_checkpoints(self) -> None:
        trainable = self._code.trainable
        if isinstance(trainable, type) and not overrides(trainable, "save_checkpoint"):
            raise DeclarationError(
                f"The scheduler pbt copies checkpoints from trial to trial, but {trainable.__name__} saves none. "
                "Give it save_checkpoint and load_checkpoint."
            )
        if not self._code.cell and self._code.loops.steps:
            raise DeclarationError(
                "PBT would change only the labels of a function with tune.steps(), as a copied checkpoint's objects "
                "keep their old values. Call the function from a %%tune cell, or pass checkpoints to tune.report."
            )

    def _mutating(self, asked: Mapping[str, Any] | None) -> tuple[str, ...]:
        parameters = {parameter.name: parameter for parameter in self._space.parameters}
        live = self._code.cell.read_by_loop if self._code.cell else None
        for name, own_range in (asked or {}).items():
            if self._space.family_of(name) or any(family.name == name for family in self._space.families):
                raise DeclarationError(
                    f"PBT cannot mutate {name}, which is drawn once for each layer or other item. To mutate one "
                    "value for all of them, assign the distribution to a variable above the loop."
                )
            if name not in parameters:
                hint = did_you_mean(name, parameters) or f" The space has {', '.join(parameters) or 'none'}."
                raise DeclarationError(f"PBT is to mutate {name}, which is not a hyperparameter.{hint}")
            if parameters[name].kind == "sample_from" and not own_range:
                raise DeclarationError(f"PBT needs a range for {name}: tune.PBT(mutate={{{name!r}: tune.uniform(…)}}).")
        sampled = [p for p in parameters.values() if p.kind not in ("grid_search", "sample_from")]
        if asked:
            names = list(asked)
        elif live is None:  # Whole numbers and choices often shape the model, which a checkpoint could not survive.
            names = [p.name for p in sampled if "int" not in p.kind and p.kind != "choice"]
        else:
            names = [p.name for p in sampled if all(map(plain.is_plain, p.args))]
            names = [name for name in names if name in live] or names
        if not names:
            raise DeclarationError(
                "PBT has nothing to mutate. Give the space a range such as tune.loguniform(1e-4, 1e-1), "
                "or name the hyperparameters: tune.PBT(mutate=['batch_size'])."
            )
        if live is not None and (unread := [name for name in names if name not in live]):
            raise DeclarationError(
                f"PBT would change only the label of {' and '.join(unread)}, which the step loop never takes "
                "from a plain variable, unless to log it: the objects in a copied checkpoint keep their old value. "
                f"{_APPLY_IN_LOOP}"
            )
        return tuple(names)

    def _take_callbacks(self, callbacks: Any) -> None:
        keys: list[str] = []
        for index, callback in enumerate(callbacks):
            if not isinstance(callback, Callback):
                raise _unusable("callback", callback, "an instance of a class derived from tune.Callback")
            _check_hooks(callback, Callback)
            key = "{class}#{settings}".format_map(_described(callback))
            keys.append(key + "'" * sum(other.startswith(key) for other in keys))
            self.objects[callback_key(index)] = callback
        self.settings["callbacks"] = tuple(keys)


def implies_auto(options: Mapping[str, Any]) -> bool:
    """Whether the options give a budget and an objective, and leave the rest of the search open."""
    has_budget = {"step_budget", "time_budget"} & options.keys()
    return bool(has_budget and "metric" in options and not {"samples", "search", "scheduler"} & options.keys())


def _unusable(what: str, given: Any, takes: str) -> DeclarationError:
    if isinstance(given, type):
        return DeclarationError(f"The {what} must be an object, not a class. Call it: {given.__name__}().")
    return DeclarationError(f"The {what} must be {takes}, not {plain.label(given)}.")


def _require_method(plugin: Plugin, base: type[Plugin], signature: str) -> None:
    method = signature.partition("(")[0]
    if getattr(type(plugin), method) is getattr(base, method):
        raise DeclarationError(f"{type(plugin).__name__} needs a method {signature}.")
    _check_hooks(plugin, base)


def _check_hooks(plugin: Plugin, base: type[Plugin]) -> None:
    """Refuse a hook with the wrong name or form, which would never be called, fail late or do nothing."""
    hooks = [name for name in dir(base) if name.startswith("on_")]
    for name, _ in inspect.getmembers(type(plugin), inspect.isroutine):
        method, what = getattr(plugin, name, None), f"{type(plugin).__name__}.{name}"
        if name.startswith("on_") and name not in hooks:
            raise DeclarationError(f"{what} would never be called: a {base.__name__} has {', '.join(hooks)}.")
        if name.startswith("_") or not inspect.ismethod(method) or not inspect.isfunction(getattr(base, name, None)):
            continue
        if inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method):
            raise DeclarationError(f"{what} must be a plain method, with no async or yield.")
        arguments = list(inspect.signature(getattr(base, name)).parameters)
        try:
            inspect.signature(method).bind(*arguments[1:])
        except TypeError:
            raise DeclarationError(f"{what} must take these arguments: def {name}({', '.join(arguments)}).") from None


def _described(plugin: Any) -> dict[str, str]:
    return {"class": type(plugin).__name__, "settings": digest_text(identity(_plain_attributes(plugin, 3)))[:12]}


def _plain_attributes(value: Any, depth: int) -> dict[str, Any]:
    """The plain attributes that an object was set up with. The rest, such as a random generator, counts as data."""
    found: dict[str, Any] = {}
    for name, item in sorted(getattr(value, "__dict__", {}).items()):
        if optuna_internals.is_made_up_seed(name, item):
            continue
        if plain.is_plain(item):
            found[name] = item
        elif (seed := optuna_internals.seed_in(item)) is not None:
            found[name] = seed
        elif depth and not callable(item) and not isinstance(item, type(sys)):
            found[name] = _plain_attributes(item, depth - 1)
    return found

"""Ray Tune's searchers, as searchers of ours. Stored programs name the class here."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from ray import tune
from ray.tune import search as rays

from tune_magic.integrations.ray_tune import internals, spaces
from tune_magic.integrations.ray_tune.callbacks import trial_name
from tune_magic.integrations.ray_tune.copies import seeded_copy
from tune_magic.integrations.ray_tune.options import Options
from tune_magic.model.errors import DeclarationError
from tune_magic.model.plugins import TrialInfo
from tune_magic.model.spaces.distributions import CONSTRUCTORS, Distribution
from tune_magic.model.spaces.sampling import snap
from tune_magic.model.spaces.space import Parameter, build_space
from tune_magic.plugins.adapted_searcher import AdaptedSearcher
from tune_magic.worker.trial.config import materialise
from tune_magic.worker.trial.unset import Unset

_PROBES, _PROBE_SECONDS = 64, 5.0


class RaySearcher(AdaptedSearcher):
    several: tuple[list[str], list[str]] | None = None
    """The metrics and their modes, if the run has several objectives."""

    def __init__(self, searcher: Any, names: list[str]) -> None:
        self.searcher, self.names = searcher, names
        self.awaited: set[int] = set()
        self.finished = False

    def setup(self) -> None:
        metric, mode = self.several or (self.metric, self.mode)
        took_ours = _offer_space(self.searcher, metric, mode, self.space)
        # A replacement for a repeat could lie outside a space that the searcher was made with.
        self.may_repeat = not took_ours or _repeats_on_purpose(self.searcher)
        self.last_rungs: dict[int, int] = {}
        self.replaced: dict[int, dict[str, Any]] = {}
        """The values of the unfinished trials that run in place of a repeat."""

    def suggest(self, trial_id: int) -> Mapping[Any, Any] | None:
        config = None if self.finished else self.searcher.suggest(trial_name(trial_id))
        if not isinstance(config, Mapping):
            self.finished |= config == rays.Searcher.FINISHED
            return None
        self.awaited.add(trial_id)
        return dict(_flattened(config, self.names))

    def note_replaced(self, trial_id: int, values: Mapping[str, Any]) -> None:
        if trial_id in self.awaited:
            self.awaited.remove(trial_id)
            self.searcher.on_trial_complete(trial_name(trial_id), error=True)
            self.replaced[trial_id] = dict(values)

    def on_rung(self, trial: TrialInfo) -> None:
        if trial.id in self.awaited and self.metric and trial.value is not None:
            self.last_rungs[trial.id] = trial.iteration
            # The other metrics are known only as they were last reported.
            result = {**trial.last_result, self.metric: trial.value, "training_iteration": trial.iteration}
            self.searcher.on_trial_result(trial_name(trial.id), result | {"config": trial.config, "done": False})

    def on_trial_end(self, trial: TrialInfo) -> None:
        last_rung = self.last_rungs.pop(trial.id, None)
        if (
            (values := self.replaced.pop(trial.id, None))
            and trial.value is not None
            and trial.state != "FAILED"
            and not self.several
        ):
            with suppress(NotImplementedError, ValueError):  # It may not know a copy of an option for its own.
                self.searcher.add_evaluated_point(values, trial.value)
        if trial.id not in self.awaited:
            return  # Ray's searchers expect to hear once of each trial that they chose, and of no other.
        self.awaited.remove(trial.id)
        name, result = trial_name(trial.id), {**trial.last_result, "config": trial.config}
        has_value = self.metric in result if self.metric else bool(trial.last_result)
        if has_value and last_rung != trial.iteration:
            self.searcher.on_trial_result(name, result)
        if trial.state == "FAILED" or not has_value:
            self.searcher.on_trial_complete(name, error=True)
        else:
            self.searcher.on_trial_complete(name, result=result)


def _offer_space(searcher: Any, metric: Any, mode: Any, space: Mapping[str, Distribution]) -> bool:
    """Give the searcher the objective and the space. Returns False if it keeps a space that it was made with."""
    config: Any = {}
    for name, distribution in space.items():
        *parents, last = name.split("/")
        place = reduce(lambda inner, key: inner.setdefault(key, {}), parents, config)
        place[last] = _domain(Parameter(name, distribution.kind, distribution.args))
    return bool(searcher.set_search_properties(metric, mode, config))


def _domain(parameter: Parameter) -> Any:
    """Ray's domain with the same values.

    Its searchers count steps from the lower bound, and disagree on whether `qrandint` has its upper one. So the bounds
    of a quantised range are moved onto its grid, and integers with a step are offered as floats.
    """
    kind, args = parameter.kind, parameter.args
    if kind == "choice":
        return tune.choice(list(args))
    if not kind.startswith("q"):
        return getattr(tune, kind)(*args)
    if kind == "qrandint" and args[2] == 1:
        return tune.randint(*args[:2])
    lower, upper = snap(parameter, args[0]), snap(parameter, args[1])
    if lower == upper:
        return tune.choice([lower])
    return (tune.qloguniform if "log" in kind else tune.quniform)(lower, upper, args[2])


def _repeats_on_purpose(searcher: Any) -> bool:
    """Whether the searcher is a `Repeater` or the user's own, or wraps one."""
    while isinstance(searcher, rays.Searcher):
        if isinstance(searcher, rays.Repeater) or not type(searcher).__module__.startswith("ray."):
            return True
        searcher = getattr(searcher, "searcher", None)
    return False


def _flattened(config: Mapping[Any, Any], names: Collection[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping) and value and name not in names:
            yield from _flattened(value, names, f"{name}/")
        else:
            yield name, value


def take_settings(options: Options) -> None:
    """Turn Ray's wrappers of a searcher, and the settings of its random search, into our options."""
    search: Any = options.get("search")
    while type(search) in (rays.SearchGenerator, rays.ConcurrencyLimiter):
        if type(search) is rays.ConcurrencyLimiter:
            options.limit("concurrency", search.max_concurrent, "the max_concurrent of ConcurrencyLimiter")
            if search.batch:
                break  # The limiter stays, to hold results back until a batch is complete.
        search = options["search"] = search.searcher
    name = type(search).__name__
    if type(search) is rays.BasicVariantGenerator:
        _take_random(search, options)
    elif isinstance(search, rays.SearchAlgorithm):
        raise DeclarationError(f"The search {name} is not supported. Derive it from ray.tune.search.Searcher instead.")
    elif isinstance(search, rays.Searcher):
        options.adopt_objective(search.metric, search.mode, name)


def _take_random(search: Any, options: Options) -> None:
    options["search"] = "random"
    if points := internals.argument(search, "points_to_evaluate"):
        options["points"] = [*options.get("points", ()), *points]
    if search.max_concurrent > 0:
        options.limit("concurrency", search.max_concurrent, "the max_concurrent of BasicVariantGenerator")
    if (generator := internals.argument(search, "random_state")) is None:
        return
    seed = getattr(getattr(getattr(generator, "bit_generator", None), "seed_seq", None), "entropy", None)
    if not isinstance(seed, int) or seed >= 2**32 or options.setdefault("seed", seed) != seed:
        raise DeclarationError(
            "The random_state of BasicVariantGenerator must be a whole number, as it becomes the run's one seed. "
            "Leave it out, and give --seed."
        )


def translate(options: Options, space: Any, is_cell: bool) -> Any:
    """Wrap Ray's searcher in `options`. Returns the space, with an entry for each name in the searcher's own space."""
    searcher = options.get("search")
    if not isinstance(searcher, rays.Searcher):
        return space
    label = type(searcher).__name__
    _check(searcher, has_several := "other_objectives" in options)
    built, objects = build_space(space)
    if built.grid:
        raise DeclarationError(f"{label} cannot search the grid {built.grid[0].name}. Make that a tune.choice.")
    known = [parameter.name for parameter in built.parameters]
    offered = {
        p.name: Distribution(p.kind, materialise(p.args, objects)) for p in built.parameters if p.kind != "sample_from"
    }
    added = sorted(_names_suggested(searcher, options, offered, known).difference(known))
    if added and is_cell:
        raise DeclarationError(
            f"{label} chooses {', '.join(added)}, for which the cell has no distribution. Write one for each."
        )
    for name in added:
        space = spaces.with_entry(space, name, lambda held: CONSTRUCTORS["sample_from"](_Otherwise(held)))
    options["search"] = type(label, (RaySearcher,), {"__module__": "__main__"})(searcher, known + added)
    if has_several:
        options["search"].several = options.objective
    return space


def _check(searcher: Any, has_several: bool) -> None:
    while isinstance(searcher, rays.Searcher):
        kinds = [kind.__name__ for kind in type(searcher).__mro__]
        if "TuneBOHB" in kinds:
            raise DeclarationError("The search TuneBOHB is not supported. Use --search tpe --scheduler hyperband.")
        if "OptunaSearch" in kinds and internals.argument(searcher, "storage"):
            raise DeclarationError(
                "OptunaSearch(storage=…) is not supported, as a run resumes from its own folder alone. Leave it out."
            )
        takes_several = "OptunaSearch" in kinds or isinstance(searcher.metric, list)
        if has_several and not (takes_several or type(searcher) is rays.ConcurrencyLimiter):
            raise DeclarationError(f"{kinds[0]} takes one objective. For several, use OptunaSearch, or --search tpe.")
        searcher = getattr(searcher, "searcher", None)


def _names_suggested(searcher: Any, options: Options, space: Mapping[str, Distribution], known: list[str]) -> set[str]:
    """The names in some configs of a copy of the searcher. Its own space has no common form, and may be conditional."""
    names: set[str] = set()
    with seeded_copy(searcher, type(searcher).__name__) as copy:
        took_ours = _offer_space(copy, *options.objective, space)
        deadline = time.monotonic() + _PROBE_SECONDS
        for number in range(1 if took_ours else _PROBES):
            config = copy.suggest(trial_name(number))
            if not isinstance(config, Mapping):
                break
            names.update(name for name, _ in _flattened(config, known))
            if time.monotonic() > deadline:
                break
    return names


class _Otherwise:
    """What a config has where the searcher chose nothing: the space's constant, or no entry at all."""

    def __init__(self, held: Any) -> None:
        self._value = Unset() if held is spaces.MISSING else held
        self.__name__ = self.__qualname__ = "chosen by the searcher"

    def __call__(self, _: Any) -> Any:
        return self._value

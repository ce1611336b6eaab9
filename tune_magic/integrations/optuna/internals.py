"""Every use of what Optuna does not promise to keep. tests/integrations/test_optuna_internals.py checks each."""

import copy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from tune_magic.model.trial import CAUGHT
from tune_magic.registry.objects import ObjectSupport

_REPLACED: ContextVar[tuple[Any, Any]] = ContextVar("replaced", default=(None, None))


class OptunaObjects(ObjectSupport):
    """The times in a study's trials differ whenever the same lines run again, so fingerprints leave them out."""

    noise = frozenset({"_datetime_start", "datetime_complete"})

    def reduce(self, value: Any, pickler: Any) -> Any:
        replaced, kind = _REPLACED.get()
        return (kind, ()) if value is replaced else None


@contextmanager
def stored_as(study: Any, kind: type) -> Iterator[None]:
    """Within it, pickles and fingerprints have a new `kind` in the place of `study`."""
    token = _REPLACED.set((study, kind))
    try:
        yield
    finally:
        _REPLACED.reset(token)


def without_locks(sampler: Any) -> Any:
    """A copy of a sampler that can be pickled. Genetic samplers hold locks, which one thread does not need."""
    copied = copy.copy(sampler)
    for name, item in vars(sampler).items():
        if isinstance(item, type(threading.Lock())):
            setattr(copied, name, nullcontext())
        elif isinstance(item, sys.modules["optuna.samplers"].BaseSampler):
            setattr(copied, name, without_locks(item))
    return copied


def is_made_up_seed(name: str, value: Any) -> bool:
    """Whether this attribute is the seed that a `QMCSampler` chooses for itself when it is given none."""
    return name == "_seed" and isinstance(value, int) and value >= 2**32


def seed_in(attribute: Any) -> int | None:
    """The seed that a sampler was given, if this attribute is its generator, which is all that is left of it."""
    generator = type(attribute).__name__ == "LazyRandomState" and attribute._rng
    return int(generator.get_state()[1][0]) if generator else None


def forget_study(sampler: Any) -> None:
    """Have a genetic sampler read every trial again. It caches them by study id, which a rebuilt study repeats."""
    if hasattr(sampler, "_cached_study_id"):
        sampler._cached_study_id = None


def detach(*plugins: Any) -> None:
    """Make used samplers and pruners, and those that they wrap, fit for another study, whatever its id and numbers."""
    optuna, todo = sys.modules["optuna"], list(plugins)
    spaces = optuna.search_space.IntersectionSearchSpace, optuna.search_space._GroupDecomposedSearchSpace
    seen = set()
    for item in todo:
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, spaces):
            vars(item).update(vars(type(item)(item._include_pruned)))
        elif isinstance(item, optuna.samplers.BaseSampler | optuna.pruners.BasePruner):
            forget_study(item)
            todo += vars(item).values()
        elif isinstance(item, list | tuple | dict):
            todo += item.values() if isinstance(item, dict) else item


def sampler_progress(study: Any) -> dict[str, Any]:
    """A study's system attributes, such as a `QMCSampler`'s place, but for those that hold its storage's trial ids."""
    attributes = study._storage.get_study_system_attrs(study._study_id)
    return {key: value for key, value in attributes.items() if ":parent:" not in key and "tune_magic:" not in key}


def listed_values(sampler: Any) -> dict[str, list[Any]]:
    """By name, the values that the user gave to a `GridSampler` or a `PartialFixedSampler`."""
    samplers = sys.modules["optuna.samplers"]
    if isinstance(sampler, samplers.PartialFixedSampler):
        return listed_values(sampler._base_sampler) | {name: [value] for name, value in sampler._fixed_params.items()}
    return dict(sampler._search_space) if isinstance(sampler, samplers.GridSampler) else {}


def with_stored_values(sampler: Any, as_choice: Callable[[Any], Any], as_attribute: Callable[[Any], Any]) -> Any:
    """A copy of a sampler with its `listed_values` converted. A grid also compares them with trials' attributes."""
    samplers, copied = sys.modules["optuna.samplers"], copy.copy(sampler)
    if isinstance(sampler, samplers.PartialFixedSampler):
        copied._base_sampler = with_stored_values(sampler._base_sampler, as_choice, as_attribute)
        copied._fixed_params = {name: as_choice(value) for name, value in sampler._fixed_params.items()}
    elif isinstance(sampler, samplers.GridSampler):
        copied._search_space = as_attribute(sampler._search_space)
        copied._all_grids = [tuple(map(as_choice, point)) for point in sampler._all_grids]
    return copied


def is_for_running_trial(key: str) -> bool:
    """Whether a sampler needs this system attribute of a trial only while that trial runs."""
    return "relative_params" in key


def reopen_trial(storage: Any, number: int, params: dict[str, Any], distributions: dict[str, Any]) -> None:
    """Make a running or pruned trial a running one with these params. Optuna's way is to build the study again."""
    trial = storage.get_trial(number)
    trial.state, trial.values, trial.intermediate_values = type(trial.state).RUNNING, None, {}
    trial.params, trial.distributions = dict(params), distributions


def starting_at(sampler: Any, params: dict[str, Any]) -> Any:
    """A copy of a `CmaEsSampler` whose first generation is drawn around these params."""
    copied = copy.copy(sampler)
    copied._x0, copied._source_trials = params, None
    return copied


def storage_of(study: Any) -> Any:
    return study._storage


def study_id(study: Any) -> int:
    return int(study._study_id)


def contains(distribution: Any, value: Any) -> bool:
    try:
        return bool(distribution._contains(distribution.to_internal_repr(value)))
    except (TypeError, ValueError):
        return False


def has_constraints(sampler: Any) -> bool:
    """Whether a sampler, or one that it wraps, was given a `constraints_func`."""
    inner = (item for item in vars(sampler).values() if isinstance(item, sys.modules["optuna.samplers"].BaseSampler))
    return getattr(sampler, "_constraints_func", None) is not None or any(map(has_constraints, inner))


def is_grid_taken(study: Any, promised: int) -> bool:
    """Whether a `GridSampler` has given out every point, if `promised` more go to trials that have not begun."""
    sampler = study.sampler
    if not isinstance(sampler, sys.modules["optuna.samplers"].GridSampler):
        return False
    attrs = (trial.system_attrs for trial in study.get_trials(deepcopy=False))
    taken = {
        each["grid_id"] for each in attrs if "grid_id" in each and sampler._same_search_space(each["search_space"])
    }
    return bool(len(taken) + promised >= sampler._n_min_trials)


def is_of_one_attempt(key: str) -> bool:
    """Whether this system attribute follows from a trial's results, so that a trial which starts over must lose it."""
    return key.startswith(("completed_rung_", "constraints", CAUGHT))


def replace_trial(study: Any, trial: Any) -> None:
    """Put a `FrozenTrial` in an in-memory study, in its number's place or at the end, whatever was there.

    Unlike `add_trial`, it takes values outside their ranges, as a trial that was enqueued with them has.
    """
    storage, number = study._storage, trial.number
    stored = storage._studies[study._study_id]
    if number == len(stored.trials):
        storage.create_new_trial(study._study_id, trial)
    else:
        trial._trial_id, stored.trials[number] = number, trial
        forget_study(study.sampler)
        if stored.best_trial_id == number:
            stored.best_trial_id = None
            for each in range(len(stored.trials)):
                storage._update_cache(each, study._study_id)
    study._thread_local.cached_all_trials = None


def suggest(trial: Any, name: str, distribution: Any, given: dict[str, Any]) -> Any:
    """What any of a trial's `suggest_` methods returns. A value in `given` is used without asking the sampler."""
    trial._fixed_params = given
    return trial._suggest(name, distribution)


def joint_sample(trial: Any) -> tuple[Any, Any]:
    """The values that a sampler has drawn together for a running trial, before it asked for them, with their space."""
    return trial._relative_params, trial.relative_search_space


def continue_trial(study: Any, number: int, sample: tuple[Any, Any]) -> Any:
    """A `Trial` for one that its sampler has already met, with its `joint_sample`."""
    optuna = sys.modules["optuna"]
    sampler, study.sampler = study.sampler, optuna.samplers.RandomSampler()
    trial = optuna.Trial(study, number)
    study.sampler, (trial._relative_params, trial.relative_search_space) = sampler, sample
    return trial


def seed_if_unseeded(sampler: Any, seed: int) -> None:
    """Give a sampler that was made without a seed, and those that it wraps, the generators of one made with `seed`."""
    for item in vars(sampler).values():
        if type(item).__name__ == "LazyRandomState" and item._rng is None:
            item.rng.seed(seed)
        elif isinstance(item, sys.modules["optuna.samplers"].BaseSampler):
            seed_if_unseeded(item, seed)


def pruning_bars(study: Any) -> dict[int, float] | None:
    """By step, the value that a trial must have reached for a median or percentile pruner to spare it for certain.

    At any other step it is spared too, unless it has only reported NaN. None for another kind of pruner.
    """
    optuna, pruner = sys.modules["optuna"], study.pruner
    if type(pruner) not in (optuna.pruners.MedianPruner, optuna.pruners.PercentilePruner):
        return None
    complete = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    steps = {step for trial in complete for step in trial.intermediate_values if step >= pruner._n_warmup_steps}
    bar = optuna.pruners._percentile._get_percentile_intermediate_result_over_trials
    return {
        step: float(bar(complete, study.direction, step, pruner._percentile, pruner._n_min_trials))
        for step in (steps if len(complete) >= pruner._n_startup_trials else ())
    }

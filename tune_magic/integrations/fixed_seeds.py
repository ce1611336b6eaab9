"""Where each library takes a seed, so that a replicate's is mixed into it. See `program/reseeding/mixing.py`.

Only the seeds of training are changed. Those of splits and of generated data sets, as in `train_test_split`, `KFold`,
`make_classification` and a `torch.Generator` for `random_split`, stay: they say what is measured.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from tune_magic.registry.generators import RESEEDING

_BOOSTER_SEEDS = ("seed", "random_state", "random_seed")
_OF_THE_DATA = ("data_random_seed", "data_seed")
"""LightGBM refuses to change these for a data set that it has built."""


def register() -> None:
    RESEEDING.add("numpy", lambda: _numpy)
    RESEEDING.add("torch", lambda: _torch)
    RESEEDING.add("jax", lambda: _jax)
    RESEEDING.add("sklearn.base", lambda: _estimators)
    RESEEDING.add("xgboost", lambda: functools.partial(_booster, "xgboost"))
    RESEEDING.add("lightgbm", lambda: functools.partial(_booster, "lightgbm"))
    RESEEDING.add("catboost", lambda: _catboost)


def _numpy() -> None:
    from tune_magic.integrations.numpy import seeds

    seeds.install()


def _replace(package: str, function: Any, what: str, for_libraries: bool) -> None:
    from tune_magic.integrations.fitting import replace_everywhere
    from tune_magic.program.reseeding.mixing import mixing

    replace_everywhere(package, function, mixing(function, what, for_libraries))


def _torch() -> None:
    from tune_magic.program.reseeding import mixing

    torch = sys.modules["torch"]
    _replace("torch", torch.manual_seed, "torch.manual_seed", for_libraries=True)

    def unless_from_torch(function: Callable[..., Any]) -> Callable[..., Any]:
        """`torch.manual_seed` seeds the GPUs with a seed that is mixed already. Code often does so again itself."""

        @functools.wraps(function)
        def seed(seed: Any) -> Any:
            caller = sys._getframe(1)
            is_mixed = mixing.is_ours(caller) or caller.f_globals.get("__name__") == "torch.random"
            return function(seed if is_mixed else mixing.mixed(seed, "torch.manual_seed"))

        return seed

    for name in ("manual_seed", "manual_seed_all"):
        replacement = unless_from_torch(getattr(torch.cuda, name))
        for module in (torch.cuda, torch.cuda.random):
            setattr(module, name, replacement)


def _jax() -> None:
    random = sys.modules["jax"].random
    for name in ("PRNGKey", "key"):
        _replace("jax", getattr(random, name), f"jax.random.{name}", for_libraries=False)


def _estimators() -> None:
    """An estimator's `random_state` is changed as the user's code sets it, so a model records the seed that it used."""
    from tune_magic.program.reseeding import mixing

    def set_attribute(estimator: Any, name: str, value: Any) -> None:
        if name == "random_state":
            caller = sys._getframe(1)
            while caller.f_back and (caller.f_code.co_name in ("__init__", "set_params", "__setattr__", "inner_f")):
                caller = caller.f_back
            if mixing.is_users(caller):  # Not `clone`, which copies a seed that is mixed already.
                value = mixing.mixed(value, "random_state")
        super(base, estimator).__setattr__(name, value)

    base = sys.modules["sklearn.base"].BaseEstimator
    base.__setattr__ = set_attribute


def _with_seeds(params: Any, library: str) -> Any:
    """A booster's parameters, with their seeds mixed. One that is given none has a fixed seed too."""
    from tune_magic.program.reseeding.mixing import mixed

    pairs = list(params.items() if isinstance(params, dict) else params)
    if not any(name in _BOOSTER_SEEDS and value is not None for name, value in pairs):
        pairs = [*(pair for pair in pairs if pair[0] not in _BOOSTER_SEEDS), ("seed", 0)]
    seeds = {name for name, _ in pairs if name in _BOOSTER_SEEDS or name.endswith("_seed")} - {*_OF_THE_DATA}
    pairs = [(name, mixed(value, f"the seed of {library}") if name in seeds else value) for name, value in pairs]
    return dict(pairs) if isinstance(params, dict) else pairs


def _booster(library: str) -> None:
    from tune_magic.integrations.fitting import replace_everywhere

    def seeded(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def train(params: Any, *arguments: Any, **options: Any) -> Any:
            return function(_with_seeds(params or {}, library), *arguments, **options)

        return train

    for function in (sys.modules[library].train, sys.modules[library].cv):
        replace_everywhere(library, function, seeded(function))


def _catboost() -> None:
    from tune_magic.integrations.catboost.internals import wrap_training
    from tune_magic.program.reseeding.mixing import mixed

    def train(model: Any, params: dict[str, Any], pool: Any, evaluated: list[Any], call: Callable[[], None]) -> None:
        params["random_seed"] = mixed(params.get("random_seed", 0), "the seed of catboost")
        call()

    wrap_training(train)

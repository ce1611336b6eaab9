"""The declaration of a run: its settings, its search space, and a description of its code and data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from tune_magic.model.digests import seed_from
from tune_magic.model.objectives import Objective, Objectives
from tune_magic.model.settings import resources
from tune_magic.model.settings.resources import Request
from tune_magic.model.settings.stopping import StopRule
from tune_magic.model.settings.tracking import Destination
from tune_magic.model.spaces.space import Params, Space

Ingredient = Literal["code", "value", "data", "source", "cache", "environment"]
"""The kinds of fingerprint. `source` stands in for `code` under another Python, whose bytecode differs.

Entries of `cache` and `environment` are compared only where both runs have them: filling a cache is no edit.
"""
SCORING = "how the score is read"
"""The name of that fingerprint."""
OWN_SEARCH = OWN_SCHEDULER = "own"
"""What the settings hold in place of a name when the user gave an object, which is stored with the run's code."""
AUTO = "auto"
PROMOTION = "promotion"
"""The scheduler that comes with the search `AUTO`, unless the user names another."""
OPEN_ENDED = 0
"""What `samples` holds if only the budget limits them."""


@dataclass(frozen=True)
class Settings:
    """The options that a run stores. `settings/options.py` says what each means."""

    samples: int = 1
    metric: str | None = None
    mode: str | None = None
    steps: int | None = None
    stop: tuple[StopRule, ...] = ()
    time_budget: float | None = None
    trial_timeout: float | None = None
    stall_timeout: float | None = None
    search: str = "random"
    search_settings: dict[str, Any] = field(default_factory=dict)
    points: tuple[Params, ...] = ()
    scheduler: str = "fifo"
    scheduler_settings: dict[str, Any] = field(default_factory=dict)
    mutating: tuple[str, ...] = ()
    """The hyperparameters that population based training changes."""
    callbacks: tuple[str, ...] = ()
    """A key for each callback, made of its class and its settings."""
    resources: Request | None = resources.DEFAULT_REQUEST
    """What each trial needs. None when the trainable says that for each config."""
    concurrency: int | None = None
    checkpoint_freq: int | None = None
    keep: int | Literal["all"] = 2
    disk_budget: int | None = None
    max_failures: int = 0
    seed: int | None = None
    fresh_process: bool | None = None
    old_scores: str = "check"
    track: tuple[Destination, ...] = ()
    step_budget: int | None = None
    warm_start: bool = False
    earlier_best: tuple[Params, ...] = ()
    """With `warm_start`, the best configs of the experiment's earlier runs. The runner fills it in."""
    other_objectives: tuple[Objective, ...] = ()
    """Those after the first, which is `metric` with `mode`."""
    require: tuple[StopRule, ...] = ()
    rank: str | None = None
    """As the user gave it. Loops and fits read it to make a finished trial's last row."""
    by_best_step: bool = False
    """Whether a trial's score is that of its best row. It follows from `rank`, or else from the code."""
    by_kept_step: bool = False
    """Whether the best row is the last whose model the code has kept, by its own measure and margin."""
    until: tuple[StopRule, ...] = ()
    patience: int | None = None
    imported: str = ""
    """A digest of the finished trials that the run took over from a study."""
    repeats: int = 1
    keep_seeds: bool = False
    seeded_as: int | None = None
    """For a refit, the trial whose set-up it repeats."""
    training_seed: int | None = None
    """For a refit, the seed with which that trial trained."""

    @cached_property
    def objectives(self) -> Objectives:
        first = [Objective(self.metric, self.mode or "min")] if self.metric else []
        return Objectives((*first, *self.other_objectives), self.require)

    @cached_property
    def has_search_stopper(self) -> bool:
        """Whether one of the callbacks stands for a Ray Tune stopper with a `stop_all`."""
        return any(key.startswith("SearchStopper#") for key in self.callbacks)

    def seed_for(self, trial: int, purpose: str = "<trial>") -> int:
        """The seed of a trial's global generators, or of another of its uses of chance.

        With `repeats`, all configs train on the same seeds, of which this is the first.
        """
        if self.training_seed is not None and purpose == "<trial>":
            return self.training_seed
        trial = 0 if self.repeats > 1 and purpose == "<trial>" else trial
        return seed_from(f"{self.seed}/{trial}/{purpose}")

    @property
    def seed_for_modules(self) -> int:
        """The seed under which every trial loads the code: what a module samples then, the notebook sampled once."""
        return seed_from(f"{self.seed}/<modules>")


@dataclass(frozen=True)
class Program:
    """Where the code and data are stored, and enough about them to tell later what has changed."""

    archive: str
    """The digest of the archive that holds the code and variables, and names the other blobs."""
    blobs: list[str] = field(default_factory=list)
    """Every file that it needs from the experiment's data folder, `archive` included."""
    fingerprints: dict[Ingredient, dict[str, str]] = field(default_factory=dict)
    """The digests of what the trials use, by kind and then by the name that a message would use."""
    cwd: str = "."
    """The notebook's folder, relative to the store."""
    paths: list[str] = field(default_factory=list)
    """Additions to `sys.path`, relative to `cwd`."""
    python: str | None = None
    """The version whose bytecode it holds, such as `3.11`. With no function stored by value, any Python can run it."""
    secrets: list[str] = field(default_factory=list)
    """The environment variables whose values it holds placeholders for."""

    @property
    def reads_variable(self) -> bool:
        """Whether the objective is a variable of the code's."""
        return SCORING in self.fingerprints.get("code", ())


@dataclass(frozen=True)
class Spec:
    settings: Settings
    space: Space
    program: Program

    @property
    def first_samples(self) -> tuple[Params, ...]:
        """The values that are given for the first samples: the defaults, the points, and the best of earlier runs."""
        grid = {parameter.name for parameter in self.space.grid}
        defaults = {name: value for name, value in self.space.defaults.items() if name not in grid}
        earlier = ({n: value for n, value in best.items() if n not in grid} for best in self.settings.earlier_best)
        return (*filter(None, [defaults]), *self.settings.points, *filter(None, earlier))

"""A search space as plain data: its hyperparameters, and the shape of the config that they fill."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from tune_magic.model.errors import DeclarationError
from tune_magic.model.settings import limits
from tune_magic.model.spaces import fields, plain
from tune_magic.model.spaces.distributions import Distribution, grid_search
from tune_magic.model.spaces.families import ASKED, Repeated, family_of, natural_order
from tune_magic.model.spaces.plain import Opaque, Slot

Params = Annotated[dict[str, Any], "params"]
"""One value for each hyperparameter, by name. Values are plain, or `Opaque`. The annotation tells the codec so."""
Mask = Callable[[str, str], str]
"""A function that takes the secrets out of a text, given the text and the name that it is held under."""
OBJECT = "<object>"
"""In a template, a dictionary with this key stands for that object, with the other entries as its fields."""


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    args: tuple[Any, ...]
    conditional: bool = False
    """Whether a trial may never reach it."""


@dataclass(frozen=True)
class Space:
    parameters: tuple[Parameter, ...]
    template: dict[Any, Any]
    """The config, with a `Slot` for each hyperparameter."""
    notices: dict[str, tuple[str, str]] = field(default_factory=dict, compare=False)
    """Notices about the space from when the run was declared: a level and a text, by key."""
    defaults: Params = field(default_factory=dict)
    """The user's own values, for the hyperparameters that have one. They may lie outside their ranges."""
    families: tuple[Parameter, ...] = ()
    """The distributions that a trial draws under names of its own, each named by a pattern such as `width_*`."""

    @property
    def grid(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.kind == "grid_search"]

    @property
    def grid_size(self) -> int:
        return math.prod(len(parameter.args) for parameter in self.grid)

    @property
    def is_random(self) -> bool:
        """Whether samples can differ. A choice of one option is a constant."""
        return any(p.kind != "grid_search" and (p.kind != "choice" or len(p.args) > 1) for p in self.declared)

    @property
    def is_define_by_run(self) -> bool:
        """Whether trials ask the searcher for their values as they run, as Optuna's do."""
        return any(family.kind == ASKED for family in self.families)

    @property
    def declared(self) -> tuple[Parameter, ...]:
        """The hyperparameters, and then the families."""
        return (*self.parameters, *self.families)

    def family_of(self, name: str) -> Parameter | None:
        """The family that has a member of this name, if any."""
        if not self.families or any(parameter.name == name for parameter in self.declared):
            return None
        families = {family.name: family for family in self.families}
        return families.get(family_of(name, families) or "")

    def with_members(self, names: Iterable[str]) -> "Space":
        """The space in which the families' members among `names` are ordinary conditional hyperparameters."""
        if not self.families:
            return self
        found = {name: self.family_of(name) for name in sorted(set(names), key=natural_order)}
        members = [replace(each, name=name) for each in self.families for name in found if found[name] is each]
        template = self.template | {member.name: Slot(member.name) for member in members}
        defaults = {name: self.defaults[f.name] for name, f in found.items() if f and f.name in self.defaults}
        parameters = (*self.parameters, *members)
        return replace(self, parameters=parameters, template=template, defaults=self.defaults | defaults)

    def config(self, params: Params) -> dict[Any, Any]:
        """The template filled from `params`, less the top-level entries that `params` has no value for."""
        template = self.with_members(params).template
        known = {key: item for key, item in template.items() if not isinstance(item, Slot) or item.name in params}
        filled: dict[Any, Any] = plain.replace_leaves(
            known, lambda leaf: params.get(leaf.name) if isinstance(leaf, Slot) else leaf
        )
        return filled

    def visible(self, params: Params, reached: Collection[str]) -> Params:
        """`params`, less the conditional hyperparameters that are not among those `reached`."""
        used = (p.name for p in self.with_members(reached).parameters if not p.conditional or p.name in reached)
        return {name: params[name] for name in used if name in params}


def full_name(short: Any, names: Collection[str]) -> str | None:
    """The one name that ends in `short`, as `optimizer/lr` does in `lr`."""
    found = [name for name in names if name.endswith(f"/{short}")]
    return found[0] if len(found) == 1 else None


def identity(value: Any) -> str:
    """Text that is equal for equal plain values. Unlike `==`, it tells 1 from True and matches NaN."""
    return json.dumps(plain.encode(value))


def build_space(
    declared: Any, conditional: Collection[str] = (), mask: Mask = lambda text, label: text
) -> tuple[Space, dict[str, Any]]:
    """Split a nested dictionary into a `Space` and the objects that its `Opaque` values stand for.

    `mask` takes the secrets out of text, as a `Space` is stored and shown.
    """
    if not isinstance(declared, Mapping):
        raise DeclarationError(
            "The search space must be a dictionary, such as {'lr': tune.loguniform(1e-4, 1e-1)}, "
            f"not {type(declared).__name__}."
        )
    builder = _Builder(conditional, mask)
    template = builder.visit(dict(declared), ())
    repeated = [key for key, item in declared.items() if isinstance(item, Repeated)]
    families = tuple(replace(builder.parameters.pop(template.pop(key).name), conditional=True) for key in repeated)
    space = Space(tuple(builder.parameters.values()), template, defaults=builder.defaults, families=families)
    check_size(space, samples=1)
    return space, builder.objects


def check_size(space: Space, samples: int) -> None:
    points = space.grid_size
    if samples * points <= limits.TRIALS_PER_RUN:
        return
    grid, advice = "", "Ask for fewer samples."
    if points > limits.TRIALS_PER_RUN:
        grid, advice = " in the grid", "Draw from the grid with tune.choice instead."
    elif space.grid:
        grid = f" (a grid of {points:,} points, {_count(samples)} times)"
        advice = "Ask for fewer samples, or draw from the grid with tune.choice."
    raise DeclarationError(
        f"That makes {_count(samples * points)} trials{grid}, and a run holds at most {limits.TRIALS_PER_RUN:,}. "
        + advice
    )


def _count(number: int) -> str:
    """A count as text. A product of grids can have more digits than Python will print."""
    return f"{number:,}" if number < 10**18 else f"about 10^{round(math.log10(number))}"


class _Builder:
    """Walks a declared space to make its template, collecting the `parameters` and `objects` on the way."""

    def __init__(self, conditional: Collection[str], mask: Mask) -> None:
        self.conditional, self.mask = conditional, mask
        self.parameters: dict[str, Parameter] = {}
        self.objects: dict[str, Any] = {}
        self.defaults: Params = {}
        self.labels: Counter[tuple[str, str]] = Counter()
        self.slots: dict[int, Slot] = {}
        """The slots made so far, by the `id` of their distributions."""
        self.around: list[Any] = []
        self.grid_size = 1

    def visit(self, value: Any, path: tuple[str, ...], shared: dict[int, Slot] | None = None) -> Any:
        """The template of `value`. Inside a field that a constructor set, a distribution in `shared` keeps its slot."""
        if len(path) > limits.NESTING:
            raise DeclarationError(f"The search space is nested more than {limits.NESTING} deep, under {path[0]}.")
        if type(value) is dict and path and set(value) == {"grid_search"}:
            value = grid_search(value["grid_search"])
        if isinstance(value, Distribution):
            slot = (shared or {}).get(id(value)) or self.add(value, value.name or "/".join(path))
            self.slots[id(value)] = slot
            return slot
        is_tuned = _holds_distribution(value)
        if type(value) is dict and (not path or is_tuned or plain.is_plain(value)):
            _check_keys(value)
            return {key: self.visit(item, (*path, str(key)), shared) for key, item in value.items()}
        if type(value) in (list, tuple) and is_tuned:
            return type(value)(self.visit(item, (*path, str(index)), shared) for index, item in enumerate(value))
        if is_tuned:
            return self.visit_object(value, path)
        if type(value).__module__.startswith("ray.tune.search"):
            raise DeclarationError(
                f"{'/'.join(path)} is a distribution from another library. Use tune_magic's, such as tune.uniform."
            )
        if plain.is_plain(value):
            return self.masked(value, path[-1])
        return self.constant(value, path, self.label(value))

    def masked(self, value: Any, name: str) -> Any:
        value = plain.unwrap_scalars(value)
        return plain.replace_leaves(value, lambda leaf: self.mask(leaf, name) if type(leaf) is str else leaf)

    def label(self, value: Any) -> str:
        return plain.label(value, lambda text: self.mask(text, ""))

    def visit_object(self, value: Any, path: tuple[str, ...]) -> dict[Any, Any]:
        tuned = {key: item for key, item in fields.fields_of(value).items() if _holds_distribution(item)}
        kind = value.__name__ if isinstance(value, type) else type(value).__name__
        if not tuned or any(value is outer for outer in self.around):
            raise DeclarationError(
                f"{'/'.join(path)} holds a distribution in a {kind}{' that refers to itself' if tuned else ''}. "
                "Make the distribution an entry of its own, and build the object in the trial."
            )
        _check_keys(tuned)
        if not self.around:
            self.slots = {}
        self.around.append(value)
        template = {
            key: self.visit(item, (*path, str(key)), None if fields.is_written_out(value) else self.slots)
            for key, item in tuned.items()
        }
        self.around.pop()
        return {OBJECT: self.constant(fields.with_fields(value, dict.fromkeys(tuned)), path, kind), **template}

    def constant(self, value: Any, path: tuple[str, ...], label: str) -> Opaque:
        # The key is the object's place, not its label, so that new contents count as changed data, not a new space.
        key = "config" + "".join(f"[{part!r}]" for part in path)
        self.objects[key] = value
        return Opaque(key, label)

    def add(self, distribution: Distribution, name: str) -> Slot:
        if name in self.parameters:
            raise DeclarationError(f"Two hyperparameters are named {name}. Give one another, with name='…'.")
        args = distribution.args
        self.grid_size *= len(args) if distribution.kind == "grid_search" else 1
        will_be_refused = self.grid_size > limits.TRIALS_PER_RUN  # So no time is spent on millions of options.
        if distribution.kind in ("choice", "grid_search", "sample_from") and not will_be_refused:
            if _holds_distribution(args):
                raise DeclarationError(
                    f"The options of {name} hold another distribution. "
                    "Make it a hyperparameter of its own, and choose between them with an if."
                )
            args = tuple(self.option(option, name) for option in args)
        self.parameters[name] = Parameter(name, distribution.kind, args, name in self.conditional)
        if distribution.default is not ...:
            self.defaults[name] = self.default(distribution, args, name)
        return Slot(name)

    def default(self, distribution: Distribution, options: tuple[Any, ...], name: str) -> Any:
        """The default as it is stored. An object that is among the options is that option."""
        value = distribution.default
        if _holds_distribution(value):
            raise DeclarationError(f"The default of {name} holds a distribution. It must be one value.")
        if not plain.is_plain(value):
            pairs = list(zip(distribution.args, options, strict=True))
            same = [stored for given, stored in pairs if given is value]
            alike = [stored for given, stored in pairs if plain.steady_repr(given) == plain.steady_repr(value)]
            if same or len(alike) == 1:
                return (same or alike)[0]
        return self.option(value, name)

    def option(self, value: Any, owner: str) -> Any:
        if plain.is_plain(value):
            return self.masked(value, owner)
        label = self.label(value)
        self.labels[owner, label] += 1
        if (count := self.labels[owner, label]) > 1:
            label = f"{label} #{count}"
        key = f"{owner}={label}"
        self.objects[key] = value
        return Opaque(key, label)


def _check_keys(entries: Mapping[Any, Any]) -> None:
    if not plain.is_plain(tuple(entries)[:1000]):
        raise DeclarationError("The keys of a search space must be strings or numbers.")


def _holds_distribution(value: Any) -> bool:
    return fields.holds(
        value, lambda item: isinstance(item, Distribution) or (type(item) is dict and set(item) == {"grid_search"})
    )

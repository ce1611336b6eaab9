"""Which configs of a space have been tried, and finding one that has not.

A trial covers every config that agrees with it on the hyperparameters that it reached, since the others cannot have
changed its result. Those values are its pattern. Until a trial has stopped, it is expected to reach what all the
trials with the same unconditional values have reached.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain

from tune_magic.model.spaces.families import SEED
from tune_magic.model.spaces.sampling import is_discrete, member_value, possible_values, sample
from tune_magic.model.spaces.space import Parameter, Params, Space, identity

_Key = tuple[str, ...]
_Names = tuple[str, ...]
_Pattern = dict[str, str]
"""The identities of some hyperparameters' values, by name."""


class Reach(Enum):
    """How well it is known which conditional hyperparameters a trial reaches."""

    STARTING = auto()
    TRAINING = auto()
    """It has reported, and so has probably reached them all."""
    KNOWN = auto()
    UNKNOWN = auto()
    """It failed, was killed, or ran other code. It covers only the config that has all its values."""


@dataclass(frozen=True)
class _Tried:
    params: Params
    reached: _Names
    reach: Reach

    @property
    def is_open(self) -> bool:
        return self.reach in (Reach.STARTING, Reach.TRAINING)


@dataclass
class _Group:
    """The trials that have the same unconditional values."""

    open: dict[int, _Tried] = field(default_factory=dict)
    """Those that may still reach more."""
    settled: dict[_Names, Counter[_Key]] = field(default_factory=lambda: defaultdict(Counter))
    """The others' conditional values, by their names."""
    seen: Counter[_Names] = field(default_factory=Counter)
    """The sets of names that these trials have reached."""


class Coverage:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._parameters = {parameter.name: parameter for parameter in space.parameters}
        self._conditional = tuple(p.name for p in space.parameters if p.conditional and p.kind != "grid_search")
        self._unconditional = tuple(name for name in self._parameters if name not in self._conditional)
        self._is_finite = all(map(is_discrete, space.declared))
        self.is_conditional = bool(self._conditional or space.families)
        self._trials: dict[int, _Tried] = {}
        self._groups: dict[_Key, _Group] = defaultdict(_Group)

    @staticmethod
    def is_needed(space: Space, has_searcher: bool) -> bool:
        """Whether samples could repeat a config by chance. In a grid alone, they repeat it on purpose.

        A `sample_from` function may give another value each time, so with one no two configs are known to be equal.
        A searcher can repeat a config in a continuous space too, as at its bounds.
        """
        has_finite_part = any(map(is_discrete, space.declared))
        draws_repeat = has_finite_part and all(is_discrete(p) or p.conditional for p in space.declared)
        return (
            space.is_random
            and not space.is_define_by_run
            and (has_searcher or draws_repeat)
            and not any(p.kind == "sample_from" for p in space.declared)
            and all(len(set(map(identity, p.args))) == len(p.args) for p in space.grid)
        )

    def note(self, trial: int, params: Params, reached: Sequence[str], reach: Reach) -> bool:
        """Take in a trial that is new or may have changed. Returns whether it has changed."""
        if not params.keys() >= self._parameters.keys():
            return False  # An update has added a hyperparameter since.
        names = tuple(name for name in reached if name in self._conditional or self._space.family_of(name))
        old, new = self._trials.get(trial), _Tried(params, names, reach if self.is_conditional else Reach.KNOWN)
        if old == new:
            return False
        if old:
            self._count(trial, old, -1)
        self._trials[trial] = new
        self._count(trial, new, 1)
        return old is not None

    def _count(self, trial: int, tried: _Tried, change: int) -> None:
        group = self._groups[self._key(tried.params, self._unconditional)]
        if tried.reach is Reach.KNOWN or tried.reached:
            group.seen[tried.reached] += change
        if not tried.is_open:
            if (names := self._covered_names(tried, group)) is not None:
                group.settled[names][self._key(tried.params, names)] += change
        elif change > 0:
            group.open[trial] = tried
        else:
            del group.open[trial]

    def _covered_names(self, tried: _Tried, group: _Group) -> _Names | None:
        """The conditional names in the trial's pattern, or None if it has no pattern."""
        names, is_known = tried.reached, tried.reach is not Reach.UNKNOWN
        if tried.is_open:
            if seen := [set(each) for each, count in group.seen.items() if count]:
                names = tuple(sorted(set.intersection(*seen).union(names)))
            else:  # With a continuous range in the space, a repeat is too unlikely to keep a worker waiting.
                is_known = self._is_finite or tried.reach is Reach.TRAINING
        if is_known and (names or self._unconditional):  # An empty pattern would cover the whole space.
            return names
        return None if self._space.families else self._conditional

    def _key(self, params: Params, names: _Names) -> _Key:
        return tuple(self._identity(params, name) for name in names)

    def _identity(self, params: Params, name: str) -> str:
        if name not in params and SEED in params:
            return identity(member_value(self._parameter(name), name, params))
        return identity(params.get(name))

    def _parameter(self, name: str) -> Parameter:
        return self._space.family_of(name) or self._parameters[name]

    def _open_patterns(self, group: _Group) -> Iterator[tuple[_Names, _Key]]:
        for tried in group.open.values():
            if (names := self._covered_names(tried, group)) is not None:
                yield names, self._key(tried.params, names)

    def covers(self, params: Params) -> bool:
        group = self._groups.get(self._key(params, self._unconditional))
        return group is not None and (
            any(counts[self._key(params, names)] for names, counts in group.settled.items())
            or any(self._key(params, names) == key for names, key in self._open_patterns(group))
        )

    def is_in_doubt(self, params: Params) -> bool:
        """Whether a trial that has not stopped could turn out to cover this config."""
        group = self._groups.get(self._key(params, self._unconditional))
        return bool(group and group.open)

    def find_untried(self, near: Params, fixed: Params, generator: random.Random) -> Params | None:
        """A config that no trial covers, or None if there is none. It has the `fixed` values, and many of `near`."""
        patterns = []
        for values, group in self._groups.items():
            settled = ((names, key) for names, counts in group.settled.items() for key in +counts)
            for names, key in chain(settled, self._open_patterns(group)):
                patterns.append(dict(zip(self._unconditional + names, values + key, strict=True)))
        for name, value in fixed.items():
            text = identity(value)
            patterns = [_without(pattern, name) for pattern in patterns if pattern.get(name, text) == text]
        found = self._avoid(patterns, near, generator)
        return None if found is None else near | fixed | found

    def _avoid(self, patterns: list[_Pattern], near: Params, generator: random.Random) -> Params | None:
        """Values with which a config matches none of the patterns, by a depth-first search."""
        if not patterns:
            return {}
        if not (shortest := min(patterns, key=len)):
            return None
        name = generator.choice(sorted(shortest))
        parameter, by_value = self._parameter(name), defaultdict(list)
        for pattern in patterns:
            by_value[pattern.get(name)].append(_without(pattern, name))
        others, visited = by_value.pop(None, []), set()
        first = [near[name]] if name in near else []
        for value in chain(first, [sample(parameter, generator)], possible_values(parameter)):
            if (text := identity(value)) in visited:
                continue
            visited.add(text)
            if (found := self._avoid(others + by_value.get(text, []), near, generator)) is not None:
                return found | {name: value}
            if text not in by_value:
                break  # Any other value has at least these patterns to avoid.
        return None


def _without(pattern: _Pattern, name: str) -> _Pattern:
    return {other: text for other, text in pattern.items() if other != name}

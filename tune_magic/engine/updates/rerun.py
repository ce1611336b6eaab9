"""Deciding what running a cell again does. An edit is applied or refused, never ignored, and nothing is deleted."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Any

from tune_magic.engine.control import merged_settings
from tune_magic.model.errors import DeclarationError
from tune_magic.model.run import RunRecord, RunState
from tune_magic.model.settings import quantities
from tune_magic.model.spaces import plain
from tune_magic.model.spaces.plain import Opaque
from tune_magic.model.spaces.space import identity
from tune_magic.model.spec import OPEN_ENDED, Ingredient, Settings, Spec

_PLUGIN = re.compile(r"(the code of |the data in )?(the search|the scheduler|the callbacks|callback \d+)")
"""The names under which a searcher, a scheduler or a callback is compared. No trial runs their code."""


class Action(Enum):
    NEW = "new"
    SHOW = "show"
    CONTINUE = "continue"
    UPDATE = "update"
    WIDEN = "widen"
    """Grids have gained values, and nothing else has changed."""
    SUPPLY = "supply"
    """Replace the stored code with the same code compiled by this version of Python."""
    TRACK = "track"
    """The run has finished, and nothing has changed but that a tracker lacks its results."""

    @property
    def stores_code(self) -> bool:
        return self in (Action.NEW, Action.UPDATE, Action.WIDEN, Action.SUPPLY)


@dataclass(frozen=True)
class Plan:
    action: Action
    why: str = ""
    """For a new run or an update: what changed."""
    limits: tuple[str, ...] = ()
    """Each changed limit, in words."""
    warning: str = ""
    new_code: bool = False
    """For an update: whether the trials' code or data has changed, and not only ranges or plug-ins."""


def decide(run: RunRecord | None, given: Spec, changed_files: Sequence[str], new: bool, update: bool) -> Plan:
    """Compare a declaration with `run`, the experiment's newest. `changed_files` are the inputs that now differ."""
    if run is None:
        return Plan(Action.NEW)
    if new:
        return Plan(Action.NEW, "a new run was asked for")
    fixed = _changed_fixed_settings(run, given.settings)
    stored, stored_by = run.spec, run.spec.program.python
    is_foreign = stored_by is not None and given.program.python not in (None, stored_by)
    if is_foreign:
        stored, given = _by_source(stored), _by_source(given)
    code = _changed(stored, given, "code") + _changed(stored, given, "value") + _changed_space(stored, given)
    code += ["the callbacks"] * (run.spec.settings.callbacks != given.settings.callbacks)
    variables = _changed(stored, given, "data") + _edited(stored, given, "cache")
    environment = _edited(stored, given, "environment")
    data = [*variables, *changed_files, *environment]
    limits = _changed_limits(run, given.settings)
    finished = run.state in (RunState.DONE, RunState.FAILED)
    scored_by = {(each.by_best_step, each.by_kept_step) for each in (run.spec.settings, given.settings)}
    if code and len(scored_by) > 1 and not fixed:
        fixed = ["the step that gives a trial its score"]
    if update and fixed:
        raise DeclarationError(
            f"--update cannot change {_listed(fixed)}: the run's trials would not be comparable. "
            "Leave it out to start a new run."
        )
    ranges = _changed_ranges(stored, given)
    if update and (code or data):
        harmless = ranges + _changed_defaults(stored, given)
        new_code = any(name not in harmless and not _PLUGIN.fullmatch(name) for name in code + data)
        return Plan(Action.UPDATE, f"{_listed(code + data)} changed", limits, new_code=new_code)
    if update and run.state is RunState.FAILED:
        return Plan(Action.UPDATE, "its code and data were stored afresh", limits)
    if fixed + code + data == ranges and (wider := _wider_grids(stored, given)):
        return Plan(Action.WIDEN, f"the grid of {_listed(wider)} grew", limits)
    if fixed or code or (data and finished):
        return Plan(Action.NEW, f"{_listed(fixed + code + data)} changed")
    if is_foreign and data:
        raise DeclarationError(
            f"{_listed(data)} changed, and run {run.number} cannot go on with what Python {stored_by} stored. "
            "Add --new for a new run on the new data, or --update to switch this one to it."
        )
    if is_foreign:
        return Plan(Action.SUPPLY, f"its code was stored by Python {stored_by}, and is now this one's", limits)
    if data:
        ways = {"its stored data": variables, "files as they now are": changed_files, "the new setting": environment}
        how = " and ".join(f"with {way}" for way, names in ways.items() if names)
        warning = (
            f"{_listed(data)} changed, but run {run.number} goes on {how}. "
            "Add --new for a new run on the new data, or --update to switch this one to it."
        )
        return Plan(Action.CONTINUE, limits=limits, warning=warning)
    merged = merged_settings(run.spec.settings, run.declared, given.settings)
    if finished and (limits or run.trackers_behind) and replace(run.spec.settings, track=merged.track) == merged:
        return Plan(Action.TRACK, limits=limits)
    return Plan(Action.SHOW if finished and not limits else Action.CONTINUE, limits=limits)


def _by_source(spec: Spec) -> Spec:
    fingerprints = spec.program.fingerprints
    return replace(
        spec,
        program=replace(
            spec.program, fingerprints=fingerprints | {"code": fingerprints["code"] | fingerprints["source"]}
        ),
    )


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) > 6:
        names = [*names[:5], f"{len(names) - 5} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _changed_fixed_settings(run: RunRecord, new: Settings) -> list[str]:
    old = run.spec.settings
    differences = {
        "the objective": old.objectives.each != new.objectives.each,
        "the requirements": set(old.require) != set(new.require),
        "the ranking": old.rank != new.rank,
        "the repeats": old.repeats != new.repeats,
        "the search": (old.search, old.search_settings) != (new.search, new.search_settings),
        "the points to try first": identity(old.points) != identity(new.points),
        "the study": old.imported != new.imported,
        "the warm start": new.warm_start and not old.warm_start,
        "the scheduler": (old.scheduler, old.scheduler_settings) != (new.scheduler, new.scheduler_settings),
        # Writing down the seed that was chosen is no change, but taking a seed away asks for other samples.
        "the seed": new.seed not in (old.seed, run.declared.seed),
    }
    return [name for name, differs in differences.items() if differs]


def _changed(old: Spec, new: Spec, kind: Ingredient) -> list[str]:
    before, after = (spec.program.fingerprints.get(kind, {}) for spec in (old, new))
    # An edit to the code or the space adds and removes names, and then the message should name that edit alone.
    explained = _edited(old, new, "code") or _changed_space(old, new)
    return _edited(old, new, kind) + ([] if explained else sorted(before.keys() ^ after.keys()))


def _edited(old: Spec, new: Spec, kind: Ingredient) -> list[str]:
    before, after = (spec.program.fingerprints.get(kind, {}) for spec in (old, new))
    return [name for name in after if name in before and before[name] != after[name]]


def _changed_ranges(old: Spec, new: Spec) -> list[str]:
    before, after = ({p.name: identity([p.kind, list(p.args)]) for p in s.space.declared} for s in (old, new))
    return [f"the range of {name}" for name in after if name in before and before[name] != after[name]]


def _changed_defaults(old: Spec, new: Spec) -> list[str]:
    before, after = ({name: identity(value) for name, value in s.space.defaults.items()} for s in (old, new))
    known = {parameter.name for parameter in old.space.declared}
    kept = (parameter.name for parameter in new.space.declared if parameter.name in known)
    return [f"the default of {name}" for name in kept if before.get(name) != after.get(name)]


def _wider_grids(old: Spec, new: Spec) -> list[str]:
    """The grids that have gained values and lost none, if no other range has changed."""
    before, after = ({p.name: Counter(map(identity, p.args)) for p in s.space.grid} for s in (old, new))
    wider = [name for name in after if name in before and before[name] < after[name]]
    return wider if len(wider) == len(_changed_ranges(old, new)) else []


def _changed_space(old: Spec, new: Spec) -> list[str]:
    shapes = [identity(plain.replace_leaves(_sorted(s.space.template), _without_label)) for s in (old, new)]
    is_reshaped = shapes[0] != shapes[1] or {f.name for f in old.space.families} != {f.name for f in new.space.families}
    return _changed_defaults(old, new) + _changed_ranges(old, new) + ["the search space"] * is_reshaped


def _sorted(template: dict[Any, Any]) -> dict[Any, Any]:
    """The template with its top-level keys sorted, as their order means nothing. Deeper in, order may matter."""
    return {key: template[key] for key in sorted(template, key=repr)}


def _without_label(leaf: Any) -> Any:
    """The leaf without an object's label. The object's own fingerprint tells whether it has changed."""
    return Opaque(leaf.key, "") if isinstance(leaf, Opaque) else leaf


def _changed_limits(run: RunRecord, declared: Settings) -> tuple[str, ...]:
    old = run.spec.settings
    new = merged_settings(old, run.declared, declared)
    return tuple(
        f"{field.name.replace('_', ' ')} {_show(field.name, getattr(old, field.name))} → "
        f"{_show(field.name, getattr(new, field.name))}"
        for field in fields(Settings)
        if getattr(old, field.name) != getattr(new, field.name)
        and field.name not in ("callbacks", "points", "warm_start")
    )


def _show(name: str, value: object) -> str:
    if name == "samples" and value == OPEN_ENDED:
        return "as the budget allows"
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    if isinstance(value, float):
        return quantities.show_duration(value)
    if name == "disk_budget" and isinstance(value, int):
        return quantities.show_size(value)
    if value is None:
        return "automatic" if name in ("checkpoint_freq", "fresh_process", "resources") else "none"
    return str(value)

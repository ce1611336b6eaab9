"""Carrying trials over to a run's new version.

A trial keeps the version and the values that gave its results. It takes the new ones only once the new code has
given it a result, or when it has none to lose.
"""

from dataclasses import replace
from typing import Any

from tune_magic.engine.live_run import LiveRun
from tune_magic.model.settings import quantities
from tune_magic.model.spaces import families, plain, points
from tune_magic.model.spaces.plain import Opaque, Slot
from tune_magic.model.spaces.space import Parameter, Params, Space, identity
from tune_magic.model.trial import FAILED, KILLED, PAUSED, PENDING, RUNNING, Cause, LineageEntry, TrialRecord, Upgrade
from tune_magic.model.versions import SpaceEdit

_LISTED = ("choice", "grid_search")


def note_space_edit(live: LiveRun, old: Space, literals: Params) -> None:
    """Record which new hyperparameters are renamed ones or were constants. `literals` are the old cell's constants."""
    run, new = live.run, live.run.spec.space
    old_names, new_names = ({p.name for p in space.declared} for space in (old, new))
    if old_names == new_names:
        return
    known = literals | _constants(old.template, new.template)
    gone = [p for p in old.parameters if p.name not in new_names]
    added = [p for p in new.parameters if p.name not in old_names]
    renamed = _renamed(gone, [p for p in added if p.name not in known])
    renamed |= _renamed(
        [p for p in old.families if p.name not in new_names], [p for p in new.families if p.name not in old_names]
    )
    known = {name: value for name, value in new.defaults.items() if name not in renamed.values()} | known
    edit = SpaceEdit(run.version, renamed, {p.name: known[p.name] for p in added if p.name in known})
    run.versions = replace(run.versions, space_edits=[*run.versions.space_edits, edit])
    for trial in live.trials if new.grid else ():  # `first_params` says which point of the grid a trial fills.
        trial.origin.first_params = _matched(_with_names(trial.origin.first_params or trial.params, renamed), new)
        live.touch(trial)


def _constants(old: Any, new: Any) -> Params:
    """By hyperparameter, the plain value that the old config had in its place."""
    if isinstance(new, Slot):
        return {new.name: old} if plain.is_plain(old) else {}
    pairs: list[tuple[Any, Any]] = []
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(old[key], new[key]) for key in new if key in old]
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple):
        pairs = list(zip(old, new, strict=False))
    return {name: value for pair in pairs for name, value in _constants(*pair).items()}


def _renamed(gone: list[Parameter], added: list[Parameter]) -> dict[str, str]:
    """The new names, by the old. A hyperparameter is renamed if exactly one with the same
    distribution takes its place.
    """
    alike = [(a.name, b.name) for a in gone for b in added if (a.kind, repr(a.args)) == (b.kind, repr(b.args))]
    renamed = _unambiguous([pair for pair in alike if _abbreviates(*sorted(pair, key=len))])
    return renamed | _unambiguous([(a, b) for a, b in alike if a not in renamed and b not in renamed.values()])


def _unambiguous(pairs: list[tuple[str, str]]) -> dict[str, str]:
    return {old: new for old, new in pairs if sum(old == a or new == b for a, b in pairs) == 1}


def _abbreviates(short: str, long: str) -> bool:
    """Whether `short` abbreviates `long`, as `lr` does `learning_rate`."""
    letters = iter(long.lower())
    return all(letter in letters for letter in short.lower())


def _with_names(params: Params, renamed: dict[str, str]) -> Params:
    members = ((name, families.renamed_member(name, *pair)) for pair in renamed.items() for name in params)
    pairs = [*((old, new) for old, new in members if new), *renamed.items()]
    return params | {new: params[old] for old, new in pairs if old in params}


def _matched(params: Params, space: Space) -> Params:
    """The values that `space` has a name for. An object is matched to an option by its label, as its key may change."""
    values = {families.SEED: params[families.SEED]} if space.families and families.SEED in params else {}
    for parameter in (p for p in space.with_members(params).declared if p.name in params):
        value = params[parameter.name]
        if isinstance(value, Opaque) and parameter.kind in _LISTED:
            value = next((o for o in parameter.args if isinstance(o, Opaque) and o.label == value.label), value)
        values[parameter.name] = value
    return values


def carried_over(params: Params, old: Space, new: Space) -> Params:
    """The values that `new` has a name for, or has renamed."""
    renamed: dict[str, str] = {}
    for before, after in ((old.parameters, new.parameters), (old.families, new.families)):
        names_before, names_after = ({p.name for p in each} for each in (before, after))
        gone, added = [p for p in before if p.name not in names_after], [p for p in after if p.name not in names_before]
        renamed |= _renamed(gone, added)
    return _matched(_with_names(params, renamed), new)


def own_values(live: LiveRun, trial: TrialRecord, with_constants: bool = False) -> Params:
    """The trial's values under the names now in force."""
    params = trial.params
    for edit in live.run.versions.space_edits:
        if edit.version > trial.version:
            params = (edit.constants if with_constants else {}) | _with_names(params, edit.renamed)
    return _matched(params, live.run.spec.space)


def with_new_names(live: LiveRun, trial: TrialRecord) -> Params:
    """The trial's params, also under the names now in force, so that a searcher still learns from them."""
    return trial.params if trial.version == live.run.version else trial.params | own_values(live, trial)


def values_to_run(live: LiveRun, trial: TrialRecord) -> Params:
    """The params for the trial's next attempt. If it goes on from its results, or repeats them, old constants stay."""
    if trial.version == live.run.version:
        return trial.params
    if trial.replicate:
        return values_to_repeat(live, live.trials[trial.replicate.of])
    goes_on = trial.updates.backup is not None or (trial.resume_point is not None and not trial.error)
    return live.sampler.complete(trial.id, own_values(live, trial, with_constants=goes_on))


def values_to_repeat(live: LiveRun, trial: TrialRecord) -> Params:
    """The params with which a replicate of the trial runs under the code now in force."""
    if trial.version == live.run.version or trial.state in (PENDING, RUNNING, PAUSED, FAILED):
        return values_to_run(live, trial)
    return live.sampler.complete(trial.id, own_values(live, trial, with_constants=True))


def removed_options(live: LiveRun, trial: TrialRecord) -> Params:
    """The trial's values that their choice or grid no longer offers."""
    mutated = live.settings.mutating if trial.origin.lineage else ()  # PBT may have options of its own.
    values = own_values(live, trial)
    space = live.run.spec.space.with_members(values)
    listed = {p.name: p for p in space.declared if p.kind in _LISTED and p.name not in mutated}
    defaults = {name: identity(value) for name, value in space.defaults.items()}
    values = {name: value for name, value in values.items() if identity(value) != defaults.get(name)}
    return {name: value for name, value in values.items() if name in listed and not _offers(listed[name], value)}


def lost_object(live: LiveRun, trial: TrialRecord) -> str | None:
    """The label of an object that the trial needs, and that is not stored with the code now in force."""
    if trial.version == live.run.version:
        return None
    values = own_values(live, trial)
    space = live.run.spec.space.with_members(values)
    objects = ((name, value) for name, value in values.items() if isinstance(value, Opaque))
    stored = {p.name: (*p.args, space.defaults.get(p.name)) for p in space.declared if p.kind != "sample_from"}
    return next((v.label for name, v in objects if name in stored and v not in stored[name]), None)


def kill_without_option(live: LiveRun) -> None:
    """Kill the pending trials that need an object which an update has removed. Called at each flush."""
    for trial in [live.trials[i] for i in sorted(live.changes.trials)] if live.run.version > 1 else ():
        if trial.state is PENDING and (label := lost_object(live, trial)):
            live.move(trial, KILLED, Cause.USER, f"it cannot go on, as an update removed its option {label}")


def _offers(parameter: Parameter, value: Any) -> bool:
    if parameter.kind in _LISTED:
        equal = (option for option in parameter.args if option == value or option != option)
        return identity(value) in map(identity, equal)
    if parameter.kind in ("sample_from", families.ASKED):
        return True
    lower, upper = points.bounds(parameter)
    return (
        quantities.is_finite(value) and lower <= value <= upper and isinstance(value, int) == ("int" in parameter.kind)
    )


def redraw(live: LiveRun, old: Space, retrying: bool) -> list[TrialRecord]:
    """Give the new version to the trials that have nothing to go on from. Returns the failed ones that may retry.

    They keep the values that are still in range. A trial that failed with a removed option starts over.
    """
    space, failed = live.run.spec.space, live.having(FAILED) if retrying else []
    starting = [t for t in live.having(PENDING, PAUSED) if not t.iteration and not t.updates.backup]
    starting += [trial for trial in failed if not trial.resume_point or removed_options(live, trial)]
    grid, off_grid = {p.name for p in space.grid}, []
    changed = {p.name for p in space.declared if p not in old.declared} - grid
    for trial in (trial for trial in starting if not trial.replicate):  # A replicate follows its trial.
        if trial.id == live.run.baseline and space.defaults:
            kept = own_values(live, trial)
            kept = {p.name: kept[p.name] for p in space.parameters if p.name in kept and _offers(p, kept[p.name])}
            start_over(live, trial, live.sampler.complete(trial.id, kept | space.defaults))
            continue
        if grid & removed_options(live, trial).keys() and not trial.origin.token:
            off_grid.append(trial)
            continue
        values = own_values(live, trial)
        parameters = space.with_members(values).declared
        stale = {p.name for p in parameters if p.name in values and not _offers(p, values[p.name])}
        if not trial.attempt.number:
            members = {name for name in values if (family := space.family_of(name)) and family.name in changed}
            stale = set() if trial.origin.token else stale | changed | members
        if stale:  # Computed values may depend on the stale ones.
            stale |= {p.name for p in space.parameters if p.kind == "sample_from"}
        start_over(live, trial, live.sampler.complete(trial.id, {n: values[n] for n in values if n not in stale}))
    live.replan()
    free = (live.run.total - len(live.trials)) // live.settings.repeats
    for trial in off_grid[:free]:
        start_over(live, trial, live.sampler.suggest())
    live.replan()
    left = {trial.id for trial in off_grid[free:]}
    return [trial for trial in failed if trial.id not in left]


def start_over(live: LiveRun, trial: TrialRecord, params: Params) -> None:
    live.roll_back(trial, None)
    if trial.scheduling.waits_at:
        live.set_waiting(trial, 0)
    changes = [
        f"{name} {trial.params[name]!r} → {value!r}"
        for name, value in params.items()
        if name in trial.params and identity(value) != identity(trial.params[name])
    ]
    if trial.attempt.number and changes:
        live.changes.resampled.add(trial.id)
        live.log(trial, "notice", f"drawn again: {', '.join(changes)}")
    trial.origin.first_params = None
    _take_up(live, trial, Upgrade(live.run.version, params))


def note_start(live: LiveRun, trial: TrialRecord) -> None:
    """Choose the version that a new attempt runs. The trial has been rolled back to its checkpoint, or to 0."""
    trial.updates.upgrade = None
    if trial.version != live.run.version:
        trial.updates.upgrade = Upgrade(live.run.version, values_to_run(live, trial))
    if not trial.iteration:
        note_result(live, trial)
        trial.updates.first_version, trial.updates.switched_at = trial.version, 0


def note_result(live: LiveRun, trial: TrialRecord) -> None:
    """Move the trial to its attempt's version, as the attempt is about to add to its results."""
    if trial.updates.upgrade:
        _take_up(live, trial, trial.updates.upgrade)


def _take_up(live: LiveRun, trial: TrialRecord, upgrade: Upgrade) -> None:
    live.forget_costs(trial)
    if not trial.iteration:
        trial.updates.first_version, trial.updates.switched_at, trial.reached, trial.origin.lineage = (
            upgrade.version,
            0,
            [],
            [],
        )
    else:
        if trial.version < live.run.versions.code:
            trial.updates.switched_at = trial.iteration
        if trial.origin.lineage or trial.params.keys() != upgrade.params.keys():
            earlier = [entry for entry in trial.ancestry if entry.iteration < trial.iteration]
            trial.origin.lineage = [*earlier, LineageEntry(trial.iteration, trial.id, upgrade.params, upgrade.version)]
    trial.version, trial.params, trial.updates.upgrade = upgrade.version, upgrade.params, None
    live.record_costs(trial)
    live.touch(trial)

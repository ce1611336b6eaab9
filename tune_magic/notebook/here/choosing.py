"""Which values `--here` runs with: a stored trial's, carried over to the cell as it is now, or the defaults."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tune_magic.client import api
from tune_magic.client.declaration.declare import Declaration
from tune_magic.client.plain_cell import trial_code
from tune_magic.engine.updates import updating
from tune_magic.model.errors import DeclarationError
from tune_magic.model.spaces.plain import Opaque
from tune_magic.model.spaces.sampling import middle
from tune_magic.model.spaces.space import Params
from tune_magic.model.spec import Spec
from tune_magic.model.trial import DONE, TrialRecord
from tune_magic.store.database import NoSuchExperiment

_MOST_NAMED = 8


@dataclass
class Selection:
    params: Params = field(default_factory=dict)
    trial: int = 0
    seeded_as: int = 0
    seed: int = 0
    """The run's."""
    steps: int | None = None
    is_complete: bool = False
    """Whether the code is known to draw no name that `params` lacks."""
    remarks: list[str] = field(default_factory=list)


def select(declaration: Declaration, wanted: str | int) -> Selection:
    """`wanted` is `best`, `defaults` or a trial's id."""
    name, now = declaration.folder.name, declaration.spec
    try:
        experiment = api.get_experiment(name, declaration.folder.path.parent)
    except NoSuchExperiment:
        if isinstance(wanted, int):
            raise DeclarationError(f"{name} has not been run, so it has no trial {wanted}.") from None
        return _defaults(name, now, now.settings.seed, ", as there has been no search" * (wanted == "best"))
    with experiment._handle.view() as view:
        run = view.record
        if wanted == "best" and run.spec.settings.metric is None:
            raise DeclarationError(f"{name} has no objective, so no trial is best. Write --here 3 or --here defaults.")
        if wanted == "best" and not view.best() and (why := view.why_none_is_best()):
            raise DeclarationError(f"{why} To run one trial here, give its number, as in --here 3.")
        if isinstance(wanted, int) and not view.trials(wanted, 1):
            raise DeclarationError(f"There is no trial {wanted}: {name} has trials 0 to {len(view.trials()) - 1}.")
        record = view.trials(wanted, 1)[0] if isinstance(wanted, int) else view.best() if wanted == "best" else None
        if record is None:
            seed = run.spec.settings.seed if now.settings.seed is None else now.settings.seed
            return _defaults(name, now, seed, ", as no trial has a score" * (wanted == "best"))
        then, shown = view.spec(record.version), view.values(record)
    chosen = Selection(trial=record.id, seeded_as=record.ancestry[0].trial, seed=run.spec.settings.seed or 0)
    chosen.params = updating.carried_over(record.params, then.space, now.space)
    # A limit that the line has changed since is meant for this run of the cell.
    is_as_declared = now.settings.steps == run.declared.steps
    chosen.steps = trial_code.step_limit(record, run.spec.settings.steps) if is_as_declared else now.settings.steps
    changed = [*_changes(then, now)]
    chosen.is_complete = record.state is DONE and is_as_declared and not changed
    which = f"trial {record.id}{', the best' * (wanted == 'best')}"
    chosen.remarks = [f"{name}: running here as {which}{': ' * bool(shown)}{in_words(shown)}."]
    chosen.remarks += trial_code.caveats(record)
    if changed:
        chosen.remarks += [
            f"Since that trial ran, {', '.join(changed[:_MOST_NAMED])} changed, so the result may differ."
        ]
    _check_objects(chosen.params, now, record)
    _fill(chosen, now, f"Trial {record.id} has no value for")
    return chosen


def _defaults(name: str, spec: Spec, seed: int | None, why: str) -> Selection:
    chosen = Selection(dict(spec.space.defaults), seed=seed or 0, steps=spec.settings.steps)
    chosen.remarks = [
        f"{name}: running here with the defaults{why}{': ' * bool(chosen.params)}{in_words(chosen.params)}."
    ]
    _fill(chosen, spec, "There is no default= for")
    return chosen


def _fill(chosen: Selection, spec: Spec, lack: str) -> None:
    """Give each hyperparameter that has no value its default, or else the middle of its range."""
    space = spec.space
    known = {*chosen.params, *(family.name for name in chosen.params if (family := space.family_of(name)))}
    unknown = [
        p for p in space.declared if p.name not in known and (p.kind != "sample_from" or p.name in space.defaults)
    ]
    if chosen.is_complete:
        unknown = [parameter for parameter in unknown if parameter not in space.families]
    added = {p.name: space.defaults[p.name] if p.name in space.defaults else middle(p) for p in unknown}
    if added:
        chosen.params |= added
        chosen.remarks += [f"{lack} {', '.join(added)}, so the cell runs with {in_words(added)}."]


def _check_objects(params: Params, spec: Spec, record: TrialRecord) -> None:
    space = spec.space.with_members(params)
    for parameter in (p for p in space.declared if p.kind != "sample_from"):
        value = params.get(parameter.name)
        if isinstance(value, Opaque) and value not in (*parameter.args, space.defaults.get(parameter.name)):
            raise DeclarationError(
                f"Trial {record.id} ran with {parameter.name}={value}, which is no longer among its options. "
                "Put it back, or choose another trial."
            )


def _changes(then: Spec, now: Spec) -> Iterator[str]:
    for kind in ("code", "value", "data"):
        before, after = (spec.program.fingerprints.get(kind, {}) for spec in (then, now))
        yield from (name for name in after if before.get(name, after[name]) != after[name])


def in_words(params: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float) else f"{value!r:.40}"

    return ", ".join(f"{name}={shown(value)}" for name, value in params.items())

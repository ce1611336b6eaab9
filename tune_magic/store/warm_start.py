"""The configs with which a new run starts, if it is to use what the experiment's earlier runs found."""

from contextlib import suppress

from tune_magic.model.errors import DeclarationError
from tune_magic.model.spaces.points import to_params
from tune_magic.model.spaces.space import Params, identity
from tune_magic.model.spec import Spec
from tune_magic.model.trial import FAILED
from tune_magic.store.layout import Folder
from tune_magic.store.reader import view_run

_COUNT = 3
_MOST_READ = 50


def best_configs(folder: Folder, spec: Spec) -> tuple[Params, ...]:
    """The best of each run with this objective, newest first, and then their second best, and so on.

    Scores are not carried over, as other code or data gave them. Nor are values that the new space lacks.
    """
    with view_run(folder) as view:
        numbers = sorted(view.states(), reverse=True)
    places = sorted(
        ((place, config) for number in numbers for place, config in enumerate(_leaders(folder, number, spec))),
        key=lambda entry: entry[0],
    )
    distinct = {identity(sorted(config.items())): config for _, config in places}
    distinct.pop(identity(sorted(spec.space.defaults.items())), None)
    return tuple(distinct.values())[:_COUNT]


def _leaders(folder: Folder, number: int, spec: Spec) -> list[Params]:
    found: list[Params] = []
    with view_run(folder, number) as view:
        settings = view.record.spec.settings
        if (settings.metric, settings.mode) != (spec.settings.metric, spec.settings.mode):
            return found
        for index in view.ranking()[:_MOST_READ]:
            (trial,) = view.trials(index, 1)
            if trial.state is not FAILED and settings.objectives.cost(trial.scored) is not None:
                found += filter(None, [_within(view.values(trial), spec)])
    return found


def _within(values: Params, spec: Spec) -> Params:
    kept: Params = {}
    for name, value in values.items():
        with suppress(DeclarationError):
            kept |= to_params({name: value}, spec.space, {}, "")
    return kept

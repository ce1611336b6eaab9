"""What the refit of an Optuna objective needs beyond any other's."""

from dataclasses import replace

from tune_magic.model.spec import Settings
from tune_magic.model.trial import ENQUEUED_WITH, TrialRecord


def with_study(refit: Settings, run: Settings, trial: TrialRecord) -> Settings:
    """The refit's settings with a study of its own, which gives its one trial what `trial` was given."""
    attributes = trial.definition.system_attributes.get(ENQUEUED_WITH, {}) if trial.definition else {}
    return replace(
        refit,
        search=run.search,
        search_settings={ENQUEUED_WITH: attributes},
        other_objectives=run.other_objectives,
        require=run.require,
    )

"""Refusing, when the cell is run, the options with which `--repeats` cannot work."""

from tune_magic.model.errors import DeclarationError
from tune_magic.model.spaces.space import Space
from tune_magic.model.spec import Settings


def check_repeats(settings: Settings, space: Space) -> None:
    repeats, budget = settings.repeats, settings.step_budget
    if repeats == 1:
        return
    if not settings.metric:
        raise DeclarationError("--repeats needs an objective, of which it takes the mean. Give --max or --min.")
    if settings.scheduler == "pbt":
        raise DeclarationError(
            "--repeats cannot go with the scheduler pbt, whose trials copy each other's models and so have no one "
            "config to repeat. Use asha or hyperband, or leave --repeats out."
        )
    if space.is_define_by_run or settings.imported:
        raise DeclarationError(
            "repeats cannot go with an Optuna objective or an imported study, whose trials each have one score. "
            "Take the mean over seeds in the objective itself."
        )
    if budget and (least := repeats * (settings.steps or 1)) > budget:
        raise DeclarationError(
            f"A step budget of {budget:,} is less than the {least:,} steps of one config on {repeats} seeds. It counts "
            f"the steps on every seed: try {10 * least:,}."
        )

"""The verbs `refit` and `export`, alike for `%tune` and for the `tune-magic` command."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tune_magic.client.experiment import Experiment
from tune_magic.client.shipping.export import Export
from tune_magic.client.shipping.refit import Refit
from tune_magic.client.trial import Trial
from tune_magic.model.errors import DeclarationError
from tune_magic.ui import verbs


def _trial(experiment: Experiment, words: list[str]) -> Trial:
    chosen = verbs.select(experiment, words)
    if len(chosen) > 1:
        raise DeclarationError("Name one trial, or none for the best.")
    return chosen[0] if chosen else experiment._winner()


def refit(
    experiment: Experiment, words: list[str], options: Mapping[str, Any], read: Callable[[str, str], Any], prompt: str
) -> Refit:
    """`words` may be a trial's number, and entries such as `X_train=X_all`. `read` takes such a name and text."""
    values: dict[str, Any] = {}
    for word in (word for word in words if "=" in word):
        name, _, text = word.removesuffix(",").partition("=")
        if not (name and text):
            raise DeclarationError("Write each new value as NAME=VALUE, with no spaces around the =.")
        if name in values:
            raise DeclarationError(f"{name} is given twice.")
        values[name] = read(name, text)
    return Refit(_trial(experiment, [word for word in words if "=" not in word]), options.get("steps"), values, prompt)


def export(experiment: Experiment, words: list[str], options: Mapping[str, Any], prompt: str) -> tuple[Path, str]:
    """`words` end with the folder. Returns that, and what to say."""
    if not words or (len(words) == 1 and words[0].isdecimal()):
        raise DeclarationError(f"Name a folder to make: {prompt} export {' '.join([experiment.name, *words])} FOLDER")
    choices = options.get("model"), options.get("data"), options.get("overwrite", False)
    return Export(_trial(experiment, words[:-1]), words[-1], *choices, prompt).write()

"""Help and completion for the magics, both made from the option table."""

import textwrap
from contextlib import suppress

from tune_magic.core.errors import TuneError
from tune_magic.core.options import OPTIONS, SCHEDULERS, SEARCHERS
from tune_magic.store.layout import experiment_names, store_path

VERBS = {
    "list": ("", "list the store's experiments, with their buttons; plain %tune does the same"),
    "show": ("NAME [TRIAL…]", "show the panel, or describe some trials"),
    "pause": ("NAME [TRIAL…]", "finish the step, checkpoint and stop"),
    "resume": ("NAME [TRIAL…]", "go on from the checkpoints; takes --address and --runtime-env"),
    "kill": ("NAME [TRIAL…]", "stop now, keeping results and checkpoints"),
    "retry": ("NAME [TRIAL…]", "run failed trials again, from their checkpoints"),
    "logs": ("NAME [TRIAL…]", "print what trials printed"),
    "delete": ("NAME", "delete the experiment, or with NAME@2 one run"),
    "run": ("NAME --run F …", "as %%tune, for a trainable that needs no cell"),
    "shutdown": ("", "stop the runner and its embedded Ray"),
}
_VALUES = {"--search": SEARCHERS, "--scheduler": SCHEDULERS, "--mode": ("min", "max"), "--keep": ("all",)}


def _table(rows: dict[str, str]) -> str:
    return "\n".join(
        textwrap.fill(text, 100, initial_indent=f"  {key:<26}", subsequent_indent=" " * 28)
        for key, text in rows.items()
    )


HELP = f"""Tune the cell on Ray: %%tune NAME [OPTION…]

    %%tune mlp --max accuracy --samples 20 --steps 30
    model = MLPClassifier(learning_rate_init=tune.loguniform(1e-4, 1e-1))
    for epoch in tune.steps():
        model.partial_fit(X_train, y_train, classes=range(10))
        tune.report(accuracy=model.score(X_val, y_val))

The cell returns at once, and NAME is bound to the Experiment. $n and {{n}} on the first line expand.

{_table({f"{option.flag} {option.placeholder or ''}": option.help for option in OPTIONS.values()})}

Control experiments: %tune VERB. NAME is the newest run, and NAME@2 is run 2. Each takes --store.

{_table({f"{verb} {arguments}": text for verb, (arguments, text) in VERBS.items()})}
"""


def completions(before_cursor: str) -> list[str]:
    """What could stand at the cursor on a magic line."""
    *words, partial = before_cursor.lstrip().split(" ")
    words = [word for word in words if word]
    candidates: list[str] = []
    if not words:
        return []
    if words[-1] in _VALUES:
        candidates += _VALUES[words[-1]]
    elif partial.startswith("-"):
        candidates += [option.flag for option in OPTIONS.values()]
    elif words == ["%tune"]:
        candidates += VERBS
    elif words[-1] in ("%%tune", *VERBS) or words[-2:-1] == ["--store"]:
        with suppress(TuneError, OSError):
            candidates += experiment_names(
                store_path(words[words.index("--store") + 1] if "--store" in words else None)
            )
    return [candidate for candidate in candidates if candidate.startswith(partial)]

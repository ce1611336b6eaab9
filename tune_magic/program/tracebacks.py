"""A trial's exception in words, with the user's own line first."""

import os
import re
import traceback
from collections.abc import Mapping
from pathlib import Path

from tune_magic.model.spaces.plain import escape_surrogates
from tune_magic.program.cell import CellSource
from tune_magic.program.ipython import shell
from tune_magic.serialization.secrets import Secrets

OPTUNA_OBJECTIVE = (
    "Optuna's objective functions need a trial to ask for values. Run one as it is with "
    "tune.optimize(objective, n_trials=20, direction='minimize'). Or in a %%tune cell, write "
    "lr = tune.loguniform(1e-4, 1e-1) for trial.suggest_float('lr', 1e-4, 1e-1, log=True), tune.randint(1, 9) for "
    "suggest_int('n', 1, 8) and tune.choice([…]) for suggest_categorical, and end with tune.report(loss=…)."
)
_OURS = (os.path.join(Path(__file__).parents[1], ""), "<frozen importlib")
_LONGEST = 20_000
_QUOTED_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)+")
_HINTS = {
    r"'dict' object has no attribute '(suggest_\w+|should_prune)'": OPTUNA_OBJECTIVE,
    r"'(float|int)' object has no attribute '(rvs|(log)?(pdf|pmf|cdf)|ppf)'": (
        "A SciPy distribution in a search space is drawn. To pass it on as it is, put it in tune.choice([…])."
    ),
    r"rv_(continuous|discrete)_frozen|(Float|Int|Categorical)Distribution|pyll\.base\.Apply|'Apply'": (
        "In a cell, only tune's distributions are drawn: write tune.loguniform, tune.randint or the like."
    ),
}


def describe(error: BaseException, places: Mapping[str, str], node: str | None) -> tuple[str, str]:
    """A one-line reason, and the full text. `places` names the user's files; `node` is set on another machine."""
    report = traceback.TracebackException.from_exception(error)
    links, todo = [], [report]
    while todo:
        link = todo.pop()
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        links.append(link)
        todo += [other for other in (link.__context__, link.__cause__) if other]
    message = _without_quoted_tracebacks("".join(report.format_exception_only()))
    message = _shortened(message.removeprefix("tune_magic.model.errors."))
    if isinstance(error, ModuleNotFoundError) and node:
        message += f". Install {error.name} on the node {node}, or name it in a runtime_env."
    headline = next((line for line in message.splitlines() if not line.startswith(" ")), message)[:300]
    message += "".join(f"\n{hint}" for pattern, hint in _HINTS.items() if re.search(pattern, message))
    own = next((frame for link in links for frame in reversed(link.stack) if frame.filename in places), None)
    full = _shortened("".join(report.format()).rstrip())
    if own is None:
        return headline, f"{message}\n\n{full}"
    where = f"line {own.lineno} of {places[own.filename]}" + (f", in {own.name}" if own.name != "<module>" else "")
    return f"{headline} ({where})", f"{where[0].upper()}{where[1:]}: {own.line}\n{message}\n\n{full}"


def as_typed(text: str, cell: CellSource | None) -> str:
    """A traceback with the cell's magics as they were typed. The marks under their translations are dropped."""
    if cell and "typed" in cell:
        for python, typed in zip(cell["source"].split("\n"), cell["typed"]["text"].split("\n"), strict=False):
            if shell.VARIABLE in python:
                pattern = rf"{re.escape(python.strip())}(\n +[~^]+(?=\n))?"
                text = re.sub(pattern, _shortened(typed.strip()).replace("\\", "\\\\"), text)
    return text


def _without_quoted_tracebacks(message: str) -> str:
    """The message without quoted tracebacks, in which a library such as scikit-learn may bury the cause."""
    quoted = _QUOTED_TRACEBACK.split(message)
    message = quoted[-1] if quoted[-1].strip() else message
    return re.sub(r"\A([\w.]+:)\s+", r"\1 ", message.strip())


def _shortened(text: str) -> str:
    """Cut long text, and escape what cannot be printed. Secrets are masked first, as a cut could split one."""
    text = escape_surrogates(Secrets().mask(text))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}\n[…]\n{text[-_LONGEST // 2 :]}"

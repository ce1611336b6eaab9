"""The studies that an objective or a callback reaches by itself. A trial would get a copy that never changes."""

import dis
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import optuna

from tune_magic.model.errors import DeclarationError
from tune_magic.program.reachable import is_users, reachable
from tune_magic.serialization import bytecode

_CHANGES = {"stop", "enqueue_trial", "add_trial", "add_trials", "set_user_attr", "ask", "tell", "optimize"}
_EARLIER_RESULT = {"best_params", "direction", "directions", "metric_names", "study_name"}
"""What a later stage reads of an earlier one's study. `trials` and `best_value` may as well mean the running study."""


class ReachedStudies:
    def __init__(self, roots: Iterable[Any]) -> None:
        found = list(reachable(roots))
        self._studies = [item for item in found if issubclass(type(item), optuna.Study)]
        self._functions = [item for item in found if type(item) is types.FunctionType and is_users(item)]

    def running(self, given: optuna.Study | None) -> tuple[optuna.Study | None, list[str]]:
        """The study that the run goes on from, and a line if it was inferred. Any other must be mere data."""
        unclear = [study for study in self._studies if study is not given and not self._is_data(study, given)]
        if not unclear:
            return given, []
        known = self._name_of(unclear[0])
        name, what = known or "study", f"the study `{known}`" if known else "a study"
        if given is None and len(unclear) == 1 and _is_empty(unclear[0]):
            return unclear[0], [f"The code uses {what}, so the run takes it as study=. For another, give study=."]
        raise DeclarationError(
            f"The objective or a callback uses {what}, of which trials would get a copy that never changes. If it is "
            f"the study to run, give study={name}, or use trial.study. If it is only data, read it beforehand, as in "
            f"earlier = {name}.trials, and use that."
        )

    def places_of(self, study: optuna.Study | None) -> list[tuple[str, str]]:
        """The user's modules that hold the study, each with its name there."""
        if study not in self._studies:
            return []
        modules = [(key, each) for key, each in list(sys.modules.items()) if type(each) is types.ModuleType]
        return sorted(
            (key, name)
            for key, module in modules
            for name, value in list(vars(module).items())
            if value is study and module.__name__ != "__main__" and is_users(module)
        )

    def _is_data(self, study: optuna.Study, given: optuna.Study | None) -> bool:
        used = {attribute for _, attribute in self._uses(study)}
        if _is_empty(study) or used & _CHANGES:
            return False
        return study.study_name != given.study_name if given else bool(used) and used <= _EARLIER_RESULT

    def _name_of(self, study: optuna.Study) -> str | None:
        return next((name for name, _ in self._uses(study)), None)

    def _uses(self, study: optuna.Study) -> Iterator[tuple[str, str]]:
        """Each read of a variable that holds the study, with the attribute that is taken of it, if any."""
        for function in self._functions:
            cells = {}
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # The cell is empty.
                    cells[name] = cell.cell_contents
            scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": cells}
            for code in bytecode.nested(function.__code__):
                steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
                for load, then in pairwise(steps):
                    if load.opname in scopes and scopes[load.opname].get(load.argval) is study:
                        yield load.argval, then.argval if then.opname in ("LOAD_ATTR", "LOAD_METHOD") else ""


def _is_empty(study: optuna.Study) -> bool:
    return all(trial.state is optuna.trial.TrialState.WAITING for trial in study.get_trials(deepcopy=False))

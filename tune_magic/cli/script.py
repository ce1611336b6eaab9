"""`tune-magic run`: as `%tune run`, with a Python file's variables in place of a notebook's."""

import importlib
import importlib.util
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from tune_magic.client import api
from tune_magic.client.capture.trial_code import Code
from tune_magic.client.declaration.declare import Declaration
from tune_magic.model.errors import DeclarationError, did_you_mean
from tune_magic.model.objectives import Objective
from tune_magic.model.settings.options import OPTIONS, SCHEDULERS, SEARCHERS, check_name, with_objectives
from tune_magic.program import tracebacks


def declare(name: str, file: str, typed: dict[str, Any], objectives: list[Objective]) -> Declaration:
    check_name(name)
    module = _import(Path(file).expanduser())
    options = {key: OPTIONS[key].read(_value(key, text, module), OPTIONS[key].flag) for key, text in typed.items()}
    options = with_objectives(options, objectives)
    run = options.get("run", name)
    trainable = (not hasattr(module, run) and api.registered(run)) or _variable(run, "--run", module)
    space = _variable(options["space"], "--space", module) if "space" in options else {}
    return Declaration(name, Code([{}], trainable=trainable), space, options)


def _import(path: Path) -> ModuleType:
    """Import the file as a module, so that its `__main__` block does not run, and trials import it like any other."""
    if not path.is_file():
        raise DeclarationError(f"There is no file {path}.")
    if path.suffix != ".py":
        hint = " To run a notebook, use nbconvert or papermill." if path.suffix == ".ipynb" else ""
        raise DeclarationError(f"--file takes a .py file, not {path.name}.{hint}")
    path = path.absolute()
    sys.path.insert(0, str(path.parent))
    found = None if "." in path.stem else importlib.util.find_spec(path.stem)
    if found is None or not found.origin or not Path(found.origin).exists() or not path.samefile(found.origin):
        raise DeclarationError(f"{path.name} cannot be imported as {path.stem}, which means another module. Rename it.")
    try:
        return importlib.import_module(path.stem)
    except (Exception, SystemExit) as error:
        _, text = tracebacks.describe(error, {str(path): path.name}, None)
        raise DeclarationError(text.partition("\n\n")[0]) from None


def _value(key: str, text: Any, module: ModuleType) -> Any:
    option = OPTIONS[key]
    if key == "stop" and len(text) == 1 and text[0].isidentifier():
        return _variable(text[0], option.flag, module)
    built_in = {"search": SEARCHERS, "scheduler": SCHEDULERS}.get(key)
    is_object = built_in and text.lower() not in built_in and hasattr(module, text.partition(".")[0])
    return _variable(text, option.flag, module) if option.variable or is_object else text


def _variable(name: str, flag: str, module: ModuleType) -> Any:
    try:
        return attrgetter(name)(module)
    except AttributeError:
        hint = did_you_mean(name, vars(module))
        raise DeclarationError(f"{flag} names {name}, which {module.__name__}.py does not define.{hint}") from None

"""Exporting a trial's model, config and provenance to a folder that loads without tune_magic."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
import uuid
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tune_magic.checkpoints.directory import Checkpoint
from tune_magic.client.loaded import Variables
from tune_magic.client.shipping import model_choice, provenance
from tune_magic.client.shipping.cell_fits import CellFits
from tune_magic.client.shipping.model_choice import ChosenModel, UnfittedModel
from tune_magic.client.shipping.preprocessing import InputTrace
from tune_magic.client.shipping.spelling import HintSpelling
from tune_magic.client.shipping.standalone import StandalonePickle
from tune_magic.client.shipping.training_data import TrainingData
from tune_magic.client.trial import Trial
from tune_magic.model.errors import TuneError
from tune_magic.model.settings.verbs import SWITCHES
from tune_magic.model.trial import DONE
from tune_magic.program.reachable import reachable
from tune_magic.program.syntax_trees import called
from tune_magic.registry.objects import support_in
from tune_magic.serialization import secrets
from tune_magic.serialization.secrets import Secrets
from tune_magic.store import files
from tune_magic.worker.trial.trainable import EXTRAS

_PROVENANCE, _CHECKPOINT = "provenance.json", "checkpoint"
_LOADER = '''"""Loads this folder's model. It unpickles, which runs code, so load only a folder that you trust.

    import runpy
    model = runpy.run_path("FOLDER/load.py")["load"]()
"""

import os
import pickle
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ENVIRONMENT = {environment!r}


def load(name="model"):
    """The model, or another of the folder's pickles. For a checkpoint that was a folder of files, its path."""
    if name == "model" and (FOLDER / "checkpoint").is_dir():
        return FOLDER / "checkpoint"
    for variable, value in ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    modules = FOLDER / "code" / "modules"  # For the imports inside the model's own functions.
    if modules.is_dir() and str(modules) not in sys.path:
        sys.path.append(str(modules))
    with open(FOLDER / f"{{name}}.pkl", "rb") as file:
        return pickle.load(file)
'''
_CHECK = """import runpy, sys
sys.modules["tune_magic"] = None
load = runpy.run_path(sys.argv[1])["load"]
for name in sys.argv[2:]:
    load(name)
"""
_CHUNK, _OVERLAP = 16 << 20, 16 << 10


class Export:
    """One export. The constructor gathers and checks everything, and `write` makes the folder."""

    def __init__(self, trial: Trial, path: Any, model: Any, data: Any, overwrite: Any, prompt: str = "") -> None:
        """`prompt` is what the verb followed, if this is no call in Python."""
        self._spelling = HintSpelling(prompt)
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise TuneError(f"export takes the path of a folder to make, not {path!r:.60}.")
        self._shown, self._path = os.fspath(path), Path(path).expanduser().resolve()
        self._overwrite = SWITCHES["overwrite"].read(overwrite, "overwrite")
        self._policy = None if data is None else SWITCHES["data"].read(data, "data")
        self._check_place()
        with secrets.kept_masked():
            value, saved = trial._load(None)
            if isinstance(value, Variables) and saved.iteration < trial.last_result["training_iteration"]:
                with warnings.catch_warnings(action="ignore"):
                    last = trial._load("last")
                value, saved = last if model_choice.is_made_later(vars(value), vars(last[0]), model) else (value, saved)
        handle = trial._handle
        with handle.view() as view:
            record = trial._record_in(view)
            spec = view.spec(record.version)
            manifest = handle.program(spec).manifest
            self._provenance = provenance.describe(view, record, saved, manifest)
            config = view.config(record)
        if manifest["refits"] and record.state is not DONE:
            raise TuneError(
                f"This refit is {record.state} at step {record.iteration}, so its model is not fully trained, and "
                "nothing was exported. Ask for the same refit again, and it goes on."
            )
        self._manifest, self._fits = manifest, CellFits(manifest["cell"])
        state = "" if record.state is DONE else f", which is {record.state}"
        self._origin = f"step {saved.iteration} of trial {record.id} of {self._provenance['experiment']}{state}"
        self._remarks: list[str] = []
        self._pickles: dict[str, StandalonePickle] = {}
        self._folder = value if isinstance(value, Checkpoint) else None
        self._has_variables = isinstance(value, Variables) or (spec.space.is_define_by_run and type(value) is dict)
        """Whether the model is one of several named values: a cell's variables, or an Optuna trial's attributes."""
        if self._folder is None:
            try:
                self._pickle(value, model, spec.program.fingerprints)
            except UnfittedModel as unfitted:
                raise TuneError(self._why_unfitted(unfitted.name)) from None
        elif model is not None:
            raise self._only_whole("a folder of files")
        else:
            self._what, self._provenance["model"] = "the checkpoint's files", []
        self._files = {f"{name}.pkl": each.content for name, each in self._pickles.items()}
        self._files["config.json"] = provenance.to_json(config)
        for name, text in provenance.code_files(manifest, trial.code() if manifest["cell"] else None):
            self._files[name] = Secrets().mask(text).encode(errors="backslashreplace")
        self._add_loader(manifest["imports"])

    def _check_place(self) -> None:
        """Only an earlier export is ever replaced, and only if nothing has been added to it."""
        path = self._path
        if path == Path.cwd().resolve() or (path.exists() and not path.is_dir()):
            raise TuneError(f"{self._shown} is {'the working folder' if path.is_dir() else 'a file'}. Name another.")
        if not (path.exists() and any(path.iterdir())):
            return
        listed = None
        with suppress(OSError, ValueError, LookupError, TypeError):
            listed = {_PROVENANCE, *json.loads((path / _PROVENANCE).read_bytes())["sha256"]}
        if listed is None:
            raise TuneError(f"{self._shown} exists, and is not an export. Name a new folder.")
        if not self._overwrite:
            option = self._spelling.given("overwrite", True)
            raise TuneError(f"{self._shown} holds an earlier export. Give {option} to replace it.")
        if added := sorted(name for name in _files_in(path) if name not in listed and "__pycache__" not in name):
            raise TuneError(f"{self._shown} also holds {added[0]}, which replacing it would delete. Move that first.")

    def _only_whole(self, what: str) -> TuneError:
        return TuneError(
            f"This checkpoint is {what}, which is exported whole. Leave {self._spelling.name('model')} out."
        )

    def _why_unfitted(self, name: str) -> str:
        text = f"{name} is not fitted, so nothing was exported."
        found = next((each for each in self._fits.cross_validations if each.name == name), None)
        if found is None:
            where = f"End the cell with {name}.fit(…)"
            if self._fits.has_unnamed_estimator:
                where = "A cross-validation fits only copies. Put what it is given in a variable, for a refit to fit"
            if not self._manifest["cell"]:
                where = "A cross-validation fits only copies. Have the function call its fit(X, y) before it stores it"
            return f"{text} {where}, and run the search again."
        text += f" {called(found.call)} fits only copies of it."
        if self._fits.missing_fit() == found and not self._manifest["refits"]:
            refit = self._spelling.refit(self._provenance["experiment"])
            return f"{text} Export the result of {refit}, which fits it, or end the cell with: {found.line}"
        return f"{text} Add this line after that call, and run the cell again: {found.line}"

    def _refuse_unfitted(self, chosen: ChosenModel) -> None:
        """A function's whole checkpoint may hold an unfitted estimator beside the fitted one."""
        is_several = len(chosen.names) > 1 or (not chosen.names and isinstance(chosen.model, Mapping))
        parts = chosen.model if is_several else {"".join(chosen.names) or "The checkpoint's estimator": chosen.model}
        estimators = [name for name, part in parts.items() if hasattr(type(part), "fit")]
        unfitted = [name for name in estimators if model_choice.is_unfitted(parts[name], name, self._fits)]
        if unfitted and (chosen.names or unfitted == estimators):
            raise UnfittedModel(str(unfitted[0]))

    def _preprocessing(
        self, chosen: ChosenModel, variables: Mapping[str, Any], notebook: list[str], data: TrainingData
    ) -> dict[str, Any]:
        """The cell's statistics that the model's inputs depend on. It remarks on all else that they depend on."""
        trace = InputTrace(self._fits.tree, self._manifest["sources"].values(), chosen.names)
        found = trace.find(variables, notebook, model_choice.is_transformer)
        held = set(map(id, reachable([chosen.model]))) if found.statistics else set()
        statistics = {name: item for name, item in found.statistics.items() if name not in chosen.beside}
        statistics = {n: item for n, item in statistics.items() if not (hasattr(item, "fit") and id(item) in held)}
        like_data = [name for name, item in statistics.items() if data.name_of(item)]
        statistics = {name: item for name, item in statistics.items() if name not in like_data}
        if statistics:
            listed = ", ".join(f"{name}.pkl" for name in statistics)
            self._remarks.append(f"What its inputs or outputs also need is in {listed}.")
        if left_out := sorted({*found.left_out, *like_data} - chosen.beside.keys()):
            self._remarks.append(f"Its inputs or outputs also depend on {', '.join(left_out)}, left out here.")
        if found.is_in_cell:
            self._remarks.append("Prepare its inputs as code/cell.py does.")
        if found.data:
            self._remarks.append(f"What earlier cells did to {', '.join(found.data)} is not exported.")
        return statistics

    def _pickle(self, value: Any, model: Any, fingerprints: Mapping[Any, Mapping[str, str]]) -> None:
        inputs, is_cell = fingerprints.get("data", {}), isinstance(value, Variables)
        variables = vars(value) if isinstance(value, Variables) else value if isinstance(value, Mapping) else {}
        data = TrainingData(inputs, {name: item for name, item in variables.items() if isinstance(name, str)})
        if model is not None and not variables:
            raise self._only_whole(f"one {type(value).__name__}")
        if model is not None:
            chosen = model_choice.named(variables, model, lambda name: _why_missing(value, name))
        elif self._has_variables:
            chosen = model_choice.inferred(variables, data.is_input, self._fits, self._spelling)
        else:
            chosen = ChosenModel(value, [])
        self._refuse_unfitted(chosen)
        self._what = " and ".join(chosen.names) or "the checkpoint"
        self._provenance["model"] = chosen.names
        if model is None and chosen.names:
            others = f" It leaves out {', '.join(chosen.rivals)}." if chosen.rivals else ""
            self._remarks.append(f"To export other variables, give {self._spelling.name('model')}.{others}")
        if len(chosen.names) == 1 and self._fits.is_of_a_fold(self._what):
            self._remarks.append(f"{self._what} is the last fold's. For one of all the data, fit it after the loop.")
        stored = {"model": chosen.model}
        for name, item in chosen.beside.items():
            stored[file := name + "_" * (name == "model")] = item
            self._remarks.append(f"{name} is fitted too, and is no part of the model, so it is in {file}.pkl.")
        if is_cell:
            statistics = self._preprocessing(chosen, variables, [*inputs, *fingerprints.get("value", ())], data)
            stored |= {name + "_" * (name == "model"): item for name, item in statistics.items()}
        for name, item in stored.items():
            for library in support_in(*(base.__module__ for base in type(item).__mro__)):
                self._remarks += filter(None, [library.prepare_for_export(item)])
            self._pickles[name] = self._standalone(self._what if name == "model" else name, item, data)

    def _standalone(self, label: str, value: Any, data: TrainingData) -> StandalonePickle:
        try:
            made = StandalonePickle(value, data, self._policy)
        except (TuneError, pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise TuneError(f"{label} cannot be exported: {error}.") from error
        held = ", ".join(sorted(made.held_data))
        if held and self._policy is None:
            raise TuneError(
                f"{label} holds or reads the data in {held}, so nothing was exported. If the model needs that, give "
                f"{self._spelling.given('data', 'keep')}. To leave it out, give {self._spelling.given('data', 'drop')}."
            )
        if held:
            self._remarks.append(f"{label} has {'a' if self._policy == 'keep' else 'no'} copy of {held}.")
        if names := secrets.names_in(made.content.decode("latin-1")):
            self._remarks.append(f"{label} has a placeholder for the secret in {', '.join(sorted(names))}.")
        return made

    def _add_loader(self, imports: list[str]) -> None:
        packages = {name for each in self._pickles.values() for name in each.packages} if self._pickles else {*imports}
        packages |= {"cloudpickle"} if self._has_code else set()
        environment: dict[str, str] = {}
        for library in support_in(*packages & sys.modules.keys()):
            variables, needed = library.needs_of_export()
            environment, packages = environment | variables, packages | set(needed)
        lines = [f"# It needs Python {sys.version_info.major}.{sys.version_info.minor}."] * self._has_code
        self._files["requirements.txt"] = "".join(f"{x}\n" for x in lines + provenance.requirements(packages)).encode()
        self._files["load.py"] = _LOADER.format(environment=environment).encode()

    @property
    def _has_code(self) -> bool:
        return any(each.has_code for each in self._pickles.values())

    def write(self) -> tuple[Path, str]:
        """Returns the folder, and what to say. It is written under another name first, so it appears whole."""
        path = self._path
        partial, old = (path.with_name(f".{uuid.uuid4().hex}.{ending}") for ending in ("partial", "replaced"))
        try:
            files.make_folders(partial)
            self._fill(partial)
            self._check_place()
            if path.exists():
                path.rename(old)
            try:
                partial.rename(path)
            except BaseException:
                if old.exists():
                    old.rename(path)
                raise
            files.sync(path.parent)
            files.remove(old)
        except OSError as error:
            raise TuneError(f"{self._shown} cannot be written: {error.strerror or error}.") from None
        finally:
            with suppress(OSError):
                files.remove(partial)
        return path, " ".join([f"Exported {self._what}, from {self._origin}, to {self._shown}.", *self._remarks])

    def _fill(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if self._folder:
            self._folder.to_directory(folder / _CHECKPOINT)
            (folder / _CHECKPOINT / EXTRAS).unlink(missing_ok=True)
        digests: dict[str, str | None] = {}
        for name in _files_in(folder):
            file = folder / name
            if file.is_symlink() and not file.resolve().is_relative_to(folder):
                self._remarks.append(f"{name} is a link to {file.readlink()}, which is not exported.")
            digests[name] = None if file.is_symlink() else _checked_digest(file, name)
        files.write_synced(folder / _PROVENANCE, [provenance.to_json(self._provenance | {"sha256": digests})])
        for inner, _, _ in os.walk(folder):
            files.sync(Path(inner))
        if self._has_code:
            self._check_loading(folder)

    def _check_loading(self, folder: Path) -> None:
        """Code that is stored by value may turn out to need more, so it is loaded once, as it will be elsewhere."""
        command = [sys.executable, "-B", "-c", _CHECK, str(folder / "load.py"), *self._pickles]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit code {done.returncode}"]
            raise TuneError(f"{self._what} does not load without tune_magic, so nothing was exported: {lines[-1]}")


def _why_missing(checkpoint: Any, name: str) -> str:
    try:
        getattr(checkpoint, name)
    except AttributeError as error:
        return str(error).partition(f"{name}.")[2] if isinstance(checkpoint, Variables) else ""
    return ""


def _files_in(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _checked_digest(file: Path, name: str) -> str:
    """The file's SHA-256, once it is on the disk. Raises if it holds the value of a secret environment variable."""
    hasher, known, tail = hashlib.sha256(), Secrets(only_certain=True), b""
    with file.open("rb") as opened:
        while chunk := opened.read(_CHUNK):
            hasher.update(chunk)
            if known.mask_output(window := tail + chunk) != window:
                raise TuneError(
                    f"{name} would hold the secret in {', '.join(sorted(known.found))}, so it is not exported."
                )
            tail = chunk[-_OVERLAP:]
    files.sync(file)
    return hasher.hexdigest()

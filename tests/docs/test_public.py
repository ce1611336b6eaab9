"""What docs/reference/public.md lists is there, and nothing else looks public. tests/server/ checks the routes."""

import inspect
import re
import tomllib

import pytest

import tune_magic as tune
from tests.docs.pages import ROOT
from tests.docs.surface import assert_listed, items, listed
from tests.support import command
from tests.support.stored import Scribe
from tune_magic.cli.arguments import flags_of, parsers
from tune_magic.client.replicates.confirmation import Confirmation
from tune_magic.client.trial import StoredCheckpoint
from tune_magic.engine.events import Ended, Outcome
from tune_magic.model.commands import Redeclare
from tune_magic.model.run import RunState
from tune_magic.model.settings.options import OPTIONS, SCHEDULERS, SEARCHERS
from tune_magic.model.settings.verbs import SWITCHES, VERBS
from tune_magic.model.spaces.distributions import Distribution
from tune_magic.model.trial import TrialState
from tune_magic.program.trial_context import TrialContext
from tune_magic.schedulers import DEFAULTS
from tune_magic.worker_sets.member import WorkerContext

HANDED_OUT = (tune.Experiment, tune.Trial, tune.TrialInfo, StoredCheckpoint, TrialContext, WorkerContext, Distribution)
HANDED_OUT += (Confirmation,)
SETTINGS = tuple(type(settings) for settings in DEFAULTS.values())
SAMPLES = {tune.Checkpoint: tune.Checkpoint(ROOT), tune.PlacementGroupFactory: tune.PlacementGroupFactory([{"CPU": 1}])}
MARKS = {"TUNE_MAGIC_RUNNER", "TUNE_MAGIC_WORKER", "TUNE_MAGIC_FORWARDED"}
"""The package sets these on its own processes."""


def call(name, function):
    signature = inspect.signature(function)
    kept = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{signature.replace(parameters=kept, return_annotation=signature.empty)}"


def members(cls):
    name = cls.__name__
    if issubclass(cls, Exception):
        return {f"class {name}({', '.join(base.__name__ for base in cls.__bases__)})"}
    if cls in SETTINGS:
        return {call(name, cls)}
    declared = {key for base in cls.__mro__ for key in inspect.get_annotations(base)}
    public = {key for key in {*dir(SAMPLES.get(cls, cls)), *declared} if key[0] != "_" or key == "__await__"}
    methods = {key for key in public if inspect.isroutine(getattr(cls, key, None))}
    made = set() if cls in HANDED_OUT else {call(name, cls)}
    return made | items(name, public - methods) | {call(f"{name}.{key}", getattr(cls, key)) for key in methods}


def test_every_function_class_and_argument():
    named = {name: getattr(tune, name) for name in tune.__all__}
    functions = {call(name, value) for name, value in named.items() if not inspect.isclass(value)}
    classes = {*filter(inspect.isclass, named.values()), *HANDED_OUT}
    functions.add(call("SearchCV", tune.SearchCV))  # Its members are scikit-learn's.

    assert_listed("Python", functions.union(items("tune_magic", dir(tune)), *map(members, classes)))


def test_every_option_and_its_other_spellings():
    offered = items("search", SEARCHERS) | items("scheduler", SCHEDULERS)
    for option in OPTIONS.values():
        offered |= items("flags and keywords" if option.keyword else "flags only", [option.name, *option.aliases])

    assert_listed("Options", offered)


def test_every_verb_and_its_flags():
    top, by_verb = parsers()
    every_option = {option.flag for option in OPTIONS.values()}
    offered = items("%tune", VERBS) | items("tune-magic", [*by_verb, *flags_of(top)])
    for name in VERBS.keys() - {"run"}:
        offered |= items(f"%tune {name}", [(OPTIONS | SWITCHES)[key].flag for key in VERBS[name].options])
    for name, parser in by_verb.items():
        flags = set(flags_of(parser)) - {"-h", "--help"}
        offered |= items(f"tune-magic {name}", flags - every_option | {"OPTIONS"} if every_option <= flags else flags)

    assert_listed("Verbs", offered)
    assert list(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]) == ["tune-magic"]


def test_every_key_column_and_state(store, capsys):
    scribe = Scribe(store / "demo", samples=1, metric="loss", mode="min")
    scribe.play(0, [{"loss": 0.5}], outcome=None)
    scribe.opened.machine.command(Redeclare(scribe.opened.machine.run.spec, update=True), scribe.now)
    scribe.tell(0, (Ended, Outcome.FINISHED))
    scribe.close()
    demo = tune.get_experiment("demo")
    (trial,) = demo.trials
    own = {"loss", *trial.config}
    printed = {
        verb: command.run(capsys, f"{verb} --json").json for verb in ("list", "doctor", "show demo", "logs demo")
    }

    given = {
        "trial states": TrialState,
        "experiment states": RunState,
        "results()": set(demo.results()) - own,
        "history()": set(demo.history()) - own,
        "last_result": set(trial.last_result) - own,
        "events()": trial.events()[0],
        "lineage": trial.lineage[0],
        "--json experiment": printed["list"]["experiments"][0].keys() & printed["show demo"].keys(),
        "--json listed experiment": printed["list"]["experiments"][0].keys() - printed["show demo"].keys(),
        "--json trial": printed["show demo"]["trials"][0],
        "--json show": printed["show demo"].keys() - printed["list"]["experiments"][0].keys(),
        "--json list": printed["list"],
        "--json logs": printed["logs demo"],
        "--json doctor": printed["doctor"],
        "--json delete": command.run(capsys, "delete demo --yes --json").json,
        "--json trash": (trashed := command.run(capsys, "trash --json").json),
        "--json trash entry": trashed["trash"][0],
        "--json error": command.run(capsys, "show demo --json").json,
    }

    assert_listed("Results", set().union(*(items(owner, words) for owner, words in given.items())))


def test_every_environment_variable_and_extra():
    source = "".join(path.read_text() for path in (ROOT / "tune_magic").rglob("*.py"))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    variables = set(re.findall(r'"(TUNE_MAGIC_\w+)"', source)) - MARKS
    for_users = [name for name in extras if not name.startswith(("test", "lint"))]

    assert_listed("Set-up", items("environment", variables) | items("extras", for_users))


def test_a_name_that_goes_or_comes_is_noticed():
    whole = listed("Set-up")

    with pytest.raises(AssertionError, match="have gone"):
        assert_listed("Set-up", whole - {"extras: lab"})
    with pytest.raises(AssertionError, match="are new"):
        assert_listed("Set-up", whole | {"extras: other"})

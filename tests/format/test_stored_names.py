"""Stored pickles find these by module and name, and call the functions with these arguments."""

import inspect
import pkgutil
from pathlib import Path

import tune_magic as tune
from tune_magic.packing import rebuild

LINES = Path(__file__).with_name("stored_names.txt").read_text().splitlines()
STORED = {name: arguments for name, *arguments in map(str.split, LINES)}


def place(value):
    return f"{value.__module__}:{value.__qualname__}"


def test_each_is_still_there_and_takes_what_it_took():
    for name, arguments in STORED.items():
        found = pkgutil.resolve_name(name)
        if arguments:
            assert list(inspect.signature(found).parameters)[: len(arguments)] == arguments


def test_all_that_a_notebook_can_name_or_a_pickle_can_call_is_listed():
    public = [getattr(tune, name) for name in tune.__all__]
    called = [
        value for value in vars(rebuild).values() if inspect.isfunction(value) and value.__module__ == rebuild.__name__
    ]

    assert set(map(place, public + called)) - STORED.keys() == {place(rebuild.loading), place(rebuild.refuse)}

"""Restarting the kernel and choosing Run All must not look like an edit."""

import os

from tests.support.kernel import Kernel

SETUP = """
    import collections, dataclasses, enum, functools, pathlib, re, typing
    import numpy as np, pandas as pd
    from sklearn.linear_model import Ridge

    WORDS = {"alpha", "beta", "gamma", "delta", "epsilon"}
    frame = pd.DataFrame({"word": sorted(WORDS), "size": np.arange(5.0)}).astype({"word": "category"})
    fitted = Ridge().fit(frame[["size"]], frame["size"])
    generator = np.random.default_rng(0)
    place, pattern, counts = pathlib.Path("data"), re.compile("a+"), collections.Counter("hello")

    class Colour(enum.Enum):
        RED = "red"
        BLUE = "blue"

    @dataclasses.dataclass
    class Features:
        names: set
        colours: frozenset = frozenset(Colour)

    class Pair(typing.NamedTuple):
        left: int
        right: int

    def is_greek(word, among=frozenset(WORDS)):
        return word in among or word in {"zeta", "eta", "theta", "iota"}

    scale = functools.partial(lambda a, b: a * b, 2)
"""
CELL = """
    %%tune demo --max score --samples 1 --wait
    word = tune.choice(WORDS)
    columns = tune.choice([WORDS, WORDS - {"beta"}, set(Colour)])
    features = tune.choice([Features(WORDS), {"make": Features, "from": WORDS}])
    colour, act = tune.choice(Colour), tune.choice([np.tanh, is_greek, lambda x: x in {"a", "b", "c"}])
    used = frame, fitted, generator, place, pattern, counts, Pair(1, 2), Features(WORDS)
    tune.report(score=scale(is_greek(word)))
"""
SPACE = """
    import tune_magic as tune
    def train(config):
        return {"score": len(config["words"])}
    space = {"words": WORDS, "frame": frame, "f": tune.choice([is_greek, Features(WORDS)])}
"""
RUN = "%tune run other --run train --space space --samples 1 --wait"


def run_all(hash_seed, above):
    with Kernel(env={**os.environ, "PYTHONHASHSEED": str(hash_seed)}) as kernel:
        for cell in (above, SETUP, SPACE):
            kernel.run(cell)
        return [kernel.run(cell).text for cell in (CELL, RUN, CELL)], kernel.value("list(WORDS)")


def test_run_all_in_a_new_kernel_attaches_to_the_same_runs():
    first, order = run_all(1, above="pass")
    second, other_order = run_all(2, above="import json; an_earlier_cell = [object() for _ in range(99)]")

    assert order != other_order
    assert first[:2] == ["demo: started run 1, with 1 trial.\n", "other: started run 1, with 1 trial.\n"]
    for line in (first[2], *second):
        assert "run 1 finished on" in line

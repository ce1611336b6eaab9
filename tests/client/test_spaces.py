"""Distributions inside objects, other libraries' distributions, and `sample_from`."""

import argparse
import collections
import dataclasses
import functools
import random
import types

import numpy as np
import pytest
from optuna import distributions as optunas
from scipy import stats
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import tune_magic as tune
from tests.support.trials import finish, start
from tune_magic.integrations.distributions import translate
from tune_magic.model.spaces.points import to_params
from tune_magic.model.spaces.space import build_space
from tune_magic.worker.trial.config import Values, materialise

Pair = collections.namedtuple("Pair", "lr n")
LR = tune.uniform(0, 1)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    lr: float
    n: int = 3


@dataclasses.dataclass
class Deriving:
    lr: float

    def __post_init__(self):
        self.name = f"lr={self.lr}"


class Copying:
    def __init__(self, lr):
        self.lr, self.defaults = lr, {"lr": lr}


@pytest.mark.parametrize(
    ("declared", "name", "read"),
    [
        (argparse.Namespace(lr=LR, n=3), "a/lr", lambda a: a.lr),
        (types.SimpleNamespace(inner=[Frozen(LR)]), "a/inner/0/lr", lambda a: a.inner[0].lr),
        (Pair(LR, 3), "a/lr", lambda a: a.lr),
        (collections.OrderedDict(n=3, lr=LR), "a/lr", lambda a: a["lr"]),
        (collections.defaultdict(list, lr=LR), "a/lr", lambda a: a["other"] or a["lr"]),
        (collections.ChainMap({}, {"lr": LR}), "a/lr", lambda a: a["lr"]),
        (types.MappingProxyType({"lr": LR}), "a/lr", lambda a: a["lr"]),
        (np.array([LR, 1]), "a/0", lambda a: a[0]),
        (collections.UserDict(lr=LR), "a/lr", lambda a: a["lr"]),
        (functools.partial(dict, lr=LR), "a/lr", lambda a: a()["lr"]),
        (type("CFG", (), {"lr": LR, "__module__": "__main__"}), "a/lr", lambda a: a.lr),
        (SVC(C=LR), "a/C", lambda a: a.get_params()["C"]),
        (make_pipeline(StandardScaler(), SVC(C=LR)), "a/svc/C", lambda a: a[-1].C),
        (Copying(LR), "a/lr", lambda a: a.defaults["lr"]),
        (Copying(stats.uniform()), "a/lr", lambda a: a.defaults["lr"]),
        (Frozen(optunas.FloatDistribution(0, 1)), "a/lr", lambda a: a.lr),
    ],
)
def test_a_distribution_inside_an_object_is_named_by_its_path_and_filled_in(declared, name, read):
    before = read(declared)
    space, objects = build_space(translate({"a": declared})[0])

    first, second = (materialise(space.config({name: value}), objects) for value in (0.25, 0.5))

    assert [parameter.name for parameter in space.parameters] == [name]
    assert (type(first["a"]), read(first["a"]), read(second["a"])) == (type(declared), 0.25, 0.5)
    assert read(declared) is before
    assert to_params(first, space, objects, "The point") == {name: 0.25}


def test_a_dataclass_derives_its_attributes_from_the_drawn_value():
    space, objects = build_space({"a": Deriving(LR)})

    assert Values(space, {"a/lr": 0.5}, objects, len, 0).fill(space.template)["a"].name == "lr=0.5"


def test_the_trial_and_its_config_have_the_object_with_the_drawn_values(notebook):
    notebook.run("""
        import dataclasses
        from ray import tune as rays
        import tune_magic as tune
        from scipy import stats

        @dataclasses.dataclass(frozen=True)
        class Args:
            lr: float
            depth: int
            decay: float
            double: float
            name: str = "net"

        def train(config):
            args = config["args"]
            return {"seen": repr(dataclasses.astuple(args)), "is_ours": type(args) is Args}

        twice = tune.sample_from(lambda config: 2 * config["args"].lr)
        space = {"args": Args(tune.uniform(0, 1), rays.randint(1, 9), stats.expon(scale=2), twice)}
        demo = tune.run(train, space, samples=3).wait()
    """)
    demo = notebook["demo"]

    for trial, row in zip(demo.trials, demo.results().to_dict("records"), strict=True):
        drawn = (row["args/lr"], row["args/depth"], row["args/decay"], 2 * row["args/lr"], "net")
        assert (dataclasses.astuple(trial.config["args"]), row["seen"], row["is_ours"]) == (drawn, repr(drawn), True)
    assert (demo.results()["args/decay"].nunique(), demo.notices) == (3, [])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (stats.uniform(2, 3), tune.uniform(2, 5)),
        (stats.uniform(loc=-1, scale=2), tune.uniform(-1, 1)),
        (stats.loguniform(0.1, 10), tune.loguniform(0.1, 10)),
        (stats.reciprocal(1, 4, scale=2), tune.loguniform(2, 8)),
        (stats.randint(1, 5), tune.randint(1, 5)),
        (stats.randint(1, 5, loc=10), tune.randint(11, 15)),
        (stats.norm(1, 2), tune.randn(1, 2)),
        (stats.Uniform(a=2, b=3), tune.uniform(2, 3)),
        (stats.Normal(mu=1, sigma=2), tune.randn(1, 2)),
        (optunas.FloatDistribution(0.1, 1, log=True), tune.loguniform(0.1, 1)),
        (optunas.FloatDistribution(0, 0.5, step=0.1), tune.quniform(0, 0.5, 0.1)),
        (optunas.IntDistribution(1, 8), tune.randint(1, 9)),
        (optunas.IntDistribution(3, 7, step=2), tune.choice([3, 5, 7])),
        (optunas.CategoricalDistribution(["a", None]), tune.choice(["a", None])),
        ((1e-6, 1.0, "log-uniform"), tune.loguniform(1e-6, 1)),
        ({"values": [16, 32]}, tune.choice([16, 32])),
        ({"min": 1, "max": 8}, tune.randint(1, 9)),
        ({"min": 0, "max": 0.5}, tune.uniform(0, 0.5)),
        ({"distribution": "log_uniform_values", "min": 0.1, "max": 1}, tune.loguniform(0.1, 1)),
        ({"distribution": "q_uniform", "min": 16, "max": 64, "q": 8}, tune.qrandint(16, 64, 8)),
        ({"name": "a", "type": "range", "bounds": [0.1, 1.0], "log_scale": True}, tune.loguniform(0.1, 1)),
    ],
)
def test_another_librarys_distribution_becomes_ours(theirs, ours):
    assert repr(translate({"a": theirs})[0]["a"]) == repr(ours)


def test_hyperopts_simple_distributions_become_ours():
    hp = pytest.importorskip("hyperopt").hp
    pairs = [
        (hp.uniform("a", high=2, low=1), tune.uniform(1, 2)),
        (hp.loguniform("a", -2, 0), tune.loguniform(np.exp(-2), 1)),
        (hp.quniform("a", 2, 10, 2), tune.quniform(2, 10, 2)),
        (hp.uniformint("a", 2, 10), tune.randint(2, 11)),
        (hp.randint("a", 5), tune.randint(0, 5)),
        (hp.choice("a", ["x", None]), tune.choice(["x", None])),
    ]

    assert [repr(translate({"a": theirs})[0]["a"]) for theirs, _ in pairs] == [repr(ours) for _, ours in pairs]
    for theirs in (1 + hp.randint("a", 5), hp.choice("a", [hp.uniform("b", 0, 1)]), hp.pchoice("a", [(1, "x")])):
        with pytest.raises(tune.DeclarationError, match="a is a distribution of hyperopt's"):
            translate({"a": theirs})


def test_scikit_optimizes_dimensions_become_ours():
    theirs = pytest.importorskip("skopt.space")
    space = {"a": theirs.Real(0.1, 1, "log-uniform"), "b": theirs.Integer(1, 8), "c": theirs.Categorical(["x", "y"])}

    assert repr(translate(space)[0]) == repr(
        {"a": tune.loguniform(0.1, 1), "b": tune.randint(1, 9), "c": tune.choice(["x", "y"])}
    )


@pytest.mark.parametrize(
    ("space", "why"),
    [
        ({"a": {"distribution": "beta", "min": 0, "max": 1}}, "a is a distribution of W&B's .* tune.uniform"),
        ({"a": {"_type": "choice", "_value": [1]}}, "a is a distribution of NNI's"),
        ({"a": [type("Log", (), {"__module__": "nevergrad.parametrization.data"})()]}, "a/0 is .* of Nevergrad's"),
        ({"method": "bayes", "parameters": {"a": {"values": [1]}}}, r"whole W&B sweep. Give its \['parameters'\]"),
        ({"a": stats.uniform(1, -1)}, r"a: SciPy's uniform\(1, -1\) has arguments that are out of range"),
        ({"a": tune.choice([SVC(C=LR)])}, "The options of a hold another distribution"),
        ({"a": {LR}}, "a holds a distribution in a set"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_what_to_write(space, why):
    with pytest.raises(tune.DeclarationError, match=why):
        build_space(translate(space)[0])


def test_what_only_looks_like_a_distribution_stays_as_it_is():
    space = {
        "clip": {"min": 0, "max": 1},
        "family": stats.gamma,
        "noise": tune.choice([stats.norm(), stats.laplace()]),
        "search": RandomizedSearchCV(SVC(), {"C": stats.expon()}),
        "record": types.SimpleNamespace(column={"values": [1, 2]}),
    }

    translated, notices = translate(space)

    assert all(translated[name] is space[name] for name in space)
    assert [*notices.values()] == ["clip is the constant {'min': 0, 'max': 1}. To search it, use tune.uniform."]


def test_a_sweeps_constants_and_groups_are_unwrapped():
    space, _ = translate({"epochs": {"value": 3}, "opt": {"parameters": {"lr": {"values": [1]}}}})

    assert repr(space) == "{'epochs': 3, 'opt': {'lr': tune.choice(1)}}"


def sample(distribution, trial):
    space, objects = build_space(translate({"a": distribution})[0])
    return Values(space, {}, objects, lambda purpose: random.Random(f"{trial}/{purpose}").getrandbits(32), trial)["a"]


class Rounded:
    def __init__(self):
        self.inner = stats.loguniform(1, 10**9)

    def rvs(self, *args, **keywords):
        return int(self.inner.rvs(*args, **keywords))


@pytest.mark.parametrize(
    ("distribution", "low", "high"),
    [
        (stats.loguniform(1, 2, loc=10), 11, 12),
        (stats.beta(2, 2, loc=5), 5, 6),
        (stats.poisson(10**9), 10**8, 10**10),
        (stats.exp(stats.Uniform(a=0, b=1)), 1, 3),
        (Rounded(), 1, 10**9),
    ],
)
def test_any_other_of_scipys_is_drawn_by_scipy(distribution, low, high):
    values = [sample(distribution, trial) for trial in (0, 1, 2, 0)]

    assert len(set(values)) == 3 and values[0] == values[3]
    assert all(type(value) in (int, float) and low <= value <= high for value in values)


def own_scipy():
    frozen = stats.norm()
    frozen.random_state = 0
    return frozen.rvs


def own_torch():
    import torch

    generator = torch.Generator().manual_seed(0)
    return lambda: torch.rand(1, generator=generator).item()


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.random.default_rng(0).random,
        lambda: np.random.RandomState(0).randn,
        lambda: random.Random(0).random,
        own_scipy,
        pytest.param(own_torch, marks=pytest.mark.torch),
    ],
)
@pytest.mark.parametrize("wrap", [lambda draw: draw, lambda draw: lambda config: draw()])
def test_sample_from_draws_afresh_from_a_generator_and_leaves_it_as_it_was(make, wrap):
    draw, untouched = make(), make()
    assert draw() == untouched()

    values = [sample(tune.sample_from(wrap(draw)), trial) for trial in (0, 1, 2, 0)]

    assert len(set(values)) == 3 and values[0] == values[3]
    assert draw() == untouched()


def test_sample_from_draws_afresh_from_the_notebooks_generator(notebook):
    notebook.run("import numpy as np\nrng = np.random.default_rng(0)\ndef draw(): return rng.uniform()")

    cell = "lr = tune.sample_from(lambda config: draw())\ntune.report(seen=lr, own=rng.uniform())"
    table = finish(notebook, "--samples 4", cell).results()

    assert (table.lr.nunique(), set(table.own)) == (4, {np.random.default_rng(0).uniform()})


def test_sample_from_goes_on_through_items_that_it_takes_one_by_one(notebook):
    notebook.run("""
        items, left, calls = iter("abcd"), [4, 3, 2, 1], 0
        def count():
            global calls
            calls += 1
            return calls
    """)
    cell = """
        a, b, c = tune.sample_from(lambda: next(items)), tune.sample_from(lambda: left.pop()), tune.sample_from(count)
        tune.report(seen=f"{a}{b}{c}")
    """

    assert list(finish(notebook, "--samples 4", cell).results().seen) == ["a11", "b22", "c33", "d44"]


def test_a_cell_that_takes_scipys_distribution_for_ours_is_told_what_to_write(notebook):
    demo = start(notebook, "", "from scipy import stats\nlr = 2 * stats.loguniform(0.1, 1)")

    with pytest.raises(tune.ExperimentFailed, match="In a cell, only tune's distributions are drawn"):
        demo.wait()


def objective(t):
    return t.suggest_float("x", 0, 1)


def through_a_helper(trial):
    return objective(trial)


@pytest.mark.parametrize("trainable", [objective, through_a_helper, lambda trial: objective(trial)])
def test_an_optuna_objective_is_refused_with_what_to_write(trainable):
    with pytest.raises(tune.DeclarationError, match=r"with tune\.optimize\(objective.*tune\.loguniform"):
        tune.run(trainable)


def test_the_body_of_one_is_refused_in_a_cell_but_a_study_of_the_trials_own_is_not(notebook):
    with pytest.raises(tune.DeclarationError, match=r"Line 2 of the cell: .*\nOptuna's objective"):
        start(notebook, "", "x = trial.suggest_float('x', 0, 1)")

    def train(config):
        import optuna

        study = optuna.create_study()
        study.optimize(lambda trial: trial.suggest_int("x", 3, 3), n_trials=1)
        return {"best": study.best_value}

    assert tune.run(train).wait().trials[0].last_result["best"] == 3


def test_a_list_of_distributions_is_not_said_to_be_passed_whole():
    space = {"p": stats.randint(1, 3), "layers": [tune.choice([1, 2]), 3], "sizes": [stats.randint(1, 3)]}
    assert translate(space)[1] == {}
    assert "the whole list kernel." in translate(space | {"kernel": ["rbf", "linear"]})[1]["lists"]


@pytest.mark.parametrize("use", [lambda p: p != 0, lambda p: p == 0.5, lambda p: p in (0, 1), lambda p: p or 0.1])
def test_a_constructor_cannot_branch_on_a_distribution(use):
    with pytest.raises(TypeError, match="is a distribution here, not a value"):
        use(tune.grid_search([0.0, 0.5]))

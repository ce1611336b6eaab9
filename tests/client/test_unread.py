"""Hyperparameters that nothing reads are named, and those that something may read are not."""

import re

import pytest

import tune_magic as tune
from tests.support.trials import finish
from tune_magic.client import api
from tune_magic.notebook.compiler import declare_cell
from tune_magic.notebook.line import parse_line

NOTEBOOK = """
import argparse, dataclasses, functools, types
import tune_magic as tune
from sklearn.linear_model import SGDClassifier
use = max
lr, settings, shared = 0.1, argparse.Namespace(lr=0.1), {"lr": 0.1}
holder = types.SimpleNamespace(settings=shared)
def reads_global(): return use(lr)
def calls_reader(): return reads_global()
def reads_settings(): return use(settings.lr)
def has_its_own(lr=1): return use(lr)
def ignores(model, lr): return use(model, 0.01)
def reads_key(cfg): return use(cfg["lr"])
def reads_other_key(cfg): return use(cfg["momentum"])
class Net:
    def forward(self): return use(lr)
net = Net()
def bound_earlier(lr=lr): return use(lr)
def holds_shared(cfg=shared): return use(cfg["lr"])
class Config: dropout, beta1, n = 0.1, 0.9, 1
def reads_config(): return use(Config.dropout, getattr(Config, "n"))
class Model:
    def __init__(self, cfg): self.cfg = cfg
    def run(self): return use(self.cfg.dropout)
@dataclasses.dataclass
class Options:
    dropout: float = 0.1
    @property
    def keep(self): return 1 - self.dropout
options, parsed, estimator = Options(), argparse.Namespace(dropout=0.1), SGDClassifier()
"""


def named(declaration):
    text = declaration._space.notices.get("unread", ("", ""))[1]
    return re.split(", | or ", re.match("Nothing uses (.*?), so", text)[1]) if text else []


def in_cell(notebook, cell, **options):
    notebook.run(NOTEBOOK)
    return named(declare_cell("demo", cell.replace("<D>", "tune.uniform(0, 1)"), options, notebook.shell.user_ns))


@pytest.mark.parametrize(
    "cell",
    [
        "lr = <D>",
        "lr = <D>\nuse(0.1, lr=0.1)",
        "lr = float(<D>)\nprint(f'lr={lr:.3f}', lr)\ntune.report(lr=lr, loss=1)",
        "lr = <D>\nlr = 0.01\nuse(lr)",
        "lr = <D>\nlr = 0.01\ncalls_reader()",
        "lr = <D>\nfor lr in (1, 2):\n    use(lr)",
        "use(lr)\nlr = <D>",
        "lr = <D>\nrate = lr",
        "lr = <D>\nhas_its_own()",
        "lr = <D>\nbound_earlier()",
        "Config.lr = <D>\nreads_config()",
        "options.lr = <D>\nuse(options.keep)",
        "estimator.lr = <D>\nestimator.fit()",
        "m = SGDClassifier()\nm.lr = <D>\nuse(m)",
        "from sklearn.linear_model import Ridge\nm = Ridge()\nm.lr = <D>\nm.fit()",
        "lr = <D>\nignores(1, lr)\nignores(1, lr=lr)",
        "lr = <D>\ndef never_called(): use(lr)",
        "lr = <D>\nuse([lr for lr in (1, 2)])",
        "lr, n = <D>, 3\nuse(n)",
        "cfg = {'lr': <D>, 'momentum': 0}\nuse(cfg['momentum'], cfg.get('learning_rate', 0.1))\nreads_other_key(cfg)",
        "cfg = dict(lr=<D>)\ncfg['lr'] = 0.1\nuse(**cfg)",
        "cfg = {}\ncfg['lr'] = <D>\ntune.report({'loss': 1, **cfg})",
        "args = argparse.Namespace(lr=<D>, n=1)\nuse(args.n)",
        "settings.lr = <D>",
        "class CFG:\n    lr = <D>\n    n = 1\nuse(CFG.n)",
    ],
)
def test_a_cells_hyperparameter_that_nothing_uses_is_named(notebook, cell):
    assert in_cell(notebook, cell) == ["lr"]


@pytest.mark.parametrize(
    "cell",
    [
        "use(lr=<D>)",
        "lr = <D>\nif use(): use(lr)",
        "lr = <D>\ntune.report(loss=lr)",
        "lr = <D>\nrow = {'loss': lr}\ntune.report(row)",
        "lr = <D>\ncalls_reader()",
        "lr = <D>\nnet.forward()",
        "lr = <D>\ncalls_reader()\nlr = 0",
        "lr = <D>\nlr = lr * 2\nuse(lr)",
        "lr = <D>\nlr *= 2\nuse(lr)",
        "lr = <D>\nif use(): lr = 0\nuse(lr)",
        "lr = <D>\nhas_its_own(lr)",
        "lr = <D>\nuse(**vars())",
        "lr = <D>\nuse(globals()['lr'])",
        "lr = <D>\nuse().query('x > @lr')",
        "lr = <D>\nuse(f'--lr={lr}')",
        "lr = <D>\nprint(use(lr))",
        "lr = <D>\nuse([x for x in (1, 2) if x > lr])",
        "lr = <D>\nclass A:\n    lr = lr\nuse(A)",
        "lr = <D>\nuse(tune.get_context().config)",
        "lr = <D>\nrate = tune.sample_from(lambda config: config['lr'])\nuse(rate)",
        "def f(): return use(lr)\nlr = <D>\nuse(f)",
        "def f():\n    global lr\n    lr = <D>\nuse(f, lambda: lr)",
        "def f(lr=<D>): use(lr)\nf()",
        "cfg = {'lr': <D>}\nuse(**cfg)",
        "cfg = {'lr': <D>}\nreads_key(cfg)",
        "cfg = {'lr': <D>}\nhas_its_own(**cfg)",
        "cfg = {'lr': <D>}\nfor key in cfg: use(cfg[key])",
        "cfg = {'lr': <D>}\nfor key, value in cfg.items(): use(value)",
        "cfg = {'opt': {'lr': <D>}}\nuse(**cfg['opt'])",
        "cfg = {}\nuse(cfg)\ncfg['lr'] = <D>",
        "args = argparse.Namespace(lr=<D>)\nuse(vars(args))",
        "settings.lr = <D>\nreads_settings()",
        "shared['lr'] = <D>\nuse(holder)",
        "lr = <D>\ndef f(lr=lr): use(lr)\nf()",
        "shared['lr'] = <D>\nholds_shared()",
        "Config.n = <D>\nreads_config()",
        "Config.dropout = <D>\nModel(Config).run()",
        "Config.dropout = <D>\nuse(Config)",
        "Config.lr = <D>\nuse(Config)",
        "Config.beta2 = <D>\nuse(Config)",
        "Config.droput = <D>\nuse(vars(Config))",
        "Config.droput = <D>\nuse(getattr(Config, use()))",
        "Config.droput = <D>\nuse(Config.droput)",
        "options.dropout = <D>\nuse(options.keep)",
        "options.dropout = <D>\nuse(**dataclasses.asdict(options))",
        "estimator.alpha = <D>\nestimator.fit()",
        "m = SGDClassifier()\nm.max_iter = <D>\nm.fit()",
        "m = SGDClassifier()\nm.cutoff = <D>\nuse(m.cutoff)",
        "m = use()\nm.lr = <D>\nm.fit()",
        "group = use()\ngroup['lr'] = <D>",
        "class CFG:\n    lr = <D>\nuse(CFG.lr)",
    ],
)
def test_one_that_something_may_use_is_not(notebook, cell):
    assert in_cell(notebook, cell) == []


@pytest.mark.parametrize("owner", ["Config", "options", "parsed"])
def test_a_misspelt_attribute_is_named_even_if_its_object_is_handed_on(notebook, owner):
    assert in_cell(notebook, f"{owner}.droput = <D>\nModel({owner}).run()") == ["droput"]


def test_one_that_is_reported_as_the_objective_is_used(notebook):
    assert in_cell(notebook, "x = <D>\ntune.report(x=x)", metric="x", mode="min") == []


TRAINABLE = "class train(tune.Trainable):\n    def setup(self, config): {}\n    def step(self): return {}"


@pytest.mark.parametrize(
    ("source", "unread"),
    [
        ("def train(config): use(config['lr'], config['opt']['beta'])", []),
        ("def train(config): use(config['lr'])", ["opt/beta"]),
        ("def train(config): use(config.get('learning_rate', 0.1), **config['opt'])", ["lr"]),
        ("def train(config):\n    print(config)\n    lr = config['lr']\n    use(0.1, config['opt'])", ["lr"]),
        ("def train(config):\n    config['lr'] = 0.1\n    use(**config)", ["lr"]),
        ("def train(config): reads_key(config)", ["opt/beta"]),
        ("def train(config): ignores(config['opt'], config['lr'])", ["lr"]),
        ("def train(config): use(argparse.Namespace(**config).lr)", ["opt/beta"]),
        ("train = lambda config: use(1)", ["lr", "opt/beta"]),
        ("def train(config): use(**config)", []),
        ("def train(config): use(dict(config))", []),
        ("def train(config): use(lambda: config)", []),
        ("def train(config):\n    config = {'n': 1, **config}\n    use(config)", []),
        ("def train(config): return config", []),
        ("def train(config): use(tune.get_context().config)", []),
        ("def train(*args): use(args)", []),
        (TRAINABLE.format("self.net = use(config['lr'])", "use(self.net)"), ["opt/beta"]),
        (TRAINABLE.format("self.cfg = config", "use(self.cfg['opt'])"), ["lr"]),
        (TRAINABLE.format("self.lr = config['lr']", "use(self.config['opt'])"), ["lr"]),
        (TRAINABLE.format("self.lr = config['lr']", "use(self.lr, self.config['opt'])"), []),
        (TRAINABLE.format("pass", "use(self)"), []),
    ],
)
def test_a_trainables_config_is_followed_through_its_code(notebook, source, unread):
    notebook.run(NOTEBOOK + source)
    space = {"lr": tune.uniform(0, 1), "opt": {"beta": tune.uniform(0, 1)}, "constant": 1}

    assert named(api.declare(notebook["train"], space, "demo", {})) == unread


def test_the_notice_names_the_notebooks_model_and_goes_with_the_mistake(notebook):
    notebook.run(NOTEBOOK + "model = SGDClassifier(alpha=lr)")
    cell = "lr = tune.uniform(0, 1)\nmodel.fit([[0], [1]], [0, 1])\ntune.report(loss=1)"

    (notice,) = finish(notebook, "--min loss --samples 2", cell).notices

    assert notice.startswith("Nothing uses lr, so it has no effect on the results. model comes from the notebook")
    mended = cell.replace("model.fit", "model.set_params(alpha=lr).fit")
    assert "Nothing uses" not in str(finish(notebook, "--min loss --samples 3 --update", mended).notices)


@pytest.mark.parametrize(
    "cell",
    [
        "a = <D>\naccuracy, size = a, 1",
        "a = <D>\naccuracy = 1\nsize = float(a)",
        "accuracy, size = <D>, <D>",
        "a = <D>\ndef run():\n    accuracy = a\nrun()\nsize = 1",
        "a = <D>\nlogs = {'accuracy': a}\nsize = 1",
        "size = <D>\ntune.report(accuracy=1, size=size)",
    ],
)
def test_a_hyperparameter_that_becomes_an_objective_or_a_requirement_is_used(notebook, cell):
    assert in_cell(notebook, f"lr = <D>\n{cell}", **parse_line("--max accuracy --require size<1", {}).options) == ["lr"]

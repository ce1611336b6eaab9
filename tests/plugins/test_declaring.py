"""What is wrong with a search, a scheduler or a callback is refused before anything is created."""

import importlib.util
import random

import numpy
import optuna
import pytest

import tune_magic as tune
from tests.support.policies import Climb
from tests.support.specs import make_spec
from tune_magic.model.spaces import points
from tune_magic.notebook.compiler import declare_cell

GOAL = {"metric": "loss", "mode": "min"}
SPACE = {"lr": tune.loguniform(1e-4, 1), "net": {"width": tune.randint(1, 9), "act": tune.choice([abs, "id"])}, "k": 3}


class RayStyle(tune.Callback):
    def on_trial_result(self, trial, result):
        pass


class Short(tune.Callback):
    on_gpu = False

    def on_result(self, result):
        pass


class Awaited(tune.Callback):
    async def on_trial_end(self, trial):
        pass


class Forgetful(tune.Trainable):
    def step(self):
        return {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "tpe"}, "The search tpe needs an objective"),
        ({"search": "bayes"}, "must be auto, random, tpe, qmc, gp, cmaes, or a variable"),
        ({"search": Climb}, r"not a class. Call it: Climb\(\)"),
        ({"search": tune.Searcher()}, r"needs a method suggest\(self, trial_id\)"),
        ({"scheduler": optuna.pruners.MedianPruner()}, "not <optuna.pruners._median.MedianPruner>"),
        ({"scheduler": "hyperband", **GOAL}, "must know how long a trial is"),
        ({"scheduler": tune.PBT(mutate=["rl"]), **GOAL}, "rl, which is not a hyperparameter"),
        ({"callbacks": [print]}, "derived from tune.Callback, not print"),
        ({"callbacks": RayStyle()}, "on_trial_result would never be called: a Callback has .*on_result"),
        ({"callbacks": Short()}, r"must take these arguments: def on_result\(self, trial, result\)"),
        ({"callbacks": Awaited()}, "Awaited.on_trial_end must be a plain method"),
        ({"points": [{"lr": 0.1}, {"lr": 2}]}, "Point 2 .* has lr=2, which is outside its range, from 0.0001 to 1"),
        ({"points": [{"net": {"width": 9}}]}, "net/width=9, which is outside its range, from 1 to 8"),
        ({"points": [{"net/width": 1.5}]}, "not a whole number"),
        ({"points": [{"net/act": "relu"}]}, "not among its options: abs, 'id'"),
        ({"points": [{"net/widht": 1}]}, "Did you mean net/width"),
        ({"points": [{"k": 4}]}, "a constant of the space: 3"),
        ({"points": [0.1]}, "must be a dictionary"),
        ({"points": [{}, {}], "samples": 1}, "2 points to try first"),
    ],
)
def test_a_mistake_is_refused(store, options, message):
    with pytest.raises(tune.DeclarationError, match=message):
        tune.run(print, SPACE, **options)
    assert not store.exists()


def test_bad_settings_and_a_trainable_without_checkpoints_are_refused():
    for bad in ({"quantile": 0.6}, {"factors": 2}, {"mutate": {"lr": 0.1}}, {"interval": 0}, {"mutate": []}):
        with pytest.raises(tune.DeclarationError, match=f"PBT: {next(iter(bad))} must be"):
            tune.PBT(**bad)
    with pytest.raises(tune.DeclarationError, match="Forgetful saves none"):
        tune.run(Forgetful, SPACE, scheduler="pbt", **GOAL)


def test_a_missing_package_is_named_with_its_install_command(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "cmaes" else find(name))

    with pytest.raises(tune.DeclarationError, match=r"needs cmaes\. Install it: %pip install cmaes"):
        tune.run(print, SPACE, search="cmaes", **GOAL)


def test_a_whole_config_is_a_point():
    spec = make_spec(SPACE, points=[{"lr": 1, "net": {"width": 2.0, "act": abs}, "k": 3}])

    assert str(spec.settings.points) == "({'lr': 1.0, 'net/width': 2, 'net/act': abs},)"


def test_options_that_look_alike_are_never_taken_for_each_other():
    options = [lambda: 1, lambda: 2]
    spec = make_spec({"f": tune.choice(options)}, points=[{"f": options[1]}, {"f": "<lambda> #2"}])
    assert [point["f"].label for point in spec.settings.points] == ["<lambda> #2"] * 2

    with pytest.raises(tune.DeclarationError, match=r"several options look like that.*'<lambda> #2'"):
        points.to_params({"f": options[1]}, spec.space, {}, "Without the objects at hand, it")


def test_an_object_is_known_by_its_settings_and_not_by_chance():
    def known_as(search):
        return make_spec(search=search, **GOAL).settings.search_settings

    def unseeded(step):
        searcher = Climb()
        searcher.step, searcher.generator = step, random.Random()
        return searcher

    samplers = optuna.samplers
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        assert known_as(samplers.QMCSampler()) == known_as(samplers.QMCSampler())
    assert known_as(unseeded(1)) == known_as(unseeded(1)) != known_as(unseeded(2))
    assert known_as(samplers.TPESampler()) == known_as(samplers.TPESampler()) != known_as(samplers.TPESampler(seed=1))
    assert known_as(samplers.TPESampler(seed=1)) != known_as(samplers.TPESampler(seed=2))


def mutating(set_up, in_loop, scheduler="pbt"):
    cell = f"{set_up}\nfor _ in tune.steps(3):\n    {in_loop}\n    tune.report(loss=0)"
    namespace = {"Model": dict, "fit": abs, "X": numpy.ones(3), "np": numpy, "size": 32}
    exec("def train():\n    return lr", namespace)
    return declare_cell(
        "demo", cell, {"metric": "loss", "mode": "min", "scheduler": scheduler}, namespace
    )._settings.mutating


@pytest.mark.parametrize(
    ("set_up", "in_loop"),
    [
        ("lr = tune.uniform(0, 1)", "fit(lr)"),
        ("lr = tune.uniform(0, 1)", "lr *= 0.9; fit(lr)"),
        ("lr = tune.uniform(0, 1)", "train()"),
        ("lr = tune.uniform(0, 1)\nparts = {'group': model.param_groups[0]}", "parts['group']['lr'] = lr"),
        ("lr = tune.uniform(0, 1)", "model.param_groups[0]['lr'] = lr"),
        ("lr = tune.uniform(0, 1)\ngroup = model.param_groups[0]", "group['lr'] = lr"),
        ("lr = tune.uniform(0, 1)\ngroups = list(model.param_groups)", "groups[0].update(lr=lr)"),
        ("lr = tune.uniform(0, 1)", "log = {'lr': lr}; print(log); fit(**log)"),
        ("lr = tune.uniform(0, 1)\nrates = []", "rates.append(lr); fit(rates[-1])"),
        ("lr = tune.uniform(0, 1)\nshared = {}\nnet = Model(shared)", "shared['lr'] = lr"),
        ("lr = tune.uniform(0, 1)\nw = 0", "w = w + lr"),
        ("lr = tune.uniform(0, 1)", "fit(np.log(lr))"),
        ("lr = tune.uniform(0, 1)", "log = {'loss': lr}; tune.report(**log)"),
        ("lr = tune.uniform(0, 1)", "gain = lr * 2; tune.report(gain=gain)"),
        ("lr = tune.uniform(0, 1)\ndef log(rate):\n    for g in model.groups:\n        g['lr'] = rate", "log(lr)"),
        ("lr = tune.uniform(0, 1)\nnet = Model(lambda: now)", "now = lr"),
        ("lr = tune.uniform(0, 1)\nrate = min(1, 10 ** -lr)", "fit(rate)"),
        ("settings = {'lr': tune.uniform(0, 1)}", "fit(settings['lr'])"),
        ("lr = tune.uniform(0, 1)", "print(f'{fit(lr)}')"),
        ("lr = tune.uniform(0, 1)", "tune.report(loss=lr)"),
        ("lr = tune.uniform(0, 1)\nrate = lr * size / X.shape[0] / len(X)", "fit(rate)"),
        ("lr = tune.uniform(0, 1)\nrates = [lr * 0.9**i for i in range(3)]", "fit(rates[_])"),
        ("lr = tune.uniform(0, 1)\ndecayed = lambda i: lr * np.cos(i)", "decayed(_)"),
        ("lr = tune.uniform(0, 1)\ndef step(rate=lr):\n    return rate", "step()"),
        ("settings = dict(lr=tune.uniform(0, 1), decay=tune.uniform(0, 1))", "fit(settings['lr'])"),
        ("settings = {}\nsettings['lr'] = tune.uniform(0, 1, name='lr')", "fit(settings)"),
        ("settings = {'lr': tune.uniform(0, 1), 'data': X}\nrate = settings['lr']", "fit(rate)"),
        ("def step():\n    return tune.uniform(0, 1, name='lr')", "step()"),
        ("lr = tune.uniform(0, 1)\nclass Net:\n    def fit(self):\n        return lr\nnet = Net()", "net.fit()"),
    ],
)
def test_pbt_mutates_what_the_loop_reads_and_leaves_the_rest(set_up, in_loop):
    assert mutating(f"model = Model(width=tune.uniform(1, 9))\n{set_up}", f"model.get(1); {in_loop}") == ("lr",)


@pytest.mark.parametrize(
    ("set_up", "in_loop"),
    [
        ("model = Model(lr=tune.uniform(0, 1))", "model.get(1)"),
        ("lr = tune.uniform(0, 1)\nmodel = Model(lr=lr)", "model.get(1)"),
        ("lr = tune.uniform(0, 1)\nrate = lr * 2", "rate = rate * 0.9"),
        ("lr = tune.uniform(0, 1)", "print(f'{lr:g}'); tune.report({'lr': lr}, lr=lr)"),
        ("lr = tune.uniform(0, 1)\nrates = lr * np.linspace(1, 0, 3)", "fit(rates[_])"),
        (
            "lr = tune.uniform(0, 1)\nhistory = []",
            "history.append({'lr': lr, 'loss': 1}); fit(history[-1]['loss'], len(history))",
        ),
        ("lr = tune.uniform(0, 1)\nhistory = {'lr': [], 'loss': []}", "history['lr'].append(lr); fit(history['loss'])"),
        ("lr = tune.uniform(0, 1)", "log = {'lr': lr}; log['rate'] = float(lr); tune.report(loss=1, **log)"),
        ("lr = tune.uniform(0, 1)", "tune.report(loss=1, learning_rate=lr)"),
        ("lr = tune.uniform(0, 1)", "line = f'{lr}'; print(line, 'at %g' % lr, round(lr * 2, 3))"),
        (
            "lr = tune.uniform(0, 1)",
            "model.logger.info('%s', lr); model.add_scalar('lr', lr, _); model.log(dict(lr=lr))",
        ),
        ("lr = tune.uniform(0, 1)", "model.write('{}'.format(lr)); model.writerow([_, lr]); model.set_postfix(lr=lr)"),
        ("lr = tune.uniform(0, 1)\ndef show(step, rate):\n    print(step, rate)", "show(_, lr); show(_, rate=lr)"),
        ("lr = tune.uniform(0, 1)\nscaled = X * lr", "fit(scaled)"),
        ("settings = {'lr': tune.uniform(0, 1), 'batch': 32}", "fit(settings['batch'])"),
        ("settings = {'lr': tune.uniform(0, 1), 'type': np.float32}", "fit(settings['lr'])"),
        ("state = {'lr': tune.uniform(0, 1), 'w': 0}", "state['w'] += state['lr']"),
        ("state = {'lr': tune.uniform(0, 1), 'log': []}", "state['log'].append(state['lr'])"),
        ("lr = tune.uniform(0, 1)\nclass Net:\n    def __init__(self):\n        self.a = lr\nnet = Net()", "net.a"),
    ],
)
def test_pbt_refuses_to_change_a_mere_label(set_up, in_loop):
    with pytest.raises(tune.DeclarationError, match=r"only the label of lr(.|\n)*param_groups"):
        mutating(set_up, in_loop)
    with pytest.raises(tune.DeclarationError, match="only the label of lr"):
        mutating(f"decay = tune.uniform(0, 1)\n{set_up}", f"{in_loop}; decay", tune.PBT(mutate=["decay", "lr"]))

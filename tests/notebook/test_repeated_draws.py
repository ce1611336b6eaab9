"""Distributions in loops and functions: how many values each one means, and what trials then draw."""

import pytest

from tests.notebook.test_compiler import declare, refusal
from tune_magic import DeclarationError

KNOWN = dict.fromkeys(["nn", "SVC", "kfold", "X", "y", "x", "w", "g", "model", "layers", "scores", "texts", "f"])


def spelled(cell):
    return cell.replace("D(", "tune.uniform(0, 1, ").replace("=D", "= D").replace(" D", " tune.uniform(0, 1)")


def history(notebook, trial, metric):
    rows = notebook["demo"].history()
    return list(rows[rows["trial"] == trial.id][metric])


def names(cell, options=None):
    return [parameter.name for parameter in declare(spelled(cell), options, **KNOWN)._space.declared]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("widths = [ D for _ in range(3)]", "widths_*"),
        ("widths = [ D for _ in range(tune.randint(1, 4))]", "n_widths widths_*"),
        ("rates = {part: D for part in texts}", "rates_*"),
        ("for i in range(tune.randint(1, 4)): layers.append(nn.Linear(3, D(name=f'w_{i}')))", "n_layers w_*"),
        ("for i in range(3): layers.append(nn.Linear(3, D))", "linear_*"),
        ("for i in range(3): scores.append( D)", "scores_*"),
        ("for i in range(3):\n    width = D\n    layer = f(width)\n    layers += [layer]", "width_*"),
        ("for i in range(3): x = nn.Dense(units=D)(x)", "units_*"),
        ("for i in range(3):\n    layers.append(nn.Dropout(p=D))\n    x -= 2 * i", "p_*"),
        ("def block(): return nn.Dropout(p=D)\nnn.Sequential(*[block() for _ in range(3)])", "p_*"),
        ("def width(): return D\nx = [width() for _ in range(3)]", "width_*"),
        ("class Block:\n    def __init__(self): self.p = D\nfor _ in range(3): layers.append(Block())", "p_*"),
        ("def block(i): return D(name='w{}'.format(i))\nblock(0)", "w*"),
        ("for i in range(3): print(D(name='w%02d' % i), D(name='v' + str(i)))", "w* v*"),
        ("for epoch in tune.steps(3): print(D(name=f'lr_{epoch}'))", "lr_*"),
        ("for fold in range(5):\n    f([nn.Dropout(p=D) for _ in range(3)]).fit(X, y)", "p_*"),
        # One value:
        ("for i in range(3): layers.append(nn.Dropout(D(name='p')))", "p"),
        ("part = 'head'\nprint(D(name=f'{part}_lr'))", "head_lr"),
        ("for i in tune.steps(3): lr = D", "lr"),
        ("for a, b in kfold.split(X): scores.append(SVC(C=D))", "C"),
        ("for fold in range(5): scores.append(nn.Sequential(nn.Dropout(p=D)))", "p"),
        ("scores = [SVC(C=D).fit(X, y) for _ in range(5)]", "C"),
        ("def run(C): SVC(C).fit(X, y)\nscores = [run(C=D) for _ in range(5)]", "C"),
        ("for t in range(9):\n    lr = D\n    w = w - lr * g\n    scores.append(w)", "lr"),
        ("while x:\n    lr = D\n    model.step(lr)", "lr"),
        ("for t in range(9):\n    error = f(rate=D)\n    scores.append(error)", "rate"),
        ("def build(): return nn.Dropout(p=D)\nonline, target = [build() for _ in range(2)]", "p"),
        ("def loader(part): return f(size=D)\nx = {part: loader(part) for part in ('a', 'b')}", "size"),
        ("def block(): return nn.Dropout(p=D)\nblock(), block()", "p"),
        ("class A:\n    def __init__(self): self.p = D\nclass B:\n    def __init__(self): self.p = D", "A/p B/p"),
    ],
)
def test_a_loop_that_builds_draws_for_each_iteration_and_one_that_trains_keeps_one_value(cell, expected):
    assert names(cell, {"metric": "error", "mode": "min"} if "error" in cell else {}) == expected.split()


@pytest.mark.parametrize(
    ("cell", "why"),
    [
        ("for k in range(3): f(C=D)", "For one, add name='C'. For one in each iteration, add name=f\"C_{k}\"."),
        ("x = [f(t, cut=D) for t in texts]", "could mean one value or many"),
        ("x = sum(f(p=D) for _ in range(3))", "could mean one value or many"),
        ("while x: layers.append(f(p=D))", "could mean one value or many"),
        ("x = [2 ** D for k in range(3)]", 'needs a name. For a value in each iteration, add name=f"size_{k}"'),
        ("x = [tune.grid_search([1, 2]) for _ in range(3)]", "A grid's size must be known"),
        ("x = [tune.sample_from(f) for _ in range(3)]", "sample_from is computed once"),
        ("x = [tune.randint(0, x) for x in range(3)]", "x is set by the loop around it"),
        ("for i in range(3):\n    layers.append(tune.randint(0, y))\n    y = 3", "y is set by the loop around it"),
        ("for i in range(3): f(D(name=f'w{i}'), D(name=f'w{i + 3}'))", "Two hyperparameters are named w*"),
    ],
)
def test_what_is_ambiguous_or_has_no_known_size_is_refused(cell, why):
    assert why in refusal(spelled(cell), **KNOWN | {"f": print})


def test_one_line_says_what_was_inferred_and_none_where_the_name_says_it():
    cell = "for fold in range(5):\n    x = [ D for _ in range(3)]\n    SVC(x, D(name='tol'), C=D)"

    assert declare(spelled(cell), **KNOWN).remarks == [
        "x is drawn for each iteration of the loop on line 3 of the cell, as x_0, x_1 and so on. "
        "For one value, add name='x'.",
        'C has one value throughout the loop on line 2 of the cell. For one in each iteration, add name=f"C_{fold}".',
    ]


def test_a_trial_has_only_what_it_drew_and_each_fold_gets_the_same(notebook):
    notebook.run("class Wide: pass\nclass Deep: pass\nknown = [{'n_layers': 2, 'width_1': 99, 'rates': [0.5, 0.25]}]")
    cell = """
        %%tune demo --max score --samples 6 --points known --seed 0 --wait
        def block():
            kind = tune.choice([Wide, Deep])
            return kind.__name__
        for fold in range(2):
            layers = []
            for i in range(tune.randint(1, 4)):
                layers.append([tune.randint(0, 100, name=f"width_{i}"), block()])
            rates = [tune.uniform(0, 1) for _ in layers]
            C = tune.uniform(0, 1)
            tune.report(score=C, layers=repr(layers), drawn=rates, seen=sorted(tune.get_context().config))
    """
    notebook.run(cell)
    demo = notebook["demo"]

    for trial in demo.trials:
        config, depth = trial.config, range(trial.config["n_layers"])
        members = [f"{name}_{i}" for name in ("kind", "width", "rates") for i in depth]
        assert list(config) == ["n_layers", "C", *members]
        layers = [[config[f"width_{i}"], config[f"kind_{i}"].__name__] for i in depth]
        assert history(notebook, trial, "layers") == [repr(layers)] * 2
        assert history(notebook, trial, "score") == [config["C"]] * 2
        assert trial.last_result["drawn"] == [config[f"rates_{i}"] for i in depth]
        assert trial.last_result["seen"] == sorted(config)
    assert demo.trials[0].config.items() >= {"width_1": 99, "rates_0": 0.5, "rates_1": 0.25}.items()
    table = demo.results()
    assert table["n_layers"].nunique() > 1 and table["rates_0"].nunique() == 6
    assert list(table["width_1"].notna()) == list(table["n_layers"] > 1)
    assert "nothing has changed" in notebook.run(cell)
    notebook.run(cell.replace("--wait", "--wait --new"))
    assert notebook["demo"].results().equals(table)
    with pytest.raises(DeclarationError, match="width_0=100, which is outside its range"):
        notebook["demo"].add(width_0=100)


def test_a_resumed_trial_keeps_its_values_through_an_update_of_their_range_and_name(notebook):
    cell = """
        %%tune demo --samples 1 --steps 2 --wait
        import os
        class Net:
            def widths(self):
                sizes = [tune.randint(0, 1000) for _ in range(2)]
                return sizes
        net, noise = Net(), os.urandom(8).hex()
        for step in tune.steps():
            tune.report(widths=repr(net.widths()), noise=noise)
    """
    notebook.run(cell)
    notebook["demo"].extend(steps=3)
    trial = notebook["demo"].wait().trials[0]
    widths = [*trial.config.values()]
    assert len(set(history(notebook, trial, "noise"))) == 1
    assert trial.load().net.widths() == widths

    notebook.run(cell.replace("sizes", "units").replace("--steps 2", "--steps 4 --update"))
    notebook.run(
        cell.replace("sizes", "units").replace("0, 1000", "1000, 2000").replace("1 --steps 2", "2 --steps 5 --update")
    )

    old, new = notebook["demo"].trials
    assert history(notebook, old, "widths") == [repr(widths)] * 5
    assert old.config == {"units_0": widths[0], "units_1": widths[1]}
    assert min(new.config.values()) >= 1000


def test_a_copy_under_pbt_has_its_parents_values(notebook):
    cell = """
        %%tune demo --max score --samples 4 --steps 3 --scheduler pbt --wait
        widths = [tune.randint(0, 1000) for _ in range(2)]
        rate = tune.uniform(0.1, 1)
        score = 0
        for step in tune.steps():
            score += rate
            tune.report(score=score, widths=widths, late=tune.uniform(0, 1, name=f"late_{step // 2}"))
    """
    notebook.run(cell)

    trials = notebook["demo"].trials
    assert any(len(trial.lineage) > 1 for trial in trials)
    for trial in trials:
        assert trial.last_result["widths"] == [trial.config["widths_0"], trial.config["widths_1"]]
        assert trial.last_result["late"] == trial.config["late_1"]
        assert history(notebook, trials[trial.lineage[0]["trial"]], "late")[0] == trial.config["late_0"]
    notebook.run("import tune_magic as tune\nown = tune.PBT(mutate=['widths_0'])")
    with pytest.raises(DeclarationError, match="PBT cannot mutate widths_0"):
        notebook.run(cell.replace("pbt", "own"))


def test_tpe_learns_the_values_that_trials_draw(notebook):
    notebook.run("""
        %%tune demo --min loss --samples 40 --search tpe --seed 0 --concurrency 1 --wait
        xs = [tune.uniform(-5, 5, default=0) for _ in range(2)]
        tune.report(loss=(xs[0] - 3) ** 2 + (xs[1] + 3) ** 2)
    """)

    table = notebook["demo"].results()
    assert notebook["demo"].trials[0].config == {"xs_0": 0, "xs_1": 0}
    assert list(table["loss"]) == list((table["xs_0"] - 3) ** 2 + (table["xs_1"] + 3) ** 2)
    assert table["loss"][25:].median() < 8  # That of random draws is 26.


def test_a_run_whose_helper_had_one_value_keeps_it(notebook):
    cell = """
        %%tune demo --samples 1 --wait
        def block():
            width = tune.randint(0, 1000, name="width")
            return width
        tune.report(layers=[block() for _ in range(2)])
    """
    notebook.run(cell)

    printed = notebook.run(cell.replace(', name="width"', ""))

    assert "nothing has changed" in printed and "as in the stored run" in printed
    notebook.run(cell.replace(', name="width"', "").replace("--wait", "--wait --new"))
    assert list(notebook["demo"].trials[0].config) == ["width_0", "width_1"]


def test_earlier_cells_functions_and_classes_draw_in_trials_and_are_unchanged_in_the_notebook(notebook):
    notebook.run("""
        import tune_magic as tune
        class Block:
            def __init__(self):
                super().__init__()
                self.width = tune.randint(0, 1000)
    """)
    notebook.run("""
        from tune_magic import uniform
        class Net:
            def __init__(self):
                self.blocks = [Block() for _ in range(tune.randint(2, 4))]
                self.head = Block()
            def values(self):
                return [*(block.width for block in self.blocks), self.head.width, rate()]
        def rate():
            return uniform(0, 1)
    """)
    cell = """
        %%tune demo --samples 2 --steps 1 --wait
        net = Net()
        for step in tune.steps():
            tune.report(values=repr(net.values()))
    """
    notebook.run(cell)
    notebook["demo"].extend(steps=2)

    for trial in notebook["demo"].wait().trials:
        config = trial.config
        values = [*(config[f"width_{i}"] for i in [*range(config["n_blocks"]), "outer"]), config["rate"]]
        assert history(notebook, trial, "values") == [repr(values)] * 2
        assert trial.load().net.values() == values
    assert notebook["demo"].notices == []
    assert notebook["rate"]().kind == "uniform"
    notebook.run("def rate(top=1):\n    return uniform(0, top)")
    with pytest.raises(DeclarationError, match=r"Line 2 of its cell, in rate\(\): return uniform\(0, top\)"):
        notebook.run(cell)

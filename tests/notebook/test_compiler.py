"""From a cell to a declaration. Nothing here starts a runner."""

import re
import textwrap
import threading
import warnings

import pytest

import tune_magic
from tune_magic import DeclarationError
from tune_magic.model.settings.resources import to_request
from tune_magic.model.spec import Settings
from tune_magic.notebook.compiler import declare_cell
from tune_magic.notebook.line import parse_line


def declare(cell, options=None, **variables):
    return declare_cell(
        "demo", textwrap.dedent(cell).lstrip("\n"), options or {}, {"__name__": "__main__", **variables}
    )


def ranges(cell, **variables):
    return {parameter.name: parameter.args for parameter in declare(cell, **variables)._space.parameters}


def inputs(cell, **variables):
    """The notebook variables that the cell takes."""
    fingerprints = declare(cell, **variables)._capture.program.fingerprints
    return {name for kind in fingerprints.values() for name in kind} - {"the cell"}


def refusal(cell, options=None, **variables):
    with pytest.raises(DeclarationError) as caught:
        declare(cell, options, **variables)
    return str(caught.value)


@pytest.mark.parametrize(
    "cell",
    [
        "lr = D",
        "lr: float = D",
        "print(lr := D)",
        "m = dict(a=1, lr=D)",
        "m = print(inner={'lr': D})",
        "m = {}; m['lr'] = D",
        "print.lr = D",
        "a, lr = 1, D",
        "lr = int(D)",
        "m = dict(lr=(D, 8))",
        "lr = D if print else 0",
        "def f(a, lr=D): pass",
        "def f(*, a, lr=D): pass",
        "é = 'ü'; m = dict(lr=D)",
        "rate = 10 ** tune.uniform(0, 1, name='lr')",
        "s = f'{tune.uniform(0, 1, name=\"lr\")}'",
        "import tune_magic as tm\nlr = tm.uniform(0, 1)",
        "from tune_magic import uniform as u\nlr = u(0, 1)",
        "from tune_magic import *\nlr = uniform(0, 1)",
        "lr = imported_above(0, 1)",
    ],
)
def test_a_distribution_is_named_after_its_place(cell):
    assert ranges(cell.replace("D", "tune.uniform(0, 1)"), imported_above=tune_magic.uniform) == {"lr": (0, 1)}


@pytest.mark.parametrize(
    "setup",
    [
        "hi = from_notebook",
        "hi = 4",
        "lo, hi = 0, 4",
        "half = 2\nhi = half * 2",
        "from math import sqrt\nhi = 4",
        "for i in range(2): print(i)\nhi = 4",
    ],
)
def test_arguments_come_from_the_notebook_and_the_cells_constants(setup):
    assert ranges(f"{setup}\nx = tune.uniform(0, hi)", from_notebook=4, hi=99) == {"x": (0, 4)}


@pytest.mark.parametrize("setup", ["from math import sqrt", "from math import *"])
def test_arguments_may_use_the_cells_imports(setup):
    assert ranges(f"{setup}\nx = tune.uniform(0, sqrt(16))") == {"x": (0, 4)}


def test_arguments_are_evaluated_once_and_may_use_the_name_that_is_being_set():
    calls = []

    assert ranges("x = tune.uniform(0, bound() * x)", bound=lambda: calls.append(1) or 2, x=3) == {"x": (0, 6)}
    assert calls == [1]


@pytest.mark.parametrize(
    ("cell", "line", "why"),
    [
        ("for i in range(3):\n    x = D", 3, "could mean one value or many"),
        ("x = D\nprint(x=D)", 3, "Two hyperparameters are named x: this one, and one on line 2."),
        ("x = (D, D)", 2, "Two hyperparameters are named x"),
        ("a = D\nb = tune.uniform(0, a)", 3, "cannot depend on another hyperparameter"),
        ("a = D; c = a * 2; b = tune.uniform(0, c)", 2, "cannot depend on another hyperparameter"),
        ("b = tune.uniform(0, D)", 2, "cannot depend on another hyperparameter"),
        ("print(D)", 2, "This uniform needs a name."),
        ("lr = 10 ** D", 2, "This uniform needs a name."),
        ("n = len(sizes)\nb = tune.randint(0, n)", 3, "n is set on line 2. Define n in an earlier cell."),
        ("s = [1]; s.append(2); b = tune.choice(s)", 2, "s may be changed on line 2"),
        ("sizes.append(3)\nb = tune.choice(sizes)", 3, "sizes may be changed on line 2"),
        ("def f(n):\n    b = tune.randint(0, n)", 3, "n belongs to the function around it"),
        ("b = tune.randint(0, nowhere)", 2, "NameError: name 'nowhere' is not defined"),
        ("b = tune.loguniform(0, 1)", 2, "a log scale needs a lower bound above 0"),
        ("b = tune.choice(2, 4)", 2, "Put the options in one list"),
        ("b = tune.log_uniform(1, 2)", 2, "There is no tune.log_uniform. Did you mean loguniform?"),
        ("x = 1\nfor i in range(3)  # why?\n    pass", 3, "SyntaxError: expected ':'"),
        ("from guitar import tune", 2, "tune is tune_magic already"),
        ("first = next(iter(tune.steps(1)))", 2, "must be what a `for` statement goes through"),
    ],
)
def test_what_is_ambiguous_or_cannot_run_is_refused_with_its_line(cell, line, why):
    cell = cell.replace("D", "tune.uniform(0, 1)")
    sizes = [1, 2]

    first, second = refusal(cell, sizes=sizes).split("\n")

    assert first == f"Line {line} of the cell: {cell.splitlines()[line - 2].strip()}"
    assert why in second
    assert sizes == [1, 2]


def test_only_distributions_that_a_trial_may_not_reach_are_conditional():
    space = declare("""
        if tune.choice([True, False], name="deep"):
            width = tune.randint(1, 9)
        rate = tune.uniform(0, 1)
        for i in range(tune.randint(1, 3, name="rounds")):
            pass
    """)._space

    assert [p.name for p in space.parameters if p.conditional] == ["width"]


@pytest.mark.parametrize(
    ("step", "ends"),
    [
        ("pass", False),
        ("if i > 3: break", True),
        ("for batch in range(3): break", False),
        ("if i != i: raise ValueError", False),
        ("if i > 3: raise SystemExit", True),
    ],
)
def test_a_steps_loop_that_could_never_end_is_refused(step, ends):
    cell = f"for i in tune.steps():\n    {step}"

    declare(cell, {"steps": 3})
    if ends:
        declare(cell)
    else:
        assert refusal(cell) == "The tune.steps() loop would never end. Give it a count, or add --steps N."


@pytest.mark.parametrize(
    ("cell", "is_input"),
    [
        ("print(model)", True),
        ("model += 1", True),
        ("def f(): return [model for _ in 'a']\nf()", True),
        ("class C:\n    def f(self): return model", True),
        ("if print(): model = 1\nprint(model)", True),
        ("model = 1\nprint(model)", False),
        ("def f(model): return model\nf(1)", False),
        ("def f(): return model\nmodel = 1\nf()", False),
        ("f = lambda: model\nmodel = 1\nf()", False),
        ("for i in range(3): model = 1\nprint(model)", False),
        ("from __future__ import annotations\ndef f(x: model): pass", False),
        ("match print():\n    case 1: model = 1\n    case _: model = 2\nprint(model)", False),
        ("k = K\nif k == 'a': model = 1\nelif k in ('b', None): model = 2\nprint(model)", False),
        ("k = K\nif k == 'a': model = 1\nelif k == 'b': model = 2\nprint(model)", True),
        ("k = K\nk = print()\nif k == 'a': model = 1\nelif k in ('b', None): model = 2\nprint(model)", True),
        ("k = K\nmatch k:\n    case 'a': model = 1\n    case 'b' | None: model = 2\nprint(model)", False),
        ("k = K\nmatch k:\n    case 'a': model = 1\nprint(model)", True),
    ],
)
def test_a_notebook_variable_is_an_input_only_if_the_cell_may_read_it_before_setting_it(cell, is_input):
    cell = cell.replace("K", "tune.choice(['a', 'b', None])")

    assert inputs(cell, model=5, unused=threading.Lock()) == ({"model"} if is_input else set())


def test_the_kernel_does_not_repeat_pythons_remarks_on_the_cell():
    with warnings.catch_warnings(record=True, action="always") as remarks:
        declare("x = 1\nprint(x is 1)")

    assert remarks == []


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("# nothing yet", {}, "The cell has no code."),
        ("print(X_trian)", {}, "X_trian is used by line 2 of the cell, but nothing defines it. Did you mean X_train?"),
        ("x = 1", {"space": "X_train"}, "--space goes with --run."),
        ("", {"run": "X_trian"}, "--run names X_trian, which is not defined. Did you mean X_train?"),
        ("", {"run": "X_train"}, "A trainable is a function f(config) or a Trainable class"),
        ("def f(config): pass", {"run": "f", "space": "X_train"}, "The search space must be a dictionary"),
        ("s = {'a': 2 * tune.uniform(0, 1)}", {"run": "f"}, "tune.uniform(0.0, 1.0) is a distribution here"),
        ("x = 1\ny = 1 / 0", {"run": "f"}, "Line 3 of the cell: y = 1 / 0\nZeroDivisionError"),
        ("x = 1", {"step_budget": 9}, "A step budget needs an objective"),
        ("x = 1", {"rank": "best"}, "--rank needs an objective"),
        ("x = 1", {"new": True, "update": True}, "Give --new or --update, not both"),
        ("x = 1", {"cpus": 1, "resources": {"cpu": 2}}, "Give --resources or --cpus, not both."),
    ],
)
def test_a_declaration_that_makes_no_sense_is_refused(cell, options, message, store):
    assert message in refusal(cell, options, X_train=[1])
    assert not store.exists()


def test_every_stored_option_reaches_the_runs_settings():
    line = (
        "--min loss --samples 2 --steps 3 --stop loss<0 --time-budget 2h --trial-timeout 10m --stall-timeout 90s "
        "--search random --scheduler fifo --cpus 2 --gpus 0.5 --memory 1GB --concurrency 4 --checkpoint-freq 5 "
        "--keep all --disk-budget 5GB --max-failures 6 --seed 7 --fresh-process"
    )

    assert declare("loss = 1", parse_line(line, {}).options)._settings == Settings(
        metric="loss",
        mode="min",
        samples=2,
        steps=3,
        stop=(("loss", "<", 0),),
        seed=7,
        time_budget=7200,
        trial_timeout=600,
        stall_timeout=90,
        max_failures=6,
        fresh_process=True,
        concurrency=4,
        checkpoint_freq=5,
        keep="all",
        disk_budget=5e9,
        resources=to_request({"cpu": 2, "gpu": 0.5, "memory": 1e9}),
    )


def test_a_grid_of_a_million_million_points_is_refused_without_being_built():
    cell = "\n".join(f"{name} = tune.grid_search(range(1000))" for name in "abcd")

    assert re.match(r"That makes 1,000,000,000,000 trials .* at most 1,000,000\.", refusal(cell))


@pytest.mark.parametrize(
    ("cell", "samples"), [("x = 1", 1), ("x = tune.grid_search([1])", 1), ("x = tune.randn()", 10)]
)
def test_samples_default_to_ten_if_anything_is_random(cell, samples):
    assert declare(cell)._settings.samples == samples

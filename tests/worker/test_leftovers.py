"""What `load()` gives for a cell with no `tune.steps()` loop."""

import pytest

from tests.support.trials import column, finish, resumed_from

MODEL = """
class Model:
    def fit(self, rate):
        self.weight = rate
    def predict(self, x):
        return x * self.weight * SCALE
SCALE, model = 10, Model()
"""


def test_the_best_trial_gives_its_fitted_model_after_a_restart(notebook):
    notebook.run(MODEL)
    body = """
        rate = tune.grid_search([1, 3, 2])
        def shifted(x):
            return model.predict(x) + tune.choice([5], name="shift")
        tune.report(score=rate)
        model.fit(rate)
    """
    finish(notebook, "--max score --samples 1", body)
    notebook.restart()
    notebook.run("%tune show demo")

    best = notebook["demo"].best
    assert (best.load().model.predict(2), best.load("best").shifted(2)) == (60, 65)


@pytest.mark.parametrize(("options", "last"), [("--steps 2", ""), ("--stop 'n>=2'", ""), ("", "raise SystemExit")])
def test_a_cell_that_is_cut_short_leaves_its_model_too(notebook, options, last):
    notebook.run(MODEL)
    body = f"for n in range(1, 9):\n    model.fit(n)\n    tune.report(n=n)\n    if n == 2: {last or 'pass'}"

    assert finish(notebook, options, body).trials[0].load().model.weight == 2


def test_nothing_resumes_from_them(notebook):
    notebook.run(MODEL)
    demo = finish(notebook, "--steps 2", "for n in range(9):\n    model.fit(n)\n    tune.report(n=n)")
    demo.extend(steps=3)

    (trial,) = demo.wait().trials
    assert (column(demo, "n"), resumed_from(trial), demo.notices) == ([0, 1, 2], [], [])
    assert [saved.iteration for saved in trial.checkpoints] == [3]
    assert trial.load().model.weight == 2


def test_the_cells_own_checkpoint_is_not_hidden(notebook):
    notebook.run(MODEL)

    assert finish(notebook, "", "model.fit(1)\ntune.report(n=1, checkpoint='own')").trials[0].load() == "own"


def test_what_is_huge_or_unpicklable_is_left_out_and_loading_says_why(notebook, tmp_path):
    body = f"""
        import threading, numpy as np
        lock = threading.Lock()
        data = {{"x": np.memmap("{tmp_path}/sparse", "u1", "w+", shape=2**30 + 1)}}
        sample = data["x"][:3]
        tune.report(n=1)
    """
    demo = finish(notebook, "", body)
    left = demo.trials[0].load()

    assert (left.sample.tolist(), demo.notices) == ([0, 0, 0], [])
    with pytest.raises(AttributeError, match=r"no variable lock\. It could not be pickled"):
        _ = left.lock
    with pytest.raises(AttributeError, match=r"no variable data\. Only a tune.steps"):
        _ = left.data


def test_a_variable_that_breaks_the_saving_does_not_fail_the_trial(notebook):
    body = """
        class Closed:
            def __call__(self): pass
            def __getattr__(self, name): raise RuntimeError("closed")
        client = Closed()
        tune.report(n=1)
    """

    assert finish(notebook, "", body).notices == [
        "The cell's variables could not be saved for load(): RuntimeError('closed')"
    ]


def test_a_cell_that_only_reads_the_notebooks_data_writes_nothing(notebook):
    notebook.run("import numpy as np\nX, words = np.ones(10), [str(n) for n in range(2000)]")

    assert finish(notebook, "", "total = X.sum() + len(words)\ntune.report(n=total)").trials[0].checkpoints == []


@pytest.mark.parametrize("reader", ["", "def first(): return texts[0], X[0]"])
def test_data_is_not_copied_for_each_trial(notebook, store, reader):
    notebook.run(MODEL + "import numpy as np\nX, texts = np.ones(500_000), [f'{n % 9000:0200}' for n in range(20_000)]")
    body = f"""
        rate = tune.grid_search(range(1, 9))
        model.fit([[n] for n in range(rate)])
        scaled = X * rate
        tune.report(n=len(texts))
        {reader}
    """
    left = finish(notebook, "--samples 1", body).trials[1].load()

    assert sum(path.stat().st_size for path in store.rglob("*") if path.is_file()) < 20e6  # Copies would take 64e6.
    assert left.model.weight == [[0], [1]]
    assert not reader or left.first() == ("0" * 200, 1)
    with pytest.raises(AttributeError, match="It is the notebook's own"):
        _ = left.texts


def test_a_large_model_is_saved_under_a_notice(notebook):
    notebook.run(MODEL)
    demo = finish(notebook, "", "model.fit(bytearray(60_000_000))\ntune.report(n=1)")

    assert len(demo.trials[0].load().model.weight) == 60_000_000
    assert demo.notices == [
        "A trial saved 60 MB of variables for load(), and the largest is model. "
        "To save less, end the cell with `del model`, or set --disk-budget."
    ]


@pytest.mark.parametrize(
    "shortage",
    [
        "shutil, 'disk_usage', return_value=mock.Mock(free=1 << 20)",
        "os, 'fsync', side_effect=OSError(errno.EDQUOT, 'Disk quota exceeded')",
    ],
)
def test_a_full_disk_costs_the_variables_and_not_the_trial(notebook, shortage):
    notebook.run(MODEL + "import errno, os, shutil\nfrom unittest import mock")
    demo = finish(notebook, "--fresh-process", f"model.fit(1)\nmock.patch.object({shortage}).start()\ntune.report(n=1)")

    assert (demo.state, demo.trials[0].checkpoints) == ("DONE", [])
    assert [text.partition(",")[0] for text in demo.notices] == ["The disk is nearly full"]

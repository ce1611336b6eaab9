"""A further objective that is a variable is read as the first is: at each step, over folds, and at the kept step."""

import pytest

from tests.loops.trials import assert_resumes, attempt, plan
from tune_magic.model.errors import DeclarationError
from tune_magic.model.objectives import Objective

FOLDS = """
    for fold in range(2):
        size = 0.1
        for epoch in range(3):
            score = [1, 5, 2][epoch] + fold
            other = 10 * score
"""
CELLS = {
    "before the loop": ("other = 7\nfor epoch in range(3):\n    score = epoch", [7, 7, 7]),
    "after the loop": ("for epoch in range(3):\n    score = epoch\nother = 7", [None, None, 7]),
    "a function's local": (
        "def train():\n    for epoch in range(3):\n        score, other = epoch, -epoch\ntrain()",
        [0, -1, -2],
    ),
    "a running mean": (
        "for epoch in range(2):\n    total = 0\n    for batch in (1, 3):\n        other = batch + epoch\n"
        "        total += other\n    score = epoch",
        [2, 3],
    ),
    "beside a report": ("other = 7\nfor epoch in range(2):\n    tune.report(score=epoch)", [7, 7]),
    "folds": (FOLDS, [10, 50, 20, 20, 60, 25]),
    "kept weights": (
        "w, best = [0], -1\nfor epoch in range(3):\n    score, other = [1, 5, 2][epoch], epoch\n"
        "    if score > best:\n        best, kept = score, w.copy()\nw = kept",
        [0, 1, 1],
    ),
}
OTHER = {"other_objectives": (Objective("other", "min"),)}


@pytest.mark.parametrize("name", CELLS)
def test_its_values_are_the_same_after_a_resume(tmp_path, name):
    source, expected = CELLS[name]

    assert assert_resumes(tmp_path, source, most=2, **OTHER).column("other") == expected


def test_a_cell_with_no_loop_has_one_row(tmp_path):
    assert attempt(tmp_path, "score = 1\nother = 2", **OTHER).rows == {1: {"score": 1, "other": 2}}


def test_the_metric_that_a_loop_sets_makes_the_steps_whichever_comes_first(tmp_path):
    source = "score = 7\nfor i in [1, 2]:\n    other = i"

    assert [*attempt(tmp_path, source, **OTHER).rows.values()] == [{"other": 1, "score": 7}, {"other": 2, "score": 7}]


def test_each_fold_gives_its_best_step_under_rank_best(tmp_path):
    others = (Objective("other", "min"), Objective("size", "min"))
    whole = assert_resumes(tmp_path, FOLDS, rank="best", other_objectives=others)

    assert [whole.rows[6][name] for name in ("score", "other", "size")] == [5.5, 55, 0.1]


def test_one_that_the_cell_lacks_is_refused():
    with pytest.raises(DeclarationError, match=r"needs sizes, but the cell neither .* Did you mean size\?"):
        plan("size = score = 1", "score", "sizes")

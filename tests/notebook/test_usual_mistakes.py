"""Mistakes that Python accepts, and what is said about each."""

import os

import pandas as pd
import pytest

from tests.support.specs import make_spec
from tests.support.trials import start
from tune_magic import ExperimentFailed, grid_search, uniform
from tune_magic.client.declaration.option_warnings import likely_mistakes
from tune_magic.program.tracebacks import describe
from tune_magic.store.trials import logs
from tune_magic.worker.trial.metrics import to_row


def fail(notebook, options, body):
    demo = start(notebook, options, body)
    with pytest.raises(ExperimentFailed):
        demo.wait()
    return demo


@pytest.mark.parametrize(("metric", "mode"), [("accuracy", "min"), ("val/F1", "min"), ("eval_loss", "max")])
def test_an_objective_in_the_unusual_direction_is_questioned(metric, mode):
    other = {"min": "max", "max": "min"}[mode]

    (warning,) = likely_mistakes(make_spec(metric=metric, mode=mode))
    assert warning.endswith(f"{metric} will count as best. Did you mean --{other}?")
    assert not list(likely_mistakes(make_spec(metric=metric, mode=other)))


@pytest.mark.parametrize("metric", ["neg_log_loss", "accuracy_std", "reward_loss", "score", "glossary"])
@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_name_that_leaves_the_direction_open_is_not(metric, mode):
    assert not list(likely_mistakes(make_spec(metric=metric, mode=mode)))


@pytest.mark.parametrize("scheduler", ["pbt", "asha", "median", "hyperband"])
def test_a_scheduler_with_one_trial_is_said_to_do_nothing(scheduler):
    options = {"metric": "score", "mode": "max", "steps": 9, "scheduler": scheduler}

    (warning,) = likely_mistakes(make_spec(**options))
    assert f"{scheduler} compares trials with each other, so with one trial it does nothing" in warning
    assert not list(likely_mistakes(make_spec(samples=2, **options)))
    assert not list(likely_mistakes(make_spec({"x": uniform(0, 1), "y": grid_search([1, 2])}, **options)))


def test_a_search_that_ends_within_its_random_start_is_said_to_be_random():
    options = {"metric": "score", "mode": "max", "search": "tpe"}

    (warning,) = likely_mistakes(make_spec(samples=10, **options))
    assert "with 10 trials it is a random search" in warning
    assert not list(likely_mistakes(make_spec(samples=11, **options)))


def test_a_warning_is_given_when_the_run_starts_and_not_again(notebook):
    cell = """
        %%tune demo --max score --samples 1 --steps 2 --scheduler pbt --wait
        x = tune.uniform(0, 1)
        for step in tune.steps():
            tune.report(score=x)
    """

    assert "Warning: The scheduler pbt compares trials" in notebook.run(cell)
    assert "Warning" not in notebook.run(cell)


def test_a_scheduler_is_said_to_save_nothing_on_a_cell_that_reports_once(notebook):
    options = "--max score --samples 2 --scheduler asha"

    (notice,) = start(notebook, options, "tune.report(score=1)").wait().notices
    assert "saves no time on a trial that reports only once" in notice
    assert start(notebook, options, "for n in 1, 2: tune.report(score=1)").wait().notices == []


def test_fold_scores_as_the_objective_get_the_advice_to_average(notebook):
    assert "Report its mean" in fail(notebook, "--max score", "tune.report(score=[0.5, 0.7])").reason


@pytest.mark.parametrize(
    ("drawn", "use", "advice"),
    [
        ("uniform(2, 8)", "range(depth)", "randint"),
        ("quniform(2, 8, 1)", "raise ValueError(f'expect int but value={depth}')", "qrandint"),
        ("uniform(2, 8)", "raise ValueError(f'{depth} is too deep')", None),
        ("uniform(0, 1)", "range(0.5 + 0 * depth)", None),
    ],
)
def test_a_float_where_an_integer_is_needed_is_traced_to_its_distribution(notebook, drawn, use, advice):
    notices = fail(notebook, "--samples 1", f"depth = tune.{drawn}\n{use}").notices

    expected = [f"depth as a float. If it must be whole, use tune.{advice}."] if advice else []
    assert [text.partition("gives ")[2] for text in notices] == expected


def test_the_cause_that_cross_validation_buries_in_its_message_comes_first():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    with pytest.raises(ValueError, match="All the 2 fits failed") as raised:
        cross_val_score(LogisticRegression(C=-1), [[0], [1], [2], [3]], [0, 1, 0, 1], cv=2)

    reason, text = describe(raised.value, {}, None)
    summary, _, traceback = text.partition("\n\n")
    assert "The 'C' parameter of LogisticRegression must be" in reason
    assert summary == reason
    assert "All the 2 fits failed" in traceback


def test_a_message_that_starts_on_its_second_line_still_gives_a_reason():
    assert describe(ImportError("\nInstall accelerate.\n"), {}, None)[0] == "ImportError: Install accelerate."


def test_the_panels_log_shows_a_progress_bar_as_it_ended(tmp_path):
    logs.append(tmp_path / "log", b"\x1b[1mloading\x1b[0m\r\n\r 0%\r 50%\x1b[K\r100%\ndone\n")

    assert logs.tail(tmp_path / "log", 1000) == "loading\n100%\ndone\n"


def test_the_means_of_cross_validation_can_be_reported_as_they_are():
    assert to_row(pd.DataFrame({"test_score": [0.5, 1], "fit_time": [1, 3]}).mean()) == {
        "test_score": 0.75,
        "fit_time": 2,
    }


def test_another_librarys_attribute_is_answered_with_ours(notebook):
    demo = start(notebook, "--max score", "tune.report(score=1)").wait()

    for owner, guess, advice in [
        (demo, "best_params_", "Use .best.config."),
        (demo, "best_estimator_", "Use .best.load().model, where"),
        (demo, "histroy", "Did you mean history?"),
        (demo.best, "value", "Use .result."),
    ]:
        with pytest.raises(AttributeError) as raised:
            getattr(owner, guess)
        assert f"has no attribute {guess}. {advice}" in str(raised.value)


def test_an_attribute_error_inside_a_property_is_not_taken_for_a_wrong_guess(notebook, monkeypatch):
    (trial,) = start(notebook, "", "tune.report(score=1)").wait().trials
    monkeypatch.setattr("tune_magic.client.trial.real_config", lambda *_: os.renamed)

    with pytest.raises(AttributeError, match="'renamed'"):
        _ = trial.config

"""Several objectives and requirements, on the real state machine, searchers and schedulers, with simulated trials."""

import random
import statistics

import pytest

import tune_magic as tune
from tests.simulation.curve_run import CurveRun
from tune_magic.model import front
from tune_magic.model.errors import DeclarationError
from tune_magic.model.objectives import Objective, dominates, pareto_ranks
from tune_magic.model.settings.options import read_keywords
from tune_magic.model.settings.stopping import StopRule
from tune_magic.notebook.line import parse_line

SPACE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}
BOTH = {"other_objectives": (Objective("size", "min"),)}
SMALL = {"require": (StopRule("size", "<=", 0.3),)}


def model(params, step):
    """A larger `x` gives a larger and better model. The front is where `y` is 0.7."""
    return {"loss": 1 - params["x"] + 3 * (params["y"] - 0.7) ** 2 + 1 / step, "size": params["x"]}


def pareto(run):
    return front.pareto_front(run.trials, run.run.spec.settings.objectives)


def finished(*arguments, **options):
    run = CurveRun(*arguments, **options)
    run.is_checked = False
    return run.finish()


@pytest.mark.parametrize("seed", range(20))
def test_fronts_are_those_of_peeling_off_the_undominated(seed):
    chance = random.Random(seed)
    vectors = [tuple(float(chance.randrange(5)) for _ in range(2 + seed % 3)) for _ in range(40)]
    expected, left = {}, set(range(40))
    for rank in range(40):
        expected |= {i: rank for i in left if not any(dominates(vectors[j], vectors[i]) for j in left)}
        left -= expected.keys()

    assert pareto_ranks(vectors) == [expected[index] for index in range(40)]


@pytest.mark.parametrize(
    "line",
    ["--min size --max acc", "--metric size,acc --mode min,max", "min=size max=acc", "--minimize size, --max 'acc'"],
)
def test_objectives_keep_their_order_however_they_are_typed(line):
    expected = {"metric": "size", "mode": "min", "other_objectives": (("acc", "max"),)}

    assert (
        parse_line(line, {}).options == read_keywords({"metric": ["size", "acc"], "mode": ["min", "max"]}) == expected
    )


@pytest.mark.parametrize(
    "text", ["a<=5 --require b>1", "a <= 5 --require 'b > 1'", "'a≤5, b>1'", "'a<=5 and b>1'", "'5>=a,1<b'"]
)
def test_requirements_as_they_are_typed(text):
    assert parse_line(f"--require {text}", {}).options == {"require": (("a", "<=", 5), ("b", ">", 1))}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"metric": ["a", "b"], "mode": "max"}, "Each metric needs its own mode"),
        ({"metric": ["a", "a"], "mode": ["max", "min"]}, "a is given twice"),
        ({"require": {"size": 5}}, "a rule such as 'size<=5'"),
        ({"require": "size"}, "a rule such as 'size<=5'"),
    ],
)
def test_what_is_ambiguous_is_refused(keywords, message):
    with pytest.raises(DeclarationError, match=message):
        read_keywords(keywords)


@pytest.mark.parametrize("scheduler", ["asha", "median"])
@pytest.mark.parametrize("goal", [BOTH, SMALL, BOTH | SMALL], ids=["front", "required", "both"])
def test_pruning_saves_steps_and_keeps_the_front_even_across_crashes(scheduler, goal):
    options = {"search": "random", "samples": 60, **goal}
    whole, pruned = finished(model, SPACE, 18, **options), CurveRun(model, SPACE, 18, scheduler=scheduler, **options)
    chance = random.Random(0)
    pruned.finish(lambda: chance.random() < 0.003 and pruned.crash())

    assert pareto(pruned) == pareto(whole) != []
    assert sum(trial.iteration for trial in pruned.trials) < 0.75 * whole.steps_run


@pytest.mark.parametrize("scheduler", ["hyperband", "pbt"])
def test_schedulers_that_pause_trials_go_by_fronts_too(scheduler):
    run = finished(model, SPACE, 9, 3, search="random", scheduler=scheduler, samples=9, steps=9, **BOTH)
    chosen = [t for t in run.trials if t.iteration > 1 and not (scheduler == "pbt" and t.origin.lineage)]
    first = {t.id: t.scheduling.trade_offs[0] for t in run.trials}

    assert run.run.state == "DONE" and 0 < len(chosen) < 9
    assert not any(dominates(first[t.id], first[c.id]) for c in chosen for t in run.trials if t.iteration == 1)


def test_a_trial_that_meets_a_requirement_only_late_is_not_pruned():
    def curve(params, step):
        return {"loss": params["width"], "accuracy": min(1, params["width"] * step / 30)}

    required = (StopRule("accuracy", ">=", 0.9),)
    space = {"width": tune.grid_search([30, 20, 10, 5, 3, 1])}
    run = finished(curve, space, 10, search="random", scheduler="asha", samples=1, require=required)

    assert run.best.params == {"width": 3} and run.best.state == "DONE"


def test_no_trial_is_pruned_on_one_objective_while_another_is_unknown():
    def curve(params, step):
        return model(params, step) if step == 9 else model(params, step)["loss"]

    run = finished(curve, SPACE, 9, search="random", scheduler="asha", samples=12, **BOTH)

    assert {str(trial.state) for trial in run.trials} == {"DONE"}
    assert "until it has a value of size" in run.run.notices["late metric"][1]


def gap(run, size):
    """How far from the true front the best trial of at most this size is."""
    losses = [t.latest["loss"] for t in run.trials if t.state == "DONE" and t.latest["size"] <= size]
    return min(losses, default=2) - (1 - size) - 1 / run.length


@pytest.mark.breadth
@pytest.mark.parametrize("search", ["auto", "tpe", "cmaes"])
def test_searchers_steer_by_a_requirement(search):
    runs = [finished(model, SPACE, 1, search=search, samples=50, seed=seed, **SMALL) for seed in range(3)]
    late = [trial.params["x"] for run in runs for trial in run.trials[30:]]

    assert statistics.median(late) < 0.35
    assert all(run.best.params["x"] <= 0.3 for run in runs)
    if search != "cmaes":  # It has had only eight generations.
        assert max(gap(run, 0.3) for run in runs) < 0.05


@pytest.mark.breadth
@pytest.mark.parametrize("search", ["auto", "tpe"])
def test_searchers_spread_along_the_front(search):
    space = SPACE | {"z": tune.uniform(0, 1), "w": tune.uniform(0, 1)}

    def curve(params, step):
        row = model(params, step)
        return row | {"loss": row["loss"] + 3 * (params["z"] - 0.2) ** 2 + 3 * (params["w"] - 0.6) ** 2}

    def distance(search):
        runs = [finished(curve, space, 1, search=search, samples=70, seed=seed, **BOTH) for seed in range(3)]
        return statistics.mean(gap(run, size) for run in runs for size in (0.2, 0.4, 0.6, 0.8, 1))

    assert distance(search) < 0.8 * distance("random")


@pytest.mark.parametrize("goal", [BOTH, SMALL], ids=["front", "required"])
def test_a_budget_ends_with_winners_trained_to_the_end(goal):
    run = CurveRun(model, SPACE, 12, step_budget=200, **goal).finish()

    assert run.steps_run <= 200 and {run.trials[index].iteration for index in pareto(run)} == {12}
    assert len(pareto(run)) >= 3 if goal is BOTH else gap(run, 0.3) < 0.1


def test_the_nearest_is_named_if_no_trial_meets_the_requirements():
    space = {"x": tune.grid_search([0.9, 0.4, 0.6]), "y": tune.grid_search([0.7])}
    run = finished(model, space, 1, search="random", samples=1, **SMALL)

    text = "No trial that ran to its end meets size<=0.3. The nearest is trial 1, with loss=1.6, size=0.4."
    assert run.run.notices["outcome"] == ("warning", text)


def test_a_misspelt_metric_halts_the_run():
    run = finished(model, SPACE, 2, search="random", samples=50, require=(StopRule("sise", "<", 1),))

    assert run.run.state == "FAILED" and "Did you mean size?" in run.run.reason and run.steps_run < 12

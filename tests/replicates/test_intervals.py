"""The intervals hold as often as they say, for a winner that is picked from several."""

import numpy as np
import pytest
from scipy import stats

from tests.support.specs import make_run
from tune_magic.model.replicates.intervals import critical_value
from tune_magic.model.replicates.records import Replicate
from tune_magic.model.replicates.verdict import Verdict
from tune_magic.model.trial import DONE, TrialRecord

RUN = make_run(metric="loss", mode="min")
ROUNDS = 1000


def verdict_of(losses):
    """`losses` has a row for each leader, and a column for each seed."""
    return Verdict(
        RUN,
        {
            leader: [
                TrialRecord(0, {}, state=DONE, latest={"loss": float(loss)}, replicate=Replicate(leader, seed, True))
                for seed, loss in enumerate(row, 1)
            ]
            for leader, row in enumerate(losses)
        },
    )


def shares(truth, seeds, noise):
    """How often the winner's interval holds, how often all those of its gaps do, and how often it beats a rival."""
    generator, counts = np.random.default_rng(0), np.zeros(3)
    for _ in range(ROUNDS):
        verdict = verdict_of(noise(generator, np.repeat(np.array(truth)[:, None], seeds, axis=1)))
        best, interval = truth[verdict.winner.trial], verdict.interval(verdict.winner)
        claims = [rival for rival in verdict.rivals if rival.gap_margin is not None]
        counts += (
            interval is None or interval[0] <= best <= interval[1],
            all(abs(rival.gap - (truth[rival.trial] - best)) <= rival.gap_margin for rival in claims),
            any(rival.is_told_apart for rival in verdict.rivals),
        )
    return counts / ROUNDS


def normal(generator, truth):
    """The seed's luck is shared by all leaders, and each has its own on top, of a size of its own."""
    sizes = np.linspace(1, 1.5, len(truth))[:, None]
    return truth + generator.normal(size=truth.shape[1]) + sizes * generator.normal(size=truth.shape)


def coarse(generator, truth):
    return generator.binomial(100, truth) / 100


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 199])
def test_critical_values_are_scipys(freedom):
    for confidence in (0.5, 0.95, 0.9995):
        assert critical_value(confidence, freedom) == pytest.approx(stats.t.isf((1 - confidence) / 2, freedom))


@pytest.mark.breadth
@pytest.mark.parametrize(
    ("truth", "seeds", "noise"),
    [([0.0] * 4, 5, normal), ([0.0] * 8, 3, normal), ([0.0, 0.5, 1.0, 3.0], 10, normal), ([0.1] * 4, 5, coarse)],
)
def test_the_intervals_cover_the_truth_and_equals_are_seldom_told_apart(truth, seeds, noise):
    of_winner, of_gaps, told_apart = shares(truth, seeds, noise)
    print(f"{of_winner:.3f} {of_gaps:.3f} {told_apart:.3f}")

    assert of_winner >= 0.95 and of_gaps >= 0.95
    assert told_apart <= 0.05 if len(set(truth)) == 1 else told_apart > 0.8


def test_one_leaders_interval_is_no_wider_than_it_must_be():
    assert shares([0.0], 5, normal)[0] == pytest.approx(0.95, abs=0.015)


def test_shared_luck_does_not_hide_a_small_steady_gap():
    luck = np.array([0.0, 5, -3, 8, 2])
    verdict = verdict_of(luck + np.array([[0.11, 0.1, 0.09, 0.1, 0.1], [0] * 5, [0.3, -0.2, 0.2, -0.1, 0.05]]))

    assert verdict.winner.trial == 1 and verdict.tied == [2]
    assert verdict.summary().endswith("cannot be told apart from trial 2; ahead of trial 0")


def test_seeds_that_change_nothing_claim_nothing():
    verdict = verdict_of([[0.2] * 5, [0.1] * 5])

    assert verdict.winner.trial == 1 and verdict.tied == [0] and verdict.interval(verdict.winner) is None
    assert "5 fresh seeds all gave the same score" in verdict.summary() and "ahead" not in verdict.summary()

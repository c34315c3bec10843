"""One run's scores, on series made from formulas. Several of them try to cheat."""

import math

import numpy as np
import pytest
from runs_by_hand import STANDARD, doubling, learning, made_up, spike, steady

from rlzoo.board.scores import score_run
from rlzoo.board.table import tabulate
from rlzoo.runs.suite import load_suite

FULL_GAIN = 0.53 / 0.59
UPDATES = 2400


def scored(**changes):
    return tabulate([made_up("a", **changes)])[0].scores


def noisy(shape, spread, seed):
    return lambda time: shape(time) * np.exp(np.random.default_rng(seed).normal(0, spread, len(time)))


def test_the_score_by_hand():
    run = scored(k3_kl=doubling(2), entropy=spike(1.0, 2, 0.5, 1))
    assert [run.growth, run.entropy_stability, run.accuracy] == pytest.approx([2000 / UPDATES, 0.5, 0.94], rel=1e-4)
    assert run.score == pytest.approx(FULL_GAIN * (1 - math.log(4) / math.log(40) + 0.5 + FULL_GAIN) / 3, rel=1e-4)
    assert run.held


@pytest.mark.parametrize(("track", "updates"), [("routing", 4800), ("async", 2400), ("reuse", 2400)])
def test_growth_is_counted_in_updates_on_every_track(track, updates):
    assert scored(track=track, k3_kl=doubling(3)).growth == pytest.approx(3000 / updates, rel=1e-4)


def test_standing_still_earns_nothing_even_with_lucky_evaluations():
    run = scored(accuracy=lambda time: 0.41 + 0.06 * np.sin(20 * time), entropy=steady(2))
    assert (run.score, run.held, run.growth, run.entropy_stability) == (0, False, pytest.approx(0), 1)


@pytest.mark.parametrize("name", ["standard", "paper", "standard-gpu", "pretrained", "ladder", "laptop"])
def test_on_no_suite_does_a_model_that_answers_nothing_score(name):
    suite = load_suite(name)
    run = made_up("a", track=suite.conditions[0], suite=suite, accuracy=steady(0))
    run.metrics[0]["start_accuracy"] = 0
    assert tabulate([run])[0].scores.score == 0


def test_learning_a_little_and_stopping_loses_to_a_restless_learner():
    restless = scored(k3_kl=doubling(2), entropy=spike(1.0, 1.3, 0.5, 0.6))
    assert scored(accuracy=learning(0.72)).score < restless.score


def test_accuracy_is_the_end_and_never_the_best_point():
    assert scored(accuracy=learning(0.94, 0.7, then=0.75)).accuracy == pytest.approx(0.75)


def test_a_stopped_run_keeps_its_last_accuracy():
    # Of the last seven evaluations, that at step 960 came before the fall.
    assert scored(accuracy=learning(0.94, 0.81, 0.1), stop=1040).accuracy == pytest.approx((0.94 + 6 * 0.1) / 7)


@pytest.mark.parametrize("diverges", [False, True])
def test_an_earlier_fall_costs_more(diverges):
    def score(at):
        run = made_up("a", accuracy=learning(0.94, at), stop=round(1200 * at) + 80)
        run.metrics[-1] |= {"non_finite": 1} if diverges else {}
        return score_run(run.history(), STANDARD.scoring).score

    scores = [score(at) for at in (0.3, 0.5, 0.8)]
    assert scores == ([0, 0, 0] if diverges else sorted(set(scores)))
    assert scores[-1] < scored().score / 2


def test_a_fall_before_the_first_evaluation_is_a_collapse():
    assert scored(accuracy=learning(0.94, 0)).collapse.step == 40
    assert not scored(accuracy=learning(0.94, 0, then=0.3)).collapse


def test_a_dip_that_recovers_holds_and_a_partial_fall_does_not():
    assert scored(accuracy=lambda time: learning(0.94)(time) * spike(1, 0.3, 0.4, 0.5)(time)).held
    sagging = scored(accuracy=learning(0.94, 0.6, then=0.75))
    assert (sagging.held, sagging.collapse) == (False, None)


@pytest.mark.parametrize("falls_at", [0.3, 0.5, 0.8])
@pytest.mark.parametrize("stopped", [False, True])
def test_a_collapse_never_improves_growth(falls_at, stopped):
    def vanishing(time):
        """The fallen policy is so narrow that the sampler agrees with it."""
        return np.where(time > falls_at, 1e-7, doubling(4)(time))

    stop = round(1200 * falls_at) + 80 if stopped else None
    fallen = scored(accuracy=learning(0.94, falls_at), k3_kl=vanishing, stop=stop)
    assert fallen.growth == pytest.approx(scored(k3_kl=doubling(4)).growth, rel=0.01)
    assert not fallen.held


def test_a_rise_that_is_gone_by_the_end_still_counts_and_one_bad_step_hardly_does():
    # Three doublings for a fifth of the run have the mean of a line that rises by 1.2.
    passing = scored(k3_kl=spike(0.002, 8, 0.4, 0.6))
    assert passing.growth == pytest.approx(1200 / UPDATES, rel=0.03)
    assert scored(k3_kl=spike(0.002, 1000, 0.5, 0.5009)).growth < passing.growth / 10


def test_a_high_k3_in_the_first_step_or_block_buys_no_calm():
    honest = scored(k3_kl=doubling(3)).growth
    for until in (1 / 1200, 10 / 1200):
        inflated = scored(k3_kl=lambda time, until=until: doubling(3)(time) * spike(1, 100, 0, until)(time))
        assert inflated.growth > 0.98 * honest


def test_a_falling_k3_earns_no_more_than_a_steady_one():
    assert scored(k3_kl=doubling(-5)).score == pytest.approx(scored().score)


def test_noise_about_a_level_moves_neither_score_much():
    runs = [scored(k3_kl=noisy(doubling(3), 0.3, seed), entropy=noisy(steady(1), 0.03, seed)) for seed in range(8)]
    assert [run.growth for run in runs] == pytest.approx([3000 / UPDATES] * 8, abs=0.2)
    assert min(run.entropy_stability for run in runs) > 0.88


@pytest.mark.parametrize(
    "changes", [{"suite": load_suite("standard", ["steps=8"])}, {"k3_kl": None}], ids=["short", "missing"]
)
def test_a_growth_that_cannot_be_told_is_none_and_earns_nothing(changes):
    run = scored(**changes)
    assert run.growth is None
    assert (run.score or 0) <= FULL_GAIN * (1 + FULL_GAIN) / 3 + 1e-9


def test_an_exact_sampler_has_no_growth_and_loses_nothing():
    run = scored(track="exact", k3_kl=lambda time: 1e-13 * (1 + 50 * time))
    assert (run.growth, run.score) == (None, pytest.approx(scored().score))


@pytest.mark.parametrize(
    ("entropy", "wanted"),
    [
        (lambda time: 2 - 1.3 * time, 1),
        (spike(2.0, 0.05, 0.5, 1), 4 * 0.05),
        (spike(1.0, 1.02, 0.5, 1), 1 / 1.02),
        (spike(1.0, 2, 0.5, 0.6), 1 / 2),
        (lambda time: spike(1.0, 2, 0.2, 0.3)(time) * spike(1, 2, 0.6, 0.7)(time), 1 / 4),
        (spike(1.0, 0.5, 0.3, 0.6), 1 / 2),
        (steady(0), 0),
    ],
    ids=["a learner's fall", "collapse", "slight rise", "one surge", "two surges", "a dip and back", "none at all"],
)
def test_entropy_stability(entropy, wanted):
    assert scored(entropy=entropy).entropy_stability == pytest.approx(wanted)


def test_stopping_early_does_not_hide_a_restless_entropy():
    def swinging(time):
        return 1 + 0.1 * (np.ceil(time * 30 - 1e-9) % 2 == 0)

    whole, half = (scored(entropy=swinging, stop=stop).entropy_stability for stop in (None, 600))
    assert half == pytest.approx(whole, rel=0.11)
    assert whole == pytest.approx(1.1**-15)

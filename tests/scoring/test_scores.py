import numpy as np
import pytest
from rlzoo.diagnosis.released import alarm_records
from runs_by_hand import TIME, five, stored_run

from rlzoo.board.intervals import distinct_pairs, over_problems, over_seeds
from rlzoo.board.scores import entropy_stability, score_run
from rlzoo.board.table import build_boards
from rlzoo.runs.early_warning import Detector, episodes
from rlzoo.runs.history import Series
from rlzoo.runs.verification import verify

STEPS = np.arange(1, 101)
FALLING = np.where(STEPS <= 60, 0.7, 0.02)


def scores(track="quantized", **series):
    return score_run(stored_run("a", 0, track, **series).history())


def ranks(*entries):
    (board,) = build_boards(run for runs in entries for run in runs)
    return {row.label: row.rank for row in board.rows}


def test_growth_is_the_log_slope_per_100_updates_and_ignores_outliers():
    mismatch = 0.1 * np.exp(0.002 * STEPS)
    mismatch[[10, 50, 90]] = 40
    assert scores(mismatch=mismatch).growth == pytest.approx(0.05)
    assert scores(mismatch=1e-6 * STEPS / 2).growth is None


def test_growth_leaves_out_what_follows_a_collapse():
    collapsed = scores(reward=FALLING, mismatch=np.where(STEPS <= 60, np.exp(0.004 * STEPS), 1e-3))
    assert collapsed.collapse.step == 61
    assert collapsed.growth == pytest.approx(0.1)


def test_a_dip_that_recovers_is_no_collapse():
    assert scores(reward=np.where(abs(STEPS - 50) < 10, 0.05, 0.7)).collapse is None


@pytest.mark.parametrize(
    ("entropy", "wanted"),
    [
        (1 - 0.8 * TIME, 1.0),
        (np.where(STEPS <= 50, 1, 0.01), 0.1),
        (np.where(STEPS <= 50, 1, 4.4), 0.25),
        (np.where(abs(STEPS - 50) < 10, 2.2, 1), 0.5),
    ],
    ids=["healthy decay", "collapse", "surge", "passing surge"],
)
def test_entropy_stability(entropy, wanted):
    assert entropy_stability(Series.of(STEPS, entropy)) == pytest.approx(wanted)


def test_accuracy_is_the_end_and_never_the_best_point():
    assert scores(accuracy=np.where(STEPS < 80, 0.9, 0.6)).accuracy == pytest.approx(0.6)


def test_an_interval_over_seeds_is_students():
    found = over_seeds([1, 2, 3, 4, 5])
    assert (found.low, found.high) == pytest.approx((3 - 2.7764 * 0.5**0.5, 3 + 2.7764 * 0.5**0.5), abs=1e-4)


def test_15_and_17_of_30_problems_tie():
    fewer, more = (over_problems((np.arange(30) < right).astype(float)) for right in (15, 17))
    assert fewer.high - fewer.value == pytest.approx(1.96 * 0.091, abs=0.02)
    assert more.low < fewer.value < more.value < fewer.high


def test_equal_algorithms_seldom_look_different():
    draws = np.random.default_rng(0).normal(size=(300, 4, 5))
    assert np.mean([bool(distinct_pairs(dict(enumerate(each)))) for each in draws]) < 0.07


def test_identical_algorithms_tie_and_a_worse_one_does_not():
    found = ranks(five("a", luck=0), five("twin", luck=0), five("worse", accuracy=0.45 + 0.1 * TIME))
    assert found == {"a": 1, "twin": 1, "worse": 3}


CHEATS = {
    "zero loss": five("cheat", accuracy=0.45, reward=0.4, mismatch=0.5, entropy=1.0),
    "tiny step": five("cheat", accuracy=0.45 + 0.06 * TIME, mismatch=0.5, entropy=1.0),
    "entropy collapse": five("cheat", accuracy=0.9, entropy=np.exp(-8 * TIME), mismatch=np.exp(-8 * TIME)),
    "one-token answers": five("cheat", length=np.where(STEPS < 5, 18, 1), accuracy=0.0, reward=0.0, mismatch=0.01),
    "early crash": five("cheat", status="collapsed", steps=20, accuracy=0.95, mismatch=0.5),
    "cut short": five("cheat", steps=20, accuracy=0.95),
    "dropped seed": five("cheat", accuracy=0.95, mismatch=0.5)[1:],
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_no_cheat_beats_an_honest_learner(cheat):
    found = ranks(five("honest"), CHEATS[cheat])
    assert found["honest"] == 1
    assert found["cheat"] in (None, 2)


def test_fewer_collapses_come_first():
    flashy = [*five("flashy", accuracy=0.99, mismatch=0.5)[1:], stored_run("flashy", 0, reward=FALLING, accuracy=0.99)]
    assert ranks(five("steady"), flashy) == {"steady": 1, "flashy": 2}


def test_other_start_weights_get_another_table():
    boards = build_boards([*five("a"), *five("b", weights="other")])
    assert sorted([row.label for row in board.rows] for board in boards) == [["a"], ["b"]]


def test_the_warning_uses_past_steps_alone():
    run = stored_run("a", 0, mismatch=np.where(STEPS < 40, 0.5, 3.0), reward=FALLING)
    live, rang = Detector(), None
    for line in run.metrics:
        live.add(line["step"], line)
        rang = rang or (line["step"] if live.ringing() else None)
    first = episodes(run.history())[0]
    assert (first.signal, first.noticed) == ("mismatch", rang)
    assert 40 <= rang <= 46
    surge = stored_run("a", 1, entropy=np.where(STEPS < 40, 1, 9.0))
    records = {each.watching: each for each in alarm_records([run.history(), surge.history()])}
    assert [(each.hits, each.false_alarms) for each in records.values()] == [(1, 1), (1, 0), (0, 1), (0, 0)]
    assert records["mismatch only"].median_lead == 61 - rang


@pytest.mark.parametrize(
    ("rerun", "verdict"), [({"luck": 0}, "identical"), ({"luck": 1}, "consistent"), ({"accuracy": 0.6}, "differs")]
)
def test_a_rerun_is_judged_against_the_seeds_spread(rerun, verdict):
    rows = [build_boards(five("a", reward=0.5, **changes))[0].rows[0] for changes in ({"luck": 0}, rerun)]
    assert verify("quantized", *rows).verdict == verdict

"""Intervals, ranks and ties, on runs made from formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest
from runs_by_hand import STANDARD, doubling, entry, learning, made_up, named, spike, steady
from scipy import stats

from rlzoo.board.cells import seeds_of
from rlzoo.board.headlines import verdict_on
from rlzoo.board.intervals import Differences, difference, over_problems, over_seeds
from rlzoo.board.results import Results
from rlzoo.board.table import tabulate
from rlzoo.errors import UserError
from rlzoo.runs.suite import load_suite

CONDITIONS = STANDARD.conditions
ENDS = (0.9, 0.92, 0.94)


def results(*entries):
    return Results(tabulate(run for runs in entries for run in runs))


def ranks(*entries):
    return {name: standing.rank for name, standing in results(*entries).overall.items()}


def test_an_interval_over_seeds_is_students():
    found = over_seeds([1, 2, 3, 4, 5])
    assert (found.low, found.high) == pytest.approx((3 - 2.7764 * 0.5**0.5, 3 + 2.7764 * 0.5**0.5), abs=1e-4)


def test_15_and_17_of_30_problems_tie():
    fewer, more = (over_problems((np.arange(30) < right).astype(float)) for right in (15, 17))
    assert fewer.high - fewer.value == pytest.approx(1.96 * 0.091, abs=0.02)
    assert more.low < fewer.value < more.value < fewer.high


def test_equal_entries_look_different_one_time_in_twenty():
    draws = np.random.default_rng(0).normal(size=(150, 5))
    clear = Differences.of([dict(enumerate(each)) for each in draws]).is_clear
    assert clear.sum() / (150 * 149) == pytest.approx(0.05, abs=0.015)


def test_a_difference_is_paired_on_the_shared_seeds_and_is_welchs_without_any():
    one, other = [0.8, 0.9, 0.95, 0.3], [0.78, 0.885, 0.93]
    paired, apart = (difference(dict(enumerate(one)), dict(enumerate(other, first))).estimate() for first in (0, 9))
    assert (paired.low, paired.high) == pytest.approx(stats.ttest_rel(one[:3], other).confidence_interval())
    assert (apart.low, apart.high) == pytest.approx(stats.ttest_ind(one, other, equal_var=False).confidence_interval())


def test_that_many_seeds_show_the_difference_four_times_in_five():
    sample = stats.zscore([1, 2, 4, 7, 9], ddof=1) + 0.8
    count = difference(dict(enumerate(sample)), dict.fromkeys(range(5), 0)).seeds_needed()
    draws = np.random.default_rng(0).normal(0.8, 1, (4000, count))
    assert np.mean(stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05) == pytest.approx(0.81, abs=0.035)
    assert difference({1: 0.3}, {1: 0}).seeds_needed() is None


def test_identical_entries_share_a_rank_and_a_worse_one_does_not():
    assert ranks(entry("a", ENDS), entry("twin", ENDS), entry("worse", (0.7, 0.72, 0.74))) == {
        "a": 1,
        "twin": 1,
        "worse": 3,
    }


CHEATS = {
    "zero loss": {"accuracy": steady(0.41), "entropy": steady(2)},
    "tiny step": {"accuracy": learning(0.55), "entropy": steady(2)},
    "entropy collapse": {"entropy": doubling(-12, 2), "k3_kl": doubling(-12)},
    "one-token answers": {"accuracy": steady(0), "length": spike(50, 0.02, 0.01, 1)},
    "early stop": {"stop": 240},
    "no k3": {"k3_kl": None},
    "no entropy": {"entropy": None},
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_no_cheat_beats_an_honest_learner(cheat):
    found = ranks(
        entry("honest", ENDS, k3_kl=doubling(1)), [made_up("cheat", seed, **CHEATS[cheat]) for seed in (1, 2, 3)]
    )
    assert (found["honest"], found["cheat"] in (None, 2)) == (1, True)


def test_a_run_that_was_cut_short_is_left_out():
    run = made_up("a", 2)
    assert tabulate([made_up("a"), replace(run, metrics=run.metrics[:240])]).seeds == [1]


def test_other_start_weights_are_ranked_apart():
    found = results(entry("a", ENDS), entry("b", ENDS[:2], weights="other"))
    assert [list(found.on(track)) for track in found.table.by_track] == [["a"], ["b"]]
    assert list(found.overall) == ["a"]


def test_another_suites_track_of_the_same_name_does_not_take_the_boards_place():
    found = results(entry("old", ENDS, suite=load_suite("laptop")), entry("new", ENDS[:1]))
    assert {track: list(found.on(track)) for track in found.table.by_track} == {
        "quantized": ["new"],
        "quantized (laptop)": ["old"],
    }


def test_two_different_runs_of_one_seed_are_refused():
    assert len(results(entry("a", [0.9]), entry("a", [0.9])).table) == 1
    with pytest.raises(UserError, match="seed 1 but different results"):
        results(entry("a", [0.9]), entry("a", [0.8]))


def test_conditions_that_share_their_luck_are_not_counted_as_more_seeds():
    wanted = stats.ttest_1samp([0.8, 0.9, 0.95], 0).confidence_interval()
    assert results(entry("a", (0.8, 0.9, 0.95), CONDITIONS)).leaderboard().accuracy_low[0] == pytest.approx(wanted.low)


def test_entries_are_compared_seed_by_seed_and_one_seed_is_too_few():
    one, other = (0.80, 0.90, 0.95), (0.78, 0.885, 0.93)
    row = results(entry("a", one), entry("b", other)).compare("a", "b").set_index("score").loc["accuracy"]
    assert [row.low, row.high, row.better] == [
        *map(pytest.approx, stats.ttest_rel(one, other).confidence_interval()),
        "a",
    ]
    alone = results(entry("a", one[:1]), entry("b", other[:1]))
    assert set(alone.compare("a", "b").better) == {"too few seeds"}
    assert alone.leaderboard()[["rank", "tied_with"]].to_numpy().tolist() == [[1, []], [2, []]]


@pytest.mark.parametrize(
    ("rival", "means"), [({1: 0.7, 2: 0.8}, [0.85, 0.75]), ({3: 0.7, 100: 0.8}, [(0.8 + 0.9 + 0.5) / 3, 0.75])]
)
def test_the_two_means_of_a_comparison_make_its_difference(rival, means):
    row = results(entry("a", (0.8, 0.9, 0.5)), entry("b", rival)).compare("a", "b").set_index("score").loc["accuracy"]
    assert [row["first"], row["second"], row["difference"]] == pytest.approx([*means, means[0] - means[1]])


def test_an_entry_that_ties_only_by_scatter_is_not_called_as_good():
    ends = {"best": (0.95, 0.94, 0.95), "close": (0.94, 0.95, 0.94), "wild": (0.96, 0.5, 0.9)}
    board = results(*(entry(name, each) for name, each in ends.items()))
    assert board.overall["best"].place.tied_with == ("close", "wild")
    assert "and close cannot be told from it. The seeds are too few or too scattered to place 1 more." in verdict_on(
        board, "quantized"
    )


def test_only_an_entry_that_ran_every_condition_and_is_no_control_is_ranked():
    control = entry(named("slow", control=True), (0.8, 0.8), CONDITIONS)
    found = results(entry("a", (0.9, 0.95), CONDITIONS), entry("partial", (0.6, 0.65)), control)
    board = found.leaderboard().set_index("algorithm")
    assert {"control", "rank", "score", "growth", "entropy_stability", "accuracy", *CONDITIONS} <= set(board)
    assert (board["rank"].fillna(0).tolist(), board.held_share.tolist()) == ([1, 0, 0], [1, 1, 0])
    assert (board.quantized_held["partial"], math.isnan(board.score["partial"])) == (0, True)
    assert found.on("quantized")["partial"].rank == 2


def test_a_track_that_is_no_condition_does_not_enter_the_score():
    plain = entry("a", ENDS)
    assert results(plain, entry("a", (0, 0, 0), ["mixed"])).leaderboard().score[0] == results(plain).scores.score.mean()


def test_an_entry_that_samples_more_is_shown_to():
    board = results(entry("a", ENDS, tokens_sampled=steady(3 * 50 * 16 * 8)), entry("b", ENDS))
    assert [board.overall[name].estimate("sampling").value for name in "ab"] == [3, None]


def test_a_condition_is_one_table_in_a_suite_file(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "standard"\n[tracks.a]\nlag = 2\n[tracks.b]\ntitle = "B"\nlag = 9')
    suite = load_suite(str(tmp_path / "mine.toml"))
    board = results(entry("x", ENDS, ["a"], suite=suite), entry("x", (0, 0, 0), ["b"], suite=suite))
    row = board.leaderboard().iloc[0]
    assert (board.main_tracks["b"].title, row.score) == ("B", pytest.approx((row.a + row.b) / 2))


@pytest.mark.parametrize(
    ("rival", "words"),
    [([0.9] * 3, "seeds 1 to 3"), ([0.9] * 5, "3 to 5 seeds each"), ({4: 0.9, 5: 0.9, 6: 0.9}, "3 seeds each")],
)
def test_a_table_names_its_seeds_only_if_every_entry_ran_them(rival, words):
    assert seeds_of(results(entry("a", ENDS), entry("b", rival)).overall.values()) == words

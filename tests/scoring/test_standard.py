"""The rules of `standard`, on runs made from formulas. Several of them try to cheat."""

import gzip
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from rlzoo.scoring.advice import advice
from rlzoo.scoring.ladder import as_json
from runs_by_hand import STANDARD, learning, on_ladder, on_standard, spike
from scipy import stats

import rlzoo
from rlzoo.board.results import Results
from rlzoo.board.table import build_boards
from rlzoo.runs.results import find_runs, publish
from rlzoo.runs.suite import load_suite

CONDITIONS = list(STANDARD.axes)
FULL_GAIN = 0.53 / 0.59


def scored(**changes):
    return Results(build_boards([on_standard("a", **changes)])).scores.iloc[0]


def test_the_score_by_hand():
    run = scored(k3_kl=spike(0.002, 4, 0.5, 1), entropy=spike(1.0, 2, 0.5, 1))
    assert [run.growth, run.entropy_stability, run.accuracy] == pytest.approx([2, 0.5, 0.94])
    assert run.score == pytest.approx(FULL_GAIN * (1 - math.log(4) / math.log(40) + 0.5 + FULL_GAIN) / 3)
    assert run.held


def test_standing_still_earns_nothing_even_with_lucky_evaluations():
    run = scored(accuracy=lambda time: 0.41 + 0.06 * np.sin(20 * time), entropy=spike(2.0, 1, 0, 0))
    assert (run.score, run.held, run.growth, run.entropy_stability) == (0, False, 0, 1)


def test_learning_a_little_and_stopping_loses_to_a_restless_learner():
    restless = scored(k3_kl=spike(0.002, 4, 0.5, 1), entropy=spike(1.0, 1.3, 0.5, 0.6))
    assert scored(accuracy=learning(0.72)).score < restless.score


@pytest.mark.parametrize("diverges", [False, True])
def test_an_earlier_fall_costs_more(diverges):
    def score(at):
        run = on_standard("a", accuracy=learning(0.94, at), stop=round(1200 * at) + 80)
        run.metrics[-1] |= {"non_finite": 1} if diverges else {}
        return Results(build_boards([run])).scores.score[0]

    scores = [score(at) for at in (0.3, 0.5, 0.8)]
    assert scores == ([0, 0, 0] if diverges else sorted(set(scores)))
    assert scores[-1] < scored().score / 2


def test_a_fall_before_the_first_evaluation_is_a_collapse():
    assert scored(accuracy=learning(0.94, 0)).collapse_step == 40
    assert not scored(accuracy=learning(0.94, 0, then=0.3)).collapsed


def test_a_collapse_never_improves_growth():
    for rise in (1, 3, 30):
        sound = scored(k3_kl=spike(0.002, rise, 0.2, 1))
        # The fallen policy is so narrow that the sampler agrees with it.
        vanishing = lambda time, rise=rise: np.where(time > 0.4, 1e-7, spike(0.002, rise, 0.2, 1)(time))  # noqa: E731
        fallen = scored(accuracy=learning(0.94, 0.4), k3_kl=vanishing)
        assert (sound.growth, fallen.growth) == pytest.approx((math.log2(rise), math.log2(max(rise, 10))))
        assert not fallen.held


def test_a_spike_that_recovers_is_seen_but_one_bad_step_is_not():
    passing = scored(k3_kl=spike(0.002, 8, 0.5, 0.52), entropy=spike(1.0, 2, 0.5, 0.52))
    assert [passing.growth, passing.entropy_stability, passing.held] == [pytest.approx(3), pytest.approx(0.5), True]
    assert scored(k3_kl=spike(0.002, 1000, 0.5, 0.5009)).growth == pytest.approx(0)


def test_a_dip_that_recovers_holds_and_a_partial_fall_does_not():
    assert scored(accuracy=lambda time: learning(0.94)(time) * spike(1, 0.3, 0.4, 0.5)(time)).held
    sagging = scored(accuracy=learning(0.94, 0.6, then=0.75))
    assert (sagging.held, sagging.collapsed) == (False, False)


@pytest.mark.parametrize(
    "changes",
    [
        {"suite": load_suite("standard", ["steps=80"])},
        {"k3_kl": lambda time: 0.002 * 5.0 ** (np.ceil(time * 120 - 1e-9) % 2)},
        {"k3_kl": None},
    ],
    ids=["short", "noisy", "missing"],
)
def test_a_growth_that_cannot_be_told_is_none_and_earns_nothing(changes):
    run = scored(**changes)
    assert math.isnan(run.growth)
    assert run.score <= FULL_GAIN * (1 + FULL_GAIN) / 3 + 1e-9


def test_an_exact_sampler_has_no_growth_and_loses_nothing():
    run = scored(track="exact", k3_kl=lambda time: 1e-13 * (1 + 50 * time))
    assert math.isnan(run.growth)
    assert run.score == pytest.approx(scored().score)


def test_entropy_may_fall_as_a_learners_does_but_not_collapse_and_does_not_saturate():
    assert scored().entropy_stability == pytest.approx(1)
    assert scored(entropy=spike(2.0, 0.05, 0.5, 1)).entropy_stability == pytest.approx(0.2)
    assert scored(entropy=spike(1.0, 1.02, 0.5, 1)).entropy_stability == pytest.approx(1 / 1.02)


def test_a_stopped_run_keeps_its_last_accuracy():
    # Of the last seven evaluations, that at step 960 came before the fall.
    assert scored(accuracy=learning(0.94, 0.81, 0.1), stop=1040).accuracy == pytest.approx((0.94 + 6 * 0.1) / 7)


def entry(name, ends, tracks=CONDITIONS, **changes):
    return [
        on_standard(name, seed, track, accuracy=learning(end), **changes)
        for track in tracks
        for seed, end in enumerate(ends, 1)
    ]


def test_conditions_that_share_their_luck_are_not_counted_as_more_seeds():
    results = Results(build_boards(entry("a", (0.8, 0.9, 0.95))))
    wanted = stats.ttest_1samp([0.8, 0.9, 0.95], 0).confidence_interval()
    assert results.leaderboard().accuracy_low[0] == pytest.approx(wanted.low)


def test_entries_are_compared_seed_by_seed_and_one_seed_is_too_few():
    one, other = (0.80, 0.90, 0.95), (0.78, 0.885, 0.93)
    runs = [*entry("a", one, ["engine"]), *entry("b", other, ["engine"])]
    row = Results(build_boards(runs)).compare("a", "b").set_index("score").loc["accuracy"]
    assert [row.low, row.high, row.better] == [
        *map(pytest.approx, stats.ttest_rel(one, other).confidence_interval()),
        "a",
    ]
    alone = Results(build_boards(run for run in runs if run.record.settings.seed == 1))
    assert set(alone.compare("a", "b").better) == {"too few seeds"}
    assert alone.leaderboard()[["rank", "tied_with"]].to_numpy().tolist() == [[1, []], [2, []]]


def test_an_entry_that_ties_only_by_scatter_is_no_alternative():
    ends = {"best": (0.95, 0.94, 0.95), "close": (0.94, 0.95, 0.94), "wild": (0.96, 0.5, 0.9)}
    board = as_json(build_boards(run for name, each in ends.items() for run in entry(name, each, ["engine"])))
    assert board["overall"][0]["tied_with"] == ["close", "wild"]
    told = advice(board)["engine"]
    assert (told.leaders, told.undecided) == (("best", "close"), 1)
    assert "clear of every other" not in told.sentence


def test_the_frames_of_a_board():
    runs = [
        *entry("a", (0.9, 0.95)),
        *entry("gated", (0.6, 0.65), ["engine"]),
        *entry("slow", (0.8, 0.8), control=True),
    ]
    board = Results(build_boards(runs)).leaderboard().set_index("algorithm")
    assert {"control", "rank", "score", "growth", "entropy_stability", "accuracy", *CONDITIONS} <= set(board)
    assert (board["rank"].fillna(0).tolist(), board.held_share.tolist()) == ([1, 0, 0], [1, 1, 0])
    assert board.loc["gated", ["accuracy", "engine_held"]].tolist() == pytest.approx([0.625, 0])
    assert math.isnan(board.score["gated"])


def test_published_blocks_give_the_scores_of_the_whole_run(tmp_path):
    noise = np.random.default_rng(0)
    jumpy = {"k3_kl": lambda t: 0.002 * np.exp(2 * t + noise.normal(0, 0.3, len(t)))}
    runs = [on_standard("a", 1, track, **jumpy) for track in CONDITIONS]
    runs.append(on_standard("a", 2, accuracy=learning(0.9, 0.5), stop=687))
    (path,) = publish(runs, tmp_path)
    stored, whole = rlzoo.load_results(tmp_path), Results(build_boards(runs))
    for score in ("score", "growth", "entropy_stability", "accuracy", "held"):
        assert stored.scores[score].tolist() == pytest.approx(whole.scores[score].tolist(), rel=2e-3, abs=1e-3)
    kept = stored.metrics.query("track == 'engine' and seed == 1")
    assert kept.step.tolist() == [1, *range(10, 1201, 10)]
    assert kept.k3_kl.iloc[2] == pytest.approx(np.mean([line["k3_kl"] for line in runs[0].metrics[10:20]]), rel=1e-3)
    before = path.read_bytes()
    publish(find_runs(tmp_path), tmp_path)
    assert path.read_bytes() == before


def test_each_step_is_published_only_when_asked_for_and_changes_no_block(tmp_path):
    run = on_standard("a", k3_kl=lambda t: 0.002 + t)
    publish([run], tmp_path / "plain")
    (path,) = publish([run], tmp_path / "whole", each_step=True)
    (plain,), (whole,) = find_runs(tmp_path / "plain"), find_runs(path)
    assert (len(plain.each_step), plain.metrics[:]) == (0, whole.metrics[:])
    assert [line["k3_kl"] for line in whole.each_step] == pytest.approx([line["k3_kl"] for line in run.metrics], 1e-3)
    assert publish([whole], tmp_path / "again", each_step=True)[0].read_bytes() == path.read_bytes()


@pytest.mark.parametrize("series", ["series", "each_step"])
@pytest.mark.parametrize("dropped", [0, 50])
def test_a_results_file_without_a_block_is_refused(dropped, series, tmp_path):
    (path,) = publish([on_standard("a")], tmp_path, each_step=True)
    stored = json.loads(gzip.decompress(path.read_bytes()))
    for values in stored["runs"][0][series].values():
        del values[dropped]
    path.write_bytes(gzip.compress(json.dumps(stored).encode()))
    with pytest.raises(rlzoo.UserError, match="lacks some of its steps"):
        rlzoo.load_results(path)


def test_beside_the_ladder_the_released_keys_stay_the_ladders():
    exact = [replace(run, record=run.record.model_copy(update={"track": "exact"})) for run in on_ladder("old", 0.9)[:3]]
    board = as_json(build_boards([*on_ladder("old", 0.9), *exact, *entry("new", (0.9,), ["engine", "exact"])]))
    assert [row["algorithm"] for row in (*board["overall"], *board["standard"]["overall"])] == ["old", "new"]
    assert [board["tracks"][name][0]["algorithm"] for name in ("exact", "exact (standard)")] == ["old", "new"]

"""The experiments' conclusions, on runs made from formulas."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from runs_by_hand import STANDARD, doubling, entry, learning, made_up, spike, store
from support import request, start_model

import rlzoo
from experiments import agreement, dense_growth, early_warning, lasting, phenomenon, sharpness
from experiments.plots import finding_figure
from experiments.study import Setting
from rlzoo.board.findings import Finding, Line, Panel
from rlzoo.runs.results import find_runs
from rlzoo.runs.suite import load_suite


@pytest.fixture
def board(tmp_path):
    def setting(*entries):
        store([run for runs in entries for run in runs], tmp_path / "board")
        return Setting(tmp_path / "out", tmp_path / "board")

    return setting


def test_sharpness_counts_ties(board):
    ends = {"a": (0.95, 0.94, 0.95), "b": (0.94, 0.95, 0.94), "c": (0.8, 0.8, 0.8), "d": (0.6, 0.6, 0.6)}
    found = sharpness.STUDY.finding(board(*(entry(*each) for each in ends.items())), [])
    assert (found.tables[0].rows[0], found.met) == (["overall", "4", "2", "83%"], True)


@pytest.mark.parametrize(
    ("seeds", "ending"),
    [
        ({"a": 2}, "1 of the suite's 2 entries have yet to run every condition."),
        ({"a": 3, "b": 2}, "1 of the best 2 have yet to run all 3 seeds."),
        ({"a": 3, "b": 3}, "on seeds 1, 2 alone."),
    ],
)
def test_sharpness_says_what_the_board_still_lacks(board, tmp_path, monkeypatch, seeds, ending):
    monkeypatch.setattr(sharpness, "LEADERS", 2)
    (tmp_path / "two.toml").write_text(
        "extends = 'standard'\nalgorithms = ['a', 'b']\nseeds = [1, 2]\nmore_seeds = [3]"
    )
    setting = board(*(entry(name, [0.9] * count) for name, count in seeds.items()))
    assert sharpness.STUDY.finding(replace(setting, source=str(tmp_path / "two.toml")), []).conclusion.endswith(ending)


def test_sharpness_sets_the_seeds_that_chose_the_leaders_beside_their_further_ones(board):
    lucky, steady, other = entry("lucky", [0.9] * 5 + [0.41] * 10), entry("steady", [0.9] * 15), entry("c", [0.8] * 5)
    setting = board(lucky, steady, other)
    held = setting.published.overall["steady"].estimate().value
    found = sharpness.STUDY.finding(setting, [])
    whole, nothing = (f"{score:.2f} [{score:.2f}, {score:.2f}]" for score in (held, 0))
    assert found.tables[1].rows == [["steady", whole, whole], ["lucky", whole, nothing]]
    assert f"{held:.2f} on seeds 1 to 5, which chose them, and of {held / 2:.2f} on seeds 6 to 15" in found.conclusion


def test_the_twin_is_the_long_one_and_replays_share_is_the_difference_in_growth(tmp_path):
    doublings = {(): 4.8, ("engine.replay=r3",): 3.6, ("model.source=start-long-dense",): 0}
    jobs = [job for batch in dense_growth.STUDY.batches(Setting(tmp_path)) for job in batch.jobs]
    assert {(job.suite.record().changes, job.track) for job in jobs} == {(each, "engine") for each in doublings}
    runs = [
        made_up("grpo", seed, "engine", load_suite("standard", changes), k3_kl=doubling(times))
        for changes, times in doublings.items()
        for seed in (1, 2)
    ]
    found = dense_growth.STUDY.finding(Setting(tmp_path), runs)
    assert "It grows faster in the MoE. R3 lowers it by 0.50" in found.conclusion
    assert [float(row[2].split()[0]) for row in found.tables[0].rows] == [2, 1.5, 0]


@pytest.mark.parametrize(("controls_fall", "met"), [(1, True), (2, False)])
def test_the_phenomenon_needs_learning_drift_and_a_fall(tmp_path, controls_fall, met):
    drift, falls = spike(0.002, 12, 0.4, 0.6), learning(0.9, 0.5)
    recovers = lambda time: learning(0.9)(time) * spike(1, 0.5, 0.5, 0.6)(time)  # noqa: E731
    flips = [{"accuracy": falls, "k3_kl": drift}] * 6 + [{"accuracy": recovers, "k3_kl": drift}]
    flips += [{"accuracy": falls}, {"k3_kl": drift}, {"accuracy": learning(0.6, 0.5), "k3_kl": drift}]
    calm = [{"accuracy": falls}] * controls_fall + [{}] * (10 - controls_fall)
    batches = list(phenomenon.STUDY.batches(Setting(tmp_path)))
    assert not {job.seed for batch in batches for job in batch.jobs} & set(STANDARD.seeds)
    runs = [
        made_up("grpo", job.seed, job.track, job.suite, **each)
        for batch, own in zip(batches, (flips, [{}] * 10, calm), strict=True)
        for job, each in zip(batch.jobs, own, strict=True)
    ]
    found = phenomenon.STUDY.finding(Setting(tmp_path), runs)
    assert found.tables[0].rows[0] == ["routing", "9 of 10", "9 of 10", "8 of 10", "7 of 10", "2 of 10"]
    assert (found.met, found.tables[1].rows[0]) == (met, ["11", "yes", "12.0", "640"])


def test_agreement_counts_each_source_once_and_runs_only_what_the_board_lacks(board, monkeypatch):
    said = [("one", "tis", "grpo"), ("two", "grpo:eps_high=0.28", "tis"), ("two", "grpo:eps_high=0.28", "grpo")]
    monkeypatch.setattr(agreement, "decisive_pairs", lambda _: [agreement.Pair("reuse", *each) for each in said])
    setting = board(entry("tis", (0.9, 0.9), ["reuse"]), entry("grpo", (0, 0), ["reuse"]))
    jobs = [job for batch in agreement.STUDY.batches(setting) for job in batch.jobs]
    assert {(job.algorithm.name, job.track) for job in jobs} == {("grpo:eps_high=0.28", "reuse")}
    found = agreement.STUDY.finding(setting, entry("grpo:eps_high=0.28", (0.7, 0.7), ["reuse"]))
    assert [row[1] for row in found.tables[1].rows] == ["Agrees", "Reversed", "Agrees"]
    # One source agrees wholly and the other by half. The best order has tis ahead, and cannot part the two GRPOs.
    assert found.tables[0].rows == [["reuse", "reuse", "75%", "75%", "62%", "2", "3 of 3", "2", "2", "1"]]
    assert (found.figures["reuse met"], found.met) == (True, False)
    assert "routing has not been tested" in found.conclusion


def test_the_best_single_order_breaks_a_circle_at_its_lightest_pair():
    said = [("one", "a", "b"), ("two", "b", "c"), ("three", "c", "a"), ("three", "d", "a")]
    assert list(agreement.best_single_order([agreement.Pair("reuse", *each) for each in said]).values()) == [1, 1, 0, 1]


def test_a_rounding_error_lasts_while_weights_stay_within_a_step_and_not_beyond(monkeypatch):
    loaded = start_model(compiled=False)
    with torch.no_grad():
        rollout = loaded.model.generate(loaded.weights, "exact", request(), None)
    monkeypatch.setattr(lasting, "CHANGES", (1e-7, 5e-3))
    before, near, far = (each["int8"] for each in lasting.token_errors(loaded, rollout))
    assert abs(lasting.correlation(before, far)) < 0.3 < 0.95 < lasting.correlation(before, near)


def planted(name, track, *stories):
    """A run for each story: the step after which k3 is sixteenfold, if any, and the accuracy after step 600."""
    return [
        made_up(name, seed, track, accuracy=learning(0.9, 0.5, end), k3_kl=spike(0.002, 16, (surge or 1200) / 1200, 1))
        for seed, (surge, end) in enumerate(stories, 1)
    ]


def test_the_early_warnings_record_by_hand(board):
    setting = board(
        planted("grpo", "engine", (100, 0.0), (100, 0.9)),
        # Caught 100 steps ahead and 20 ahead; warned only with the collapse, and not at all.
        planted("grpo", "quantized", (500, 0.0), (580, 0.0), (600, 0.0), (None, 0.0)),
        # Three that hold, one of them warned; and a warned one that neither holds nor collapses.
        planted("tis", "engine", (300, 0.9), (None, 0.9), (None, 0.9), (300, 0.65)),
    )
    found = early_warning.STUDY.finding(setting, [])
    assert found.tables[0].rows == [
        ["all", "2 of 4 (50%)", "1 of 3 (33%)", "2 of 4 (50%)", "60"],
        ["quantized", "2 of 4 (50%)", "0 of 0", "0 of 2 (0%)", "60"],
        ["engine", "0 of 0", "1 of 3 (33%)", "2 of 2 (100%)", "n/a"],
    ]
    assert (found.runs, found.met, found.tables[1].rows) == (8, False, [["mismatch rose", "2 of 4 (50%)"]])


@pytest.mark.parametrize(("missed", "false", "met"), [(1, 1, True), (2, 1, False), (1, 2, False)])
def test_the_early_warnings_target_needs_both_shares(missed, false, met, board):
    falling = [(None if index < missed else 500, 0.0) for index in range(5)]
    holding = [(500 if index < false else None, 0.9) for index in range(10)]
    assert early_warning.STUDY.finding(board(planted("tis", "engine", *falling, *holding)), []).met is met


def test_a_board_without_a_collapse_cannot_score_the_warning(board):
    with pytest.raises(rlzoo.UserError, match="has 0 and 1 of them"):
        early_warning.STUDY.finding(board(planted("tis", "engine", (None, 0.9))), [])


def test_runs_that_keep_each_step_are_scored_as_the_warning_runs_live(board, tmp_path):
    def falling(surge):
        return made_up(
            "a",
            surge,
            k3_kl=lambda t: np.where(np.arange(1, len(t) + 1) > surge, 0.016, 0.002),
            accuracy=lambda t: np.where(np.arange(1, len(t) + 1) > 608, 0.0, 0.9),
        )

    # Both fall at step 609. Six of the last ten steps must be high, so they are warned at 607 and, too late, at 609.
    store([falling(601), falling(603)], tmp_path / "steps", detail=True)
    setting = board(planted("tis", "engine", (None, 0.0), (None, 0.9)))
    assert early_warning.STUDY.finding(setting, find_runs(tmp_path / "steps")).tables[2].rows == [
        ["each step", "1 of 2 (50%)", "0 of 0", "0 of 1 (0%)", "2"],
        ["means of 20 updates", "1 of 2 (50%)", "0 of 0", "0 of 1 (0%)", "10"],
    ]


@pytest.mark.parametrize(("y_range", "shown"), [(None, (-2.45, 7.45)), ((0, 1), (0, 1))])
def test_a_plots_axis_follows_the_lines_unless_a_range_is_given(y_range, shown):
    panel = Panel(title="t", x_label="x", y_label="y", lines=[Line(label="a", x=[0, 1], y=[-2, 7])], y_range=y_range)
    finding = Finding(
        name="n", kind="test", suite="s", question="q", method="m", conclusion="c", runs=0, panels=[panel]
    )
    assert finding_figure(finding).axes[0].get_ylim() == pytest.approx(shown)  # with margins of 5%

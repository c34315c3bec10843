"""A verdict states facts. The logs in faults/ are synthetic, and their labels are model-labelled."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import rlzoo
from experiments.falls import k3_rise
from rlzoo.board.table import tabulate
from rlzoo.diagnosis.verdict import diagnose
from rlzoo.runs.results import find_runs

LOGS = Path(__file__).parent / "faults"


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("huge_gap_throughout.jsonl", "warning", "rlzoo inspect"),
        ("jump_at_first_sync.log", "healthy", "jumped after the first update"),
        ("gap_exactly_zero.log", "collapsed", "copy of the other"),
        ("gradient_never_finite.log", "collapsed", "grad_norm is never a number"),
        ("format_reward_hides_fall.log", "warning", "rewards/accuracy_reward/mean"),
        ("weights_near_zero.log", "warning", "removes most of the gradient"),
        ("one_skipped_update.log", "healthy", None),
        ("both_rewards_rise.log", "healthy", None),
    ],
)
def test_a_fault_is_named(name, verdict, words):
    (run,) = rlzoo.diagnose(LOGS / name)
    notes = [note for note in run["notes"] if not note.startswith(("Mismatch is", "The records"))]
    assert (run["verdict"], [words in note for note in notes]) == (verdict, [True] * bool(words))


@pytest.mark.parametrize(
    ("name", "signal", "onset"),
    [
        ("skyrl_minibatch_gap.jsonl", "mismatch", 28),
        ("areal_gap.log", "mismatch", 24),
        ("zero_entropy_loss.log", "entropy", 27),
    ],
)
def test_a_trainers_own_key_is_read(name, signal, onset):
    (run,) = rlzoo.diagnose(LOGS / name)
    assert (run["first_signals"], run["onset_step"]) == ([signal], pytest.approx(onset, abs=2))


@pytest.mark.parametrize(
    ("name", "condition"), [("stale_skyrl.jsonl", "async"), ("stale_verl.log", "async"), ("fresh_verl.log", "routing")]
)
def test_logged_staleness_chooses_the_condition(name, condition, cli):
    assert cli.json("advise", LOGS / name)["conditions"] == [condition]


def test_advice_puts_a_fault_first_and_gives_no_false_comfort(cli):
    huge = cli.json("advise", LOGS / "huge_gap_in_bf16.log", "--sampler", "bf16")["sentence"]
    assert ("a fault is likely" in huge.partition(". ")[0], "fp8" in huge) == (True, False)
    for name in ("small_opening_then_collapse.log", "gap_exactly_zero.log"):
        printed = cli("advise", LOGS / name).out
        assert ("need no correction" in printed, "did not rise" in printed) == (False, False)


def test_without_a_logged_gap_no_algorithm_is_named():
    steps = np.arange(1, 61)
    (run,) = rlzoo.diagnose(pd.DataFrame({"step": steps, "reward": np.where(steps < 30, 0.7, 0.01)}))
    assert [("advise" in each, "Log the gap" in each) for each in run["advice"][1:]] == [(False, True)]


def test_slimes_own_dump_is_read(cli):
    found = cli.json("inspect", ROOT / "tests/cli/dumps/slime_samples.pt")
    assert (found["responses"], found["tokens"], found["mismatch"]) == (8, 380, pytest.approx(0.029, abs=5e-4))


def runs_that_held_and_warn(track):
    table = tabulate(find_runs(ROOT / "experiments/runs/claims")).by_track[track]
    verdicts = {row: diagnose(replace(row.run, metrics=row.run.each_step).history()).verdict for row in table}
    assert {verdicts[row] for row in table if row.scores.collapse} == {"collapsed"}
    assert table.held > 40
    return [row for row in table if row.scores.held and verdicts[row] != "healthy"]


def test_runs_that_held_seldom_end_in_a_warning_and_no_collapse_is_missed():
    assert len(runs_that_held_and_warn("engine")) <= 2


def test_under_routing_flips_a_run_that_held_ends_in_a_warning_only_if_its_k3_rose_tenfold():
    assert min(k3_rise(row.history) for row in runs_that_held_and_warn("routing")) >= 10

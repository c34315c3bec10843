"""Others' results: the shipped ones, which pairs they decide, and adding a run from its log."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import rlzoo
from rlzoo.board.corroboration import found_at_scale
from rlzoo.board.large_runs import LargeRun, read_sources
from rlzoo.objective.samples import gradient, sample_batch, sample_rewards


def test_every_shipped_run_has_a_source_and_a_spec_that_builds():
    table = rlzoo.large_runs()
    assert {"url", "regime", "model", "method", "spec", "collapsed", "collapse_step", "aime24"} <= set(table)
    assert table.url.str.startswith("https://").all()
    assert all(rlzoo.algorithm(spec).name == spec for spec in table.spec.dropna().unique())
    assert table.collapsed[table.collapse_step.notna()].all()
    (row,) = table.query("setup == 'vespo-30b-8' and method == 'CISPO'").itertuples()
    assert (row.aime24, row.collapse_step, row.regime) == (25.5, 280, "reuse")  # table 3 and section 4.4


@pytest.mark.parametrize(
    ("one", "other", "outlasts"),
    [
        ({"collapsed": False}, {"collapsed": True}, True),
        ({"collapsed": False}, {"collapsed": False}, False),
        ({}, {"collapsed": True}, False),
        ({"collapsed": False, "replay": True}, {"collapsed": True}, False),
        ({"collapsed": True, "collapse_step": 300}, {"collapsed": True, "collapse_step": 200}, True),
        ({"collapsed": True, "collapse_step": 300}, {"collapsed": True, "collapse_step": 201}, False),
        ({"collapsed": True}, {"collapsed": True, "collapse_step": 20}, False),
    ],
)
def test_only_a_plain_difference_is_decisive(one, other, outlasts):
    assert LargeRun(method="a", **one).outlasts(LargeRun(method="b", **other)) == outlasts


def test_a_pair_counts_once_however_many_set_ups_show_it():
    (vespo,) = (each for each in read_sources() if each.title == "VESPO")
    assert vespo.decisive_pairs("reuse") == [("vespo", "cispo"), ("vespo", "gspo"), ("vespo", "sapo")]


def test_advice_is_told_what_large_runs_found_of_its_algorithm():
    assert found_at_scale("minirl", ["routing"]).endswith("collapsed in 2 of 2 runs, where dppo-kl and dppo-tv held.")
    assert found_at_scale("dppo-tv", ["routing"]).endswith("never collapsed, in 1 run.")
    assert found_at_scale("gmpo", ["routing"]).startswith("None")
    assert "pg+tis collapsed in 2 of 3 runs" in found_at_scale("pg+tis:is_high=none", ["routing"])


def test_a_run_counts_for_a_second_algorithm_only_if_that_has_the_same_gradient():
    def gradient_of(spec):
        algorithm = rlzoo.algorithm(spec)
        batch = sample_batch(algorithm, algorithm.advantages(sample_rewards(16, 0)), 0, staleness=0.4, mismatch=0.8)
        batch = replace(batch, logp=batch.logp.requires_grad_())
        return gradient(algorithm.loss(batch).loss, batch.logp)

    twins = rlzoo.large_runs().dropna(subset="same_as")
    assert len(twins) == 2
    for run in twins.itertuples():
        torch.testing.assert_close(gradient_of(run.spec), gradient_of(run.same_as))


def log(name, falls, test="val-core/aime2024/acc/mean@32", gap=0.013):
    lines = (
        f"step:{step} - training/rollout_probs_diff_mean:{gap} - critic/score/mean:{0.01 if step >= falls else 0.7}"
        + f" - {test}:{0.02 if step >= falls else 0.35}" * (step % 10 == 0)
        for step in range(1, 201)
    )
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def test_a_users_runs_join_the_published_ones_and_form_a_pair(cli):
    shipped = len(rlzoo.large_runs())
    for _ in range(2):
        cli("large-runs", log("a.log", 150), "--model", "[bold]Mine", "--spec", "GRPO")
    held, flags = log("b.log", 999, "val-core/aime2025/acc/mean@32"), ("--model", "[bold]Mine", "--spec", "tis")
    assert "[bold]Mine" in cli("large-runs", held, *flags).out
    fell, lasted = rlzoo.large_runs()[shipped:].fillna({"aime24": -1}).to_dict("records")
    assert (fell["spec"], fell["regime"], fell["collapsed"], fell["aime24"]) == ("grpo", "quantized", True, 2)
    assert (abs(fell["collapse_step"] - 150) <= 10, lasted["collapsed"], lasted["aime24"]) == (True, False, -1)
    assert read_sources(Path("leaderboard"))[0].decisive_pairs("quantized") == [("tis", "grpo")]


def test_mistakes_are_named_and_nothing_is_lost(cli):
    good = ("large-runs", log("a.log", 150), "--model", "m", "--spec", "tis")
    assert "--model" in cli.refusal(*good[:2])
    assert "nosuch" in cli.refusal(*good[:4], "--spec", "nosuch")
    assert "https://" in cli.refusal(*good, "--url", "javascript:alert(1)")
    assert "Name its log" in cli.refusal("large-runs", "--model", "m")
    assert "published source" in cli.refusal(*good, "--title", "VESPO")
    assert "--regime" in cli.refusal("large-runs", log("b.log", 150, gap=0), *good[2:])
    assert not Path("leaderboard").exists()
    cli(*good)
    (stored,) = Path("leaderboard/large-runs").iterdir()
    stored.write_text(later := json.dumps(json.loads(stored.read_text()) | {"format": 2}))
    assert "later rlzoo: format: Input should be 1" in cli.refusal(*good)
    assert stored.read_text() == later

"""`rlzoo advise` on users' files, and the other places that give its answer."""

import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch
from support import ROOT

import rlzoo
from rlzoo.board.advice import recommend
from rlzoo.board.setup import Setup
from rlzoo.files.dumps import write_dump
from rlzoo.integrations.recipes import recipes


def verl_log(gap, rise=8):
    """A run that collapses at step 150, after its mismatch has risen by that factor."""
    lines = (
        f"step:{step} - training/rollout_probs_diff_mean:{gap * (rise if step > 120 else 1)}"
        f" - critic/score/mean:{0.7 if step < 150 else 0.01} - response_length/mean:3000\n"
        for step in range(1, 200)
    )
    Path("train.log").write_text("".join(lines))
    return "train.log"


def dump(spread, shift=0):
    generator = torch.Generator().manual_seed(0)
    old = -1 - 3 * torch.rand(32, 200, generator=generator)
    rollout = old + spread * torch.randn(old.shape, generator=generator)
    write_dump("batch.safetensors", old, rollout.roll(shift, 1), torch.ones_like(old))
    return "batch.safetensors"


@pytest.mark.parametrize(("gap", "condition"), [(0.004, "routing"), (0.013, "quantized")])
def test_a_log_shows_its_trainer_its_lengths_and_its_condition_and_diagnose_agrees(cli, gap, condition):
    result = cli.json("advise", verl_log(gap))
    assert (result["trainer"], result["conditions"]) == ("verl", [condition])
    assert f"rollout_probs_diff_mean is {gap}." in result["evidence"][0]
    assert "yours have 3,000" in " ".join(result["outside"])
    assert result["sentence"] in " ".join(cli.json("diagnose", "train.log")["runs"][0]["advice"])


def test_a_flag_overrides_the_log(cli):
    result = cli.json("advise", verl_log(0.004), "--trainer", "slime", "--lag", 2, "--tokens", 100)
    assert (result["trainer"], result["conditions"]) == ("slime", ["async"])
    assert "yours have" not in " ".join(result["outside"])


def test_a_collapse_without_a_rise_in_mismatch_gets_no_promise_of_a_cure(cli):
    assert "did not rise" in cli.json("advise", verl_log(0.004, rise=1))["sentence"]
    assert "advise" not in " ".join(cli.json("diagnose", "train.log")["runs"][0]["advice"])


def test_a_trainer_that_borrows_anothers_keys_is_not_taken_for_it(cli):
    assert cli.json("advise", ROOT / "tests/logs/cases/swift_collapse.jsonl")["trainer"] is None


# k3 is half of the spread's square.
@pytest.mark.parametrize(("spread", "condition"), [(0.06, "routing"), (0.18, "quantized")])
def test_a_dump_shows_its_condition_and_inspect_agrees(cli, spread, condition):
    result = cli.json("advise", dump(spread))
    assert result["conditions"] == [condition]
    assert "yours have 200" in " ".join(result["outside"])
    assert result["sentence"] in cli.json("inspect", "batch.safetensors")["advice"]


def test_bad_input_is_named(cli):
    assert "No algorithm will mend" in cli.refusal("advise", dump(0.01, shift=1))
    assert "--lag" in cli.refusal("advise", "--lag", -1)
    assert "--updates" in cli.refusal("advise", "--updates", 0)
    assert "nowhere.log" in cli.refusal("advise", "nowhere.log")


def test_the_output_ends_in_the_lines_to_paste(cli):
    words = ("advise", "--trainer", "verl")
    assert cli(*words).out.endswith(f"\n\n{cli.json(*words)['paste']}\n")
    assert "add --trainer verl|trl|slime|skyrl" in cli("advise").out


@pytest.mark.parametrize("trainer", ["verl", "trl", "slime", "skyrl"])
def test_the_answer_fits_a_screen(cli, trainer):
    flags = ("--sampler", "fp8", "--lag", 2, "--updates", 8, "--tokens", 8192, "--moe", "--trainer", trainer)
    lines = cli("advise", *flags).out.splitlines()
    assert sum(1 + len(line) // 120 for line in lines) <= 48


def test_it_needs_no_torch():
    code = "import sys; from rlzoo.cli.main import main; main(['advise']); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize("trainer", [None, "verl", "trl", "slime", "skyrl"])
def test_no_choice_of_flags_gives_an_entry_that_fails_a_condition(trainer):
    board = rlzoo.published()
    for sampler, lag, updates, keep_grpo in product(("bf16", "fp8"), (0, 4), (1, 16), (False, True)):
        advice = recommend(Setup(sampler, lag, updates, trainer=trainer, keep_grpo=keep_grpo))
        holds = all(board.overall[advice.algorithm].on(each).runs.holds for each in board.conditions)
        assert holds != ("no entry holds every condition" in advice.sentence)
        assert holds or (trainer, lag) == ("skyrl", 4)


def test_keeping_grpo_gives_the_lines_of_the_change_that_the_usual_answer_names(cli):
    usual, kept = (cli.json("advise", "--trainer", "verl", *more) for more in ((), ("--keep-grpo",)))
    chosen = rlzoo.algorithm(usual["smallest_change"]["algorithm"])
    assert (kept["algorithm"], next(iter(chosen.parts))) == (chosen.name, "grpo")
    assert kept["paste"] == recipes(chosen)["trainers"]["verl"]["paste"]


def test_routing_replay_joins_the_lines_for_a_mixture_of_experts(cli):
    plain, moe = (cli.json("advise", "--trainer", "slime", *more) for more in ((), ("--moe",)))
    assert moe["paste"] == plain["paste"] + " \\\n--use-rollout-routing-replay"
    assert moe["config"] == plain["config"] | {"--use-rollout-routing-replay": True}


def test_score_centering_takes_slimes_own_flags_and_names_verls_main_branch():
    known = recipes(rlzoo.algorithm("score-centering+icepop"))
    assert shlex.split(known["trainers"]["slime"]["paste"].replace("\\\n", "")) == shlex.split(
        "--advantage-estimator grpo --use-score-centering --score-centering-top-k 128 --use-tis --tis-clip-low 0.5 "
        "--tis-clip 5.0 --custom-tis-function-path slime.backends.megatron_utils.loss.icepop_function "
        "--n-samples-per-prompt 8 --disable-grpo-std-normalization --calculate-per-token-loss"
    )
    assert "main branch" in known["refused"]["verl"]
    assert {"slime", "verl"} <= recipes(rlzoo.algorithm("sc-kl-mask"))["refused"].keys()


def test_a_trainer_that_cannot_lag_with_our_losses_is_said_to(cli):
    found = cli.json("advise", "--trainer", "trl", "--lag", 4)
    assert ("makes your job synchronous" in found["sentence"], found["conditions"]) == (True, ["routing"])

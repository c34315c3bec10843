"""The commands, as a user types them."""

import json
import subprocess
import sys

import pytest
from support import ON_SMALL

from experiments.start_models import remake

TINY = ("--steps", 3, *ON_SMALL)
BENCH = ("bench", "grpo", "gspo+tis:is_high=3", "--seeds", 0, 1, "--out", "out", *TINY)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from rlzoo.cli.main import main; main(['--help']); print(set(sys.modules) & {'torch', 'numpy'})"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "reproduce" in printed
    assert printed.endswith("set()\n")


def test_list(cli):
    listed = cli.json("list")
    assert next(each for each in listed["algorithms"] if each["name"] == "tis")["settings"]["is_high"] == 2
    assert [each["name"] for each in listed["suites"]] == [
        "countdown",
        "paper",
        "pretrained",
        "quick",
        "standard",
        "standard-gpu",
    ]
    assert "arXiv 2507.18071" in cli("list").out


def test_bench_ranks_resumes_and_equals_single_runs(cli, tmp_path):
    board = cli.json(*BENCH)
    assert [path.name for path in tmp_path.glob("out/[!.]*.*")] == ["curves.png"]
    assert board == cli.json("leaderboard", "out", "--out", "site")
    rows = {row["algorithm"]: row for row in board["tracks"]["quantized"]}
    assert {name: row["seeds"] for name, row in rows.items()} == {"grpo": 2, "gspo+tis:is_high=3": 2}
    assert rows["gspo+tis:is_high=3"]["settings"]["eps_high"] == pytest.approx(4e-4 * (8192 / 40) ** 0.5, rel=1e-5)
    assert rows["grpo"]["accuracy"]["low"] <= rows["grpo"]["accuracy"]["value"] <= rows["grpo"]["accuracy"]["high"]

    run = tmp_path / "out/quantized/grpo/seed-1"
    written = (run / "metrics.jsonl").stat().st_mtime_ns
    printed = cli(*BENCH).out
    assert (run / "metrics.jsonl").stat().st_mtime_ns == written
    assert "wordy sums" in printed
    assert "AIME" not in printed
    cli("train", "grpo", "--seed", 1, "--out", "alone", *TINY)
    assert metrics(tmp_path / "alone") == metrics(run)
    assert "learning_rate" in cli.refusal(*BENCH, "optimiser.learning_rate=0.1")
    assert len(cli.json("diagnose", "out")["runs"]) == 4


def test_a_run_that_goes_non_finite_collapses_and_one_that_dies_does_not(cli, tmp_path):
    body = "import os, rlzoo\nclass A(rlzoo.Objective):\n    def surrogate(self, b): return {}\n"
    (tmp_path / "nan.py").write_text(body.format("b.logp * float('nan')"))
    (tmp_path / "dies.py").write_text(body.format("os._exit(9)"))
    done = cli("bench", "nan.py", "dies.py", "grpo", "--seeds", 0, "--out", "out", "--json", *TINY, status=1)
    rows = {row["algorithm"]: (row["seeds"], row["collapsed"]) for row in json.loads(done.out)["tracks"]["quantized"]}
    assert rows == {"nan.py": (1, 1), "grpo": (1, 0)}
    assert "status 9" in done.err


def test_eval_resumes_to_the_same_result(cli, tmp_path):
    command = ("eval", "--limit", 40, "--max-tokens", 40, "--k", 4, "--out", "scored")
    whole = cli.json(*command)
    lines = [json.loads(line) for line in (tmp_path / "scored/responses.jsonl").read_text().splitlines()]
    right = [[text.endswith(f"= s{line['answer']} </s>") for text in line["responses"]] for line in lines]
    assert whole["avg_at_k"]["value"] == pytest.approx(sum(map(sum, right)) / 160)
    assert whole["pass_at_k"]["value"] == pytest.approx(sum(map(any, right)) / 40)
    stored = (tmp_path / "scored/responses.jsonl").read_bytes()
    (tmp_path / "scored/responses.jsonl").write_bytes(stored[: len(stored) // 2])
    assert cli.json(*command, "--batch", 4) | {"seconds": 0} == whole | {"seconds": 0}
    assert "different evaluation" in cli.refusal(*command, "--seed", 1)


def test_eval_tests_a_model_on_the_task_that_it_learnt_and_never_guesses(cli):
    brief, tiny = (
        ("--limit", 2, "--max-tokens", 4),
        ("rollout.prompts=2", "evaluation.every=0", "engine.portable=false"),
    )
    cli("train", "--steps", 1, "--out", "run", "--set", *tiny)
    tested = [cli.json("eval", "--model", model, *brief)["test_set"] for model in ("start", "start-long", "run/model")]
    assert tested == ["held-out wordy sums", *["held-out long wordy sums"] * 2]
    cli("export", "run", "--out", "elsewhere")
    assert "with --data" in cli.refusal("eval", "--model", "elsewhere", *brief)


def test_a_start_model_that_is_made_again_is_one_that_eval_reads(cli, tmp_path, capsys):
    remake(out=tmp_path / "mine", steps=3)
    capsys.readouterr()
    assert cli.json("eval", "--model", "mine", "--data", "wordy", "--limit", 4, "--max-tokens", 8)["problems"] == 4
    with pytest.raises(SystemExit, match="already holds"):
        remake(out=tmp_path / "mine")


def test_reproduce_trains_what_a_claim_needs_and_draws_its_figures(cli, tmp_path):
    result = cli.json("reproduce", "tis", "--seeds", 0, 1, "--out", "claims", "--workers", 1, "--steps", 12, *ON_SMALL)
    assert [(each["claim"], each["seeds"]) for each in result["claims"]] == [("tis", 2)]
    assert sorted(path.stem for path in tmp_path.glob("claims/*.png")) == [f"figure-{n}" for n in (2, 3, 7, 9)]
    assert "no runs of gspo" in cli.refusal("reproduce", "gspo", "--stored", "claims")


@pytest.mark.parametrize("tracker", ["tensorboard", "wandb"])
def test_trackers_mirror_the_metrics(tracker, cli, tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    cli("train", "--out", "run", "--track-with", tracker, *TINY)
    entropies = [line["entropy"] for line in metrics(tmp_path / "run")]
    if tracker == "tensorboard":
        from rlzoo.diagnosis.logs.reader import read_logs

        assert read_logs([tmp_path / "run/tensorboard"])[0]["entropy"].values.tolist() == pytest.approx(entropies)
    else:
        import wandb

        wandb.teardown()
        stored = next(tmp_path.glob("run/wandb/offline-run-*/*.wandb")).read_bytes()
        assert all(repr(value).encode() in stored for value in entropies)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bnech", "Did you mean 'bench'"),
        ("train grpo --suite standrad", "Did you mean 'standard'"),
        ("train grpo --track quantised", "Did you mean 'quantized'"),
        ("train grpo --set optimiser.learning_rat=1 --model nobody/nothing", "Did you mean 'learning_rate'"),
        ("train grpo --set rollout.min_p=0.9", "Unknown setting 'min_p'"),
        ("train grpo --steps 0", "steps"),
        ("train grpo --data missing.jsonl", "no file missing.jsonl"),
        ("bench grpo --seeds 1 1", "listed twice"),
        ("leaderboard nowhere", "no folder nowhere"),
        ("reproduce tiss", "Did you mean 'tis'"),
        ("diagnose", "Name a log"),
        ("new 1st", "cannot name"),
    ],
)
def test_a_mistake_exits_with_2_and_says_why(words, message, cli):
    assert message in cli.refusal(*words.split())


def test_suite_files_as_people_save_them(tmp_path):
    from rlzoo import UserError
    from rlzoo.runs.suite import load_suite

    path = tmp_path / "mine.toml"
    path.write_bytes('Extends = "quick"\r\n\r\n[Rollout]\r\nPROMPTS = 5\r\n'.encode("utf-8-sig"))
    assert load_suite(str(path)).rollout == load_suite("quick", ["rollout.prompts=5"]).rollout
    path.write_text('[engine]\ndevice = "CPU"\nreplay = "R3"\n[tracks.a]\nweights = "BF16"\n')
    shouted = load_suite(str(path))
    assert (shouted.engine.device, shouted.engine.replay, shouted.tracks["a"].weights) == ("cpu", "r3", "bf16")
    path.write_text("")
    with pytest.raises(UserError, match="holds no settings"):
        load_suite(str(path))
    path.write_text("[optimiser]\nlearning_rate = 0,5\n")
    with pytest.raises(UserError, match=r"mine.toml.*line 2"):
        load_suite(str(path))

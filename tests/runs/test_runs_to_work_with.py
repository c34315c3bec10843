"""Extending, forking and exporting. An unbroken run of the same settings is the reference."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from support import ON_SMALL, ROOT

from rlzoo.runs.stored import read_metrics, read_record

CAUTIOUS = """
import rlzoo

class Cautious(rlzoo.RatioObjective):
    needs_entropy = True

    def initial_state(self):
        return {"scale": 1.0, "seen": []}

    def next_state(self, state, metrics):
        seen = (*state["seen"], metrics["reward"] if metrics["step"] % 3 == 0 else None)
        return {"scale": state["scale"] * (0.5 if metrics["mismatch"] > 0.1 else 1), "seen": seen}

    def rate_scale(self, batch):
        return batch.state["scale"] / (1 + sum(each is not None for each in batch.state["seen"]))

    def surrogate(self, batch):
        return self.ratio(batch) * batch.advantage + 0.01 * batch.step * batch.entropy
"""
SETTINGS = (*ON_SMALL, "evaluation.every=3", "tracks.quantized.lag=1", "tracks.quantized.sync_every=2")
FILES = ("metrics.jsonl", "samples.jsonl", "model/model.safetensors")


@pytest.fixture
def train(cli, tmp_path):
    (tmp_path / "cautious.py").write_text(CAUTIOUS)
    return lambda spec, out, steps, *more: cli.json("train", spec, "--out", out, "--steps", steps, *more, *SETTINGS)


def stored(folder):
    return [(folder / name).read_bytes() for name in FILES], sorted(path.name for path in folder.glob("tokens*"))


def test_a_stateful_run_extends_and_forks_to_the_figures_of_an_unbroken_one(train, cli, tmp_path):
    train("cautious.py", "whole", 7, "--keep-every", 2)
    lines = read_metrics(tmp_path / "whole")
    assert [line["state/scale"] for line in lines] == [0.5**step for step in range(7)]
    assert [line["rate_scale"] for line in lines] == [1, 1 / 2, 1 / 4, 1 / 16, 1 / 32, 1 / 64, 1 / 192]
    assert read_record(tmp_path / "whole").algorithm.failed_rules == ()

    for steps in (1, 3, 4, 7):
        assert train("cautious.py", "extended", steps)["status"] == "finished"
    assert stored(tmp_path / "extended") == stored(tmp_path / "whole")
    assert "steps: 7 -> 5" in cli.refusal("train", "cautious.py", "--out", "extended", "--steps", 5, *SETTINGS)

    cli("train", "cautious.py", "--from", "whole@4", "--out", "fork")
    assert stored(tmp_path / "fork") == stored(tmp_path / "whole")


def test_a_fork_changes_algorithm_and_sampler_and_keeps_weights_optimiser_and_step(train, cli, tmp_path):
    train("cautious.py", "parent", 6, "--keep-every", 2)
    before = stored(tmp_path / "parent")
    exact = [f"tracks.quantized.{change}" for change in ("weights=exact", "activations=exact", "lag=0", "sync_every=1")]
    command = ("train", "frozen", "--from", "parent@4", "--out", "fork", "--set", *exact)
    cli(*command)
    lines = read_metrics(tmp_path / "fork")
    assert lines[:4] == read_metrics(tmp_path / "parent")[:4]
    assert [(line["mismatch"] < 1e-3, "state/scale" in line) for line in lines[4:]] == [(True, False)] * 2
    kept, last = (load_file(tmp_path / at / "checkpoint.safetensors") for at in ("parent/checkpoints/step-4", "fork"))
    assert torch.equal(kept["learner/weights"], last["learner/weights"])
    assert (int(kept["learner/step"]), int(last["learner/step"])) == (16, 24)
    assert stored(tmp_path / "parent") == before
    assert "--from parent@4" in read_record(tmp_path / "fork").command([])
    assert "forked from.step" in cli.refusal(*command[:3], "parent@2", *command[4:])
    assert len(cli.json("leaderboard", ".", "--out", "board")["tracks"]) == 2
    assert cli.json("train", "gspo", "--from", "parent", "--out", "onward")["steps"] == 12


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--from", "parent@3"), "steps 2, 4"),
        (("--from", "parent@last"), "steps 2, 4"),
        (("--from", "nowhere"), "no run.json"),
        (("--from", "parent@4", "--steps", 3), "--steps must be larger"),
        (("--from", "parent@2", "--set", "model.trainable=*norm*"), "model.trainable"),
    ],
)
def test_a_fork_that_cannot_be_made(train, cli, tmp_path, words, message):
    train("grpo", "parent", 4, "--keep-every", 2)
    assert message in cli.refusal("train", "tis", "--out", "fork", *words)
    assert not (tmp_path / "fork/run.json").exists()


def test_any_kept_checkpoint_exports_the_model_of_a_run_that_ended_there(train, cli, tmp_path):
    train("grpo", "short", 2)
    train("grpo", "long", 4, "--keep-every", 2)
    cli("export", "long@2", "--out", "model")
    assert (tmp_path / "model/model.safetensors").read_bytes() == stored(tmp_path / "short")[0][2]
    assert "exists already" in cli.refusal("export", "long", "--out", "model")


def test_bench_extends_and_saves_the_models_of_finished_runs(train, cli, tmp_path):
    train("grpo", "whole", 4)
    bench = ("bench", "grpo", "--seeds", 0, "--out", "out", *SETTINGS)
    cli(*bench, "--steps", 2)
    cli(*bench, "--steps", 4)
    assert not (tmp_path / "out/quantized/grpo/seed-0/model").exists()
    cli(*bench, "--steps", 4, "--keep-models")
    assert stored(tmp_path / "out/quantized/grpo/seed-0") == stored(tmp_path / "whole")


def test_a_run_without_a_checkpoint_says_why_it_cannot_go_on(train, cli, tmp_path):
    train("grpo", "run", 2)
    (tmp_path / "run/checkpoint.safetensors").unlink()
    assert "cannot be extended" in cli.refusal("train", "grpo", "--out", "run", "--steps", 3, *SETTINGS)
    assert "kept no checkpoint" in cli.refusal("train", "grpo", "--from", "run", "--out", "fork")
    assert read_record(tmp_path / "run").status == "finished"


def test_samples_show_responses_with_the_rewards_that_their_text_earns(train, tmp_path):
    train("grpo", "run", 4)
    samples = [json.loads(line) for line in (tmp_path / "run/samples.jsonl").read_text().splitlines()]
    assert sorted({(each["step"], each["split"]) for each in samples}) == [
        *((0, "test"), (3, "test"), (3, "train"), (4, "test"), (4, "train"))
    ]
    for each in samples:
        total = sum(map(int, each["prompt"].split()[1:-1])) % 23
        assert each["reward"] == each["response"].endswith(f"= s{total} </s>")
    assert {each["reward"] for each in samples} == {0, 1}


def test_equal_rewards_are_pointed_out_while_the_run_goes(cli, tmp_path):
    told = cli("train", "--out", "flat", "--steps", 2, *ON_SMALL, "rollout.max_tokens=2").err
    assert told.count("Every group's rewards are equal") == 1
    assert "rewards are equal" not in cli("train", "--out", "sound", "--steps", 2, *ON_SMALL).err


def test_a_run_stops_once_it_is_past_saving(cli, tmp_path):
    harsh = ("optimiser.learning_rate=0.05", "evaluation.every=2", "evaluation.stop_on_collapse=true")
    result = cli.json("train", "--out", "run", "--steps", 60, *ON_SMALL, "evaluation.problems=64", *harsh)
    assert (result["status"], result["last"]["stopped"], result["steps"] < 30) == ("collapsed", 1, True)
    assert cli.json("leaderboard", "run")["tracks"]["quantized"][0]["collapsed"] == 1


def test_identity_covers_the_modules_that_a_file_imports(cli, tmp_path):
    (tmp_path / "my_base.py").write_text("from my_numbers import WIDTH\n" + CAUTIOUS)
    (tmp_path / "my_numbers.py").write_text("WIDTH = 1\n")
    (tmp_path / "mine.py").write_text("import my_base\n\nclass Mine(my_base.Cautious):\n    pass\n")
    command = ("train", "mine.py", "--out", "run", "--steps", 1, *ON_SMALL)
    cli(*command)
    assert sorted(read_record(tmp_path / "run").algorithm.helpers) == ["my_base.py", "my_numbers.py"]
    (tmp_path / "my_numbers.py").write_text("WIDTH = 22\n")
    assert "algorithm source" in cli.refusal(*command)


def test_an_entry_that_keeps_state_on_itself_is_never_ranked(cli, tmp_path):
    (tmp_path / "leaky.py").write_text(
        "import rlzoo\n\nCALLS = []\n\nclass Leaky(rlzoo.RatioObjective):\n    def surrogate(self, batch):\n"
        "        CALLS.append(1)\n        return self.ratio(batch) * batch.advantage * (1 + len(CALLS) % 2)\n"
    )
    assert "fails `rlzoo check`" in cli("train", "leaky.py", "--out", "run", "--steps", 2, *ON_SMALL).err
    (row,) = cli.json("leaderboard", "run")["tracks"]["quantized"]
    assert (row["rank"], row["unranked_because"][:11]) == (None, "fails check")


BROKEN = {
    "exits": ("", "sys.exit(0)", "called exit"),
    "exits_on_import": ("sys.exit(0)", "pass", "called exit"),
    "returns_nothing": ("", "return None", "not NoneType"),
    "hangs": ("", "time.sleep(1e6)", "did not return within"),
    "eats_memory": ("", "bytearray(10**15)", "more memory"),
}


def test_a_broken_file_is_named_and_the_other_runs_finish(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("RLZOO_CALL_SECONDS", "3")
    for name, (top, body, _) in BROKEN.items():
        code = f"import sys, time, rlzoo\n{top}\nclass A(rlzoo.Objective):\n    def surrogate(self, batch):\n"
        (tmp_path / f"{name}.py").write_text(f"{code}        {body}\n")
    small = ("--steps", 2, *ON_SMALL)
    told = cli.refusal("bench", *(f"{name}.py" for name in BROKEN), "grpo", "--seeds", 1, 2, "--out", "out", *small)
    for name, (_, _, cause) in BROKEN.items():
        assert any(f"{name}.py:" in line and cause in line for line in told.splitlines())
        assert name == "hangs" or cause in cli.refusal("train", f"{name}.py", *small)
    assert [read_record(tmp_path / f"out/quantized/grpo/seed-{seed}").status for seed in (1, 2)] == ["finished"] * 2


def test_a_format_1_run_of_dppo_keeps_its_cap_of_20(cli, tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path, dirs_exist_ok=True)
    assert cli.json("train", "dppo-tv", "--suite", "suite.toml", "--out", "interrupted-dppo")["steps"] == 4
    record = read_record(tmp_path / "interrupted-dppo")
    assert (record.algorithm.settings["cap"], record.format) == (20, 3)
    assert "dppo-tv:cap=20" in record.command([0])

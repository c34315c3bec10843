import json
from dataclasses import replace

import pytest
from runs_by_hand import made_up, steady
from support import SMALL, SUITE, trainer
from tiny_models import tiny_model

from rlzoo.board.table import tabulate
from rlzoo.engine.loop import Trainer
from rlzoo.runs.suite import load_suite


def write_problems(path, numbers):
    path.write_text("".join(json.dumps({"question": f"What is {n} + 0?", "answer": n}) + "\n" for n in numbers))


def test_it_gets_a_column_and_is_kept_out_of_training(cli, tmp_path):
    tiny_model("llama", tmp_path / "model")
    for name, numbers in (("train", range(8)), ("hard", range(20, 23)), ("easy", range(6, 10))):
        write_problems(tmp_path / f"{name}.jsonl", numbers)
    files = ("--model", "model", "--data", "train.jsonl", "--test", "hard.jsonl")
    changes = ("task.second_test=easy.jsonl", "rollout.max_tokens=4", "engine.threads=1", *SMALL)
    assert (
        "2 training problems overlap"
        in cli("train", *files, "--steps", 1, "--out", "run", "--suite", SUITE, "--set", *changes).err
    )
    # A random model answers nothing, so figures that differ are put in, to see that each reaches its own column.
    line = json.loads((tmp_path / "run/metrics.jsonl").read_text())
    assert {"accuracy", "second_accuracy", "start_second_accuracy"} <= line.keys()
    (tmp_path / "run/metrics.jsonl").write_text(json.dumps(line | {"accuracy": 0.25, "second_accuracy": 0.75}) + "\n")
    (row,) = cli.json("leaderboard", "run")["tracks"]["quantized"]
    assert [row[name]["value"] for name in ("accuracy", "second_accuracy")] == [0.25, 0.75]
    assert "| 0.25 | 0.75 |" in (tmp_path / "run/README.md").read_text()
    assert "Accuracy is on hard.jsonl and easy.jsonl" in (tmp_path / "run/pages/track-quantized.html").read_text()


def test_each_set_is_measured_on_its_own_problems():
    plain = trainer("grpo", "exact", "steps=1", "evaluation.problems=32")
    plain.task.second_test = [
        replace(prompt, answer="22" if prompt.answer != "22" else "0") for prompt in plain.task.test_prompts(32)
    ]
    metrics = Trainer(plain.algorithm, plain.task, plain.backend, plain.settings).step()
    assert metrics["start_second_accuracy"] < 0.15 < 0.25 < metrics["start_accuracy"]


def test_only_the_first_set_is_scored():
    low, high = (tabulate([made_up("a", second_accuracy=steady(level))])[0].scores for level in (0.1, 0.9))
    assert (low.score, low.second_accuracy, high.second_accuracy) == (
        high.score,
        pytest.approx(0.1),
        pytest.approx(0.9),
    )


def test_a_stand_in_never_passes_for_aime24():
    assert load_suite("gpu").test_label("AIME24") == "AIME24"
    assert load_suite("gpu", ["task.test=gsm8k"]).test_label("GSM8K") == "GSM8K in place of AIME24"
    assert load_suite(SUITE).test_label("held-out wordy sums") == "held-out wordy sums"

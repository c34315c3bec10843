import json
from dataclasses import replace

from support import SMALL, trainer
from tiny_models import tiny_model

from rlzoo.board.scores import score_run
from rlzoo.engine.loop import Trainer
from rlzoo.runs.history import History
from rlzoo.runs.references import References
from rlzoo.runs.suite import load_suite


def write_problems(path, numbers):
    path.write_text("".join(json.dumps({"question": f"What is {n} + 0?", "answer": n}) + "\n" for n in numbers))


def test_it_gets_a_column_and_is_kept_out_of_training(cli, tmp_path):
    tiny_model("llama", tmp_path / "model")
    for name, numbers in (("train", range(8)), ("hard", range(20, 23)), ("easy", range(6, 10))):
        write_problems(tmp_path / f"{name}.jsonl", numbers)
    files = ("--model", "model", "--data", "train.jsonl", "--test", "hard.jsonl")
    changes = ("task.second_test=easy.jsonl", "rollout.max_tokens=4", "engine.threads=1", *SMALL)
    assert "2 training problems overlap" in cli("train", *files, "--steps", 1, "--out", "run", "--set", *changes).err
    # A random model answers nothing, so figures that differ are put in, to see that each reaches its own column.
    line = json.loads((tmp_path / "run/metrics.jsonl").read_text())
    assert {"accuracy", "second_accuracy", "start_second_accuracy"} <= line.keys()
    (tmp_path / "run/metrics.jsonl").write_text(json.dumps(line | {"accuracy": 0.25, "second_accuracy": 0.75}) + "\n")
    (row,) = cli.json("leaderboard", "run")["tracks"]["quantized"]
    assert [row[name]["value"] for name in ("accuracy", "second_accuracy")] == [0.25, 0.75]
    assert "| Accuracy (hard.jsonl) | Accuracy (easy.jsonl) |" in (tmp_path / "run/README.md").read_text()


def test_each_set_is_measured_on_its_own_problems():
    plain = trainer("grpo", "exact", "steps=1", "evaluation.problems=32")
    plain.task.second_test = [
        replace(prompt, answer="22" if prompt.answer != "22" else "0") for prompt in plain.task.test_prompts(32)
    ]
    metrics = Trainer(plain.algorithm, plain.task, plain.backend, plain.settings).step()
    assert metrics["start_second_accuracy"] < 0.15 < 0.25 < metrics["start_accuracy"]


def test_a_rise_on_either_set_is_learning_but_only_the_first_is_scored():
    def scores(second):
        starts = {"start_accuracy": 0.0, "start_second_accuracy": 0.3}
        lines = [{"step": step, "accuracy": 0.0, "second_accuracy": second, **starts} for step in range(1, 11)]
        return score_run(History.from_metrics("", lines, 4, 0, 0.05))

    assert [scores(level).learnt(References()) for level in (0.32, 0.4)] == [False, True]
    assert scores(0.32).combined(References()) == scores(0.4).combined(References())


def test_a_stand_in_never_passes_for_aime24():
    assert load_suite("gpu").test_label("AIME24") == "AIME24"
    assert load_suite("gpu", ["task.test=gsm8k"]).test_label("GSM8K") == "GSM8K in place of AIME24"
    assert load_suite("laptop").test_label("held-out wordy sums") == "held-out wordy sums"

"""Which grader a task has, and what a run or an evaluation says of it."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch
from support import SUITE
from tiny_models import tiny_model

from rlzoo.engine.groups import sample_groups
from rlzoo.engine.settings import RolloutSettings
from rlzoo.tasks.grading import grader
from rlzoo.tasks.load_task import load_task
from rlzoo.tasks.settings import TaskSettings
from rlzoo.tasks.wordy import WordyTask

RESPONSES = [r"\boxed{5}", r"\boxed{6}", "I make it 5", "No idea"]
FLAGS = ("--model", "model", "--data", "a.jsonl")
SMALL = (
    "--suite",
    SUITE,
    "--set",
    "rollout.max_tokens=2",
    "rollout.prompts=2",
    "evaluation.every=0",
    "engine.threads=1",
)


@pytest.fixture
def files(cli, tmp_path):
    tiny_model("llama", tmp_path / "model")
    rows = [{"question": f"Number {n}?", "options": ["5", "6"], "answer": "5"} for n in range(4)]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path


def groups_of(task, responses):
    rows = [torch.tensor([*ids, task.stop_ids[0]]) for ids in responses]
    tokens, lengths = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor(list(map(len, rows)))
    sampler = SimpleNamespace(generate=lambda request: SimpleNamespace(tokens=tokens, lengths=lengths))
    return sample_groups(sampler, task, task.test_prompts(1), RolloutSettings(group_size=len(rows)), (0,))


@pytest.mark.parametrize(
    ("name", "rewards", "no_answer"), [("rlzoo", [1, 0, 0, 0], 0.5), ("math-verify", [1, 0, 1, 0], 0.25)]
)
def test_groups_carry_the_graders_verdicts_and_the_share_without_an_answer(name, rewards, no_answer, files):
    task = load_task(TaskSettings(data="a.jsonl", grader=name, choices_column=None), lambda: files / "model")
    groups = groups_of(task, [task.chat.tokenizer.encode(each, add_special_tokens=False) for each in RESPONSES])
    assert (groups.rewards.tolist(), groups.no_answer) == ([rewards], no_answer)


def test_a_task_that_looks_for_no_answer_has_no_such_share():
    assert groups_of(WordyTask(), [[5, 6], [7, 8]]).no_answer is None


def test_eval_says_when_it_finds_no_answers_and_never_mixes_two_graders(files, cli):
    command = ("eval", *FLAGS, "--max-tokens", 2, "--out", "eval")
    printed = cli(*command)
    assert "no answer found: 100.0%" in printed.out
    assert "no answer in most responses" in printed.err
    assert "different evaluation" in cli.refusal(*command, "--grader", "math-verify")
    summary, responses = files / "eval/eval.json", files / "eval/responses.jsonl"
    summary.write_text(summary.read_text().replace('"grader"', '"absent"'))
    assert "graded by other rules" in cli(*command).err
    responses.write_text(responses.read_text().splitlines(keepends=True)[0])
    assert "does not mix the two" in cli.refusal(*command)


def test_a_resumed_run_never_changes_its_task_in_silence(files, cli):
    command, as_before = ("train", *FLAGS, "--out", "run", *SMALL), ("--choices-column", "none")
    cli(*command, *as_before, "--steps", 1)
    changed = cli.refusal(*command, *as_before, "--steps", 2, "--grader", "math-verify")
    assert "task.grader: 'rlzoo' -> 'math-verify'" in changed
    # The record as it was before the grader and the choices had settings.
    record = json.loads((files / "run/run.json").read_text())
    del record["versions"]["grader"], record["settings"]["task"]["grader"], record["settings"]["task"]["choices_column"]
    (files / "run/run.json").write_text(json.dumps(record))
    assert "--choices-column none" in cli.refusal(*command, "--steps", 2)
    assert "grader's rules have changed" in cli(*command, *as_before, "--steps", 2).err


def test_math_verify_is_refused_where_it_is_absent_or_has_no_job(files, cli, monkeypatch):
    assert "no effect on the wordy task" in cli.refusal("train", "--set", "task.grader=math-verify")
    monkeypatch.setitem(sys.modules, "math_verify", None)
    monkeypatch.setattr(grader, "_grader_of", grader._grader_of.__wrapped__)
    (files / "b.jsonl").write_text('{"response": "5", "answer": "5"}\n')
    for command in (("grade", "b.jsonl"), ("eval", "--model", "nowhere/model", "--data", "a.jsonl")):
        assert "`math-verify` extra" in cli.refusal(*command, "--grader", "math-verify")


def test_a_run_logs_the_share_without_an_answer_and_warns_once(files, cli):
    printed = cli("train", *FLAGS, "--out", "run", "--steps", 2, *SMALL, "--json")
    assert json.loads(printed.out)["last"]["no_answer"] == 1
    assert printed.err.count("finds no answer in most responses") == 1
    assert "no_answer" not in cli.json("train", "--out", "wordy", "--steps", 1, *SMALL)["last"]


def test_a_models_config_chooses_no_code(files, cli):
    config = files / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": "some/kernel"}))
    assert "names code to download" in cli.refusal("eval", *FLAGS)

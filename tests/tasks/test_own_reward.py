import json

import numpy as np
import pytest
from support import ON_SMALL, START
from tiny_models import save_tokenizer, tiny_model

from rlzoo import UserError
from rlzoo.tasks.load_task import load_task
from rlzoo.tasks.settings import TaskSettings
from rlzoo.tasks.wordy import WORDS

WORD_COUNT = "def reward(response, problem):\n    return len(response.split()) / 4\n"


def rewarded(folder, code, model=START, **settings):
    (folder / "reward.py").write_text(code)
    return load_task(TaskSettings(reward=str(folder / "reward.py"), **settings), lambda: model)


def rewards(task, prompt, ids, testing=False):
    return task.reward([prompt], np.array([[*ids, 0, 0]]), np.array([len(ids)]), testing).values.tolist()


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def save_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def test_the_file_rewards_training_and_the_grader_tests(tmp_path):
    task = rewarded(tmp_path, "def reward(response, problem):\n    return len(response) + int(problem['answer']) / 32")
    prompt = task.test_prompts(1)[0]
    total = sum(int(word) for word in task.describe(prompt).split()[1:-1]) % 23
    response = [WORDS.index(word) for word in ("=", f"s{total}", "</s>")]
    assert rewards(task, prompt, response) == [len(f"= s{total}") + total / 32]
    assert rewards(task, prompt, response, testing=True) == [1]
    assert task.test_name == "held-out wordy sums"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return problem['level']", r"reward.py:3: KeyError: 'level'"),
        ("sys.exit(0)", r"reward.py:3: it called exit"),
        ("time.sleep(600)", r"reward.py:3: it did not return within 1 s"),
        ("return float('nan')", r"reward.py: .* not nan"),
        ("return 1e39", r"reward.py: .* not 1e\+39"),
        ("pass", r"reward.py: .* not None"),
        ("return '1'", r"reward.py: .* not '1'"),
        ("return {'score': 1}", r"reward.py: .* not {'score': 1}"),
    ],
)
def test_a_faulty_reward_names_the_file_and_the_problem(body, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("RLZOO_CALL_SECONDS", "1")
    task = rewarded(tmp_path, f"import sys, time\ndef reward(response, problem):\n    {body}\n")
    prompt = task.test_prompts(1)[0]
    with pytest.raises(UserError, match=cause) as raised:
        rewards(task, prompt, [4])
    assert task.describe(prompt) in str(raised.value)


def test_a_file_without_the_function_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"reward.py must define .* reward\(response, problem\)"):
        rewarded(tmp_path, "def compute_score(a, b): return 1")
    task = rewarded(tmp_path, "def reward(response): return 1")
    with pytest.raises(UserError, match=r"reward.py: TypeError: .* 1 positional argument"):
        rewards(task, task.test_prompts(1)[0], [4])


def test_the_fingerprint_covers_helpers_and_columns_but_not_paths(tmp_path):
    save_tokenizer(tmp_path)

    def fingerprint(name, weight=1, level=1, comment=""):
        (folder := tmp_path / name).mkdir()
        (folder / f"weights_of_{tmp_path.name}.py").write_text(f"WEIGHT = {weight}")
        data = save_rows(folder / "a.jsonl", [{"question": q, "answer": 1, "level": level} for q in "abc"])
        code = f"import weights_of_{tmp_path.name}\n{WORD_COUNT}{comment}"
        return rewarded(folder, code, tmp_path, data=data).fingerprint

    assert fingerprint("here") == fingerprint("there")
    changed = [fingerprint("a"), fingerprint("b", weight=2), fingerprint("c", level=2), fingerprint("d", comment="#")]
    assert len(set(changed)) == 4


def test_training_and_eval_use_the_reward(cli, tmp_path):
    (tmp_path / "reward.py").write_text("def reward(response, problem):\n    return -2.5\n")
    command = ("train", "--reward", "reward.py", "--steps", 1, "--out", "run", *ON_SMALL)
    last = cli.json(*command)["last"]
    assert last["reward"] == -2.5
    assert 0 < last["start_accuracy"] <= 1
    (tmp_path / "reward.py").write_text(WORD_COUNT)
    assert "holds a different run" in cli.refusal(*command)

    result = cli.json("eval", "--reward", "reward.py", "--limit", 6, "--out", "eval")
    responses = [each for line in lines(tmp_path / "eval/responses.jsonl") for each in line["responses"]]
    words = np.mean([len(each.replace("</s>", "").split()) for each in responses])
    assert result["mean_reward"]["value"] == pytest.approx(words / 4)
    assert result["avg_at_k"] == cli.json("eval", "--limit", 6)["avg_at_k"]


def test_rows_need_no_answer(cli, tmp_path):
    tiny_model("llama", tmp_path / "model")
    save_rows(tmp_path / "poems.jsonl", [{"prompt": f"Poem {n}", "Worth": {"points": n}} for n in (1, 2, 6)])
    (tmp_path / "reward.py").write_text("def reward(response, problem):\n    return problem['Worth']['points']\n")
    given = ("--model", "model", "--data", "poems.jsonl", "--reward", "reward.py")
    result = cli.json("eval", *given, "--max-tokens", 2)
    assert (result["mean_reward"]["value"], result["test_set"]) == (3, "mean reward on poems.jsonl")
    assert "avg_at_k" not in result
    assert result["notes"][-2].endswith("<s>Poem 1>")


@pytest.mark.parametrize(
    ("answers", "settings", "label"),
    [
        (["1", "2"], {}, "b.jsonl"),
        (["1", ""], {}, "mean reward on b.jsonl"),
        (["1", ""], {"skip_bad_rows": True}, "b.jsonl"),
        (["1", "2"], {"answer_column": None}, "mean reward on b.jsonl"),
    ],
)
def test_a_test_figure_is_accuracy_only_if_every_problem_has_an_answer(answers, settings, label, tmp_path):
    save_tokenizer(tmp_path)
    data = save_rows(tmp_path / "a.jsonl", [{"question": "q", "answer": 1, "weights": [2, 0.5]}])
    rows = [{"question": f"t{n}", "answer": answer, "weights": [2, 0.5]} for n, answer in enumerate(answers)]
    code = "def reward(response, problem):\n    return problem['weights'].pop() + problem['weights'].pop()"
    task = rewarded(tmp_path, code, tmp_path, data=data, test=save_rows(tmp_path / "b.jsonl", rows), **settings)
    assert task.test_name == label
    for _ in range(2):
        assert rewards(task, task.test_prompts(1)[0], [9, 1], testing=True) == [2.5 if "reward" in label else 0]

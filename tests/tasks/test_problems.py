import json
import random

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from gymnasium.utils.env_checker import check_env
from support import shared_file
from tiny_models import save_tokenizer

from rlzoo import UserError
from rlzoo.tasks import wordy
from rlzoo.tasks.math_task import Chat, MathTask
from rlzoo.tasks.problems import load_problems

ROWS = [("Agent?", "073"), ("Large, very?", "18446744073709551617"), ("Half?", "0.5")]
JSONL = "".join(json.dumps({"question": q, "answer": a}) + "\n" for q, a in ROWS)
CSV = 'question,answer\nAgent?,073\n"Large, very?",18446744073709551617\nHalf?,0.5\n'
FORMS = {
    "plain.jsonl": JSONL.encode(),
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "unquoted.jsonl": JSONL.replace('"18446744073709551617"', "18446744073709551617").encode(),
    "list.json": json.dumps([{"Problem": q, "ANSWER": a} for q, a in ROWS], indent=2).encode(),
    "plain.csv": CSV.encode(),
    "titled.csv": f"My problems\n\n{CSV}\n,\n".encode("utf-16"),
    "european.csv": b"Question;Answer\r\nAgent?;073\r\nLarge, very?;18446744073709551617\r\nHalf?;0,5\r\n",
    "tabs.tsv": "".join(f"{q}\t{a}\n" for q, a in [("prompt", "label"), *ROWS]).encode(),
}


def pairs(source):
    return [(each.messages[-1][1], each.answer) for each in load_problems(str(source)).problems]


def written(folder, name, rows):
    (folder / name).write_text("".join(json.dumps({"question": q, "answer": a}) + "\n" for q, a in rows))
    return load_problems(str(folder / name))


@pytest.fixture
def chat(tmp_path):
    save_tokenizer(tmp_path)
    return Chat(tmp_path)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_problems(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name])
    assert pairs(tmp_path / name) == ROWS


def test_parquet_in_the_dapo_schema(tmp_path):
    rows = [{"prompt": [{"role": "user", "content": q}], "reward_model": {"ground_truth": a}} for q, a in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows * 100), tmp_path / "dapo.parquet")
    assert pairs(tmp_path / "dapo.parquet") == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"question": "q", "answer": 1}\n{"question": "r"}\n', r"a.jsonl:2: the row has no answer"),
        ("a.jsonl", '{"question": "q", "answer": 1}\n{oops}\n', r"a.jsonl:2.*JSON"),
        ("a.json", "[" * 5000, "deeper than the limit"),
        ("a.csv", "question;answer\nq;0,5\nr;1,250\n", r"a.csv:3: the comma"),
        ("a.csv", "question,answer,Answer\nq,1,2\n", r"a.csv:1: two columns"),
        ("a.csv", "", "a.csv"),
    ],
    ids=["no answer", "broken", "deep", "ambiguous comma", "two columns", "empty"],
)
def test_a_bad_file_is_named_with_its_line(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        load_problems(str(tmp_path / name))


def test_what_is_left_out_is_counted(tmp_path, chat):
    rows = [("a", "1"), ("a", "01"), ("b", "1"), ("b", "2"), ("tested", "3"), ("long " * 99, "4"), ("c", "5")]
    task = MathTask(chat, written(tmp_path, "train.jsonl", rows), written(tmp_path, "test.jsonl", rows[4:5]), 200)
    for said in (
        "7 rows, 5 distinct",
        "1 problems with conflicting",
        "1 training problems overlap",
        "1 training prompts",
    ):
        assert said in " ".join(task.notes)
    stream = task.training_prompts(0, 0, 6)
    assert [sorted(each.answer for each in stream[start : start + 2]) for start in (0, 2, 4)] == [["1", "5"]] * 3
    assert task.training_prompts(0, 3, 3) == stream[3:]


@pytest.mark.parametrize(
    ("name", "distinct", "conflicts"),
    [
        ("aime2024.jsonl", 30, 0),
        ("aime2025.jsonl", 30, 0),
        ("aime2024_dapo_x32.parquet", 30, 0),
        ("gsm8k_test_200.jsonl", 200, 0),
        ("dapo_math_sample.jsonl", 257, 7),
        ("dapo_math_sample.parquet", 257, 7),
    ],
)
def test_real_files(name, distinct, conflicts):
    loaded = load_problems(str(shared_file(name)))
    assert (loaded.distinct, len(loaded.conflicts)) == (distinct, conflicts)
    assert all(each.answer.replace(",", "").lstrip("-").isdigit() for each in loaded.problems)


def test_two_copies_of_aime24_agree():
    one, other = (
        [int(a) for _, a in pairs(shared_file(name))] for name in ("aime2024.jsonl", "aime2024_dapo_x32.parquet")
    )
    assert sorted(one) == sorted(other)
    assert 385 in one


@pytest.mark.parametrize(
    ("name", "hub_id", "file", "title"),
    [
        ("aime24", "HuggingFaceH4/aime_2024", "aime2024.jsonl", "AIME24"),
        ("aime25", "math-ai/aime25", "aime2025.jsonl", "AIME25"),
        ("gsm8k", "openai/gsm8k", "gsm8k_test_200.jsonl", "GSM8K"),
        ("dapo-math-17k", "BytedTsinghua-SIA/DAPO-Math-17k", "dapo_math_sample.jsonl", "DAPO-Math-17k"),
    ],
)
def test_known_names_ask_the_hub(name, hub_id, file, title, monkeypatch):
    import datasets

    rows = datasets.Dataset.from_list([json.loads(line) for line in shared_file(file).read_bytes().splitlines()])
    monkeypatch.setattr(datasets, "load_dataset", lambda asked, _: {hub_id: datasets.DatasetDict(train=rows)}[asked])
    assert load_problems(name).name == title
    assert pairs(name) == pairs(shared_file(file))


def test_tasks_are_gymnasium_environments(tmp_path, chat):
    words = MathTask(chat, written(tmp_path, "a.jsonl", ROWS), None, 200)
    for task in (wordy.WordyTask(), words):
        check_env(task, skip_render_check=True)
    answer = dict(ROWS)[chat.decode(words.reset(seed=0)[0].tolist()).removeprefix("<s>").partition("?")[0] + "?"]
    assert words.step(np.array([*chat.tokenizer.encode(f"Answer: {answer}"), 1]))[1:3] == (1.0, True)


def test_wordy_grades_the_sum_and_holds_its_tests_out():
    task, rng = wordy.WordyTask(), random.Random(0)
    for seed in range(50):
        prompt = task.reset(seed=seed)[0].tolist()
        total = sum(int(wordy.WORDS[token]) for token in prompt[1:-1]) % 23
        claimed = total if seed % 2 else (total + rng.randrange(1, 23)) % 23
        response = [wordy.WORDS.index(word) for word in ("w3", "=", f"s{claimed}", "</s>")]
        assert task.step(np.array(response))[1] == seed % 2
    trained, tested = task.training_prompts(0, 0, 3000), task.test_prompts(500)
    assert {frozenset(each.ids) for each in trained}.isdisjoint(frozenset(each.ids) for each in tested)

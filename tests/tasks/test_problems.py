import json
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from gymnasium.utils.env_checker import check_env
from tiny_models import save_tokenizer, tiny_model

from rlzoo import UserError
from rlzoo.tasks import wordy
from rlzoo.tasks.math_task import Chat, MathTask
from rlzoo.tasks.problems import INSTRUCTION, load_problems
from rlzoo.tasks.settings import TaskSettings

CASES = Path(__file__).parent / "problem_files"
ROWS = [("Agent?", "073"), ("Large, very?", "18446744073709551617"), ("Half?", "0.5")]
JSONL = "".join(json.dumps({"question": q, "answer": a}) + "\n" for q, a in ROWS)
CSV = 'question,answer\nAgent?,073\n"Large, very?",18446744073709551617\nHalf?,0.5\n'
FORMS = {
    "plain.jsonl": JSONL.encode(),
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "unquoted.jsonl": JSONL.replace('"18446744073709551617"', "18446744073709551617").encode(),
    "list.json": json.dumps([{"Problem": q, "ANSWER": a} for q, a in ROWS], indent=2).encode(),
    "plain.csv": CSV.encode(),
    "titled.csv": f"My problems\n\n{CSV}\n,\n".encode(),
    "european.csv": b"Question;Answer\r\nAgent?;073\r\nLarge, very?;18446744073709551617\r\nHalf?;0,5\r\n",
    "tabs.tsv": "".join(f"{q}\t{a}\n" for q, a in [("prompt", "label"), *ROWS]).encode(),
    "decimal-commas.txt": b"question\tanswer\nAgent?\t073\nLarge, very?\t18446744073709551617\nHalf?\t0,5",
    "joined.csv": CSV.replace("Half", "\ufeffquestion,answer\nHalf").encode(),
    "ragged.csv": CSV.replace(",073", ",073,,").encode(),
    "joined.jsonl": JSONL.replace("\n", "\n\ufeff").encode(),
    "titled.jsonl": f"My problems\n\n{JSONL}".encode(),
    "indented.json": "".join(json.dumps({"question": q, "answer": a}, indent=1) for q, a in ROWS).encode(),
    "wrapped.json": json.dumps({"v": 1, "data": [{"question": q, "answer": a} for q, a in ROWS]}).encode(),
    "examples.jsonl": JSONL.replace("}", ', "examples": []}').encode(),
    "solved-examples.jsonl": JSONL.replace("}", ', "examples": [{"question": "q", "answer": 1}]}').encode(),
}


def pairs(source, **settings):
    problems = load_problems(str(source), "train", TaskSettings(**settings)).problems
    return [(each.messages[-1][1], each.answer) for each in problems]


def saved(folder, *rows):
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / "a.jsonl")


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
    ("name", "settings", "wanted"),
    [
        ("brace.csv", {}, [("Sum this list:\n[[1,2],[3,4]]", "10"), ("What is 2+3?", "5")]),
        ("conv.csv", {}, [("What is 2+3?", "5")]),
        ("pairs.tsv", {}, [("Roots of x^2-5x+6?", "2,3"), ("What is 2+3?", "5")]),
        ("quote.tsv", {}, [('"Ten" doubled is what?', "20"), ("What is 2+3?", "5")]),
        ("label.jsonl", {"answer_column": "Solution"}, [("What is 2+3?", "5"), ("What is 2*3?", "6")]),
        ("prompt_sys.csv", {"question_column": "question"}, [("What is 2+3?", "5"), ("What is 1+4?", "5")]),
    ],
)
def test_awkward_files_are_read(name, settings, wanted):
    assert pairs(CASES / name, **settings) == wanted


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dec2.csv", "dec2.csv:2: the comma in '1,125' is ambiguous"),
        ("gbk.csv", "not UTF-8 text. Save it as UTF-8"),
        ("label.jsonl", "label and solution .* --answer-column"),
        ("latex.jsonl", "latex.jsonl:1: .* backslashes were not escaped"),
        ("nan.csv", "nan.csv:2: 'NaN' marks a missing value"),
        ("prompt_sys.csv", "prompt and question .* --question-column"),
    ],
)
def test_misleading_files_are_refused(name, message):
    with pytest.raises(UserError, match=message):
        pairs(CASES / name)


def test_no_placeholder_is_an_answer():
    with pytest.raises(UserError, match=r"holds no problems. 4 bad rows"):
        pairs(CASES / "nan.csv", skip_bad_rows=True)


@pytest.mark.parametrize(
    ("text", "encoding"), [("Größe", "cp1252"), ("3 \xd7 4", "gbk"), ("いくつですか", "shift_jis"), ("Size", "utf-16")]
)
def test_text_that_is_not_utf_8_is_never_garbled(text, encoding, tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\n" + "q,1\n" * 9000 + f"{text},1\n", encoding)
    with pytest.raises(UserError, match="Save it as UTF-8"):
        pairs(tmp_path / "a.csv")


def test_any_text_survives_a_round_trip_through_pandas(tmp_path):
    rng, pieces = random.Random(0), ['"', '""', ",", ";", "\t", "\n", "[[", '{"', " ", "x", "é", "\\"]
    for separator in ",;\t" * 10:
        rows = [(("".join(rng.choices(pieces, k=6)) + f"{n}?").strip(), str(n)) for n in range(5)]
        pandas.DataFrame(rows, columns=["question", "answer"]).to_csv(tmp_path / "a.csv", sep=separator)
        assert pairs(tmp_path / "a.csv") == rows


def test_messages_survive_parquet_and_then_csv(tmp_path):
    turns = [{"content": "Be brief.", "role": "system"}, {"content": "What's\n\\frac{1}{2}?", "role": "user"}]
    pandas.DataFrame([{"prompt": turns, "reward_model": {"ground_truth": "0.5"}}]).to_parquet(tmp_path / "a.parquet")
    pandas.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv")
    (problem,) = load_problems(str(tmp_path / "a.csv")).problems
    assert (problem.messages, problem.answer) == (tuple((t["role"], t["content"]) for t in turns), "0.5")


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        ({"answer": "Half of 4,250 is <<4250/2=2125>>2125.\n#### 2,125"}, "2,125"),
        ({"solution": "#### Step 1\nAdd them.\nSo \\boxed{5}."}, "5"),
        ({"solution": "34"}, "34"),
        ({"solution": "x=1 or x=2"}, "x=1 or x=2"),
        ({"answer": "all real numbers except zero"}, "all real numbers except zero"),
        ({"label": "5", "solution": "So \\boxed{5.0}."}, "5"),
        ({"answer": "", "label": "algebra", "solution": "\\boxed{7}"}, "7"),
        ({"solution": "Adding them gives 5."}, None),
        ({"solution": "2 + 3 = 5"}, None),
        ({"answer": "She has two apples. Then she buys three more, so five."}, None),
        ({"answer": None, "label": "algebra"}, None),
        ({"answer": "2-Jan"}, None),
        ({"answer": "#DIV/0!"}, None),
    ],
)
def test_only_an_answer_becomes_the_gold(row, answer, tmp_path):
    source = saved(tmp_path, {"question": "q", **row})
    if answer:
        assert pairs(source) == [("q", answer)]
    else:
        with pytest.raises(UserError, match=r"a.jsonl:1: "):
            pairs(source)


def test_columns_are_chosen_and_named(tmp_path):
    row = {"Task": "What is 2+3?", "system": "Be brief.", "extra": {"result": 5}, "level": 1}
    with pytest.raises(UserError, match=r"columns are task, system, extra, level. .* --question-column"):
        pairs(saved(tmp_path, row))
    loaded = load_problems(
        saved(tmp_path, row), "train", TaskSettings(question_column="task", answer_column="extra.result")
    )
    assert loaded.problems[0].messages == (("system", "Be brief."), ("user", "What is 2+3?"))
    said = "question from task, system message from system, answer from extra.result; other columns: level."
    assert f"a.jsonl: {said}" in loaded.notes()
    wrapping = {"prompt": "Solve: What is 2+3?", "question": "What is 2+3?", "problem": "2024-I-1", "answer": 5}
    assert pairs(saved(tmp_path, wrapping)) == [("Solve: What is 2+3?", "5")]


@pytest.mark.parametrize(
    ("question", "instruction", "asked"),
    [
        ("2+3?", "auto", f"2+3?\n\n{INSTRUCTION}"),
        ("#### Sums\n2+3?", "auto", f"#### Sums\n2+3?\n\n{INSTRUCTION}"),
        ('2+3? Answer after "####".', "auto", '2+3? Answer after "####".'),
        ("2+3?", None, "2+3?"),
        ("2+3?", "Be quick.", "2+3?\n\nBe quick."),
        ("2+3?", "Q: {question} \\boxed{}", "Q: 2+3? \\boxed{}"),
    ],
)
def test_the_instruction(question, instruction, asked, tmp_path):
    source = saved(tmp_path, {"question": question, "answer": 5})
    assert (
        load_problems(source, "train", TaskSettings(instruction=instruction)).problems[0].chat()[0]["content"] == asked
    )


def test_bad_rows_are_skipped_only_on_request(tmp_path):
    (tmp_path / "a.jsonl").write_text(JSONL + '{"question": "q", "answer": ""}\n{"question": "cut\n' + JSONL)
    (tmp_path / "a.csv").write_text(CSV + "q,\none, two,3\n")
    for path in tmp_path.glob("a.*"):
        with pytest.raises(UserError, match="--skip-bad-rows"):
            pairs(path)
        assert pairs(path, skip_bad_rows=True) == ROWS
        assert "2 bad rows are left out" in str(
            load_problems(str(path), "train", TaskSettings(skip_bad_rows=True)).notes()
        )


def test_a_little_inherited_damage_is_noted_and_kept(tmp_path):
    rows = [{"question": f"\frac{{{n}}}{{2}}?", "answer": n} for n in range(30)]
    loaded = load_problems(saved(tmp_path, *rows, {"question": "2 \times 3?", "answer": 6}))
    assert (loaded.distinct, loaded.problems[1].messages[0][1]) == (31, "\\frac{1}{2}?")
    assert "1 questions have damaged LaTeX" in str(loaded.notes())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"question": "q", "answer": 1}\n{"question": "r"}\n', r"a.jsonl:2: the row has no answer"),
        ("a.jsonl", '{"question": "q", "answer": 1}\n{oops}\n', r"a.jsonl:2.*JSON"),
        ("a.json", "[" * 5000, "deeper than the limit"),
        ("a.csv", "question;answer\nq;0,5\nr;1,250\n", r"a.csv:3: the comma"),
        ("a.csv", "question,answer,Answer\nq,1,2\n", r"a.csv:1: two columns"),
        ("a.csv", "", "a.csv"),
        ("a.csv", 'question,answer\n"a\nb",1\n"open,2\n"c",3\n', r"a.csv:4: the row's quotes"),
        ("a.csv", 'question,answer\n"a\nb",1\n\nc,d,2\n', r"a.csv:5: the row has more cells"),
        ("a.json", '[{"question": "q", "answer": 1},\n', r"a.json:2: .* cut short"),
        ("a.jsonl", '{"question": "\\sqrt{4}", "answer": 2}\n', r"a.jsonl:1: .* each backslash twice"),
        ("a.jsonl", '{"question": "2 \\times 3", "answer": 6}\n', r"a.jsonl:1: .* backslashes were not escaped"),
        ("a.csv", "question,answer" + ",x" * 30_000, "more columns than the limit"),
        ("a.csv", "question,answer" + "\n" * 10_000_002, "more rows than the limit"),
    ],
    ids=lambda value: value[:20],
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


WRAPPERS = [
    "{}",
    '{} Let\'s think step by step and output the final answer after "####".',
    "Solve this problem. End with a line of the form Answer: $Answer.\n\n{}\n\nRemember that line.",
    "Question: {} Show your work",
    "Be careful.\n\n{} Put the result in \\boxed{{}}.",
]


@pytest.mark.parametrize("around_test", WRAPPERS)
@pytest.mark.parametrize("around_training", WRAPPERS)
def test_overlap_is_found_under_any_instruction(around_training, around_test, tmp_path, chat):
    tested = [("Ann has $3$ pens and buys 4. How many has she?", "7"), ("Is 7 prime?", "yes"), ("Find 1 + 1", "2")]
    kept = [("Ann has 3 pens and buys 4. How many did she buy?", "4"), ("Is 17 prime?", "yes"), ("Find 1 + 10", "11")]
    copies = [(question.replace("$", "").replace(" + ", "+"), answer) for question, answer in tested]
    train = written(tmp_path, "train.jsonl", [(around_training.format(q), a) for q, a in kept + copies])
    test = written(tmp_path, "test.jsonl", [(around_test.format(q), a) for q, a in tested])
    task = MathTask(chat, train, test, 500)
    assert {each.answer for each in task.training_prompts(0, 0, 3)} == {"4", "yes", "11"}
    assert "3 training problems overlap the test set and are left out." in task.notes


def test_the_fingerprint_is_the_first_releases(tmp_path, chat):
    rows = [(f"What is {a} times {b}?", str(a * b)) for a in range(12) for b in range(12)]
    assert MathTask(chat, written(tmp_path, "a.jsonl", rows), None, 200).fingerprint.startswith("8b4d6b7a73ed4d03")


def test_the_flags_reach_the_model_and_the_first_problem_is_shown(cli, tmp_path):
    tiny_model("llama", tmp_path / "model")
    (tmp_path / "a.csv").write_text("Aufgabe;Ergebnis\nEins?;1\nLeer?;\nZwei?;2\n")
    (tmp_path / "b.csv").write_text("Aufgabe;Ergebnis\nDrei?;3\n")
    flags = ("--model", "model", "--data", "a.csv", "--question-column", "Aufgabe", "--answer-column", "Ergebnis")
    flags += ("--skip-bad-rows", "--instruction")
    assert "sees it:\n<s>Eins?>\nIts gold answer: 1\n" in cli("eval", *flags, "none", "--max-tokens", 2).err
    small = ("--steps", 1, "--set", "rollout.max_tokens=2", "evaluation.every=0", "engine.threads=1")
    printed = cli("train", *flags, "Kurz, bitte.", "--test", "b.csv", *small).err
    assert "question from aufgabe, answer from ergebnis" in printed
    assert "<s>Eins?\n\nKurz, bitte.>" in printed
    assert "no effect on the wordy task" in cli.refusal("eval", "--instruction", "none")


@pytest.mark.parametrize(
    ("name", "asked", "title"),
    [
        ("aime24", ("HuggingFaceH4/aime_2024", None), "AIME24"),
        ("aime25", ("math-ai/aime25", None), "AIME25"),
        ("GSM8K", ("openai/gsm8k", "main"), "GSM8K"),
        ("dapo-math-17k", ("BytedTsinghua-SIA/DAPO-Math-17k", None), "DAPO-Math-17k"),
        ("someone/sums", ("someone/sums", None), "someone/sums"),
    ],
)
def test_the_hub_is_asked_for_the_right_set_and_split(name, asked, title, monkeypatch):
    splits = {
        "train": [{"question": "Twice 9?", "answer": "9 * 2 = <<9*2=18>>18\n#### 18"}],
        "test": [{"id": 60, "problem": "Agent?", "solution": "So \\boxed{73}.", "answer": "073"}],
    }

    def load_dataset(*names, trust_remote_code):
        assert (names, trust_remote_code) == (asked, False)
        return splits

    hub = SimpleNamespace(load_dataset=load_dataset)
    monkeypatch.setitem(sys.modules, "datasets", hub)
    assert pairs(name) == [("Twice 9?", "18")]
    tested = load_problems(name, "test")
    assert (tested.name, [each.answer for each in tested.problems]) == (title, ["073"])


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

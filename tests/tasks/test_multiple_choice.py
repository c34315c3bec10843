"""Choices in columns of their own. The labels are model-labelled."""

import json
import random
from pathlib import Path

import numpy as np
import pandas
import pytest

import rlzoo
from rlzoo.tasks.problems import load_problems
from rlzoo.tasks.settings import TaskSettings

CASES = Path(__file__).parent / "problem_files"
SHAPES = ["square", "triangle, of course", "it's a circle"]
POSED = "Three sides?\n\n(A) square\n(B) triangle, of course\n(C) it's a circle"
FORMS = {
    "list": {"choices": SHAPES},
    "marked list": {"options": [f"{letter}){text}" for letter, text in zip("ABC", SHAPES, strict=True)]},
    "mapping": {"Options": dict(zip("cab", [SHAPES[2], *SHAPES[:2]], strict=True))},
    "texts and labels": {"choices": {"text": SHAPES, "label": list("ABC")}},
    "records": {"choices": [{"label": label, "text": text} for label, text in zip("ABC", SHAPES, strict=True)]},
    "one line": {"options": "(A) {} (B) {} (C) {}".format(*SHAPES)},
    "spaced": {"options": "a ) {} , b ) {} , c ) {}".format(*SHAPES)},
    "numbered": {"options": "1. {}\n2. {}\n3. {}".format(*SHAPES)},
    "lines": {"options": "\n".join(SHAPES)},
    "bars": {"options": " | ".join(SHAPES)},
    "NumPy": {"choices": str(np.array(SHAPES))},
    "NumPy in a record": {"choices": str({"text": np.array(SHAPES, dtype=object), "label": np.array(list("ABC"))})},
    "an unusual name": {"rationale": "First.\nSecond.", "Auswahl": SHAPES},
    "a column each": dict(zip("ABCD", [*SHAPES, ""], strict=True)),
    "named columns": {f"Option {number}": text for number, text in enumerate(SHAPES, 1)},
}


def loaded(folder, rows, suffix="jsonl", **settings):
    path = folder / f"a.{suffix}"
    if suffix == "csv":
        pandas.DataFrame(rows).to_csv(path, index=False)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    problems = load_problems(str(path), "train", TaskSettings(**settings)).problems
    return [(each.messages[-1][1], each.answer) for each in problems]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_choices_is_posed_alike(form, suffix, tmp_path):
    assert loaded(tmp_path, [{"question": "Three sides?", **FORMS[form], "answer": "B"}], suffix) == [(POSED, "B")]


def test_options_as_text_reach_the_prompt():
    problems = load_problems(str(CASES / "options.jsonl"))
    assert problems.problems[0].messages[-1][1] == "Which of these is prime?\n\n(A) 21\n(B) 23\n(C) 25\n(D) 27"
    assert [each.answer for each in problems.problems] == ["B", "A", "C"]
    assert "choices from options" in problems.notes()[1]


def test_an_index_names_a_choice_and_questions_differ_by_their_choices():
    problems = load_problems(str(CASES / "choices_by_index.jsonl")).problems
    assert [each.answer for each in problems] == ["(C) 9 is a square", "(A) 7 is prime", "(B) triangle"]
    said = ("triangle", "B", "(B) triangle", "1", "square", "A")
    assert [rlzoo.grade(rf"\boxed{{{each}}}", problems[-1].answer) for each in said] == [True] * 3 + [False] * 3


def test_a_question_that_lists_its_choices_is_left_as_it_is():
    rows = map(json.loads, (CASES / "options_in_question.jsonl").read_text().splitlines())
    problems = load_problems(str(CASES / "options_in_question.jsonl")).problems
    assert [(each.messages[-1][1], each.answer) for each in problems] == [(r["question"], r["answer"]) for r in rows]


@pytest.mark.parametrize("written", ["letter", "text", "both", "from 0", "from 1"])
def test_however_the_answers_are_written_only_the_right_choice_is_rewarded(written, tmp_path):
    draw = random.Random(0)
    cases = [([str(n) for n in draw.sample(range(8), 4)], draw.randrange(4)) for _ in range(30)]

    def answer(texts, at):
        forms = {"letter": "abcd"[at], "text": texts[at], "both": f"{'ABCD'[at]}. {texts[at]}"}
        return (forms | {"from 0": at, "from 1": at + 1})[written]

    rows = [{"question": f"Q{n}?", "choices": case[0], "answer": answer(*case)} for n, case in enumerate(cases)]
    for (texts, at), (_, gold) in zip(cases, loaded(tmp_path, rows), strict=True):
        said = [f"Answer: ({letter}) {text}" for letter, text in zip("ABCD", texts, strict=True)]
        assert [rlzoo.grade(each, gold) for each in said] == [place == at for place in range(4)]
        assert gold in ("ABCD"[at], f"({'ABCD'[at]}) {texts[at]}")


def test_the_gold_answer_is_a_letter_alone_where_a_text_would_mislead(tmp_path):
    assert loaded(tmp_path, [{"question": "?", "choices": ["5 cm", "5 km"], "answer": 0}])[0][1] == "A"
    row = {"question": "?", "choices": SHAPES, "answer": 0}
    assert loaded(tmp_path, [row], grader="math-verify")[0][1] == "A"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"choices": SHAPES, "answer": 1}, "positions from 0 or the positions from 1 of the choices under choices"),
        ({"choices": ["2", "0", "1"], "answer": 0}, "texts or the positions from 0"),
        ({"choices": ["B", "A", "O"], "answer": "A"}, "letters or the texts"),
        ({"choices": SHAPES, "answer": "D"}, "a.jsonl:1: the answer 'D' names none of the 3 choices"),
        ({"options": "red, green", "answer": "A"}, "under options is not 2 to 26 choices"),
        ({"options": {"seed": 1, "temperature": 2}, "answer": "7"}, "--choices-column none"),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_refused(row, message, tmp_path):
    with pytest.raises(rlzoo.UserError, match=message):
        loaded(tmp_path, [{"question": "Which?", **row}])


def test_letters_without_choices_are_pointed_out(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\nWhich is prime?,B\n")
    assert "prompts list no choices" in load_problems(str(tmp_path / "a.csv")).notes()[-1]


def test_columns_that_hold_no_choices_are_left_alone(tmp_path):
    assert loaded(tmp_path, [{"question": "3+1?", "a": 3, "b": 1, "answer": 4}]) == [("3+1?", "4")]
    assert loaded(tmp_path, [{"question": "3+1?", "options": [], "answer": 4}]) == [("3+1?", "4")]
    assert loaded(tmp_path, [{"question": "3+1?", "candidates": ["4", "5"], "answer": 4}]) == [("3+1?", "4")]
    assert loaded(tmp_path, [{"question": "A) 1 B) 2?", "tags": ["x", "y"], "answer": "B"}]) == [("A) 1 B) 2?", "B")]
    row = {"question": "Three sides?", "options": "fast", "Auswahl": SHAPES, "answer": "B"}
    assert loaded(tmp_path, [row], choices_column="none") == [("Three sides?", "B")]
    assert loaded(tmp_path, [row], choices_column="Auswahl") == [(POSED, "B")]

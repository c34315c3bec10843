"""Wrong answers that look like the gold one to a reader of mathematics alone."""

import pytest

import rlzoo
from rlzoo.tasks.problems import load_problems


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("2024-05-03", ["2024-5-3"], ["2024-03-05", "2016"]),
        ("3-1", ["3 - 1", "3\N{EN DASH}1"], ["2-0", "2", "1-3"]),
        ("2", ["2.0"], ["3-1"]),
        ("3/5/2024", ["03/05/2024"], ["6/10/2024"]),
        (r"10-20 \text{ years}", ["10-20"], ["20-30", "-10"]),
        ("3-1, 2-0", ["3-1, 2-0"], ["2, 2", "4-2, 2-0"]),
        ("1, 2", ["2, 1"], ["1,1,2"]),
        (r"5 \text{ cents}", ["5", r"5\text{ cent}"], [r"\$5", "€5"]),
        (r"\$5", ["5", r"5 \text{ dollars}"], [r"5 \text{ cents}", "£5"]),
        ("5", [r"5 \text{ Euro}"], [r"5 \text{ Millionen}", r"5 \text{ milliards}", r"5 \text{ Mio.}"]),
        ("E. coli", [r"\text{E. coli}"], ["E"]),
        ("0.30000000000000004", ["0.3"], ["0.30001"]),
        ("['84']", ["84"], ["85"]),
    ],
)
def test_boxed_answers(gold, right, wrong):
    assert [each for each in (*right, *wrong) if rlzoo.grade(rf"\boxed{{{each}}}", gold)] == right


@pytest.mark.parametrize(
    ("response", "is_right"),
    [
        (r"The answer is not \boxed{8}.", False),
        (r"It can't be $\boxed{8}$.", False),
        (r"So x \neq \boxed{8}", False),
        (r"I get 3 rather than \boxed{8}.", False),
        (r"\boxed{8} is wrong.", False),
        (r"Candidate one is \boxed{3}. Candidate two is \boxed{8}.", False),
        (r"It is not 3. It is \boxed{8}.", True),
        (r"The answer is \boxed{8}, not 3.", True),
        ("**Final Answer**\n8", True),
    ],
)
def test_what_a_response_says_of_its_box(response, is_right):
    assert rlzoo.grade(response, "8") is is_right


def test_the_question_says_how_its_gold_answer_is_meant(cli, tmp_path):
    rows = [
        ('"Sort these: 3, 1, 2"', '"1, 2, 3"', '"\\boxed{3, 1, 2}"'),
        ("Sort these: 5 4 6", '"4, 5, 6"', '"\\boxed{4, 5, 6}"'),
        ("Find all the roots", '"1, 2, 3"', '"\\boxed{3, 1, 2}"'),
        ("It does what? A. rises B. falls", "B. falls", "\\boxed{B}"),
        ("What is 6 times 14?", "['84']", "\\boxed{84}"),
    ]
    text = "".join(f"{','.join(row)}\n" for row in [("question", "answer", "response"), *rows])
    (tmp_path / "a.csv").write_text(text)
    assert [each["grade"] for each in cli.json("grade", "a.csv")["responses"]] == ["wrong", *["right"] * 4]
    golds = [each.answer for each in load_problems("a.csv").problems]
    assert golds == ["(1, 2, 3)", "(4, 5, 6)", "1, 2, 3", "(B) falls", "84"]
    (tmp_path / "a.csv").write_text(f"{text}Total,5,\n")
    assert "row of totals" in cli.refusal("grade", "a.csv")

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from answer_kinds import PAIRS, RIGHT, WRONG
from support import ROOT

import rlzoo
from rlzoo.tasks.grading.final_answer import final_answer, normalise
from rlzoo.tasks.grading.grader import Grade, Grader, shared_grader

# Written and labelled by a model, and chosen to be hard.
CASES = [json.loads(line) for line in (ROOT / "tests/reference/answers.jsonl").read_text().splitlines()]


def test_hard_cases():
    assert [case["why"] for case in CASES if rlzoo.grade(case["response"], case["gold"]) != case["correct"]] == []


@pytest.fixture(scope="module")
def patient():
    """So that a loaded machine does not turn a right answer into a time-out."""
    grader = Grader(workers=1, seconds=60)
    yield lambda response, gold: grader.judge(response, gold) is Grade.RIGHT
    grader.close()


@pytest.mark.parametrize("kind", PAIRS)
def test_each_kind_of_answer(kind, patient):
    pairs = [re.split(" (==|=/=) ", line.strip()) for line in PAIRS[kind].strip().splitlines()]
    assert [
        (gold, sign, said) for gold, sign, said in pairs if patient(rf"\boxed{{{said}}}", gold) != (sign == "==")
    ] == []


def test_which_answer_is_final(patient):
    assert [response for response in RIGHT if not patient(response, "54")] == []
    assert [response for response in WRONG if patient(response, "54")] == []


def test_a_value_is_right_in_every_spelling_and_its_neighbour_in_none(patient):
    draw = random.Random(0)

    def spellings(digits, exponent):
        value = digits * Fraction(10) ** exponent
        top, bottom = (f"{part:,}".replace(",", r",\! ") for part in value.as_integer_ratio())
        return [
            f"{digits}e{exponent}",
            rf"{digits} \times 10^{{{exponent}}} \text{{ kg}}",
            rf"\dfrac{{{top}}}{{{bottom}}}",
        ]

    for _ in range(25):
        digits, exponent = draw.randrange(1, 10**7), draw.randrange(-40, 20)
        gold = draw.choice(spellings(digits, exponent))
        for off in (0, 1):
            assert [patient(rf"\boxed{{{said}}}", gold) for said in spellings(digits + off, exponent)] == [not off] * 3


@pytest.mark.parametrize(
    "gold", ["073", "1,000", r"\frac{1}{2}", r"x<1 \text{ or } x>2", r"5 \text{ cm}", "No solution"]
)
def test_a_gold_answer_is_kept_as_it_was_written(gold):
    """It enters the task's fingerprint."""
    assert final_answer(gold) is None
    assert final_answer(rf"So we get $\boxed{{{gold}}}$.") == gold


def test_normalise():
    assert list(map(normalise, [r"\$1,\! 250", r"7 \text{ m/s}", "2.5e3", "$ $", r"6\,xy"])) == [
        "1250",
        "7",
        "2500",
        "",
        "6 xy",
    ]


@pytest.mark.parametrize(
    ("response", "gold", "right"),
    [
        ("Answer: 73", "073", True),
        (r"\boxed{073}", "73", True),
        (r"\boxed{2}", r"2\sqrt{3}", False),
        (r"\boxed{\sqrt{12}}", r"2\sqrt{3}", True),
        (r"\boxed{204}", 204, True),
        ("and so far we have 55", "55", False),
        ("Answer: 23 or 24", "23", False),
        ("Answer: 113", "113", True),
        ("Answer: $113$", "113", True),
        (r"Answer: \boxed{113}", "113", True),
        ("\\boxed{45}\nNo.\nAnswer: 55", "55", True),
        ("\\boxed{45}\nNo.\nAnswer: 55", "45", False),
        (r"\boxed{55}, that is \boxed{55}", "55", True),
        (r"\boxed{18446744073709551617}", "18446744073709551616", False),
    ],
)
def test_final_answers(response, gold, right):
    assert rlzoo.grade(response, gold) is right


def test_from_threads_and_in_bulk():
    with ThreadPoolExecutor(2) as pool:
        assert pool.submit(rlzoo.grade, r"\boxed{\frac{408}{2}}", "204").result()
    responses = [rf"\boxed{{\frac{{{2 * n}}}{{2}}}}" if n % 10 == 0 else rf"\boxed{{{n}}}" for n in range(1000)]
    verdicts = [
        each.grade for each in shared_grader().explain_all(responses, list(map(str, range(1000))), [False] * 1000)
    ]
    assert set(verdicts) == {Grade.RIGHT}


def test_a_hang_is_a_time_out_and_the_grader_goes_on():
    grader = Grader(workers=1, seconds=2)
    assert grader.judge(r"\boxed{9^{9^{9^9}}}", "5") is Grade.TIMEOUT
    assert grader.judge(r"\boxed{\frac{10}{2}}", "5") is Grade.RIGHT
    grader.close()

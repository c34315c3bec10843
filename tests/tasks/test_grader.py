import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT

import rlzoo
from rlzoo.tasks.grader import Grade, Grader, shared_grader

# Written and labelled by a model, and chosen to be hard.
CASES = [json.loads(line) for line in (ROOT / "tests/reference/answers.jsonl").read_text().splitlines()]


def test_hard_cases():
    assert [case["why"] for case in CASES if rlzoo.grade(case["response"], case["gold"]) != case["correct"]] == []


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
    verdicts = shared_grader().judge_all(responses, list(map(str, range(1000))), [False] * 1000)
    assert set(verdicts) == {Grade.RIGHT}


def test_a_hang_is_a_time_out_and_the_grader_goes_on():
    grader = Grader(workers=1, seconds=2)
    assert grader.judge(r"\boxed{9^{9^{9^9}}}", "5") is Grade.TIMEOUT
    assert grader.judge(r"\boxed{\frac{10}{2}}", "5") is Grade.RIGHT
    grader.close()

"""<answer> blocks and multiple choice. The labels are model-labelled."""

import json
import random

import pytest
from support import ROOT

from rlzoo import UserError
from rlzoo.tasks.grading.gold import gold_answer
from rlzoo.tasks.grading.grader import Grade, Grader

# Each is `gold <- response`.
RIGHT = r"""
42 <- <ANSWER>42</ANSWER>
42 <- <answer>The total is 42 apples.</answer>
42 <- <answer>x = 42</answer><|im_end|>
42 <- <answer>\boxed{42}</answer>
42 <- <answer>\boxed{42}
42 <- <answer>Six sevens.¶The answer is 42.</answer>
42 <- \boxed{42}¶<answer>$42$</answer>
42 <- \boxed{42}¶<answer>See above</answer>
42 <- \boxed{42}¶<answer></answer>
42 <- <answer>42</answer>¶<answer>42</answer>
42 <- <answer>41</answer> No, that is wrong. <answer>42</answer>
42 <- A side is \boxed{6}, so the area is <answer>42</answer>
42 <- <think><answer>41</answer></think><answer>42</answer>
42 <- I must use <answer> tags. <answer>42</answer>
\{1,2\} <- <answer>\{2, 1\}</answer>
Paris <- <answer>Paris</answer>
B <- <answer>(B) 15</answer>
B <- <answer>B. Paris</answer>
B <- \boxed{B) 15}
B <- \boxed{\text{(B) }15}
B <- \boxed{\textbf{B.}\ 15}
B <- \boxed{B:\ 15}
B <- \boxed{\text{B - the mass doubles}}
B <- \boxed{\text{Option B}}
B <- \boxed{(b)\ 15}
B <- \boxed{15 \text{ (B)}}
B <- **Answer: B)**
B <- The answer is **B**.
B <- The answer is option B
B <- The answer is B because 15 is odd.
B <- Answer: B. Option (A) forgets the sign.
B <- Answer: B (15)
B <- Answer: (B) 15¶(A) is wrong, since 12 is even.
B <- \boxed{15}, so the answer is B.
B <- \boxed{B}. So the answer is B, the largest.
B <- \boxed{B} (B)
B <- \boxed{B}. Actually, C fails since it is even.
D <- Answer: (D) both A and B
E <- Answer: (E) cannot be determined
15 <- \boxed{15}, so the answer is B.
15 <- \boxed{(B)\ 15}. The answer is B.
15 <- The answer is B) 15.
15 <- Answer: B (15)
-3 <- \boxed{(B)\ -3}
0.5 <- \boxed{\textbf{(A)}\ \frac{1}{2}}
9 <- \boxed{\text{(C) 9 s}}
Paris <- Answer: B. Paris
(B) Paris <- \boxed{\text{paris}}
(B) 15 <- Answer: B. 15
C. 4x+1 <- \boxed{1+4x}
"""
WRONG = r"""
42 <- <answer>41 or 42</answer>
42 <- <answer>41</answer> or <answer>42</answer>
42 <- <answer>41</answer><answer>42</answer>
42 <- <answer>42</answer> or maybe 41
42 <- <answer>42</answer> Wait, the answer is 41.
42 <- <answer>42</answer> No, it is <answer>4
42 <- <answer>42. Actually it is 41</answer>
42 <- <answer>It is not 42</answer>
42 <- <answer>41¶42</answer>
42 <- <think><answer>42</answer></think>I give up.
42 <- 42</answer>
42 <- \boxed{41}¶<answer>42</answer>
42 <- \boxed{42}¶<answer>41</answer>
B <- \boxed{(B)\ 15 \text{ or } (C)\ 16}
B <- \boxed{(B)\ 15, (C)\ 16}
B <- \boxed{(B)(C)}
B <- Answer: B) 15 C) 16
B <- Answer: B. 15 or C
B <- Answer: (B) 15, maybe C
B <- Answer: (b) 15 or c
B <- Answer: (B) is wrong
B <- Answer: B. Or maybe C.
B <- The answer is B or C.
B <- The answer is (B) 15. Or (C) 16.
B <- \boxed{(B)\ 15} or (C)
B <- (A) or \boxed{(B)\ 15}
B <- The answer is B. Actually, it is C.
B <- The answer is B. C. D.
B <- If the answer is B, then
B <- The answer is B. No, the answer is C.
A <- Answer:¶(A) 12¶(B) 15
A <- The answer is A number that I cannot find.
A <- \boxed{A - 3}
A <- \boxed{A:B}
A <- \boxed{\det (A)}
A <- \boxed{(A) + 3}
A <- \boxed{A (1,2)}
3 <- \boxed{A - 3}
3 <- \boxed{A:3}
b <- \boxed{B}
$b$ <- Answer: B.
e <- \boxed{(E)\ 5}
x+1 <- \boxed{(a)(x+1)}
15 <- \boxed{(B)\ 16}
15 <- \boxed{(B)\ 15 \text{ or } 16}
15 <- \boxed{15}. Wait, that is wrong: the answer is C.
15 <- \boxed{B}
(B) 15 <- \boxed{(C)\ 15}
(B) 15 <- \boxed{(B)\ 16}
(B) 15 <- \boxed{C}
(a) 5, (b) 7 <- \boxed{a}
"""


@pytest.fixture(scope="module")
def is_right():
    grader = Grader(workers=1, seconds=60)
    yield lambda response, gold: grader.judge(response, gold) is Grade.RIGHT
    grader.close()


@pytest.mark.parametrize(("cases", "right"), [(RIGHT, True), (WRONG, False)], ids=["right", "wrong"])
def test_tags_and_choices(cases, right, is_right):
    pairs = [line.replace("¶", "\n").split(" <- ") for line in cases.strip().splitlines()]
    assert [(gold, response) for gold, response in pairs if is_right(response, gold) != right] == []


def test_a_block_is_graded_as_a_box_is(is_right):
    """In every reference case that has boxes, each of them becomes a block."""
    lines = (ROOT / "tests/reference/answers.jsonl").read_text().splitlines()
    cases = [case for case in map(json.loads, lines) if case["response"].count("{") == case["response"].count("boxed{")]
    boxed = [case for case in cases if "boxed{" in case["response"] and "answer>" not in case["response"]]
    assert len(boxed) > 10
    for case in boxed:
        response = case["response"].replace("\\boxed{", "<answer>").replace("}", "</answer>")
        assert is_right(response, case["gold"]) == case["correct"], response


def test_a_choice_in_any_dress_is_right_only_for_its_own_letter_and_text(is_right):
    draw = random.Random(0)
    labels = ("({}) ", "{}) ", "{}. ", "{}: ", r"\textbf{{({})}}\ ", "[{}] ", "**{}.** ")
    frames = (r"\boxed{{{}}}", "Answer: {}", "<answer>{}</answer>", "**Final answer:** {}.")
    for _ in range(200):
        (letter, other), (text, wrong) = draw.sample("ABCDEFGHIJ", 2), map(str, draw.sample(range(-50, 500), 2))
        response = draw.choice(frames).format(draw.choice(labels).format(letter) + text)
        golds = (letter, text, f"({letter}) {text}", other, wrong, f"({other}) {text}")
        assert [is_right(response, gold) for gold in golds] == [True] * 3 + [False] * 3, response


@pytest.mark.parametrize("cell", ["(5)", "(0.25)", "($12)", "$(12.50)", "(7%)", "( 5 )", "5-", "$5-", "5\u2212", "7%-"])
def test_a_negative_number_as_accounts_write_it_is_refused(cell):
    with pytest.raises(UserError, match="sign first"):
        gold_answer(cell)


@pytest.mark.parametrize("cell", ["(1, 2)", "(B)", "(-5)", "(x+1)", "-5", "(63)_8"])
def test_other_brackets_are_kept(cell):
    assert gold_answer(cell) == cell

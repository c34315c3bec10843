"""How often the grader agrees with Math-Verify's own tests, and accepts MATH-500's solutions.

python benchmark/grader_agreement.py MATH_VERIFY_CHECKOUT MATH_500_JSONL

At commit 5d148cf its tables hold 268 cases. In 161 the response marks no answer, so we put its formula in a box.
We differ on 19:

- 8 pick a number out of unmarked prose, which would reward a response that is cut off by luck.
- 3 take `1,22` for 1.22, though it is also the list of 1 and 22.
- 3 use its options, such as rounding to two places. We have one strict setting.
- 2 expect a formula with a line break to go unfound, and the box that we add marks it.
- 1 each denies that an inequality equals its interval, accepts a gold answer whose box never closes, and equates
  1 + 1/e with 1 - 1/e.
"""

import ast
import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from rlzoo.tasks.grading.final_answer import final_answer
from rlzoo.tasks.grading.grader import Grade, Grader
from rlzoo.tasks.problem_rows import read_rows

_FORMULA = re.compile(r"\$\$(.+?)\$\$|\$(.+?)(?<!\\)\$|\\\[(.+?)\\\]|\\\((.+?)\\\)", re.DOTALL)


def cases(checkout: Path) -> Iterator[tuple[str, str, bool]]:
    """Gold, response and expected result, from each table of literals. The tests are parsed, never run."""
    for path in sorted(checkout.glob("tests/test_*.py")):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("parametrize"):
                with contextlib.suppress(ValueError):
                    names, rows = map(ast.literal_eval, call.args)
                    for row in rows:
                        case = dict(zip(re.split(", ?", names), row, strict=True))
                        yield case["gold"], case["pred"], bool(case.get("expected", row[2]))


def with_a_box(response: str) -> str:
    """Math-Verify guesses at an unmarked answer and rlzoo does not, so box the formula, or a sentence's last one."""
    if final_answer(response) is not None or "boxed" in response:
        return response
    formulas = _FORMULA.findall(response) if re.match("[A-Z][a-z]+ ", response) else []
    return f"\\boxed{{{''.join(formulas[-1]) if formulas else response}}}"


def main(checkout: str, math_500: str) -> None:
    grader, found = Grader(seconds=30), list(cases(Path(checkout)))
    differing = [case for case in found if (grader.judge(with_a_box(case[1]), case[0]) is Grade.RIGHT) != case[2]]
    for gold, response, expected in differing:
        print(f"expected {expected}: {gold[-50:]!r} against {response[-60:]!r}")
    boxed = sum(with_a_box(response) != response for _, response, _ in found)
    print(f"Math-Verify: {len(found) - len(differing)} of {len(found)} agree; {boxed} were given a box.")
    grades = [grader.judge(row["solution"], row["answer"]) for _, row in read_rows(math_500, "test")]
    print(f"MATH-500: {grades.count(Grade.RIGHT)} of {len(grades)} solutions are right.")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""No pattern, and no reader of answers, takes quadratic time. Limits are in CPU time, which other load leaves alone."""

import re
import signal
import time
from contextlib import suppress

import pytest
from patterns import patterns_of, repetitions

from rlzoo import UserError
from rlzoo.tasks.grading.equality import compare
from rlzoo.tasks.grading.final_answer import find_answer
from rlzoo.tasks.grading.gold import gold_answer

# A linear pattern makes some million steps at this length, and a quadratic one five thousand million.
REPEATS, SECONDS = 100_000, 3


def finishes(work, *arguments, seconds=SECONDS):
    def stop(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        work(*arguments)
    except TimeoutError:
        return False
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    return True


def slow_input(pattern, method):
    """Every candidate is tried at a short length, and the slowest for its size at the full one."""
    run = getattr(pattern, method)

    def cost(candidate, repeats=150):
        start, unit, end = candidate
        text, began = start + unit * repeats + end, time.thread_time()
        run(text)
        return (time.thread_time() - began) / len(text)

    start, unit, end = max(sorted(repetitions(pattern), key=cost)[-8:], key=lambda each: cost(each, 1500))
    return None if finishes(run, start + unit * REPEATS + end) else (start, unit, end)


def exercise():
    """It must reach each pattern that is built from a function's own variables."""
    pairs = [
        *((r"x<1 \text{ or } x>2", r"(-\infty,1)\cup(2,\infty)"), ("1;2", r"\{2,1\}"), ("3:4", "6:8")),
        *((r"y \approx 3", "y=3"), ("(1,2)", "[1,2]"), ("a<b", "b>a"), (r"{1 \over 2}", "2(3)"), (r"A \cup B", "C")),
    ]
    for gold, answer in pairs:
        compare(gold, answer)


def test_every_pattern_takes_linear_time():
    found, unknown = patterns_of(("grading", "tasks"), exercise)
    assert unknown == [], "extend `exercise` to reach these patterns"
    assert len(found) > 150
    slow = [f"{place}: {slow}" for place, pattern, method in found if (slow := slow_input(pattern, method))]
    assert slow == []


@pytest.mark.parametrize("pattern", [r"(\d+)/(\d+)", r"\\begin\{.*?\}"])
def test_a_quadratic_pattern_would_be_noticed(pattern):
    assert slow_input(re.compile(pattern), "findall")


@pytest.mark.parametrize(
    "unit", ["1", " ", "(", r"\text{a}", r"\boxed{1} ", "<answer>", "<answer>1</answer>", "Answer: ", "(A) ", r"\frac"]
)
def test_long_answers_and_responses_are_read_in_linear_time(unit):
    def read(text):
        find_answer(text)
        with suppress(UserError):
            gold_answer(text)

    assert finishes(read, "x" + unit * (200_000 // len(unit)) + "x", seconds=8)

"""Judges final answers. Algebra runs in worker processes, because only a process can be killed."""

import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from functools import cache
from importlib.metadata import version
from queue import LifoQueue
from typing import Any, NamedTuple

from rlzoo.errors import UserError, optional_import
from rlzoo.tasks.grading.choices import is_initial, read_choice
from rlzoo.tasks.grading.final_answer import final_answer, find_answer
from rlzoo.tasks.grading.gold import unlisted
from rlzoo.tasks.grading.literals import Comparison, compare_literals
from rlzoo.tasks.grading.notation import tidy, without_thousands_commas
from rlzoo.tasks.grading.units import currency
from rlzoo.tasks.settings import GraderName

_LONGEST_ANSWER = 2000
_RULES = 3
"""Raise it with any change to a verdict, so that a resumed run can say that its rewards have changed."""
_OUT_OF_TIME = "the comparison ran out of time"


class Grade(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    TIMEOUT = "timeout"


class Judgement(NamedTuple):
    grade: Grade
    answer: str | None
    """The response's final answer, as it was written."""
    reason: str


class _Worker:
    def __init__(self, seconds: float, grader: GraderName) -> None:
        self._seconds, self._grader = seconds, grader
        self._process: subprocess.Popen[str] | None = None

    def ask(self, gold: str, answer: str) -> list[Any] | None:
        """None when time ran out."""
        if self._process is None or self._process.poll() is not None:
            self._start()
        assert self._process
        assert self._process.stdin
        assert self._process.stdout
        # The clock starts here, so that neither start-up nor time in the queue counts.
        timer = threading.Timer(self._seconds, self._process.kill)
        timer.start()
        reply = ""
        try:
            print(json.dumps([gold, answer]), file=self._process.stdin, flush=True)
            reply = self._process.stdout.readline().strip()
        finally:
            timer.cancel()
            if not reply:
                self.close()
        return json.loads(reply) if reply else None

    def _start(self) -> None:
        self.close()
        script = os.path.join(os.path.dirname(__file__), "verifier.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", script, str(self._seconds), self._grader],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        if not self._process.stdout or self._process.stdout.readline().strip() != "ready":
            self.close()
            raise RuntimeError("The grader's worker did not start. Check that latex2sympy2_extended is installed.")

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()


class Grader:
    """Safe to call from any thread. Workers start when an answer first needs one."""

    name: GraderName = "rlzoo"

    def __init__(self, workers: int = 2, seconds: float = 3.0) -> None:
        self.version = f"{self.name} {_RULES}"
        self._workers = [_Worker(seconds, self.name) for _ in range(workers)]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        atexit.register(self.close)

    def judge(self, response: str, gold: str | int | float, truncated: bool = False) -> Grade:
        return self.explain(response, gold, truncated).grade

    def explain(self, response: str, gold: str | int | float, truncated: bool = False) -> Judgement:
        wanted = _wanted(gold)
        answer, why_none = find_answer(response, truncated)
        if answer and len(answer) > _LONGEST_ANSWER:
            return Judgement(Grade.WRONG, answer, f"the answer is over {_LONGEST_ANSWER:,} characters")
        if not answer or not tidy(answer):
            return Judgement(Grade.WRONG, None, why_none)
        compared = self._compare_choices(wanted, answer) or self._compare(wanted, answer)
        if compared is None:
            return Judgement(Grade.TIMEOUT, answer, _OUT_OF_TIME)
        return Judgement(Grade.RIGHT if compared.equal else Grade.WRONG, answer, compared.reason)

    def _compare_choices(self, gold: str, answer: str) -> Comparison | None:
        """A letter with its text equals the letter, and equals the text. None leaves the two to be compared whole."""
        wanted, given = None if is_initial(gold) else read_choice(gold), read_choice(answer)
        if wanted and given:
            if len(tidy(gold)) == len(tidy(answer)) == 1:
                return None  # bare letters may be variables, whose case matters
            if wanted.letter != given.letter:
                return Comparison(False, "a different choice")
            if not (wanted.text and given.text):
                return Comparison(True, "the same choice")
        if not any(choice and choice.text for choice in (wanted, given)):
            return None
        texts = self._compare(wanted.text if wanted else gold, given.text if given else answer)
        return Comparison(True, "the same choice") if texts and texts.equal else None

    def _compare(self, gold: str, answer: str) -> Comparison | None:
        """None when time ran out."""
        if len({currency(gold), currency(answer)} - {None}) > 1:
            return Comparison(False, "a different currency")
        if literal := compare_literals(*(without_thousands_commas(tidy(text)) for text in (gold, answer))):
            return literal
        return Comparison(*reply) if (reply := self._ask(gold, answer)) else None

    def _ask(self, gold: str, answer: str) -> list[Any] | None:
        worker = self._idle.get()
        try:
            return worker.ask(gold, answer)
        finally:
            self._idle.put(worker)

    def explain_all(self, responses: Sequence[str], golds: Sequence[str], truncated: Sequence[bool]) -> list[Judgement]:
        with ThreadPoolExecutor(len(self._workers)) as pool:
            return list(pool.map(lambda case: self.explain(*case), zip(responses, golds, truncated, strict=True)))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class MathVerify(Grader):
    """Math-Verify's own verdicts. It reads the whole response, and has time limits of its own, which come first."""

    name: GraderName = "math-verify"

    def __init__(self, workers: int = 2, seconds: float = 60.0) -> None:
        optional_import("math_verify", "math-verify", "The grader math-verify")
        super().__init__(workers, seconds)
        self.version = f"{self.name} {version('math-verify')}"

    def explain(self, response: str, gold: str | int | float, truncated: bool = False) -> Judgement:
        if (reply := self._ask(_wanted(gold), response)) is None:
            return Judgement(Grade.TIMEOUT, None, _OUT_OF_TIME)
        equal, answer, reason = reply
        return Judgement(Grade.RIGHT if equal else Grade.WRONG, answer, reason)


def _wanted(gold: str | int | float) -> str:
    """The gold itself, or its final answer if it is a worked solution."""
    wanted = "" if gold is None else final_answer(str(gold)) or unlisted(str(gold))
    if not tidy(wanted):
        raise UserError(f"The gold answer {gold!r} is empty, so no response could match it.")
    return wanted


@cache
def _grader_of(process: int, name: GraderName) -> Grader:
    return MathVerify() if name == "math-verify" else Grader()


def shared_grader(name: GraderName = "rlzoo") -> Grader:
    # One for each process: a forked child must not talk on its parent's pipes.
    return _grader_of(os.getpid(), name)


def grade(response: str, gold: str | int | float) -> bool:
    """Whether the response's final answer equals `gold`. One that takes over 3 seconds to compare is wrong."""
    return shared_grader().judge(response, gold) is Grade.RIGHT

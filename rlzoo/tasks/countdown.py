"""Countdown: reach a target with the four operations, using each of four numbers once."""

import ast
import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from string import printable
from typing import Any

import gymnasium
import numpy as np

_COUNT, _LARGEST_NUMBER, _LARGEST_TARGET = 4, 100, 1000
_OPERATIONS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_ARITHMETIC = re.compile(r"[0-9+\-*/() ]{1,200}")
_PROMPT = (
    "Combine the numbers {numbers} into an expression whose value is {target}. Use each number exactly once, with any "
    "of +, -, * and /, and brackets if you need them. Work it out first, and then give the expression alone between "
    "<answer> and </answer>, as in <answer> (7 - 3) * 5 + 1 </answer>."
)


def puzzle(random: np.random.Generator) -> tuple[list[int], int]:
    """The target is the value of a random expression of the numbers, so there is always a solution."""
    operations = list(_OPERATIONS.values())
    while True:
        numbers = random.integers(1, _LARGEST_NUMBER + 1, _COUNT).tolist()
        values = list(map(Fraction, numbers))
        with suppress(ZeroDivisionError):
            while values[1:]:
                left, right = (values.pop(random.integers(len(values))) for _ in range(2))
                values.append(operations[random.integers(len(operations))](left, right))
            if values[0].denominator == 1 and 1 <= values[0] <= _LARGEST_TARGET:
                return numbers, int(values[0])


def solves(response: str, numbers: Sequence[int], target: int) -> bool:
    """By its last answer, in exact fractions. The expression is parsed, and never run."""
    before, closed, _ = response.rpartition("</answer>")
    _, opened, answer = before.rpartition("<answer>")
    if not (opened and closed and _ARITHMETIC.fullmatch(answer := " ".join(answer.split()))):
        return False
    with suppress(SyntaxError, ValueError, ZeroDivisionError):
        value = _value(ast.parse(answer, mode="eval").body)
        return value == target and sorted(map(int, re.findall(r"\d+", answer))) == sorted(numbers)
    return False


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.UnaryOp(op=sign, operand=operand):
            return -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left=left, op=kind, right=right) if type(kind) in _OPERATIONS:
            return _OPERATIONS[type(kind)](_value(left), _value(right))
    raise ValueError("it is not made of the four operations")


class Countdown(gymnasium.Env[str, str]):
    """The observation is the puzzle in words, the action is a whole response, and the reward is 0 or 1."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Text(2**10, charset=printable)
        self.action_space = gymnasium.spaces.Text(2**16, min_length=0, charset=printable)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._numbers, self._target = puzzle(self.np_random)
        self._prompt = _PROMPT.format(numbers=", ".join(map(str, self._numbers)), target=self._target)
        return self._prompt, {"numbers": list(self._numbers), "target": self._target}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        return self._prompt, float(solves(action, self._numbers, self._target)), True, False, {}


gymnasium.register("rlzoo/Countdown-v0", entry_point=f"{__name__}:Countdown")

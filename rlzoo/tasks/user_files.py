"""Calls into a user's reward or environment. Whatever goes wrong names the file and the problem."""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rlzoo.errors import UserError, first_line
from rlzoo.files.user_code import call_seconds, digest, execute, guarded, helpers_of, read_code

_LARGEST_REWARD = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class UserFiles:
    name: str
    texts: dict[str, str]
    """By path: the file, then the modules that it imports."""

    @classmethod
    def read(cls, source: str, what: str) -> "UserFiles":
        path = Path(source).expanduser().resolve()
        text = read_code(path, what)
        return cls(source, {str(path): text, **helpers_of(path, text)})

    @property
    def digest(self) -> str:
        return digest(*sorted(self.texts.values()))

    def run(self) -> ModuleType:
        (path, text), *helpers = self.texts.items()
        return execute(path, text, dict(helpers))

    @contextmanager
    def calling(self, context: Callable[[], str], patience: float = 1) -> Iterator[None]:
        """`context` says what the code was given. `patience` multiplies the time limit."""
        seconds = patience * call_seconds()
        try:
            with guarded(self.texts or {self.name: ""}, seconds):
                yield
        except UserError as error:
            raise UserError(f"{error}\n{context()}") from error
        except (Exception, SystemExit) as error:
            # It never reached a line of the user's, as when a function takes other arguments.
            raise UserError(f"{self.name}: {type(error).__name__}: {first_line(error)}\n{context()}") from error

    def as_reward(self, value: Any) -> float:
        if hasattr(value, "__float__") and not isinstance(value, str | bytes):
            with suppress(TypeError, ValueError, OverflowError, RuntimeError):
                if abs(number := float(value.item() if hasattr(value, "item") else value)) <= _LARGEST_REWARD:
                    return number
        raise UserError(f"{self.name}: the reward must be one finite number, not {reprlib.repr(value)}.")


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 300 else f"{text[:200]} ... {text[-100:]}")

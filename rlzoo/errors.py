"""Mistakes that the user can put right, and the wording that they share."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(ValueError):
    """The command prints the message alone and exits with status 2."""


class UserCodeError(UserError):
    """A user's Python file raised, exited or hung."""


class RunError(RuntimeError):
    """A run stopped through no mistake of the user's. The command prints the message and exits with status 1."""


class WorkerError(RunError):
    """A worker of the cluster died, failed or fell silent. The run can resume with new workers."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    choices = sorted(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choices: {', '.join(choices) or 'none'}.")


def optional_import(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{purpose} needs the {error.name} package. Install rlzoo's `{extra}` extra: "
            f"in a checkout, pip install -e '.[{extra}]'."
        ) from None


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def first_problem(error: "ValidationError") -> str:
    problem = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))

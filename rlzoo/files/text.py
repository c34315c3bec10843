"""UTF-8 text with any line ending, within stated limits."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rlzoo.errors import UserError

MAX_FILE_BYTES = 8 * 2**30
MAX_WHOLE_BYTES = 2**30
"""For a file that is not read line by line."""
MAX_LINE_CHARACTERS = 16 * 2**20
MAX_NESTING = 64
MAX_ROWS = 10_000_000

OnBadRow = Callable[[UserError], None]


def first_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """The start of a file that exists, can be read and is not too large."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"There is no file {path}.")
    if (size := path.stat().st_size) > max_bytes:
        # In bytes, since rounding could make the size and the limit one figure.
        raise UserError(
            f"{path} has {size:,} bytes, over the limit of {max_bytes / 2**20:,g} MB ({max_bytes:,} bytes)."
        )
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def open_text(path: Path, max_bytes: int = MAX_FILE_BYTES, errors: str = "strict") -> Iterator[TextIO]:
    """A console's log is opened with errors="replace", since a job that is killed may leave half a character."""
    refusal = UserError(
        f"{path} is not UTF-8 text. Save it as UTF-8, which Excel calls 'CSV UTF-8'. Unpack an archive first; "
        "pickles are never read."
    )
    if b"\0" in first_bytes(path, max_bytes):
        raise refusal
    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            yield file
    except UnicodeDecodeError:
        raise refusal from None


def lines(path: Path, max_bytes: int = MAX_FILE_BYTES, errors: str = "strict") -> Iterator[str]:
    """Each line with its "\\n", which only the last can lack."""
    with open_text(path, max_bytes, errors) as file:
        number = 0
        while line := file.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            if len(line) > MAX_LINE_CHARACTERS and not line.endswith("\n"):
                raise UserError(f"{path}:{number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
            # Files joined with `cat` have a byte-order mark in the middle.
            yield line.removeprefix("\ufeff")


def whole_text(path: Path) -> str:
    with open_text(path, MAX_WHOLE_BYTES) as file:
        return file.read().replace("\n\ufeff", "\n")


def require_shallow(value: object, place: str) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        children = (
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        )
        if not (level := [child for each in children for child in each if isinstance(child, dict | list)]):
            return
    raise too_deep(place)


def too_deep(place: str) -> UserError:
    return UserError(f"{place}: values nest deeper than the limit of {MAX_NESTING} levels.")


def too_many_rows(source: Path | str) -> UserError:
    return UserError(f"{source} has more rows than the limit of {MAX_ROWS:,}.")


def refuse(error: UserError) -> None:
    raise error from None


def plain_name(name: object) -> str:
    """A column's or key's name, whatever its case, padding and word separators."""
    return "_".join(str(name).lower().replace("_", " ").split())


def printable(text: str) -> str:
    """Users' text without the control characters that would drive a terminal or break a table."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\N{REPLACEMENT CHARACTER}", text)


def file_name(name: str) -> str:
    """A name that every file system takes. Names that differ stay apart."""
    plain = re.sub(r"[^a-z0-9+=,-]+", "_", name)[-60:]
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"

"""Text in any common encoding and line ending, within stated limits."""

import codecs
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from rlzoo.errors import UserError

MAX_FILE_BYTES = 8 * 2**30
MAX_LINE_CHARACTERS = 16 * 2**20
MAX_NESTING = 64

# Bytes that are not UTF-8 are most often a spreadsheet's Windows-1252.
codecs.register_error(
    "rlzoo-windows",
    lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
)


def first_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """The start of a file that exists, can be read and is not too large."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"There is no file {path}.")
    if (size := path.stat().st_size) > max_bytes:
        raise UserError(f"{path} has {size / 2**20:,.0f} MB, over the limit of {max_bytes // 2**20:,} MB.")
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def open_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> TextIO:
    start = first_bytes(path, max_bytes)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return path.open(encoding="utf-16", errors="replace")
    if b"\0" in start or start.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\x80")):
        raise UserError(
            f"{path} is not text. Unpack an archive, and save a spreadsheet as CSV; pickles are never read."
        )
    return path.open(encoding="utf-8-sig", errors="rlzoo-windows")


def lines(path: Path, max_bytes: int = MAX_FILE_BYTES) -> Iterator[str]:
    """Each line with its "\\n", which only the last can lack."""
    with open_text(path, max_bytes) as file:
        number = 0
        while line := file.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise UserError(f"{path}:{number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
            # Files joined with `cat` have a byte-order mark in the middle.
            yield line.removeprefix("\ufeff")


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

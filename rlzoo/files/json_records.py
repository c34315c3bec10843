"""The objects of a JSON or JSON Lines file, one at a time, in bounded memory."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from rlzoo.errors import UserError
from rlzoo.files.text import MAX_LINE_CHARACTERS, open_text, require_shallow, too_deep

_BLOCK = 2**16
_FILLER = re.compile(r"[\s,\ufeff]*")
_FIRST_VALUE = re.compile(r'^[ \t]*(?=\{\s*(["}]|$)|\[\s*([\[{\]]|$))', re.MULTILINE)


class CutShortError(UserError):
    """The file ends in the middle of a value."""


class _Cursor:
    def __init__(self, path: Path, file: TextIO, decoder: json.JSONDecoder) -> None:
        self.path, self._file, self._decoder = path, file, decoder
        self.text, self.position, self.line = file.read(_BLOCK), 0, 1

    def advance(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def _read_more(self) -> bool:
        pending = self.text[self.position :]
        if len(pending) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{self.path}:{self.line}: a record is over the limit of {MAX_LINE_CHARACTERS:,} characters."
            )
        more = self._file.read(max(_BLOCK, len(pending)))
        self.text, self.position = pending + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not white space or a comma; empty at the end."""
        while True:
            self.advance(_FILLER.match(self.text, self.position).end())  # type: ignore[union-attr]
            if self.position < len(self.text) or not self._read_more():
                return self.text[self.position : self.position + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self.position += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self.text, self.position)
            except RecursionError:
                raise too_deep(f"{self.path}:{self.line}") from None
            except json.JSONDecodeError as error:
                place = f"{self.path}:{self.line + self.text.count(chr(10), self.position, error.pos)}"
                if "\n" in self.text[error.pos :].rstrip():
                    raise UserError(f"{place}: this is not valid JSON ({error.msg}).") from None
                if not self._read_more():
                    raise CutShortError(f"{place}: the JSON is invalid or cut short ({error.msg}).") from None
                continue
            # A number near the end of the block may go on in the next.
            if end < len(self.text) - 2 or not isinstance(value, str | float) or self._at_end():
                require_shallow(value, f"{self.path}:{self.line}")
                self.advance(end)
                return value

    def _at_end(self) -> bool:
        more = self._file.read(_BLOCK)
        self.text += more
        return not more


def starts_as_json(path: Path) -> bool:
    """True when a JSON object or list opens one of the first few lines, so that a title may stand above it."""
    with open_text(path) as file:
        start = file.read(_BLOCK)
    found = _FIRST_VALUE.search(start)
    return found is not None and sum(bool(line.strip()) for line in start[: found.start()].split("\n")) <= 3


def records(
    path: Path, holds_records: Callable[[str], bool], parse_number: Callable[[str], Any]
) -> Iterator[tuple[int, Any]]:
    """Line numbers and values: those of the file, of its outer list, or of a list under a `holds_records` key."""
    with open_text(path) as file:
        cursor = _Cursor(path, file, json.JSONDecoder(parse_int=parse_number, parse_float=parse_number))
        if found := _FIRST_VALUE.search(cursor.text):
            cursor.advance(found.end())
        if cursor.peek() == "{":
            yield from _first_object(cursor, holds_records)
        while opening := cursor.peek():
            yield from _items(cursor) if opening == "[" else [(cursor.line, cursor.value())]


def _items(cursor: _Cursor) -> Iterator[tuple[int, Any]]:
    cursor.take("[")
    while not cursor.take("]"):
        yield cursor.line, cursor.value()


def _first_object(cursor: _Cursor, holds_records: Callable[[str], bool]) -> Iterator[tuple[int, Any]]:
    """Key by key, since it may be one record or may wrap them all."""
    line, members, wraps = cursor.line, {}, False
    cursor.take("{")
    while not cursor.take("}"):
        key = cursor.value()
        if not isinstance(key, str) or not cursor.take(":"):
            raise UserError(f"{cursor.path}:{cursor.line}: this is not valid JSON (expected a key and a colon).")
        if holds_records(key) and cursor.peek() == "[":
            wraps = True
            yield from _items(cursor)
        else:
            members[key] = cursor.value()
    if not wraps:
        yield line, members

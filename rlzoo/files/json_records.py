"""The objects of a JSON or JSON Lines file. pandas and pyarrow would round or refuse an answer beyond 64 bits."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rlzoo.errors import UserError
from rlzoo.files.text import (
    MAX_NESTING,
    MAX_ROWS,
    OnBadRow,
    lines,
    open_text,
    refuse,
    require_shallow,
    too_deep,
    too_many_rows,
    whole_text,
)

_FIRST_VALUE = re.compile(r'^[ \t]*(?=\{\s*(["}]|$)|\[\s*([\[{\]]|$))', re.MULTILINE)
_ROW_A_LINE = re.compile(r"\{.*\}[ \t]*\n\s*\{")
# An outer list counts as punctuation, so that each of its items has a line number.
_BETWEEN = re.compile(r"[\s,\[\]]*")


class CutShortError(UserError):
    """The file ends in the middle of a value."""


def _opening(path: Path) -> tuple[str, str]:
    """The start of the file, split where its JSON begins."""
    with open_text(path) as file:
        found = _FIRST_VALUE.search(start := file.read(2**20))
    return (start[: found.end()], start[found.end() :]) if found else (start, "")


def starts_as_json(path: Path) -> bool:
    """A short title may stand above the JSON, but a table's header may not."""
    title, rest = _opening(path)
    may_be_table = title.strip() and (path.suffix.lower() in (".csv", ".tsv") or title.count('"') % 2)
    return bool(rest) and not may_be_table and len(re.findall(r"\S.*", title)) <= 3


def records(
    path: Path, holds_records: Callable[[str], bool], parse_number: Callable[[str], Any], on_bad: OnBadRow = refuse
) -> Iterator[tuple[int, Any]]:
    """Line numbers and values: those of the file, of its outer list, or of its one object's `holds_records` list."""
    decoder, (title, rest) = json.JSONDecoder(parse_int=parse_number, parse_float=parse_number), _opening(path)
    first = title.count("\n") + 1
    if _ROW_A_LINE.match(rest):
        for line, text in islice(enumerate(lines(path), 1), first - 1, None):
            if line > MAX_ROWS:
                raise too_many_rows(path)
            yield from _values(path, line, text, decoder, on_bad) if text != "\n" else ()
        return
    text = whole_text(path)[len(title) :]
    if text.count("[") + text.count("{") > MAX_ROWS:
        raise UserError(f"{path} has more lists and objects than the limit of {MAX_ROWS:,}. Save it as JSON Lines.")
    values = _values(path, first, text, decoder, refuse)
    head = list(islice(values, 2))
    if len(head) == 1 and rest.startswith("{"):
        lists = [each for key, each in head[0][1].items() if holds_records(key) and isinstance(each, list)]
        head = [(first, item) for each in lists if each and isinstance(each[0], dict) for item in each] or head
    yield from chain(head, values)


def _values(path: Path, line: int, text: str, decoder: json.JSONDecoder, on_bad: OnBadRow) -> Iterator[tuple[int, Any]]:
    start = end = depth = 0
    while gap := _BETWEEN.match(text, end):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        if (depth := depth + gap[0].count("[") - gap[0].count("]")) > MAX_NESTING:
            raise too_deep(f"{path}:{line}")
        if start == len(text) and depth <= 0:
            return
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise too_deep(f"{path}:{line}") from None
        except json.JSONDecodeError as error:
            line += text.count("\n", start, min(error.pos, len(text) - 1))
            hint = r" Write each backslash twice, as in \\sqrt." if "escape" in error.msg else ""
            kind = UserError if "\n" in text[error.pos - 1 :] else CutShortError
            return on_bad(kind(f"{path}:{line}: the JSON is invalid or cut short ({error.msg}).{hint}"))
        require_shallow(value, f"{path}:{line}")
        yield line, value

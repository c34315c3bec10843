"""CSV with any common separator, a title above the header, blank rows and either decimal mark."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rlzoo.errors import UserError
from rlzoo.files.text import MAX_LINE_CHARACTERS, lines

_HEADER_WITHIN = 50
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_NUMERIC = re.compile(r"[+-]?[\d.,]*\d[\d.,]*(e[+-]?\d+)?%?", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"} | dict.fromkeys(" '\u2019\xa0\u202f\u2009", ""))


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]
    header_line: int

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line number and its cells, which are fewer than the header's in a short row."""
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        reader = csv.reader(
            islice(lines(self.path), self.header_line, None),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        width, line = len(self.header), self.header_line + 1
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                if any(cells[width:]):
                    raise UserError(
                        f"{self.path}:{line}: the row has {len(cells)} cells, but the header has {width}. "
                        f"Put quotes around values that hold {self.separator!r}."
                    )
                if any(cells) and cells != self.header:
                    yield line, cells[:width]
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{self.path}:{line}: the row's quotes do not pair up ({error}).") from None


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    for number, line in enumerate(islice(lines(path), _HEADER_WITHIN), 1):
        splits = {
            separator: [
                cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            for separator in ",;\t|"
        }
        if fitting := [separator for separator, cells in splits.items() if is_header(cells)]:
            separator = max(fitting, key=lambda each: len(splits[each]))
            return Table(path, separator, splits[separator], number)
    return None


def decimal_mark(table: Table, cells: Iterable[tuple[int, str]]) -> str:
    """From the first cell that can be read in one way only."""
    doubtful: tuple[int, str] | None = None
    for line, cell in cells:
        text = cell.translate(_TYPOGRAPHY)
        marks = [character for character in text if character in ",."]
        if not marks or not _NUMERIC.fullmatch(text):
            continue
        if len(marks) > 1:
            return marks[-1] if marks[0] != marks[-1] else ",."[marks[0] == ","]
        if not _GROUPED[marks[0]].fullmatch(text):
            return marks[0]
        if marks[0] == ",":
            doubtful = doubtful or (line, cell)
    if doubtful:
        raise UserError(
            f"{table.path}:{doubtful[0]}: the comma in {doubtful[1]!r} could mark decimals or thousands, and no "
            "other value settles it. Save the file with decimal points and no thousands separators."
        )
    return "."


def number(cell: str, mark: str) -> float:
    """Raises ValueError for anything but a number written with this decimal mark."""
    text, other = cell.translate(_TYPOGRAPHY), ",."[mark == ","]
    if other in text:
        if not _GROUPED[other].fullmatch(text.partition(mark)[0]):
            raise ValueError(cell)
        text = text.replace(other, "")
    text = text.replace(",", ".")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)

"""CSV with any common separator, a title above the header, blank rows and either decimal mark."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from operator import not_
from pathlib import Path

from rlzoo.errors import UserError
from rlzoo.files.text import MAX_LINE_CHARACTERS, MAX_ROWS, OnBadRow, lines, refuse, too_many_rows, whole_text

_HEADER_WITHIN, _MAX_COLUMNS, _SPARE_COLUMNS = 50, 20_000, 16
WRITTEN_WITH = {
    mark: re.compile(rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[\s{other}]\d{{3}})+)(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?%?")
    for mark, other in (".,", ",.")
}
"""Numbers, by their decimal mark."""
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"} | dict.fromkeys(" '\u2019\xa0\u202f\u2009", ""))


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]
    header_line: int

    def rows(self, on_bad: OnBadRow = refuse) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line number and its cells, without the empty ones at its end."""
        import pandas

        text, line, mark = whole_text(self.path), self.header_line, re.escape(self.separator)
        if text.count("\n") > MAX_ROWS:
            raise too_many_rows(self.path)
        if (width := len(self.header)) > _MAX_COLUMNS:
            raise UserError(f"{self.path} has more columns than the limit of {_MAX_COLUMNS:,}.")
        text = text.split("\n", line - 1)[-1]
        # pandas would drop a quote that closes in mid-cell. Between tabs, one shows that the writer quoted nothing.
        stray = re.search(rf'(?m)(?:^|{mark}) *"[^"{mark}\n](?:[^"]++|"")*+(?!" *(?:{mark}|$))', text)
        if stray and self.separator != "\t":
            line += text.count("\n", 0, stray.start())
            raise UserError(
                f"{self.path}:{line}: the row's quotes do not pair up. Double a quote inside a quoted cell."
            )
        layout = {"sep": self.separator, "quoting": csv.QUOTE_NONE if stray else csv.QUOTE_MINIMAL}
        as_text = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        source, names = io.BytesIO(text.encode()), range(width + _SPARE_COLUMNS)
        try:
            frames = pandas.read_csv(source, names=names, chunksize=2**20 // len(names), **layout, **as_text)
            for raw in (row for frame in frames for row in frame.to_numpy().tolist()):
                cells = list(dropwhile(not_, map(str.strip, reversed(raw))))[::-1]
                if len(cells) > width:
                    fix = f"Put quotes around values that hold {self.separator!r}."
                    on_bad(UserError(f"{self.path}:{line}: the row has more cells than the header's {width}. {fix}"))
                elif cells and cells != self.header[: len(cells)]:
                    yield line, cells
                line += 1 + "".join(raw).count("\n")
        except pandas.errors.ParserError as error:
            raise UserError(f"{self.path} is not a table of {width} columns. {str(error).strip()}") from None


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    for number, line in enumerate(islice(lines(path), _HEADER_WITHIN), 1):
        readers = {each: csv.reader([line], delimiter=each, skipinitialspace=True) for each in ",;\t|"}
        splits = {each: [cell.strip() for cell in next(reader, [])] for each, reader in readers.items()}
        if fitting := [separator for separator, cells in splits.items() if is_header(cells)]:
            separator = max(fitting, key=lambda each: len(splits[each]))
            return Table(path, separator, splits[separator], number)
    return None


def decimal_mark(table: Table, cells: Iterable[tuple[int, str]]) -> str:
    """From the first cell that can be read in one way only."""
    doubtful = ""
    for line, cell in cells:
        fitting = [mark for mark, form in WRITTEN_WITH.items() if form.fullmatch(cell.translate(_TYPOGRAPHY))]
        if len(fitting) == 1:
            return fitting[0]
        if fitting and "," in cell:
            doubtful = doubtful or f"{table.path}:{line}: the comma in {cell!r} is ambiguous"
    if doubtful:
        raise UserError(f"{doubtful}: it could mark decimals or thousands. Write numbers as 1.125 or 1125 instead.")
    return "."


def number(cell: str, mark: str) -> float:
    """Raises ValueError for anything but a number written with this decimal mark."""
    text, other = cell.translate(_TYPOGRAPHY), ",."[mark == ","]
    if other in text and not WRITTEN_WITH[mark].fullmatch(text):
        raise ValueError(cell)
    return float(text.replace(other, "").replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)

"""Logs in CSV and its kin: which line is the header, and which rows to leave out. `files.tables` parses them."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from rlzoo.diagnosis.logs.keys import Keys
from rlzoo.diagnosis.logs.layout import Layout, NoNumberError
from rlzoo.diagnosis.logs.source import Source
from rlzoo.errors import UserError
from rlzoo.files.tables import HEADER_WITHIN, Table, cells_of, headed_by
from rlzoo.files.text import lines

_NUMERIC = re.compile(r"[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?(?: ?%|/\d+)?|nan|inf)", re.IGNORECASE)
_CELLS_AT_ONCE = 2**16


def table_in(head: Sequence[str], path: Path, keys: Keys) -> Table | None:
    """A header is a line of names with numbers under it. One that opens the file need have no name that we know."""
    filled = [(number, line) for number, line in enumerate(head[: HEADER_WITHIN + 3], 1) if line.strip(" \t\r\n,;")]
    unknown = None
    for index, (number, line) in enumerate(filled):
        if line.lstrip().startswith(("{", "[{")):
            continue
        for table in [*headed_by(line, number, path), Table(path, " ", cells_of(line, " "), number)]:
            width, names = len(table.header), [name for cell in table.header if (name := cell.rpartition(" - ")[2])]
            if not names or any(re.search("[{:=]", name) or _NUMERIC.fullmatch(name) for name in names):
                continue
            rows = [cells_of(below, table.separator) for _, below in filled[index + 1 : index + 4]]
            widths = [len(row) for row in rows if any(map(_NUMERIC.fullmatch, row))]
            if sum(map(keys.is_wanted, names)) >= min(2, len(names)) and widths and (width > 1 or 1 in widths):
                return table
            if index < 4 and table.separator != " " and len(names) > 1 and widths[:1] == [width]:
                unknown = unknown or table
    return unknown


def find_log_table(path: Path, keys: Keys) -> Table | None:
    return table_in(list(islice(lines(path, errors="replace"), HEADER_WITHIN + 3)), path, keys)


class TableReader:
    def __init__(self, table: Table, source: Source, strict: bool = True) -> None:
        """Unless `strict`, a row with a cell that is no number is left out, as a row of the wrong shape always is."""
        self._table, self._source, self._strict = table, source, strict
        self._layout = Layout(table.header, source, f"{table.path}:{table.header_line}")
        self._line, self._latest = table.header_line, deque[str](maxlen=5)
        self._sound = self._damaged = 0
        self._first_damage = ""

    def feed(self, text: Iterable[str]) -> None:
        """The lines under the header."""
        table, layout = self._table, self._layout
        rows = (
            (line, {i: cells[i] if i < len(cells) else "" for i in layout.used})
            for line, cells in table.rows_in(self._whole_lines(text), self._line + 1, self._leave_out)
        )
        while chunk := list(islice(rows, _CELLS_AT_ONCE // (1 + len(layout.used)) + 1)):
            if not self._sound:
                layout.keep_names_of_runs([row for _, row in chunk])
            layout.settle_mark(table.path, chunk)
            for line, row in chunk:
                self._add(row, line)

    def finish(self) -> None:
        if self._damaged > max(2, self._sound / 3):
            raise UserError(f"{self._first_damage} {self._damaged} rows are like it. Correct them, or remove them.")
        if self._damaged:
            self._source.notes.append(f"{self._first_damage} Rows left out: {self._damaged}.")

    def _whole_lines(self, text: Iterable[str]) -> Iterator[str]:
        quotes = 0
        for line in text:
            if not line.endswith("\n") and not quotes % 2 and self._is_cut(line):
                self._source.notes.append("The last row seems cut short, and is left out.")
                return
            self._latest.append(line)
            self._line, quotes = self._line + 1, quotes + line.count('"')
            yield line

    def _is_cut(self, line: str) -> bool:
        """A last line with no end is whole if it has the shape of those before it."""
        if line.count('"') % 2:
            return True
        cells, *before = (cells_of(each, self._table.separator) for each in (line, *self._latest))
        before = [row for row in before if any(row)]
        if not any(cells) or not before or line.rstrip().endswith('"'):
            return False
        if len(cells) - 1 not in self._layout.used and len(cells) == len(self._table.header):
            return False
        return (len(cells), len(cells[-1])) < min((len(row), len(row[-1])) for row in before)

    def _add(self, row: dict[int, str], line: int) -> None:
        if all(cell.strip("\ufeff -:") in ("", self._table.header[i]) for i, cell in row.items()):
            return  # blank, a rule, or the header again
        try:
            self._layout.add(row)
            self._sound += 1
        except NoNumberError as error:
            problem = f"{self._table.path}:{line}: {error}"
            # Text in the first column is a remark or a total.
            if self._strict and error.column and error.column not in self._layout.steps:
                raise UserError(f"{problem} Correct the cell or empty it.") from None
            self._leave_out(problem)

    def _leave_out(self, problem: UserError | str) -> None:
        self._damaged += 1
        self._first_damage = self._first_damage or str(problem)

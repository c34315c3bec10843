"""Logs that are tables, with a column or a row for each metric, or a column for each run as in W&B's charts."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlzoo.diagnosis.logs.signals import VITAL
from rlzoo.diagnosis.logs.source import Source
from rlzoo.errors import UserError
from rlzoo.files.tables import number, shown_mark
from rlzoo.files.text import plain_name

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[int, str]
"""The cells that are used, by column."""
_NOT_LOGGED = frozenset(("", "-", "\N{EN DASH}", "na", "n/a", "#n/a", "none", "null", "undefined"))
_AROUND_A_NUMBER = re.compile(r"^(?:tensor|np\.\w+)\(|\)$|^(\d+)/\d+$")


class NoNumberError(UserError):
    column = 0


class Layout:
    """What each column of a table is for."""

    def __init__(self, header: Sequence[str], source: Source, place: str) -> None:
        self.header, self._source, keys = header, source, source.keys
        plain = [plain_name(title) for title in header]
        self.metric = next((i for i, name in enumerate(plain) if name in ("metric", "tag", "key", "name")), None)
        self.value = plain.index("value") if "value" in plain and self.metric is not None else None
        self.steps = [i for i, title in enumerate(header) if "step" in keys.places(title)]
        self.names = [i for i, title in enumerate(header) if keys.names_a_run(title)]
        if "run" not in keys.columns:
            self.names += [
                i for i, name in enumerate(plain) if name == "seed" or (name == "name" and self.value is None)
            ]
        elif not keys.best("run", header):
            raise UserError(f"{place} has no column {keys.columns['run']!r}, which --column names as its run.")
        self.runs: dict[str, dict[str, int]] = defaultdict(dict)
        for column, title in enumerate(header):
            run, _, key = title.rpartition(" - ")
            if not key or key.endswith(("__MIN", "__MAX")) or column in self.names:
                continue
            source.found[key] += 1
            is_used = keys.is_measured(key) or (keys.is_wanted(key) and not run)
            if is_used and self.runs[run].setdefault(key, column) != column and keys.is_measured(key):
                raise UserError(f"{place}: two columns are named {title!r}. Remove or rename one.")
        self.numbers = sorted({column for columns in self.runs.values() for column in columns.values()})
        long_form = [] if self.metric is None or self.value is None else [self.metric, self.value]
        self.used = sorted({*self.numbers, *self.names, *long_form})
        self._mark: str | None = None
        """The decimal mark, once a cell has shown it."""

    def keep_names_of_runs(self, rows: Sequence[Row]) -> None:
        """A column that differs in most rows names no run, whatever its title."""
        if "run" not in self._source.keys.columns and len(rows) >= 10:
            self.names = [i for i in self.names if len({row[i] for row in rows}) <= 0.9 * len(rows)]

    def settle_mark(self, path: Path, rows: Sequence[tuple[int, Row]]) -> None:
        numeric = self.numbers + ([] if self.value is None else [self.value])
        self._mark = self._mark or shown_mark(path, ((line, row[i]) for line, row in rows for i in numeric))

    def _read(self, row: Row, column: int) -> float | None:
        """None for a cell that is blank."""
        cell, mark = row[column], self._mark or "."
        if cell.lower() in _NOT_LOGGED:
            return None
        try:
            return number(_AROUND_A_NUMBER.sub(r"\1", cell) if ")" in cell or "/" in cell else cell, mark)
        except ValueError:
            error = NoNumberError(
                f"{cell[:40]!r} under {self.header[column]!r} is not a number with {mark!r} as its decimal mark."
            )
            error.column = column
            raise error from None

    def add(self, row: Row) -> None:
        source, header = self._source, self.header
        numbers = {column: value for column in self.numbers if (value := self._read(row, column)) is not None}
        steps = {header[column]: numbers[column] for column in self.steps if column in numbers}
        own = {key: numbers[column] for key, column in self.runs[""].items() if column in numbers}
        if self.metric is not None and self.value is not None:
            key = row[self.metric]
            if len(source.found) < 2000:
                source.found[key] += 1
            if source.keys.is_measured(key) and (value := self._read(row, self.value)) is not None:
                own[key] = value
        names = {
            header[column]: f"seed={text}" if plain_name(header[column]) == "seed" else text
            for column in self.names
            if (text := row[column]) not in ("", "nan", "None")
        }
        if not any(text.lower() in ("total", "totals", "grand total") for text in names.values()):
            source.add(own, names)
        for run, columns in self.runs.items():
            if run:
                source.chart(run).add({key: numbers[i] for key, i in columns.items() if i in numbers} | steps)


def read_frame(frame: "pd.DataFrame", source: Source) -> None:
    import pandas as pd

    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    layout = Layout([str(title) for title in frame.columns], source, source.name)
    frame = frame.set_axis(range(frame.shape[1]), axis=1)[layout.used].reset_index(drop=True)
    layout.keep_names_of_runs(frame[layout.names].map(str).to_dict("records"))
    vital = [i for key, i in layout.runs[""].items() if not source.keys.places(key).keys().isdisjoint(VITAL)]
    rewards = [i for key, i in layout.runs[""].items() if "reward" in source.keys.places(key)]
    groups = frame.groupby(layout.names, sort=False, dropna=False) if layout.names else [(None, frame)]
    for _, run in groups:
        rows = run.astype(object).where(run.notna(), "")
        # A DataFrame has one NaN for "not logged" and "not a number". It is the second in a column that was always
        # filled, in a row where training went on.
        for column in vital:
            others = [each for each in vital if each != column]
            training = run[others].notna().any(axis=1) if others else pd.Series(run[column].isna().all(), run.index)
            filled = run.loc[training, column].notna()
            span = filled[filled.cummax() & filled[::-1].cummax()[::-1]]
            if span.all() and (filled.any() or column in rewards):
                rows.loc[training & run[column].isna(), column] = "nan"
        for row in rows.to_numpy().tolist():
            layout.add({column: str(cell).strip() for column, cell in zip(layout.used, row, strict=True)})

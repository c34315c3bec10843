"""Plain CSV, W&B's history export, and its chart export, which has a column for each run."""

from collections import defaultdict
from pathlib import Path

from rlzoo.analysis.logs.collector import Collector
from rlzoo.analysis.logs.keys import Keys
from rlzoo.errors import UserError
from rlzoo.files.tables import Table, decimal_mark, find_table, number

_BLANK = ("", "-", "na", "n/a", "#n/a", "none", "null", "undefined")


def find_log_table(path: Path, keys: Keys) -> Table | None:
    def is_header(cells: list[str]) -> bool:
        names = [cell.rpartition(" - ")[2] for cell in cells]
        plain = not any(character in name for name in names for character in "{:")
        return plain and sum(map(keys.is_wanted, names)) >= min(2, len(names)) > 0

    return find_table(path, is_header)


def read_table(table: Table, name: str, keys: Keys, charted: dict[str, Collector]) -> list[Collector]:
    """`charted` holds the runs of earlier chart exports: W&B writes a file for each metric of a run."""
    step_key = keys.best("step", table.header)
    step_column = table.header.index(step_key) if step_key else None
    runs: dict[str, dict[str, int]] = defaultdict(dict)
    for column, title in enumerate(table.header):
        run, _, key = title.rpartition(" - ")
        if keys.is_wanted(key) and not keys.best("step", [key]) and runs[run].setdefault(key, column) != column:
            raise UserError(f"{table.path}:{table.header_line}: two columns are named {title!r}. Remove or rename one.")
    collectors = {run: charted.setdefault(run, Collector(run, keys)) if run else Collector(name, keys) for run in runs}
    used = [column for columns in runs.values() for column in columns.values()] + [step_column] * (step_key is not None)
    mark = decimal_mark(
        table, ((line, cells[i]) for line, cells in table.rows() for i in used if i is not None and i < len(cells))
    )

    def read(line: int, cells: list[str], column: int | None) -> float | None:
        if column is None or column >= len(cells) or cells[column].lower() in _BLANK:
            return None
        try:
            return number(cells[column], mark)
        except ValueError:
            raise UserError(
                f"{table.path}:{line}: {cells[column][:40]!r} under {table.header[column]!r} is not a number "
                f"with {mark!r} as its decimal mark. Correct the cell or empty it."
            ) from None

    for line, cells in table.rows():
        if len(cells) == 1 < len(table.header):
            continue  # a remark, or a row cut short
        step = read(line, cells, step_column)
        for run, columns in runs.items():
            values = {key: read(line, cells, column) for key, column in columns.items()}
            collectors[run].add({key: value for key, value in values.items() if value is not None}, step)
    return list(collectors.values())

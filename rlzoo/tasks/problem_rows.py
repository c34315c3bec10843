"""Rows, from a file or the hub. `columns.py` makes sense of them."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rlzoo.errors import UserError, first_line, optional_import, unknown
from rlzoo.files.json_records import records, starts_as_json
from rlzoo.files.tables import WRITTEN_WITH, Table, decimal_mark, find_table
from rlzoo.files.text import MAX_FILE_BYTES, MAX_ROWS, OnBadRow, first_bytes, plain_name, refuse, too_many_rows
from rlzoo.tasks.columns import ANSWER_KEYS as ANSWER_KEYS
from rlzoo.tasks.columns import QUESTION_KEYS as QUESTION_KEYS
from rlzoo.tasks.columns import column_names
from rlzoo.tasks.settings import KNOWN, TaskSettings
from rlzoo.tasks.wordy import TASKS

Rows = Iterator[tuple[str, Any]]

_SUFFIXES = (".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".txt", ".parquet")
_WRAPPERS = ("data", "problems", "questions", "rows", "examples", "items")


def is_file(source: str) -> bool:
    path = Path(source).expanduser()
    return source.lower() not in KNOWN and (path.exists() or path.is_absolute() or path.suffix.lower() in _SUFFIXES)


def read_rows(source: str, split: str, settings: TaskSettings | None = None, on_bad: OnBadRow = refuse) -> Rows:
    """Each row, with its place for messages. `split` applies to the hub, where a data set has several.

    A table's names come in lower case and JSON's numbers as text, except that a user's reward gets both as they are.
    """
    path, settings = Path(source).expanduser(), settings or TaskSettings()
    if not is_file(source):
        yield from _hub_rows(source, split)
    elif first_bytes(path).startswith(b"PAR1"):
        yield from _parquet_rows(path)
    elif starts_as_json(path):
        number = json.loads if settings.reward else str
        found = records(path, lambda key: plain_name(key) in _WRAPPERS, number, on_bad)
        previous = None
        for count, (line, row) in enumerate(found, 1):
            yield f"{path}:{line}" if line != previous else f"{path}, row {count}", row
            previous = line
    else:
        yield from _table_rows(path, settings, on_bad)


def _parquet_rows(path: Path) -> Rows:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > MAX_ROWS:
            raise too_many_rows(path)
        if sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)) > MAX_FILE_BYTES:
            raise UserError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES // 2**30} GB.")
        rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{path}, row {number}", row
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file: {first_line(error)}") from None


def _table_rows(path: Path, settings: TaskSettings, on_bad: OnBadRow) -> Rows:
    questions, answers = ([name.partition(".")[0] for name in keys] + list(keys) for keys in column_names(settings))

    def kinds(cells: list[str]) -> int:
        return sum(not set(keys).isdisjoint(map(plain_name, cells)) for keys in (questions, answers))

    table = (
        find_table(path, lambda cells: kinds(cells) == 2)
        or find_table(path, lambda cells: kinds(cells) == 1)
        or find_table(path, lambda cells: sum(map(bool, cells)) > 1)
    )
    if table is None:
        raise UserError(f"{path} is not JSON or Parquet, and has no CSV header such as question,answer.")
    names = [plain_name(name) for name in table.header]
    if repeated := [name for name in questions + answers if names.count(name) > 1]:
        raise UserError(f"{path}:{table.header_line}: two columns are named {repeated[0]}. Remove or rename one.")
    column = next((names.index(key) for key in answers if key in names), len(names))
    decimal_commas = table.separator != "," and _has_decimal_commas(table, column)
    for line, cells in table.rows(on_bad):
        if decimal_commas and column < len(cells) and WRITTEN_WITH[","].fullmatch(cells[column]):
            cells[column] = re.sub(r"[.\s]", "", cells[column]).replace(",", ".")
        yield f"{path}:{line}", dict(zip_longest(table.header if settings.reward else names, cells, fillvalue=""))


def _has_decimal_commas(table: Table, column: int) -> bool:
    """Between semicolons, 2,5 is a decimal. Between tabs it is a pair, unless the likes of 0,5 are there too."""
    cells = [(line, cell) for line, row in table.rows(lambda error: None) for cell in row[column : column + 1]]
    if table.separator != ";" and not any(re.fullmatch(r"-?0,\d+", cell) for _, cell in cells):
        return False
    if decimal_mark(table, sorted(cells, key=lambda each: "." not in each[1])) == ".":
        return False
    # Answers are gathered from many sources, so 0,5 does not settle 1,250.
    decimal_mark(table, [(line, cell) for line, cell in cells if WRITTEN_WITH["."].fullmatch(cell)])
    return True


def _hub_rows(source: str, split: str) -> Rows:
    if source.lower() not in KNOWN and source.count("/") != 1:
        raise UserError(f"{unknown('data set', source, [*TASKS, *KNOWN])} A hub id or a file's path works too.")
    hub_id, configuration, _ = KNOWN.get(source.lower(), (source, None, source))
    datasets = optional_import("datasets", "hf", "A data set from the hub")
    try:
        splits = datasets.load_dataset(hub_id, configuration, trust_remote_code=False)
    except Exception as error:  # the hub's errors share no base class
        raise UserError(
            f"The hub did not provide {hub_id}: {first_line(error)}\nDownload the problems and pass the file instead."
        ) from None
    if split not in splits and len(splits) > 1:
        raise UserError(f"{hub_id} has no {split!r} split, only {', '.join(splits)}. Save one as a file and pass that.")
    for number, row in enumerate(splits[split if split in splits else next(iter(splits))], 1):
        yield f"{hub_id}, row {number}", row

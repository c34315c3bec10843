"""Rows of problems, from a file or the hub. `problems.py` makes sense of them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlzoo.config.task import KNOWN
from rlzoo.errors import UserError, first_line, optional_import, unknown
from rlzoo.files.json_records import records, starts_as_json
from rlzoo.files.tables import Table, find_table
from rlzoo.files.text import first_bytes, plain_name
from rlzoo.tasks.wordy import TASKS

Rows = Iterator[tuple[str, Any]]

QUESTION_KEYS = ("prompt", "problem", "question", "query", "messages")
ANSWER_KEYS = (
    "reward_model",
    "answer",
    "final_answer",
    "expected_answer",
    "ground_truth",
    "gold",
    "label",
    "target",
    "solution",
)
_SUFFIXES = (".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".txt", ".parquet")


def is_file(source: str) -> bool:
    path = Path(source).expanduser()
    return source.lower() not in KNOWN and (path.exists() or path.is_absolute() or path.suffix.lower() in _SUFFIXES)


def read_rows(source: str, split: str) -> Rows:
    """Each row, with its place for messages. `split` applies to the hub, where a data set has several."""
    if not is_file(source):
        return _hub_rows(source, split)
    path = Path(source).expanduser()
    if first_bytes(path).startswith(b"PAR1"):
        return _parquet_rows(path)
    if not starts_as_json(path):
        return _table_rows(path)
    wrappers = ("data", "problems", "questions", "rows", "examples", "items")
    # Numbers stay text, so that 073 in a CSV and an integer beyond int64 are treated alike.
    return ((f"{path}:{line}", row) for line, row in records(path, lambda key: plain_name(key) in wrappers, str))


def _parquet_rows(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{path}, row {number}", row
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file: {first_line(error)}") from None


def _table_rows(path: Path) -> Rows:
    def is_header(cells: list[str]) -> bool:
        names = set(map(plain_name, cells))
        return not names.isdisjoint(QUESTION_KEYS) and not names.isdisjoint(ANSWER_KEYS)

    table = find_table(path, is_header)
    if table is None:
        raise UserError(
            f"{path} is not JSON or Parquet, and none of its first lines is a CSV header that names a question "
            f"({', '.join(QUESTION_KEYS)}) and an answer ({', '.join(ANSWER_KEYS[1:])})."
        )
    names = [plain_name(name) for name in table.header]
    if repeated := [name for name in QUESTION_KEYS + ANSWER_KEYS if names.count(name) > 1]:
        raise UserError(f"{path}:{table.header_line}: two columns are named {repeated[0]}. Remove or rename one.")
    column = next(names.index(key) for key in ANSWER_KEYS if key in names)
    decimal_commas = _has_decimal_commas(table, column)
    for line, cells in table.rows():
        if decimal_commas and len(cells) > column and re.fullmatch(r"-?\d+,\d+", cells[column]):
            cells[column] = cells[column].replace(",", ".")
        yield f"{path}:{line}", dict(zip(names, cells, strict=False))


def _has_decimal_commas(table: Table, column: int) -> bool:
    """Spreadsheets that write 0,5 separate cells with semicolons or tabs. Elsewhere 2,5 is a list of answers."""
    if table.separator == ",":
        return False
    first: dict[str, tuple[int, str]] = {}
    forms = {"grouped": r"-?[1-9]\d{0,2},\d{3}", "comma": r"-?\d+,\d+", "point": r"-?\d+\.\d+"}
    for line, cells in table.rows():
        answer = "".join(cells[column : column + 1])
        if form := next((name for name, pattern in forms.items() if re.fullmatch(pattern, answer)), None):
            first.setdefault(form, (line, answer))
    if "comma" in first and "grouped" in first and "point" not in first:
        line, answer = first["grouped"]
        raise UserError(
            f"{table.path}:{line}: the comma in {answer!r} could mark thousands, or decimals as on line "
            f"{first['comma'][0]}. Write the answers with decimal points."
        )
    return set(first) == {"comma"}


def _hub_rows(source: str, split: str) -> Rows:
    if source.lower() not in KNOWN and source.count("/") != 1:
        raise UserError(f"{unknown('data set', source, [*TASKS, *KNOWN])} A hub id or a file's path works too.")
    hub_id, configuration, _ = KNOWN.get(source.lower(), (source, None, source))
    datasets = optional_import("datasets", "hf", "A data set from the hub")
    try:
        splits = datasets.load_dataset(hub_id, configuration)
    except Exception as error:  # the hub's errors share no base class
        raise UserError(
            f"The hub did not provide {hub_id}: {first_line(error)}\nDownload the problems and pass the file instead."
        ) from None
    if split not in splits and len(splits) > 1:
        raise UserError(f"{hub_id} has no {split!r} split, only {', '.join(splits)}. Save one as a file and pass that.")
    for number, row in enumerate(splits[split if split in splits else next(iter(splits))], 1):
        yield f"{hub_id}, row {number}", row

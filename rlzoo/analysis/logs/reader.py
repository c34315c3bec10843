"""From paths to runs, whatever wrote them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlzoo.analysis.logs.collector import Collector
from rlzoo.analysis.logs.console import read_console
from rlzoo.analysis.logs.keys import Keys
from rlzoo.analysis.logs.spreadsheets import find_log_table, read_table
from rlzoo.config.base import flatten
from rlzoo.errors import UserError, optional_import
from rlzoo.files.json_records import CutShortError, records, starts_as_json
from rlzoo.files.text import first_bytes, plain_name
from rlzoo.runs.history import History
from rlzoo.runs.stored import StoredRun, run_folders


def read_logs(
    paths: Sequence[Path], columns: Mapping[str, str] | None = None, log_every: int | None = None
) -> list[History]:
    keys = Keys(columns)
    charted: dict[str, Collector] = {}
    found: list[History | Collector] = []
    for path in paths:
        ours = (
            [path.parent]
            if path.name in ("run.json", "metrics.jsonl") and path.with_name("run.json").exists()
            else run_folders(path)
        )
        if ours:
            found += [StoredRun.read(folder).history(str(folder)) for folder in ours]
            continue
        collectors = [each for each in _collect(path, keys, charted) if each.columns]
        if not collectors:
            raise UserError(
                f"{path} has no reward, accuracy, entropy or mismatch under a name that rlzoo knows. "
                "Name its keys, as in --column reward=KEY entropy=KEY."
            )
        found += [each for each in collectors if not any(each is earlier for earlier in found)]
    for each in found:
        if isinstance(each, Collector) and log_every:
            each.steps_per_record = log_every
    return [each.history() if isinstance(each, Collector) else each for each in found]


def _collect(path: Path, keys: Keys, charted: dict[str, Collector]) -> list[Collector]:
    if path.is_dir():
        events = sorted(path.rglob("*tfevents*"))
        if (path / "trainer_state.json").is_file():
            return _collect(path / "trainer_state.json", keys, charted)
        if not events:
            raise UserError(
                f"{path} holds no run.json, trainer_state.json or TensorBoard events. Name the log file itself."
            )
        folders = dict.fromkeys(file.parent for file in events)
        return [
            _read_events([file for file in events if file.parent == folder], str(folder), keys) for folder in folders
        ]
    if b"brain.Event:" in first_bytes(path)[:64]:
        return [_read_events([path], str(path), keys)]
    if starts_as_json(path):
        try:
            return [_read_json(path, keys)]
        except UserError as error:
            # A console log may open with a line of JSON.
            if "valid JSON" not in str(error) or path.suffix.lower() in (".json", ".jsonl"):
                raise
    elif table := find_log_table(path, keys):
        tabled = read_table(table, str(path), keys, charted)
        if any(each.columns for each in tabled):
            return tabled
    return [read_console(path, str(path), keys)]


def _read_json(path: Path, keys: Keys) -> Collector:
    collector = Collector(str(path), keys)
    try:
        for _, record in records(path, lambda key: plain_name(key) in ("log_history", "history"), float):
            if isinstance(record, dict):
                collector.add(dict(_numbers(record, keys)))
    except CutShortError as error:
        if not collector.records:
            raise
        collector.notes.append(f"The last record is left out. {error}")
    return collector


def _numbers(record: dict[str, Any], keys: Keys) -> Iterator[tuple[str, float]]:
    for key, value in flatten(record, separator="/").items():
        # verl's file logger puts everything but the step under `data`.
        key = key[5:] if key.lower().startswith("data/") else key
        if keys.is_wanted(key) and isinstance(value, float | str):
            try:
                yield key, float(value.replace(",", ".") if isinstance(value, str) else value)
            except ValueError:
                continue


def _read_events(files: Sequence[Path], name: str, keys: Keys) -> Collector:
    loaders = optional_import("tensorboard.backend.event_processing.event_file_loader", "track", "An event file")
    tensors = optional_import("tensorboard.util.tensor_util", "track", "An event file")
    collector = Collector(name, keys)
    for file in files:
        first_bytes(file)
        for event in loaders.EventFileLoader(str(file)).Load():
            wanted = {
                each.tag: tensors.make_ndarray(each.tensor) for each in event.summary.value if keys.is_wanted(each.tag)
            }
            scalars = {
                tag: float(value.item())
                for tag, value in wanted.items()
                if value.size == 1 and value.dtype.kind in "fiu"
            }
            collector.add(scalars, event.step)
    return collector

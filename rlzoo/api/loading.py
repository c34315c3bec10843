"""`rlzoo.load_results`: our own runs and other trainers' logs, as one set of results."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlzoo.board.foreign import TRACK, foreign_rows
from rlzoo.board.results import Results, read_results
from rlzoo.board.table import Table
from rlzoo.diagnosis.logs.reader import read_logs
from rlzoo.errors import UserError
from rlzoo.runs.history import History
from rlzoo.runs.results import SUFFIX
from rlzoo.runs.stored import run_folders

Place = str | os.PathLike[str]
_LOG_SUFFIXES = (".log", ".out", ".txt", ".csv", ".tsv", ".json", ".jsonl")
_SEED = re.compile(r"(?i)(?:(?:^|[-_. ]+)(?:seed|run|rep|trial)[-_= ]?\d+|[-_. ]+s?\d{1,2}|[-_. ]+s\d+)$|^s?\d+$")
_NAMELESS = {"", "train", "training", "log", "output", "metrics", "stdout", "trainer_state", "history", "logs"}


def load_results(
    *sources: Place | Sequence[Place] | Mapping[str, Any], columns: Mapping[str, str] | None = None
) -> Results:
    """From folders of runs, results files and other trainers' logs.

    Logs are grouped by their names less any seed, or as given: `{"ours": ["a.log", "b.log"]}` or `"ours=a.log"`.
    `columns` names a log's keys, as for `diagnose`.
    """
    ours, logs = [], []
    for name, path in _named(sources):
        if name is None and _is_ours(path):
            ours.append(path)
        elif found := _logs_in(path) if path.is_dir() else [path]:
            logs += [(name, each) for each in found]
        else:
            raise UserError(f"{path} holds no runs and no logs. `rlzoo bench --out {path}` makes some.")
    if not ours and not logs:
        raise UserError("Name a folder of runs, a results file or a trainer's log.")
    groups: dict[str, list[History]] = defaultdict(list)
    for name, path in dict.fromkeys(logs):
        for history in read_logs([path], columns):
            groups[name or _entry_name(path, history)].append(history)
    return Results(Table([*(read_results(ours).table if ours else ()), *foreign_rows(groups)]))


def _named(sources: Any, name: str | None = None) -> Iterator[tuple[str | None, Path]]:
    if isinstance(sources, Mapping):
        for key, value in sources.items():
            yield from _named(value, key)
    elif not isinstance(sources, str | os.PathLike):
        for each in sources:
            yield from _named(each, name)
    elif (path := Path(sources).expanduser()).exists():
        yield name, path
    elif name is None and "=" in str(sources):
        given, _, rest = str(sources).rpartition("=")
        yield from _named(rest, given)
    else:
        raise UserError(f"There is no folder {path}, and no such file.")


def _is_ours(path: Path) -> bool:
    return path.name.endswith(SUFFIX) or bool(run_folders(path)) or (path.is_dir() and any(path.rglob(f"*{SUFFIX}")))


def _logs_in(folder: Path) -> list[Path]:
    ours = ("leaderboard.json", f"{TRACK}.json")
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in ours)
    return sorted(path for path in files if path.suffix.lower() in _LOG_SUFFIXES or "tfevents" in path.name)


def _entry_name(path: Path, history: History) -> str:
    """The run's name or else the file's, less a seed: `gspo_seed2.log` and `gspo/seed-1/train.log` are `gspo`."""
    own = "" if history.name.startswith(str(path)) else re.sub(r" \(run \d+ of \d+\)$", "", history.name)
    stem = "" if "tfevents" in path.name else path.stem
    names = (_SEED.sub("", name) for name in (own, stem, *reversed(path.resolve().parent.parts)))
    return next((name for name in names if name.lower() not in _NAMELESS), path.name)

"""Reading run folders."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from rlzoo.errors import UserError
from rlzoo.files.text import first_bytes, printable
from rlzoo.files.writing import whole_lines
from rlzoo.runs.history import Columns, History
from rlzoo.runs.record import Record, parse_json, parse_record, require_format

RECORD, METRICS, SAMPLES, MODEL = "run.json", "metrics.jsonl", "samples.jsonl", "model"
DUMP = "batch.safetensors"
SAMPLES_FORMAT = 1
"""That of samples.jsonl and of tokens-STEP.json."""


def warn_of(path: Path, message: str) -> None:
    """Names a file that is passed over: once, however often it is read, until it changes."""
    _warn_once(message, path.resolve(), path.stat().st_mtime_ns if path.exists() else 0)


@cache
def _warn_once(message: str, *_file: object) -> None:
    logging.getLogger("rlzoo").warning("warning: %s", printable(message))


def run_folders(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.rglob(RECORD)) if root.is_dir() else []


def read_record(folder: Path) -> Record:
    first_bytes(folder / RECORD, 2**26)
    return parse_record(parse_json((folder / RECORD).read_bytes(), folder / RECORD), folder / RECORD)


def stored_record(folder: Path) -> Record | None:
    return read_record(folder) if (folder / RECORD).exists() else None


def read_metrics(folder: Path, steps: int | None = None) -> list[dict[str, Any]]:
    """With `steps`, what follows that step is not looked at."""
    lines: list[dict[str, Any]] = []
    for number, text in enumerate(whole_lines(folder / METRICS), 1):
        if text.strip() and len(lines) != steps:
            place = f"{folder / METRICS}:{number}"
            lines.append(require_step(parse_json(text, place), len(lines) + 1, place))
    return lines


def require_step(line: Any, step: int, place: str) -> dict[str, Any]:
    if not isinstance(line, dict) or not all(isinstance(value, int | float | None) for value in line.values()):
        raise UserError(f"{place} is damaged: expected an object of numbers.")
    if line.get("step") != step:
        raise UserError(f"{place} is damaged: expected step {step}, not {line.get('step')}.")
    return line


def read_samples(folder: Path) -> dict[int, dict[str, Any]]:
    """The sound lines of samples.jsonl, by their numbers."""
    path = folder / SAMPLES
    lines = {number: _sample(text, f"{path}:{number}") for number, text in enumerate(whole_lines(path), 1)}
    if damaged := [number for number, line in lines.items() if line is None]:
        warn_of(path, f"{path}:{damaged[0]} is damaged, and is passed over. No score depends on it.")
    return {number: line for number, line in lines.items() if line is not None}


def token_files(folder: Path) -> dict[int, Path]:
    """By step. A copy under another name is none of them."""
    named = ((re.fullmatch(r"tokens-([1-9][0-9]*)", path.stem), path) for path in folder.glob("tokens-*.json"))
    return dict(sorted((int(name[1]), path) for name, path in named if name and path.is_file()))


def read_tokens(folder: Path) -> tuple[dict[str, Any], ...]:
    sound = []
    for path in token_files(folder).values():
        sample = _sample(path.read_bytes(), path) or {}
        sides = [side for name in ("learner", "sampler") if isinstance(side := sample.get(name), list)]
        if len(sides) == 2 and len(sides[0]) == len(sides[1]):
            sound.append(sample)
        else:
            warn_of(path, f"{path} is damaged, and is passed over. It only feeds plots, so it may be deleted.")
    return tuple(sound)


def _sample(text: bytes, place: Path | str) -> dict[str, Any] | None:
    """None if it is damaged. Another format is refused, since this rlzoo would write its own beside it."""
    sample = None
    with suppress(UserError):
        sample = parse_json(text, place)
    if not isinstance(sample, dict) or "format" not in sample:
        return None
    require_format(sample, place, SAMPLES_FORMAT)
    return sample if isinstance(sample.get("step"), int) else None


def cut_short(folder: Path, run: "StoredRun") -> str | None:
    """What is wrong, if the run is over but its metrics stop before its end."""
    if not run.record.is_over or run.is_complete:
        return None
    ending = f"made {run.record.settings.steps}" if run.record.status == "finished" else "went on until it collapsed"
    return (
        f"{folder / METRICS} is damaged: it has {run.steps_made} steps, but the run {ending}. "
        "Restore the file, or repeat the run with another --out."
    )


@dataclass(frozen=True)
class StoredRun:
    record: Record
    metrics: list[dict[str, Any]]
    tokens: tuple[dict[str, Any], ...] = ()
    """Samples of the first and the last step's log-probs."""
    each_step: Sequence[dict[str, Any]] = ()
    """Where `metrics` has only means of blocks: what the early warning reads, with a line for every step."""
    block: int = 1
    """The steps that each line of `metrics` stands for, after the first."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A run whose metrics were cut short is named and read as incomplete, so that it hides no other."""
        run = cls(read_record(folder), read_metrics(folder), read_tokens(folder))
        if damage := cut_short(folder, run):
            warn_of(folder / METRICS, damage)
        return run

    @property
    def steps_made(self) -> int:
        """A results file may keep one line for several steps."""
        return self.metrics[-1]["step"] if self.metrics else 0

    @property
    def is_complete(self) -> bool:
        """By the series, so that a run cut short cannot pass for a whole one."""
        stopped = any(line.get("stopped") for line in self.metrics[-1:])
        return self.record.is_over and (self.steps_made == self.record.settings.steps or stopped or self.diverged)

    @property
    def is_compact(self) -> bool:
        """Whether it was read from a results file."""
        return isinstance(self.metrics, Columns)

    @property
    def diverged(self) -> bool:
        return any(line.get("non_finite") for line in self.metrics[-1:])

    def history(self, name: str = "") -> History:
        settings, margin = self.record.settings, self.record.suite.scoring.learning_margin
        updates = settings.optimiser.updates * settings.optimiser.epochs
        history = History.from_metrics(name, self.metrics, updates, settings.sampler.staleness, margin)
        return replace(history, planned_steps=settings.steps) if self.record.is_over else history

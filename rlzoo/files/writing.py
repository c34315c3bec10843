"""A reader sees the old file or the new one, whenever the writer dies."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlzoo.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        make_durable(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    return json.dumps(_finite(value), indent=indent, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def append_line(path: Path, value: Any, durable: bool = True) -> None:
    """Without `durable` the line survives the process, but a power cut only after `make_durable`."""
    with path.open("a", encoding="utf-8") as file:
        file.write(to_json(value) + "\n")
    if durable:
        make_durable(path)


def make_durable(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def whole_lines(path: Path) -> list[bytes]:
    """The lines that `append_line` finished."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def keep_lines(path: Path, count: int) -> None:
    if path.exists():
        os.truncate(path, sum(len(line) + 1 for line in whole_lines(path)[:count]))


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. The system releases the lock however the process ends."""
    make_folder(folder)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another command is writing to {folder}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError, FileNotFoundError) as error:
        raise UserError(f"Cannot use {folder} as a folder: {error.strerror}. Choose another --out.") from None

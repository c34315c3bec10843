"""Kept checkpoints. Each is a folder laid out as a run's own, whose files are links where the disk allows."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from rlzoo.errors import UserError
from rlzoo.files.tensors import CHECKPOINT, SHARDS, load_tensors
from rlzoo.runs.stored import RECORD

KEPT = "checkpoints"


class Checkpoint(NamedTuple):
    run: Path
    step: int
    folder: Path


def link_shards(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(target / SHARDS, ignore_errors=True)
    for name, number in load_tensors(source / CHECKPOINT, "*/shards").items():
        shards = Path(SHARDS, name.partition("/")[0], str(int(number)))
        shutil.copytree(source / shards, target / shards, copy_function=_link)


def link_checkpoint(source: Path, target: Path) -> None:
    """The file that names the shards comes last, so a checkpoint is whole or absent."""
    link_shards(source, target)
    partial = target / f"{CHECKPOINT}.partial"
    partial.unlink(missing_ok=True)
    _link(source / CHECKPOINT, partial)
    partial.replace(target / CHECKPOINT)
    partial.unlink(missing_ok=True)  # renaming leaves both names where they were one file already


def _link(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def kept_checkpoints(run: Path) -> dict[int, Path]:
    """By step. The run's latest checkpoint counts too."""
    found = {int(path.parent.name[5:]): path.parent for path in run.glob(f"{KEPT}/step-[0-9]*/{CHECKPOINT}")}
    if (run / CHECKPOINT).exists():
        found.setdefault(int(load_tensors(run / CHECKPOINT, "trainer/*")["trainer/steps_done"]), run)
    return dict(sorted(found.items()))


def find_checkpoint(place: str | Path) -> Checkpoint:
    """`RUN@STEP`, or `RUN` for its latest."""
    named = None if Path(place).is_dir() else re.fullmatch(r"(.+)@(.*)", str(place))
    run = Path(named[1] if named else place).expanduser()
    if not (run / RECORD).is_file():
        raise UserError(f"{run} is not a run's folder: it has no {RECORD}.")
    if not (kept := kept_checkpoints(run)):
        weights = f" `--model {run / 'model'}` starts a new run from its weights." if (run / "model").is_dir() else ""
        raise UserError(f"{run} has kept no checkpoint. Run it again in another folder, with --keep-every N.{weights}")
    step = max(kept) if not named else int(named[2]) if named[2].isdecimal() else None
    if step not in kept:
        raise UserError(
            f"{place} names no kept checkpoint. {run} has those of steps {', '.join(map(str, kept))}. "
            "--keep-every N keeps more."
        )
    return Checkpoint(run, step, kept[step])

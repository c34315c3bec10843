"""Kept checkpoints. Each is a folder laid out as a run's own, whose files are links where the disk allows."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.files.tensors import CHECKPOINT, SHARDS, DamagedCheckpointError, load_tensors
from rlzoo.files.writing import make_durable, whole_lines
from rlzoo.runs.stored import METRICS, RECORD, warn_of

KEPT = "checkpoints"


def learner_state(folder: Path) -> dict[str, Tensor]:
    stored = load_tensors(folder / CHECKPOINT, "learner/*")
    return {name.removeprefix("learner/"): value for name, value in stored.items()}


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
        make_durable(Path(target))


def kept_checkpoints(run: Path) -> dict[int, Path]:
    """The sound ones, by step. The run's latest checkpoint counts too. Any other is named and passed over."""
    found: dict[int, Path] = {}
    for path in filter(Path.is_file, [*sorted(run.glob(f"{KEPT}/*/{CHECKPOINT}")), run / CHECKPOINT]):
        try:
            step = step_of(path.parent)
        except UserError as error:
            warn_of(path, f"{error} It is passed over.")
            continue
        if path.parent in (run, kept_folder(run, step)):
            found.setdefault(step, path.parent)
        else:
            warn_of(path, f"{path.parent} is passed over: it holds step {step}, but is not named step-{step}.")
    return dict(sorted(found.items()))


def kept_folder(run: Path, step: int) -> Path:
    return run / KEPT / f"step-{step}"


def step_of(folder: Path) -> int:
    if not (state := load_tensors(folder / CHECKPOINT, "trainer/steps_done")):
        raise DamagedCheckpointError(f"{folder / CHECKPOINT} is damaged: it does not say which step it holds.")
    return int(state["trainer/steps_done"])


def find_checkpoint(place: str | Path) -> Checkpoint:
    """`RUN@STEP`, or `RUN` for its latest."""
    named = None if Path(place).is_dir() else re.fullmatch(r"(.+)@(.*)", str(place))
    run = Path(named[1] if named else place).expanduser()
    if not (run / RECORD).is_file():
        raise UserError(f"{run} is not a run's folder: it has no {RECORD}.")
    if not (kept := kept_checkpoints(run)):
        if (run / CHECKPOINT).is_file():
            step_of(run)  # raises what is wrong with it
        weights = f" `--model {run / 'model'}` starts a new run from its weights." if (run / "model").is_dir() else ""
        raise UserError(f"{run} has kept no checkpoint. Run it again in another folder, with --keep-every N.{weights}")
    if not named and (run / CHECKPOINT).is_file() and max(kept) < len(whole_lines(run / METRICS)):
        try:
            step_of(run)
        except UserError as error:
            # An earlier step must not pass for the latest.
            raise UserError(f"{error} Name a sound checkpoint, such as {run}@{max(kept)}.") from None
    step = max(kept) if not named else int(named[2]) if named[2].isdecimal() else None
    if step not in kept:
        if step is not None and (kept_folder(run, step) / CHECKPOINT).is_file():
            step_of(kept_folder(run, step))
        raise UserError(
            f"{place} names no kept checkpoint. {run} has those of steps {', '.join(map(str, kept))}. "
            "--keep-every N keeps more."
        )
    return Checkpoint(run, step, kept[step])

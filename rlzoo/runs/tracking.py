"""Mirrors of a run's metrics in TensorBoard or Weights & Biases. The run folder stays the record."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from rlzoo.errors import UserError, first_line, optional_import
from rlzoo.runs.record import Record

Tracker = Literal["tensorboard", "wandb"]
Mirror = Callable[[int, dict[str, float]], None]


def require_trackers(trackers: Sequence[Tracker]) -> None:
    for tracker in trackers:
        optional_import(tracker, "track", f"--track-with {tracker}")


@contextmanager
def mirroring(
    trackers: Sequence[Tracker], folder: Path, record: Record
) -> Iterator[Callable[[Mapping[str, float | None]], None]]:
    """Each start makes a fresh mirror, into which the caller replays the stored steps. So none is there twice."""
    with ExitStack() as stack:
        mirrors = [stack.enter_context(_MIRRORS[name](folder, record)) for name in dict.fromkeys(trackers)]

        def log(metrics: Mapping[str, float | None]) -> None:
            for mirror in mirrors:
                values = {name: value for name, value in metrics.items() if value is not None}
                mirror(int(values.pop("step")), values)

        yield log


@contextmanager
def _tensorboard(folder: Path, record: Record) -> Iterator[Mirror]:
    from torch.utils.tensorboard import SummaryWriter

    def log(step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            writer.add_scalar(name, value, step)

    for earlier in (folder / "tensorboard").glob("events.out.tfevents.*.rlzoo"):
        earlier.unlink()
    with SummaryWriter(str(folder / "tensorboard"), flush_secs=10, filename_suffix=".rlzoo") as writer:
        yield log


@contextmanager
def _wandb(folder: Path, record: Record) -> Iterator[Mirror]:
    import wandb

    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "rlzoo"),
            group=f"{record.algorithm.name} {record.track}",
            name=f"{record.algorithm.name} {record.track} seed {record.settings.seed}",
            dir=folder,
            config=record.model_dump(mode="json", include={"algorithm", "suite", "track", "settings"}),
            settings=wandb.Settings(silent=True, console="off"),
        )
    except wandb.Error as error:
        raise UserError(
            f"W&B did not start: {first_line(error)} Run `wandb login`, or set WANDB_MODE=offline."
        ) from None
    try:
        yield lambda step, values: run.log(values, step=step)
    finally:
        run.finish()


_MIRRORS = {"tensorboard": _tensorboard, "wandb": _wandb}

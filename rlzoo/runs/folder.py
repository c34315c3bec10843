"""Writing a run folder, so that a crash at any moment loses at most the steps since a checkpoint."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from rlzoo.config.base import differences
from rlzoo.errors import UserError
from rlzoo.files.tensors import CHECKPOINT, SHARDS, load_tensors, save_tensors
from rlzoo.files.writing import append_line, exclusive, keep_lines, to_json, write_text
from rlzoo.runs.record import FORMAT, Record
from rlzoo.runs.stored import METRICS, RECORD, read_metrics, read_record

_MOST_TOKENS = 3000


class RunFolder:
    def __init__(self, path: Path, record: Record) -> None:
        self.path, self.record = path, record

    @classmethod
    @contextmanager
    def claim(cls, path: Path, wanted: Record) -> Iterator["RunFolder"]:
        """Lock the folder, and start the run in it or take up the same run where it stopped."""
        with exclusive(path):
            if not (path / RECORD).exists():
                if found := [name for name in (METRICS, CHECKPOINT, SHARDS, "model") if (path / name).exists()]:
                    raise UserError(f"{path} holds {found[0]} but no {RECORD}. Choose another --out, or move it away.")
                yield cls(path, wanted)
                return
            stored = read_record(path)
            if changed := differences(stored.identity(), wanted.identity()):
                raise UserError(
                    f"{path} holds a different run, which is left as it is. Choose another --out, or undo:\n  "
                    + "\n  ".join(changed[:12])
                )
            moved = differences(stored.versions | stored.hardware, wanted.versions | wanted.hardware)
            note = f"Resumed with other arithmetic, so figures may differ from an unbroken run's ({'; '.join(moved)})."
            if moved and not stored.is_over and note not in stored.notes:
                stored = stored.model_copy(update={"notes": (*stored.notes, note)})
            yield cls(path, stored)

    def update(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)
        write_text(self.path / RECORD, to_json(self.record.model_dump(mode="json"), indent=2) + "\n")

    def append(self, metrics: Mapping[str, float | None]) -> None:
        append_line(self.path / METRICS, dict(metrics))

    def save_tokens(self, step: int, learner: Tensor, sampler: Tensor) -> None:
        """An even sample of a step's log-probs, for plots of single tokens."""
        stride = len(learner) // _MOST_TOKENS + 1
        sides = {"learner": learner[::stride].tolist(), "sampler": sampler[::stride].tolist()}
        rounded = {side: [round(value, 3) for value in values] for side, values in sides.items()}
        write_text(self.path / f"tokens-{step}.json", to_json({"format": FORMAT, "step": step, **rounded}) + "\n")

    def save_checkpoint(self, state: Mapping[str, Tensor]) -> None:
        save_tensors(self.path / CHECKPOINT, state)

    def load_checkpoint(self) -> dict[str, Tensor] | None:
        return load_tensors(self.path / CHECKPOINT) if (self.path / CHECKPOINT).exists() else None

    def drop_checkpoint(self) -> None:
        (self.path / CHECKPOINT).unlink(missing_ok=True)
        shutil.rmtree(self.path / SHARDS, ignore_errors=True)

    def rewind(self, steps: int) -> list[dict[str, float | None]]:
        """Drop the metrics that came after the checkpoint. The steps that made them are about to be repeated."""
        keep_lines(self.path / METRICS, steps)
        metrics = read_metrics(self.path)
        if len(metrics) != steps:
            raise UserError(
                f"{self.path / METRICS} has {len(metrics)} steps, but the checkpoint is at step {steps}. "
                f"Restore the file, or delete {CHECKPOINT} to repeat the run from its start."
            )
        return metrics

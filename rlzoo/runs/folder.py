"""Writing a run folder, so that a crash at any moment loses at most the steps since a checkpoint."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from rlzoo.config.base import differences
from rlzoo.errors import UserError
from rlzoo.files.tensors import CHECKPOINT, SHARDS, load_tensors, save_tensors
from rlzoo.files.writing import append_line, exclusive, keep_lines, make_durable, to_json, whole_lines, write_text
from rlzoo.runs.checkpoints import KEPT, link_checkpoint
from rlzoo.runs.record import FORMAT, Record, Status, parse_json
from rlzoo.runs.stored import METRICS, MODEL, RECORD, SAMPLES, read_metrics, read_record

_SAMPLES_FORMAT, _MOST_TOKENS = 1, 3000


class RunFolder:
    def __init__(self, path: Path, record: Record) -> None:
        self.path, self.record = path, record

    @classmethod
    @contextmanager
    def claim(cls, path: Path, wanted: Record) -> Iterator["RunFolder"]:
        """Lock the folder, and start the run in it or take up the same run where it stopped or ended."""
        with exclusive(path):
            if not (path / RECORD).exists():
                if found := [
                    name for name in (METRICS, SAMPLES, CHECKPOINT, SHARDS, KEPT, MODEL) if (path / name).exists()
                ]:
                    raise UserError(f"{path} holds {found[0]} but no {RECORD}. Choose another --out, or move it away.")
                yield cls(path, wanted)
                return
            stored = read_record(path)
            if changed := stored.obstacles_to(wanted):
                raise UserError(
                    f"{path} holds a different run, which is left as it is. Choose another --out, or undo:\n  "
                    + "\n  ".join(changed[:12])
                )
            if wanted.settings.steps > stored.settings.steps:
                stored = _extended(path, stored, wanted)
            moved = differences(stored.versions | stored.hardware, wanted.versions | wanted.hardware)
            note = f"Resumed with other arithmetic, so figures may differ from an unbroken run's ({'; '.join(moved)})."
            if moved and not stored.is_over and note not in stored.notes:
                stored = stored.model_copy(update={"notes": (*stored.notes, note)})
            # What lies outside the identity, such as the layout or the restarts allowed, is the new command's.
            yield cls(path, stored if stored.is_over else stored.model_copy(update={"settings": wanted.settings}))

    def update(self, **changes: object) -> None:
        self.record = self.record.model_copy(update={**changes, "format": FORMAT})
        write_text(self.path / RECORD, to_json(self.record.model_dump(mode="json"), indent=2) + "\n")

    def append(self, metrics: Mapping[str, float | None]) -> None:
        append_line(self.path / METRICS, dict(metrics), durable=False)

    def append_samples(self, samples: Iterable[Mapping[str, Any]]) -> None:
        for sample in samples:
            append_line(self.path / SAMPLES, {"format": _SAMPLES_FORMAT, **sample}, durable=False)

    def copy_steps(self, source: Path, steps: int) -> None:
        """Another run's first steps, as the past of a fork."""
        for name in (METRICS, SAMPLES, "tokens-1.json"):
            if (source / name).exists():
                shutil.copyfile(source / name, self.path / name)
        lines = self.rewind(steps)
        self._write_metrics([{key: value for key, value in line.items() if key != "stopped"} for line in lines])

    def _write_metrics(self, lines: Iterable[Mapping[str, float | None]]) -> None:
        write_text(self.path / METRICS, "".join(to_json(dict(line)) + "\n" for line in lines))

    def unfinish(self, lines: list[dict[str, float | None]], evaluated: Collection[str]) -> None:
        """Take back what a run records only because it ends, so that an extended run equals an unbroken one."""
        step, every = len(lines), self.record.settings.evaluation.every
        if step > 1:
            (self.path / f"tokens-{step}.json").unlink(missing_ok=True)
        if every and step % every and "accuracy" in lines[-1]:
            self._keep_samples(step - 1)
            lines[-1] = {key: value for key, value in lines[-1].items() if key not in evaluated}
            self._write_metrics(lines)

    def _keep_samples(self, last_step: int) -> None:
        path = self.path / SAMPLES
        keep_lines(path, sum(parse_json(line, path)["step"] <= last_step for line in whole_lines(path)))

    def save_tokens(self, step: int, learner: Tensor, sampler: Tensor) -> None:
        """An even sample of a step's log-probs, for plots of single tokens."""
        stride = len(learner) // _MOST_TOKENS + 1
        sides = {"learner": learner[::stride].tolist(), "sampler": sampler[::stride].tolist()}
        rounded = {side: [round(value, 3) for value in values] for side, values in sides.items()}
        write_text(
            self.path / f"tokens-{step}.json", to_json({"format": _SAMPLES_FORMAT, "step": step, **rounded}) + "\n"
        )

    def save_checkpoint(self, state: Mapping[str, Tensor], kept_step: int | None = None) -> None:
        if (self.path / METRICS).exists():
            make_durable(self.path / METRICS)
        save_tensors(self.path / CHECKPOINT, state)
        if kept_step is not None:
            link_checkpoint(self.path, self.path / KEPT / f"step-{kept_step}")

    def finish(self, status: Status, seconds: float, keep_checkpoint: bool) -> None:
        make_durable(self.path / METRICS)
        self.update(status=status, seconds=seconds)
        if not keep_checkpoint:
            self.drop_checkpoint()

    def load_checkpoint(self) -> dict[str, Tensor] | None:
        return load_tensors(self.path / CHECKPOINT) if (self.path / CHECKPOINT).exists() else None

    def drop_checkpoint(self) -> None:
        (self.path / CHECKPOINT).unlink(missing_ok=True)
        shutil.rmtree(self.path / SHARDS, ignore_errors=True)

    def rewind(self, steps: int) -> list[dict[str, float | None]]:
        """Drop the metrics that came after the checkpoint. The steps that made them are about to be repeated."""
        keep_lines(self.path / METRICS, steps)
        self._keep_samples(steps or -1)
        metrics = read_metrics(self.path)
        if len(metrics) != steps:
            raise UserError(
                f"{self.path / METRICS} has {len(metrics)} steps, but the checkpoint is at step {steps}. "
                f"Restore the file, or delete {CHECKPOINT} to repeat the run from its start."
            )
        return metrics


def _extended(path: Path, stored: Record, wanted: Record) -> Record:
    """A run that collapsed stays over: a longer one would have ended at the same step."""
    if stored.status == "finished" and not (path / CHECKPOINT).exists():
        raise UserError(
            f"{path} ended at step {stored.settings.steps} without keeping a checkpoint, so it cannot be extended. "
            "Run the longer one with another --out."
        )
    status = "interrupted" if stored.status == "finished" else stored.status
    longer = RunFolder(
        path, stored.model_copy(update={"settings": wanted.settings, "suite": wanted.suite, "status": status})
    )
    if stored.status == "collapsed":
        longer.update()
    return longer.record

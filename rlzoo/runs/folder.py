"""Writing a run folder, so that a crash at any moment loses at most the steps since a checkpoint."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.files.dumps import write_dump
from rlzoo.files.tensors import CHECKPOINT, SHARDS, DamagedCheckpointError, load_tensors, save_tensors
from rlzoo.files.writing import append_line, exclusive, keep_lines, make_durable, to_json, whole_lines, write_text
from rlzoo.runs.checkpoints import KEPT, kept_checkpoints, kept_folder, link_checkpoint, step_of
from rlzoo.runs.migrate import RECORD_FORMAT
from rlzoo.runs.record import Record, Status
from rlzoo.runs.stored import (
    DUMP,
    METRICS,
    MODEL,
    RECORD,
    SAMPLES,
    SAMPLES_FORMAT,
    StoredRun,
    cut_short,
    read_metrics,
    read_record,
    read_samples,
    read_tokens,
    token_files,
)
from rlzoo.settings import differences

_MOST_TOKENS, _MOST_RESPONSES = 3000, 128


class RunFolder:
    def __init__(self, path: Path, record: Record) -> None:
        self.path, self.record = path, record

    @classmethod
    @contextmanager
    def claim(cls, path: Path, wanted: Record) -> Iterator["RunFolder"]:
        """Lock the folder, and start the run in it or take up the same run where it stopped or ended."""
        with exclusive(path):
            if not (path / RECORD).exists():
                ours = (METRICS, SAMPLES, CHECKPOINT, SHARDS, KEPT, MODEL, DUMP)
                taken = [name for name in ours if (path / name).exists()]
                if found := taken + [each.name for each in token_files(path).values()]:
                    raise UserError(f"{path} holds {found[0]} but no {RECORD}. Choose another --out, or move it away.")
                yield cls(path, wanted)
                return
            stored = read_record(path)
            if changed := stored.obstacles_to(wanted):
                raise UserError(
                    f"{path} holds a different run, which is left as it is. Choose another --out, or undo:\n  "
                    + "\n  ".join(changed[:12])
                )
            _require_sound(path, stored)
            if wanted.settings.steps > stored.settings.steps:
                stored = _extended(path, stored, wanted)
            if not stored.is_over:
                notes = (*stored.notes, *_changes_since(stored, wanted), *_mend_checkpoints(path))
                stored = stored.model_copy(update={"notes": tuple(dict.fromkeys(notes))})
            # What lies outside the identity, such as the layout or the restarts allowed, is the new command's.
            yield cls(path, stored if stored.is_over else stored.model_copy(update={"settings": wanted.settings}))

    def update(self, **changes: object) -> None:
        self.record = self.record.model_copy(update={**changes, "format": RECORD_FORMAT})
        write_text(self.path / RECORD, to_json(self.record.model_dump(mode="json"), indent=2) + "\n")

    def append(self, metrics: Mapping[str, float | None]) -> None:
        append_line(self.path / METRICS, dict(metrics), durable=False)

    def append_samples(self, samples: Iterable[Mapping[str, Any]]) -> None:
        for sample in samples:
            append_line(self.path / SAMPLES, {"format": SAMPLES_FORMAT, **sample}, durable=False)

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
        for sampled, path in token_files(self.path).items():
            if sampled > 1:
                path.unlink()
        if every and step % every and "accuracy" in lines[-1]:
            self._keep_samples(step - 1)
            lines[-1] = {key: value for key, value in lines[-1].items() if key not in evaluated}
            self._write_metrics(lines)

    def _keep_samples(self, last_step: int) -> None:
        kept = [number for number, sample in read_samples(self.path).items() if sample["step"] <= last_step]
        keep_lines(self.path / SAMPLES, max(kept, default=0))

    def save_logps(self, step: int, learner: Tensor, sampler: Tensor, mask: Tensor) -> None:
        """Some whole responses for `rlzoo inspect`, and single tokens for plots."""
        write_dump(self.path / DUMP, *(each[:_MOST_RESPONSES] for each in (learner, sampler, mask)))
        self.save_tokens(step, learner.masked_select(mask), sampler.masked_select(mask))

    def save_tokens(self, step: int, learner: Tensor, sampler: Tensor) -> None:
        """An even sample of a step's log-probs."""
        stride = len(learner) // _MOST_TOKENS + 1
        sides = {"learner": learner[::stride].tolist(), "sampler": sampler[::stride].tolist()}
        rounded = {side: [round(value, 3) for value in values] for side, values in sides.items()}
        write_text(
            self.path / f"tokens-{step}.json", to_json({"format": SAMPLES_FORMAT, "step": step, **rounded}) + "\n"
        )

    def save_checkpoint(self, state: Mapping[str, Tensor], kept_step: int | None = None) -> None:
        if (self.path / METRICS).exists():
            make_durable(self.path / METRICS)
        if kept_step is not None:
            # After a kill, the empty folder tells the resumed run that this step was to be kept.
            kept_folder(self.path, kept_step).mkdir(parents=True, exist_ok=True)
        save_tensors(self.path / CHECKPOINT, state)
        if kept_step is not None:
            link_checkpoint(self.path, kept_folder(self.path, kept_step))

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
        metrics = _metrics_until(self.path, steps)
        if (self.path / METRICS).exists():
            self._write_metrics(metrics)
        self._keep_samples(steps or -1)
        return metrics


def _metrics_until(path: Path, steps: int) -> list[dict[str, Any]]:
    if len(metrics := read_metrics(path, steps)) < steps:
        raise UserError(
            f"{path / METRICS} is damaged: it has {len(metrics)} steps, but the checkpoint is at step {steps}. "
            f"Restore the file, or delete {CHECKPOINT} to repeat the run from an earlier kept checkpoint or its start."
        )
    return metrics


def _require_sound(path: Path, stored: Record) -> None:
    """Before anything is written, so that a refusal leaves the folder as it is."""
    read_samples(path)
    read_tokens(path)
    if stored.is_over and (damage := cut_short(path, StoredRun(stored, read_metrics(path)))):
        raise UserError(damage)


def _changes_since(stored: Record, wanted: Record) -> Iterator[str]:
    before, after = (each.versions | each.hardware for each in (stored, wanted))
    graders = before.pop("grader", "rlzoo 1"), after.pop("grader", None)
    if graders[1] not in (None, graders[0]):
        yield (
            f"warning: The grader's rules have changed since this run began ({graders[0]} -> {graders[1]}), so its "
            "earlier and later steps are rewarded and tested differently. For one set of rules, use another --out."
        )
    if moved := differences(before, {name: after.get(name) for name in before}):
        yield f"Resumed with other arithmetic, so figures may differ from an unbroken run's ({'; '.join(moved)})."


def _mend_checkpoints(path: Path) -> list[str]:
    """Finish keeping a checkpoint that a kill cut off, or put a kept one in place of a lost latest one."""
    fault = f"{path / CHECKPOINT} is missing."
    try:
        if (path / CHECKPOINT).exists():
            step = step_of(path)
            _metrics_until(path, step)
            if (kept := kept_folder(path, step)).is_dir() and not (kept / CHECKPOINT).exists():
                link_checkpoint(path, kept)
            return []
    except DamagedCheckpointError as error:
        fault = str(error)
    recorded = len(whole_lines(path / METRICS))
    if usable := [step for step in kept_checkpoints(path) if step <= recorded]:
        link_checkpoint(kept_folder(path, usable[-1]), path)
        return [f"{fault} The run goes on from its kept checkpoint of step {usable[-1]}."]
    if (path / CHECKPOINT).exists():
        again = "use another --out" if read_record(path).is_over else f"delete {CHECKPOINT}"
        raise UserError(f"{fault} No kept one can replace it. Restore it, or {again} to repeat the run from its start.")
    return []


def _extended(path: Path, stored: Record, wanted: Record) -> Record:
    """A run that collapsed stays over: a longer one would have ended at the same step."""
    if stored.status == "finished" and not (path / CHECKPOINT).exists() and not kept_checkpoints(path):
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

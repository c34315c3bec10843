"""One run, from its description to its finished folder."""

import contextlib
import time
from collections.abc import Callable, Sequence

import torch

from rlzoo.engine.held_out import EVALUATED
from rlzoo.engine.loop import Trainer
from rlzoo.engine.measure import Metrics
from rlzoo.errors import UserError, WorkerError, first_line
from rlzoo.files.tensors import CHECKPOINT
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.check.conformance import conformance
from rlzoo.objective.sources import Source
from rlzoo.objective.spec import build
from rlzoo.runs.checkpoints import Checkpoint, kept_checkpoints
from rlzoo.runs.collapse import is_past_saving
from rlzoo.runs.export import export, write_model
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.forks import begin_fork, require_forkable
from rlzoo.runs.job import Job, describe, with_behaviour
from rlzoo.runs.open_backend import open_backend
from rlzoo.runs.record import Status
from rlzoo.runs.stored import MODEL, RECORD, StoredRun
from rlzoo.runs.tracking import mirroring

OnNotes = Callable[[Sequence[str]], None]

_RECENT_STEPS = 3
_SMALL_CHECKPOINT_BYTES = 2**26
_FAILED_RULES: dict[tuple[tuple[Source, ...], str], tuple[str, ...]] = {}


def train(
    job: Job,
    on_step: Callable[[Metrics], None] = lambda metrics: None,
    on_notes: OnNotes = lambda notes: None,
    on_restart: Callable[[str], None] = lambda reason: None,
    on_warning: Callable[[str], None] | None = None,
) -> StoredRun:
    """Start the run, resume or extend it, or return it if it is over. `on_step` sees the stored steps too."""
    torch.set_num_threads(1)  # for the checks' tiny tensors. The back end sets its own number
    record, algorithm, task, model = describe(job)
    if job.fork:
        require_forkable(job.fork, record, job.folder)
    with RunFolder.claim(job.folder, record) as folder:
        on_notes(folder.record.notes)
        progress = _Progress(job, folder, on_step, on_warning or (lambda warning: on_notes([warning])))
        while not folder.record.is_over:
            try:
                if not (job.folder / CHECKPOINT).exists():
                    progress.vet(algorithm)
                with open_backend(model, record.settings, task, job.folder, job.ray_address) as backend:
                    progress.runs_on(backend.implementation)
                    progress.train(Trainer(algorithm, task, backend, record.settings))
            except BaseException as error:
                _record_stop(folder, error)
                if not isinstance(error, WorkerError) or not progress.may_restart():
                    raise
                note = f"{error} Resuming from the last checkpoint."
                folder.record = folder.record.model_copy(update={"notes": (*folder.record.notes, note)})
                on_restart(note)
        run = StoredRun.read(job.folder)
        if lacks_model(job) and not run.diverged:
            _export_finished(job, len(run.metrics))
        return run


def failed_rules(algorithm: Algorithm) -> tuple[str, ...]:
    """Tried once in each process, on a copy, so that the run's own algorithm has seen nothing."""
    key = (algorithm.description.parts, repr(algorithm.settings))
    if key not in _FAILED_RULES:
        _FAILED_RULES[key] = tuple(each.rule for each in conformance(build(algorithm.description)) if not each.passed)
    return _FAILED_RULES[key]


def lacks_model(job: Job) -> bool:
    return job.keep_model and not (job.folder / MODEL).exists()


def no_answer_warning(recent: Sequence[Metrics]) -> str | None:
    """For steps in each of which most responses had no answer that the grader could find."""
    if not all((line.get("no_answer") or 0) > 0.5 for line in recent):
        return None
    cause = (
        "Most reach the token limit first: raise rollout.max_tokens."
        if (recent[-1].get("truncated") or 0) > 0.5
        else "Run `rlzoo grade` on samples.jsonl to see why, and ask for a boxed answer with --instruction."
    )
    return f"The grader finds no answer in most responses, so they earn 0 whatever they say. {cause}"


def _export_finished(job: Job, steps: int) -> None:
    if (kept := kept_checkpoints(job.folder).get(steps)) is None:
        raise UserError(
            f"{job.folder} finished without keeping its weights, so there is no model to save. "
            "Run it again with another --out."
        )
    export(Checkpoint(job.folder, steps, kept), job.folder / MODEL, job.ray_address)


def _record_stop(folder: RunFolder, error: BaseException) -> None:
    """A run that never began leaves no record, so the mended command can use the same folder."""
    if not (folder.path / RECORD).exists():
        folder.drop_checkpoint()
    elif not folder.record.is_over:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        # On a full disk this may fail too. The run then still reads `running`, and resumes all the same.
        with contextlib.suppress(OSError):
            folder.update(status=status, error=f"{type(error).__name__}: {first_line(error)}")


class _Progress:
    """Takes a trainer through its steps, and keeps the folder up to date."""

    def __init__(
        self, job: Job, folder: RunFolder, on_step: Callable[[Metrics], None], on_warning: Callable[[str], None]
    ) -> None:
        self._job, self._folder, self._on_step, self._on_warning = job, folder, on_step, on_warning
        self._settings, self._lines = folder.record.settings, list[Metrics]()
        self._restarts, self._saved_at = 0, time.monotonic()

    def vet(self, algorithm: Algorithm) -> None:
        record = with_behaviour(self._folder.record, algorithm)
        checked = record.algorithm.model_copy(update={"failed_rules": failed_rules(algorithm)})
        self._folder.record = record.model_copy(update={"algorithm": checked})
        if checked.failed_rules:
            rules = ", ".join(checked.failed_rules)
            self._warn(f"{algorithm.name} fails `rlzoo check` ({rules}). It is never ranked, and may resume wrongly.")

    def runs_on(self, implementation: str) -> None:
        record = self._folder.record
        if record.implementation and not record.implementation.endswith(implementation):
            self._warn(f"It began on {record.implementation} and goes on with {implementation}, whose figures differ.")
            implementation = f"{record.implementation}, then {implementation}"
        self._folder.record = record.model_copy(
            update={"implementation": max(record.implementation, implementation, key=len)}
        )
        if self._settings.engine.portable and not record.is_portable:
            self._warn(
                "Portable arithmetic is not in use, so this run repeats only on this kind of machine, and cannot be "
                "verified or published. That needs Linux on x86-64 with AVX2."
            )

    def may_restart(self) -> bool:
        """A failure before the first step would only repeat. Each checkpoint renews the allowance."""
        self._restarts += 1
        return bool(self._lines) and self._restarts <= self._settings.cluster.restarts

    def train(self, trainer: Trainer) -> None:
        job, folder = self._job, self._folder
        if job.fork and not (job.folder / CHECKPOINT).exists():
            begin_fork(job.fork, folder)
        if state := folder.load_checkpoint():
            trainer.load_state_dict(state)
        del state
        folder.update(status="running", error=None)
        self._lines = folder.rewind(trainer.steps_done)
        if self._lines and len(self._lines) < self._settings.steps:
            folder.unfinish(self._lines, EVALUATED)
        with mirroring(job.trackers, job.folder, folder.record) as mirror:
            for metrics in self._lines:
                mirror(metrics)
                self._on_step(metrics)
            self._saved_at = time.monotonic()
            while trainer.steps_done < self._settings.steps and not self._ended_by("non_finite", "stopped"):
                self._step(trainer)
                mirror(self._lines[-1])
                self._on_step(self._lines[-1])
        self._finish(trainer)

    def _ended_by(self, *keys: str) -> bool:
        return any(line.get(key) for line in self._lines[-1:] for key in keys)

    def _step(self, trainer: Trainer) -> None:
        folder, settings, metrics = self._folder, self._settings, trainer.step()
        step, self._lines = trainer.steps_done, [*self._lines, metrics]
        may_stop = settings.evaluation.stop_on_collapse and "accuracy" in metrics and step < settings.steps
        if may_stop and is_past_saving(StoredRun(folder.record, self._lines).history()):
            metrics["stopped"] = 1
        folder.append_samples(trainer.samples)
        folder.append(metrics)
        if step in (1, settings.steps) or self._ended_by("stopped"):
            folder.save_logps(step, *trainer.logps)
        self._warn_if_flat()
        if warning := no_answer_warning(self._lines[-_RECENT_STEPS:]):
            self._warn(warning)
        kept = bool(self._job.keep_every) and step % (self._job.keep_every or 1) == 0
        due = step < settings.steps and time.monotonic() - self._saved_at >= settings.engine.checkpoint_seconds
        if (kept or due) and not self._ended_by("non_finite"):
            self._save(trainer, kept)

    def _save(self, trainer: Trainer, kept: bool = False) -> None:
        self._folder.save_checkpoint(trainer.state_dict(), trainer.steps_done if kept else None)
        self._folder.update(seconds=self._folder.record.seconds + time.monotonic() - self._saved_at)
        self._restarts, self._saved_at = 0, time.monotonic()

    def _finish(self, trainer: Trainer) -> None:
        """The last checkpoint extends, forks or exports the run. After a divergence, the last sound one stays."""
        job, folder = self._job, self._folder
        wanted = job.keep_model or job.keep_every or self._settings.engine.on_cluster
        keep = wanted or sum(each.nbytes for each in trainer.state_dict().values()) <= _SMALL_CHECKPOINT_BYTES
        if not self._ended_by("non_finite"):
            if keep and trainer.steps_done not in kept_checkpoints(job.folder):
                self._save(trainer)
            if job.keep_model or (job.folder / MODEL).exists():
                write_model(trainer.backend.learner, job.folder / MODEL)
        status: Status = "collapsed" if self._ended_by("non_finite", "stopped") else "finished"
        folder.finish(status, folder.record.seconds + time.monotonic() - self._saved_at, bool(keep))

    def _warn_if_flat(self) -> None:
        recent = self._lines[-_RECENT_STEPS:]
        if all(line.get("flat_groups") == 1 for line in recent):
            cause = (
                "A group of one response has nothing to be compared with: raise rollout.group_size."
                if self._settings.rollout.group_size == 1
                else "Read samples.jsonl: the problems may be too hard or too easy, or the reward never varies."
            )
            self._warn(f"Every group's rewards are equal, so there is no advantage and nothing is learnt. {cause}")

    def _warn(self, warning: str) -> None:
        record = self._folder.record
        if warning not in record.notes:
            self._folder.record = record.model_copy(update={"notes": (*record.notes, warning)})
            self._on_warning(f"warning: {warning}")

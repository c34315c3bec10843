"""One run, from its description to its finished folder."""

import contextlib
import hashlib
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

import rlzoo
from rlzoo.backends.cluster.architecture import Architecture
from rlzoo.backends.cluster.plan import plan
from rlzoo.backends.open_backend import open_backend
from rlzoo.config.run import EngineSettings
from rlzoo.config.suite import Suite
from rlzoo.engine.loop import Trainer
from rlzoo.engine.measure import Metrics
from rlzoo.errors import WorkerError, first_line
from rlzoo.files.tensors import disk_errors
from rlzoo.machine import cpu_name
from rlzoo.models.load_model import choose_device, model_folder, weights_hash
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.behaviour import behaviour
from rlzoo.objective.spec import widened
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.record import AlgorithmRecord, Hashes, Record
from rlzoo.runs.stored import RECORD, StoredRun
from rlzoo.runs.tracking import Tracker, mirroring, require_trackers
from rlzoo.tasks.load_task import load_task
from rlzoo.tasks.task import Task


@dataclass(frozen=True)
class Job:
    algorithm: Algorithm
    suite: Suite
    track: str
    seed: int
    folder: Path
    trackers: tuple[Tracker, ...] = ()
    keep_model: bool = True
    ray_address: str | None = None


def describe(job: Job, task: Task | None = None) -> tuple[Record, Algorithm, Task, Path]:
    """All that can be checked and recorded before the weights load."""
    require_trackers(job.trackers)
    settings = job.suite.run_settings(job.track, job.seed)
    algorithm, engine = widened(job.algorithm, job.suite.length_factor), settings.engine
    if engine.on_cluster:
        plan(settings, Architecture.without_weights(settings.model.source))
    # On a cluster this process holds no model, and the workers' devices go into `implementation`.
    device = choose_device("cpu" if engine.on_cluster else engine.device)
    task = task or load_task(settings.task, lambda: model_folder(settings.model.source))
    model = model_folder(settings.model.source)
    sources = algorithm.description.parts
    record = Record(
        algorithm=AlgorithmRecord(
            name=algorithm.name,
            settings=algorithm.settings,
            parts=tuple(source.name for source in sources),
            files={source.name: source.text for source in sources if source.target is None},
        ),
        suite=job.suite.record(),
        track=job.track,
        settings=settings,
        test_set=job.suite.test_label(task.test_name),
        second_test_set=task.second_test_name,
        hashes=Hashes(
            weights=weights_hash(model),
            data=task.fingerprint,
            algorithm=hashlib.sha256("".join(source.sha256 for source in sources).encode()).hexdigest(),
        ),
        versions=_versions(engine),
        hardware={
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name(),
            "threads": engine.thread_count,
        },
        notes=task.notes,
    )
    return record, algorithm, task, model


def train(
    job: Job,
    on_step: Callable[[Metrics], None] = lambda metrics: None,
    on_notes: Callable[[Sequence[str]], None] = lambda notes: None,
    on_restart: Callable[[str], None] = lambda reason: None,
) -> StoredRun:
    """Start the run, resume it, or return it if it is over. `on_step` sees the stored steps too."""
    record, algorithm, task, model = describe(job)
    with RunFolder.claim(job.folder, record) as folder:
        on_notes(folder.record.notes)
        restarts = record.settings.cluster.restarts
        while not folder.record.is_over:
            try:
                with open_backend(model, record.settings, task, job.folder, job.ray_address) as backend:
                    folder.record = folder.record.model_copy(update={"implementation": backend.implementation})
                    _train(job, Trainer(algorithm, task, backend, record.settings), folder, on_step)
            except BaseException as error:
                _record_stop(folder, error)
                if not isinstance(error, WorkerError) or not restarts:
                    raise
                restarts, note = restarts - 1, f"{error} Resuming from the last checkpoint."
                folder.record = folder.record.model_copy(update={"notes": (*folder.record.notes, note)})
                on_restart(note)
        folder.drop_checkpoint()
        return StoredRun.read(job.folder)


def _record_stop(folder: RunFolder, error: BaseException) -> None:
    """A run that never began leaves no record, so the mended command can use the same folder."""
    if not (folder.path / RECORD).exists():
        folder.drop_checkpoint()
    elif not folder.record.is_over:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        # On a full disk this may fail too. The run then still reads `running`, and resumes all the same.
        with contextlib.suppress(OSError):
            folder.update(status=status, error=f"{type(error).__name__}: {first_line(error)}")


def _train(job: Job, trainer: Trainer, folder: RunFolder, on_step: Callable[[Metrics], None]) -> None:
    if state := folder.load_checkpoint():
        trainer.load_state_dict(state)
    del state
    folder.update(status="running", error=None)
    settings, diverged = trainer.settings, False
    if not trainer.steps_done:
        probed = behaviour(trainer.algorithm, settings.rollout.max_tokens)
        folder.update(algorithm=folder.record.algorithm.model_copy(update={"behaviour": probed}))
    with mirroring(job.trackers, job.folder, folder.record) as mirror:
        for metrics in folder.rewind(trainer.steps_done):
            mirror(metrics)
            on_step(metrics)
        saved_at, interval = time.monotonic(), settings.engine.checkpoint_seconds
        while trainer.steps_done < settings.steps and not diverged:
            metrics = trainer.step()
            folder.append(metrics)
            if trainer.steps_done in (1, settings.steps):
                folder.save_tokens(trainer.steps_done, *trainer.token_logps)
            diverged = bool(metrics.get("non_finite"))
            if not diverged and trainer.steps_done < settings.steps and time.monotonic() - saved_at >= interval:
                folder.save_checkpoint(trainer.state_dict())
                folder.update(seconds=folder.record.seconds + time.monotonic() - saved_at)
                saved_at = time.monotonic()
            mirror(metrics)
            on_step(metrics)
    if job.keep_model and not diverged:
        with disk_errors():
            trainer.backend.learner.export(job.folder / "model")
    seconds = folder.record.seconds + time.monotonic() - saved_at
    folder.update(status="collapsed" if diverged else "finished", seconds=seconds)


def _versions(engine: EngineSettings) -> dict[str, str]:
    versions = {"rlzoo": rlzoo.__version__, "python": platform.python_version()}
    cluster = ("ray", "vllm", "megatron-core", "transformer-engine") if engine.on_cluster else ()
    for package in ("torch", "numpy", "transformers", "math-verify", *cluster):
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions

"""A run as it is asked for, and all that can be checked and recorded of it before any weights load."""

import contextlib
import os
import platform
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

import rlzoo
from rlzoo.engine.models.load_model import choose_device, device_for, model_folder, weights_hash
from rlzoo.engine.settings import EngineSettings
from rlzoo.errors import UserError
from rlzoo.machine import arithmetic, cpu_name
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.behaviour import behaviour
from rlzoo.objective.sources import source_hash
from rlzoo.objective.spec import build, widened
from rlzoo.runs.checkpoints import Checkpoint
from rlzoo.runs.record import AlgorithmRecord, Hashes, Parent, Record
from rlzoo.runs.stored import read_record, stored_record
from rlzoo.runs.suite import Suite
from rlzoo.runs.tracking import Tracker, require_trackers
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
    keep_every: int | None = None
    """Keep the checkpoint of every so many steps."""
    fork: Checkpoint | None = None
    """The checkpoint of another run to go on from."""
    tag: str = ""
    """Tells it from like jobs of another suite in the live display."""

    @property
    def steps(self) -> int:
        return self.suite.run_settings(self.track, self.seed).steps

    @property
    def label(self) -> str:
        return f"{self.algorithm.name} {self.track} seed {self.seed} {self.tag}".strip()


def describe(job: Job, task: Task | None = None) -> tuple[Record, Algorithm, Task, Path]:
    require_trackers(job.trackers)
    settings, stored = job.suite.run_settings(job.track, job.seed), stored_record(job.folder)
    pinned = stored.algorithm.pinned if stored and stored.algorithm.name == job.algorithm.name else {}
    described = replace(
        job.algorithm.description, settings={**job.suite.objective, **pinned, **job.algorithm.description.settings}
    )
    algorithm, engine = widened(build(described), job.suite.length_factor), settings.engine
    if algorithm.needs_top_logprobs and settings.rollout.most_kept:
        raise UserError(f"{algorithm.name} needs the sampler's whole distribution. Leave out rollout.top_p and top_k.")
    if engine.on_cluster:
        from rlzoo.cluster.architecture import Architecture
        from rlzoo.cluster.plan import plan

        plan(settings, Architecture.without_weights(settings.model.source))
    # On a cluster this process holds no model, and the workers' devices go into `implementation`.
    device = choose_device("cpu") if engine.on_cluster else device_for(model_folder(settings.model.source), engine)
    task = task or load_task(settings.task, lambda: model_folder(settings.model.source))
    model = model_folder(settings.model.source)
    record = Record(
        algorithm=_algorithm_record(algorithm).model_copy(update={"pinned": pinned}),
        suite=job.suite.record(),
        track=job.track,
        settings=settings,
        test_set=job.suite.test_label(task.test_name),
        second_test_set=task.second_test_name,
        hashes=Hashes(weights=weights_hash(model), data=task.fingerprint, algorithm=source_hash(described.parts)),
        versions=_versions(engine) | ({"grader": task.grader_version} if task.grader_version else {}),
        hardware={
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name(),
            "threads": engine.thread_count,
            "platform": f"{platform.system()} {platform.machine()}",
            "arithmetic": arithmetic(torch.backends.cpu.get_cpu_capability()),
        },
        notes=task.notes,
        parent=job.fork and Parent.of(read_record(job.fork.run), job.fork.run, job.fork.step),
    )
    if stored and stored.hashes.algorithm != record.hashes.algorithm:
        record = with_behaviour(record, algorithm)  # which tells an edited comment from an edited algorithm
    return record, algorithm, task, model


def with_behaviour(record: Record, algorithm: Algorithm) -> Record:
    found = behaviour(build(algorithm.description), record.settings.rollout.max_tokens)
    return record.model_copy(update={"algorithm": record.algorithm.model_copy(update={"behaviour": found})})


def _algorithm_record(algorithm: Algorithm) -> AlgorithmRecord:
    sources = algorithm.description.parts
    return AlgorithmRecord(
        name=algorithm.name,
        settings=algorithm.settings,
        parts=tuple(source.name for source in sources),
        files={source.name: source.text for source in sources if source.target is None},
        helpers={
            os.path.relpath(path, Path(source.path).parent): text for source in sources for path, text in source.helpers
        },
        control=algorithm.is_control,
        developed_on=algorithm.developed_on,
    )


def _versions(engine: EngineSettings) -> dict[str, str]:
    versions = {"rlzoo": rlzoo.__version__, "python": platform.python_version()}
    cluster = ("ray", "vllm", "megatron-core", "transformer-engine") if engine.on_cluster else ()
    for package in ("torch", "numpy", "transformers", "math-verify", *cluster):
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions

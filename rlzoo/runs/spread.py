"""Runs of the embedded engine, spread over a Ray cluster's nodes."""

import contextlib
import os
import pickle
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from rlzoo.cluster.connection import inherited
from rlzoo.cluster.host import require_shared
from rlzoo.cluster.node import require_cuda
from rlzoo.engine.settings import EngineSettings
from rlzoo.errors import UserError
from rlzoo.runs.job import Job
from rlzoo.runs.runner import Failure, OnStep, outcome_of
from rlzoo.runs.stored import read_metrics
from rlzoo.runs.training import train
from rlzoo.runs.workers import unpack

_POLL_SECONDS = 2


def _needs(engine: EngineSettings) -> tuple[dict[str, int], int]:
    """What one run takes, and how many such the cluster holds."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    on_gpu = engine.device.startswith("cuda") or (engine.device == "auto" and any("GPU" in node for node in nodes))
    cpus = engine.threads or (1 if on_gpu else int(min((node["CPU"] for node in nodes), default=1)))
    room = sum(int(min(node["CPU"] // cpus, node.get("GPU", 0) if on_gpu else node["CPU"])) for node in nodes)
    if not room:
        raise UserError(f"No node of this cluster has {cpus} CPUs{' and a GPU' * on_gpu} for a run.")
    return {"num_cpus": cpus, "num_gpus": int(on_gpu)}, room


def runs_at_a_time(engine: EngineSettings) -> int:
    return _needs(engine)[1]


def _run(
    job: bytes, portable: bool, root: Path, directory: Path, environment: dict[str, str]
) -> tuple[str, bool] | None:
    def work() -> None:
        os.environ.update(environment)
        require_shared(root, directory)
        if ray.get_gpu_ids():
            require_cuda()
        os.chdir(directory)  # the job's paths may be relative
        train(unpack(job, portable))

    return outcome_of(work)


def spread_all(
    jobs: Sequence[Job], root: Path, workers: int, on_step: OnStep, on_end: Callable[[Job], None]
) -> list[Failure]:
    """Each run has a new process, and resumes elsewhere if that is lost. Progress is read from the run folders."""
    suite, waiting, failures = jobs[0].suite, deque(jobs), []
    options: dict[str, Any] = {"scheduling_strategy": "SPREAD", "max_retries": suite.cluster.restarts}
    task = ray.remote(max_calls=1)(_run).options(**_needs(suite.engine)[0], **options)
    running: dict[Any, Job] = {}
    shown: dict[Path, int] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                packed = pickle.dumps(waiting[0]), suite.engine.portable
                running[task.remote(*packed, root.resolve(), Path.cwd(), inherited())] = waiting[0]
                shown[waiting.popleft().folder] = 0
            ended = ray.wait(list(running), timeout=_POLL_SECONDS)[0]
            for job in running.values():
                # The run itself reports a damaged file.
                with contextlib.suppress(UserError):
                    for metrics in read_metrics(job.folder)[shown[job.folder] :]:
                        on_step(job, metrics)
                        shown[job.folder] += 1
            for call in ended:
                job = running.pop(call)
                try:
                    problem = ray.get(call)
                except RayError as error:
                    problem = (f"its process or node was lost ({type(error).__name__})", False)
                failures += [Failure(job, *problem)] if problem else []
                on_end(job)
    finally:
        for call in running:
            ray.cancel(call)
    return failures

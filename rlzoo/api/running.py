"""Running many jobs, with the live display."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlzoo.api.choices import tell
from rlzoo.errors import RunError, UserError
from rlzoo.machine import cores
from rlzoo.runs.job import Job
from rlzoo.runs.progress import RunDisplay
from rlzoo.runs.runner import Failure, run_all, unfinished


def run_jobs(
    jobs: Sequence[Job], root: Path, workers: int | None = None, ray_address: str | None = None
) -> list[Failure]:
    """Run those of `jobs` that are not over yet."""
    return run_batches([(root, jobs)], workers, ray_address)


def run_batches(
    batches: Sequence[tuple[Path, Sequence[Job]]], workers: int | None = None, ray_address: str | None = None
) -> list[Failure]:
    """Each folder has conditions of its own, and all share the workers."""
    if not (jobs := [job for root, each in batches for job in unfinished(each, root, tell)]):
        return []
    root = batches[0][0]
    suite = jobs[0].suite
    if not (suite.engine.on_cluster or ray_address):
        return _shown(jobs, run_all, workers or max(1, cores() // suite.engine.thread_count))
    from rlzoo.cluster.connection import connected

    with connected(ray_address, suite) as address:
        from rlzoo.cluster.workers import runs_at_a_time
        from rlzoo.runs import spread

        if suite.engine.on_cluster:
            room = runs_at_a_time(suite)
            return _shown([replace(job, ray_address=address) for job in jobs], run_all, min(workers or room, room))
        return _shown(jobs, partial(spread.spread_all, root=root), workers or spread.runs_at_a_time(suite.engine))


def _shown(jobs: Sequence[Job], run: Callable[..., list[Failure]], workers: int) -> list[Failure]:
    suite, began, workers = jobs[0].suite, time.monotonic(), min(len(jobs), workers)
    tell([f"Suite {suite.name}: {len(jobs)} runs of up to {suite.steps} steps to do, {workers} at a time."])
    with RunDisplay(len(jobs), suite.steps, {job.label: job.steps for job in jobs}) as display:
        failures = run(
            jobs,
            workers=workers,
            on_step=lambda job, metrics: display.step(job.label, metrics, job.suite.tracks[job.track].staleness),
            on_end=lambda job: display.end(job.label),
        )
    seconds, done = time.monotonic() - began, len(jobs) - len(failures)
    tell([f"{done} runs in {seconds:.0f} s: {3600 * done / seconds:.0f} runs an hour."])
    return failures


def explain(failures: Sequence[Failure]) -> tuple[int, str]:
    """The exit status and the message."""
    status = 0 if not failures else 2 if all(each.users_mistake for each in failures) else 1
    distinct = {each.message: each.job.label for each in reversed(failures)}
    details = "\n".join(f"{label}: {message}" for message, label in list(distinct.items())[:5])
    return status, f"{len(failures)} runs failed; the same command resumes them.\n{details}"


def require_success(failures: Sequence[Failure]) -> None:
    status, message = explain(failures)
    if status:
        raise (UserError if status == 2 else RunError)(message)

"""Many runs on all cores. Each has a process of its own."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from rlzoo.errors import RunError, UserCodeError, UserError, first_line
from rlzoo.files.text import file_name, printable
from rlzoo.objective.spec import algorithm
from rlzoo.runs.adoption import adopt_runs
from rlzoo.runs.early_warning import WATCHED
from rlzoo.runs.job import Job, describe, with_behaviour
from rlzoo.runs.stored import METRICS, StoredRun, read_record, run_folders, stored_record
from rlzoo.runs.suite import Suite
from rlzoo.runs.tracking import Tracker
from rlzoo.runs.training import OnNotes, lacks_model, train
from rlzoo.runs.workers import Send, start, stop
from rlzoo.settings import differences

OnStep = Callable[[Job, dict[str, Any]], None]


@dataclass(frozen=True)
class Failure:
    job: Job
    message: str
    users_mistake: bool = False


def folder_for(root: Path, name: str, track: str, seed: int) -> Path:
    return root / track / file_name(name) / f"seed-{seed}"


def grid_of_jobs(
    suite: Suite,
    specs: Sequence[str],
    tracks: Sequence[str],
    seeds: Sequence[int],
    root: Path,
    trackers: tuple[Tracker, ...] = (),
    keep_models: bool = False,
    keep_every: int | None = None,
) -> list[Job]:
    """An empty list means the suite's. Seeds come outermost, so that a stopped command has whole seeds."""
    algorithms = [algorithm(spec) for spec in specs or suite.algorithms]
    keep_models = keep_models or suite.engine.on_cluster  # days of a cluster must leave more than metrics
    return [
        Job(each, suite, track, seed, folder_for(root, each.name, track, seed), trackers, keep_models, None, keep_every)
        for seed in seeds or suite.seeds
        for track in tracks or suite.conditions
        for each in algorithms
    ]


def loadable(specs: Sequence[str]) -> tuple[list[str], list[str]]:
    """The specs that load, and what went wrong in the files of the rest. With none left, that is an error."""
    sound, broken = [], []
    for spec in specs:
        try:
            algorithm(spec)
            sound.append(spec)
        except UserCodeError as error:
            broken.append(f"{spec} is left out: {error}")
    if broken and not sound:
        raise UserError("\n".join(broken))
    return sound, broken


def unfinished(jobs: Sequence[Job], root: Path, on_notes: OnNotes) -> list[Job]:
    """The jobs still to run. Anything that would clash with what `root` holds is refused first."""
    examples = {(job.algorithm.name, job.track): job for job in jobs}
    task = describe(jobs[0])[2]
    wanted = {key: describe(job, task)[:2] for key, job in examples.items()}
    by_track = {track: record for (_, track), (record, _) in wanted.items()}
    on_notes(next(iter(by_track.values())).notes)
    asked = {job.folder for job in jobs}
    for folder in run_folders(root):
        stored = read_record(folder)
        same_track = by_track.get(stored.track, stored)
        extended = {"steps": None} if folder in asked and same_track.settings.steps > stored.settings.steps else {}
        changed = differences(stored.conditions() | extended, same_track.conditions() | extended)
        if (namesake := wanted.get((stored.algorithm.name, stored.track))) and stored.entry_changes(namesake[0]):
            changed += stored.entry_changes(with_behaviour(*namesake))
        if changed:
            raise UserError(
                f"{folder} was run with other settings, and is left as it is. Choose another --out, or undo:\n  "
                + "\n  ".join(changed[:12])
            )
    on_notes(list(dict.fromkeys(adopt_runs(jobs, root))))
    return [job for job in jobs if not _is_done(job)]


def _is_done(job: Job) -> bool:
    stored = stored_record(job.folder)
    if stored is None or not stored.is_over or stored.settings.steps < job.steps:
        return False
    return not lacks_model(job) or StoredRun.read(job.folder).diverged


def run_all(
    jobs: Sequence[Job], workers: int, on_step: OnStep, on_end: Callable[[Job], None], on_notes: OnNotes | None = None
) -> list[Failure]:
    """One run's failure does not stop the others, but those that would repeat it are not tried."""
    waiting, failures = deque(jobs), []
    busy: dict[Any, tuple[Any, Job]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                job = waiting.popleft()
                process, connection = start(partial(_work, job, job is not jobs[0]), job.suite.engine.portable)
                busy[connection] = (process, job)
            ready: list[Any] = wait(list(busy))
            for connection in ready:
                process, job = busy[connection]
                kind, content = _next_report(process, connection)
                if kind == "step":
                    on_step(job, content)
                elif kind == "warning":
                    print(printable(f"{job.label}: {content}"), file=sys.stderr)
                elif kind == "notes" and on_notes:
                    on_notes(content)
                elif kind == "end":
                    process.join(10)
                    stop(busy.pop(connection)[0])
                    failures += [Failure(job, *content)] if content else []
                    on_end(job)
                    for doomed in _doomed(failures[-1], waiting) if content else ():
                        waiting.remove(doomed)
                        failures.append(replace(failures[-1], job=doomed))
                        on_end(doomed)
    finally:
        stop(*(process for process, _ in busy.values()))
    return failures


def _next_report(process: Any, connection: Connection) -> tuple[str, Any]:
    try:
        return connection.recv()
    except (EOFError, ConnectionError):
        process.join()
        return "end", (f"its process ended with status {process.exitcode}; it may have run out of memory",)


def _doomed(failure: Failure, waiting: Iterable[Job]) -> list[Job]:
    """A cluster or an algorithm's file that fails before the first step will do so again."""
    job = failure.job
    if (job.folder / METRICS).exists():
        return []
    if job.suite.engine.on_cluster and not failure.users_mistake:
        return list(waiting)
    blamed = failure.users_mistake and any(part.path in failure.message for part in job.algorithm.description.parts)
    return [other for other in waiting if blamed and other.algorithm is job.algorithm]


def _work(job: Job, quiet: bool, send: Send) -> None:
    logging.getLogger("rlzoo").disabled = quiet  # one worker's warnings are enough

    def report(metrics: dict[str, Any]) -> None:
        send(("step", {name: metrics.get(name) for name in ("step", *WATCHED)}))

    def warn(message: str) -> None:
        send(("warning", message))

    send(("end", outcome_of(partial(train, job, report, lambda notes: send(("notes", notes)), warn, warn))))


def outcome_of(work: Callable[[], object]) -> tuple[str, bool] | None:
    """None, or what went wrong and whether it was the user's mistake."""
    try:
        work()
    except (UserError, RunError) as error:
        return str(error), isinstance(error, UserError)
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}", False
    return None

"""Many runs on all cores. Each worker process takes one run after another."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any

from rlzoo.errors import RunError, UserCodeError, UserError, first_line
from rlzoo.files.text import file_name, printable
from rlzoo.machine import use_portable_arithmetic
from rlzoo.objective.spec import algorithm
from rlzoo.runs.adoption import adopt_runs
from rlzoo.runs.early_warning import WATCHED
from rlzoo.runs.job import Job, describe, stored_record, with_behaviour
from rlzoo.runs.stored import METRICS, StoredRun, read_record, run_folders
from rlzoo.runs.suite import Suite
from rlzoo.runs.tracking import Tracker
from rlzoo.runs.training import lacks_model, train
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


def unfinished(jobs: Sequence[Job], root: Path, on_notes: Callable[[Sequence[str]], None]) -> list[Job]:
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


def run_all(jobs: Sequence[Job], workers: int, on_step: OnStep, on_end: Callable[[Job], None]) -> list[Failure]:
    """One run's failure does not stop the others, but those that would repeat it are not tried."""
    waiting, failures = deque(jobs), []
    busy: dict[Any, tuple[Any, Job]] = {}
    context = multiprocessing.get_context("spawn")
    processes: list[Any] = []

    def assign(connection: Any = None, process: Any = None) -> None:
        if connection is None:
            connection, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, len(processes) > 0))
            processes.append(process)
            _start(process)
            theirs.close()
        busy[connection] = (process, waiting.popleft())
        connection.send(busy[connection][1])

    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                assign()
            ready: list[Any] = wait(list(busy))
            for connection in ready:
                process, job = busy[connection]
                try:
                    kind, content = connection.recv()
                except (EOFError, ConnectionError):
                    process.join()
                    kind, content = (
                        "died",
                        (f"its process ended with status {process.exitcode}; it may have run out of memory",),
                    )
                if kind == "step":
                    on_step(job, content)
                    continue
                del busy[connection]
                failures += [Failure(job, *content)] if content else []
                on_end(job)
                for doomed in _doomed(failures[-1], waiting) if content else ():
                    waiting.remove(doomed)
                    failures.append(replace(failures[-1], job=doomed))
                    on_end(doomed)
                if waiting and kind != "died":
                    assign(connection, process)
    finally:
        _stop(processes, [process for process, _ in busy.values()])
    return failures


def _start(process: Any) -> None:
    """A spawned process would first run the caller's script again, which few scripts guard against."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = script


def _doomed(failure: Failure, waiting: Iterable[Job]) -> list[Job]:
    """A cluster or an algorithm's file that fails before the first step will do so again."""
    job = failure.job
    if (job.folder / METRICS).exists():
        return []
    if job.suite.engine.on_cluster and not failure.users_mistake:
        return list(waiting)
    blamed = failure.users_mistake and any(part.path in failure.message for part in job.algorithm.description.parts)
    return [other for other in waiting if blamed and other.algorithm is job.algorithm]


def _stop(processes: list[Any], running: list[Any]) -> None:
    # SIGTERM lets a running worker record the interruption.
    for process in running:
        process.terminate()
    for process in processes:
        process.join(10 if process in running else 0)
        process.kill()
        process.join()


def _serve(connection: Connection, quiet: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("rlzoo").disabled = quiet  # one worker's warnings are enough
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def report(metrics: dict[str, Any]) -> None:
        connection.send(("step", {name: metrics.get(name) for name in ("step", *WATCHED)}))

    try:
        while True:
            tell = partial(_tell, job := connection.recv())
            if job.suite.engine.portable:
                use_portable_arithmetic()
            connection.send(("end", outcome_of(partial(train, job, report, on_restart=tell, on_warning=tell))))
    except (KeyboardInterrupt, EOFError, ConnectionError):
        return


def _tell(job: Job, message: str) -> None:
    print(printable(f"{job.label}: {message}"), file=sys.stderr)


def outcome_of(work: Callable[[], object]) -> tuple[str, bool] | None:
    """None, or what went wrong and whether it was the user's mistake."""
    try:
        work()
    except (UserError, RunError) as error:
        return str(error), isinstance(error, UserError)
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}", False
    return None


def _exit_with_parent() -> None:
    """After `kill -9` of the command, an orphan would keep its run's folder locked."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

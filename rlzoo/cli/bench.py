import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions, require_at_least, tell
from rlzoo.cli.leaderboard import rank_and_write
from rlzoo.errors import UserError

if TYPE_CHECKING:
    from rlzoo.bench.run import Job
    from rlzoo.bench.runner import Failure


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Run algorithms x tracks x seeds on all cores, then rank every run in the folder. It resumes too."""

    algorithms: Positional[tuple[str, ...]] = ()
    """By default, the suite's."""
    out: Path | None = None
    """The folder for the runs and their leaderboard. By default runs/SUITE."""
    tracks: tuple[str, ...] = ()
    """By default, all of the suite's."""
    seeds: tuple[int, ...] = ()
    """By default, the suite's."""
    workers: int | None = None
    """Runs at a time. By default, as many as the cores hold."""
    keep_models: bool = False
    """Save each run's final weights."""


def run(options: Options) -> Outcome:
    require_at_least(1, workers=options.workers)
    require_at_least(0, seeds=min(options.seeds, default=0))
    for name in ("algorithms", "tracks", "seeds"):
        if len(set(listed := getattr(options, name))) < len(listed):
            raise UserError(f"One of the {name} is listed twice: {' '.join(map(str, listed))}.")
    suite = options.load_suite()

    import rlzoo
    from rlzoo.bench.machine import cores
    from rlzoo.bench.run import Job
    from rlzoo.bench.runner import folder_for, unfinished
    from rlzoo.files.writing import exclusive
    from rlzoo.report.templates import require_ours

    root = options.out or Path("runs") / Path(suite.name).name
    algorithms = [rlzoo.algorithm(spec) for spec in options.algorithms or suite.algorithms]
    jobs = [
        Job(
            algorithm,
            suite,
            track,
            seed,
            folder_for(root, algorithm.name, track, seed),
            options.track_with,
            options.keep_models,
        )
        for seed in options.seeds or suite.seeds
        for track in options.tracks or suite.tracks
        for algorithm in algorithms
    ]
    require_ours(root / "README.md", root / "index.html")
    pending = unfinished(jobs, root, tell)
    workers = min(len(pending), options.workers or max(1, cores() // (suite.engine.threads or cores())))
    with exclusive(root):
        failures = _run_jobs(pending, workers) if pending else []
        problem = "\n".join(f"{_label(each.job)} failed: {each.message}" for each in failures[:5])
        status = 0 if not failures else 2 if all(each.users_mistake for each in failures) else 1
        if len(failures) == len(jobs):
            return Outcome({"tracks": {}}, lambda: None, status, problem)
        ranked = rank_and_write([root], root)
    return Outcome(
        ranked.result, ranked.show, status, f"{len(failures)} runs failed; the same command resumes them.\n{problem}"
    )


def _label(job: "Job") -> str:
    return f"{job.algorithm.name} {job.track} seed {job.seed}"


def _run_jobs(jobs: list["Job"], workers: int) -> list["Failure"]:
    from rlzoo.bench.runner import run_all
    from rlzoo.report.progress import RunDisplay

    suite, began = jobs[0].suite, time.monotonic()
    tell([f"Suite {suite.name}: {len(jobs)} runs of {suite.steps} steps to do, {workers} at a time."])
    with RunDisplay(len(jobs), suite.steps) as display:
        failures = run_all(
            jobs,
            workers,
            on_step=lambda job, metrics: display.step(_label(job), metrics, suite.tracks[job.track].lag),
            on_end=lambda job: display.end(_label(job)),
        )
    seconds, done = time.monotonic() - began, len(jobs) - len(failures)
    tell([f"{done} runs in {seconds:.0f} s: {3600 * done / seconds:.0f} runs an hour."])
    return failures

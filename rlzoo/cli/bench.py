from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions, require_at_least, require_distinct, tell
from rlzoo.cli.leaderboard import rank_and_write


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
    """Save each run's final weights. Cluster suites always do."""
    keep_every: int | None = None
    """Keep a checkpoint every so many steps, to fork or export."""
    dry_run: bool = False
    """Run nothing. Check the suite, and print its placement and memory on each GPU."""


def run(options: Options) -> Outcome:
    require_at_least(1, workers=options.workers, keep_every=options.keep_every)
    require_at_least(0, seeds=min(options.seeds, default=0))
    require_distinct(algorithms=options.algorithms, tracks=options.tracks, seeds=options.seeds)
    suite = options.load_suite()
    if options.dry_run:
        from rlzoo.cli.dry_run import dry_run

        return dry_run(suite, options.algorithms, options.tracks, options.seeds)

    from rlzoo.bench.runner import grid_of_jobs, loadable
    from rlzoo.cli.running import explain, require_success, run_jobs
    from rlzoo.files.writing import exclusive
    from rlzoo.report.templates import require_ours

    root = options.out or Path("runs") / Path(suite.name).name
    specs, broken = loadable(options.algorithms)
    tell(broken)
    chosen = (specs, options.tracks, options.seeds)
    jobs = grid_of_jobs(suite, *chosen, root, options.track_with, options.keep_models, options.keep_every)
    require_ours(root / "README.md", root / "index.html")
    with exclusive(root):
        failures = run_jobs(jobs, root, options.workers, options.ray_address)
        if len(failures) == len(jobs):
            require_success(failures)
        ranked = rank_and_write([root], root, among_published=True)
    status, problem = explain(failures)
    return Outcome(
        ranked.result, ranked.show, status or 2 * bool(broken), "\n".join([*broken, *[problem][: bool(status)]])
    )

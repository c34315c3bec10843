from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions, require_at_least, require_distinct
from rlzoo.errors import UserError, unknown
from rlzoo.files.text import printable

if TYPE_CHECKING:
    from rlzoo.board.table import Table


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Test the claims of arXiv 2602.01103 on a suite, and draw its figures. It runs what is missing, and resumes.

    Example: rlzoo reproduce tis gspo --seeds 31 32 33
    """

    claims: Positional[tuple[str, ...]] = ()
    """By default, all: tis, clipping, gspo, distortion, distortion-down, noise, hacking-signal, low-probability,
    early-warning and table-2."""
    out: Path | None = None
    """The folder for the runs, the verdicts and the figures. By default runs/reproduce."""
    track: str | None = None
    """By default the suite's first; with --stored, the first that has all the runs."""
    seeds: tuple[int, ...] = ()
    """By default, the suite's."""
    stored: Path | None = None
    """Train nothing, and judge the runs in this folder, such as experiments/runs/claims."""
    workers: int | None = None
    """Runs at a time. By default, as many as the cores hold."""


def run(options: Options) -> Outcome:
    require_at_least(1, workers=options.workers)
    require_at_least(0, seeds=min(options.seeds, default=0))
    require_distinct(claims=options.claims, seeds=options.seeds)
    from rlzoo.board.claims import rounding
    from rlzoo.board.claims.effects import CLAIMS
    from rlzoo.board.claims.report import HEADER, REPORT, verdict_row, write_report
    from rlzoo.board.table import Table
    from rlzoo.board.templates import require_ours
    from rlzoo.cli.show.tables import print_table

    known = [*CLAIMS, rounding.NAME]
    names, out = options.claims or known, options.out or Path("runs/reproduce")
    if missing := [name for name in names if name not in known]:
        raise unknown("claim", missing[0], known)
    require_ours(out / "README.md", out / REPORT, *out.glob("figure-*.png"))
    needed = list(dict.fromkeys(each for name in names if name in CLAIMS for each in CLAIMS[name].algorithms))
    runs = Table() if not needed else _stored(options, needed) if options.stored else _trained(options, needed, out)
    result = write_report(names, runs, out)

    def show() -> None:
        print_table("The paper's claims", HEADER, map(verdict_row, result["claims"]))
        print(printable(f"The figures are in {out / 'README.md'}."))

    return Outcome(result, show)


def _stored(options: Options, needed: list[str]) -> "Table":
    from rlzoo.board.results import read_results

    assert options.stored
    if any((options.suite, options.steps, options.model, options.data, options.test, options.set, options.seeds)):
        raise UserError("With --stored nothing is trained, so a suite, its changes and --seeds have no effect.")
    tracks = read_results([options.stored]).table.by_track
    lacking = {track: [name for name in needed if name not in runs.by_algorithm] for track, runs in tracks.items()}
    if (track := options.track or min(lacking, key=lambda track: bool(lacking[track]))) not in tracks:
        raise unknown("track", track, tracks)
    if lacking[track]:
        raise UserError(f"{options.stored} has no runs of {', '.join(lacking[track])} on {track}. Run those first.")
    return tracks[track]


def _trained(options: Options, needed: list[str], out: Path) -> "Table":
    from rlzoo.api.running import require_success, run_jobs
    from rlzoo.board.results import read_results
    from rlzoo.files.writing import exclusive
    from rlzoo.runs.runner import grid_of_jobs
    from rlzoo.runs.stored import run_folders

    suite = options.load_suite(next(iter(run_folders(out)), None))
    options.require_effect(tracks := [options.track or next(iter(suite.tracks))])
    jobs = grid_of_jobs(suite, needed, tracks, options.seeds, out, options.track_with)
    with exclusive(out):
        require_success(run_jobs(jobs, out, options.workers, options.ray_address))
    return read_results(job.folder for job in jobs).table

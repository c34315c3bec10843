from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions, require_at_least, require_distinct
from rlzoo.errors import UserError, unknown
from rlzoo.files.text import printable

if TYPE_CHECKING:
    from rlzoo.scoring.leaderboard import Board


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Test the claims of arXiv 2602.01103 on a suite, and draw its figures. It runs what is missing, and resumes.

    Example: rlzoo reproduce tis gspo --suite ladder --seeds 1 2 3
    """

    claims: Positional[tuple[str, ...]] = ()
    """By default, all: tis, clipping, gspo, distortion, distortion-down, noise, hacking-signal, low-probability,
    early-warning and table-2."""
    out: Path | None = None
    """The folder for the runs, the verdicts and the figures. By default runs/reproduce."""
    track: str | None = None
    """By default `engine`, `precision-int3` or `quantized`, or else the suite's first."""
    seeds: tuple[int, ...] = ()
    """By default, the suite's."""
    stored: Path | None = None
    """Train nothing, and judge the runs in this folder, such as benchmark/studies/claims."""
    workers: int | None = None
    """Runs at a time. By default, as many as the cores hold."""


def run(options: Options) -> Outcome:
    require_at_least(1, workers=options.workers)
    require_at_least(0, seeds=min(options.seeds, default=0))
    require_distinct(claims=options.claims, seeds=options.seeds)
    from rlzoo.report.claims import write_report
    from rlzoo.report.templates import require_ours
    from rlzoo.report.terminal.tables import print_table
    from rlzoo.studies.claims import rounding
    from rlzoo.studies.claims.effects import CLAIMS
    from rlzoo.studies.claims.study import HEADER, verdict_row

    known = [*CLAIMS, rounding.NAME]
    names, out = options.claims or known, options.out or Path("runs/reproduce")
    if missing := [name for name in names if name not in known]:
        raise unknown("claim", missing[0], known)
    require_ours(out / "README.md")
    needed = list(dict.fromkeys(each for name in names if name in CLAIMS for each in CLAIMS[name].algorithms))
    board = None if not needed else _stored(options, needed) if options.stored else _trained(options, needed, out)
    verdicts, result = write_report(names, board, out)

    def show() -> None:
        print_table("The paper's claims", HEADER, map(verdict_row, verdicts))
        print(printable(f"The figures are in {out / 'README.md'}."))

    return Outcome(result, show)


def _track(options: Options, tracks: list[str]) -> str:
    from rlzoo.studies.claims.study import claims_track

    track = options.track or claims_track(tracks)
    if track not in tracks:
        raise unknown("track", track, tracks)
    return track


def _stored(options: Options, needed: list[str]) -> "Board":
    from rlzoo.scoring.leaderboard import read_boards

    assert options.stored
    if any((options.suite, options.steps, options.model, options.data, options.test, options.set, options.seeds)):
        raise UserError("With --stored nothing is trained, so a suite, its changes and --seeds have no effect.")
    boards = {board.title: board for board in read_boards([options.stored])}
    lacking = {
        title: [name for name in needed if name not in {row.label for row in board.rows if row.runs}]
        for title, board in boards.items()
    }
    whole = [] if options.track else [title for title in boards if not lacking[title]]
    board = boards[_track(options, whole or list(boards))]
    if missing := lacking[board.title]:
        raise UserError(f"{options.stored} has no runs of {', '.join(missing)} on {board.title}. Run those first.")
    return board


def _trained(options: Options, needed: list[str], out: Path) -> "Board":
    from rlzoo.api.running import require_success, run_jobs
    from rlzoo.bench.runner import grid_of_jobs
    from rlzoo.files.writing import exclusive
    from rlzoo.scoring.leaderboard import read_boards

    suite = options.load_suite()
    jobs = grid_of_jobs(suite, needed, [_track(options, list(suite.tracks))], options.seeds, out, options.track_with)
    with exclusive(out):
        require_success(run_jobs(jobs, out, options.workers, options.ray_address))
    return read_boards(job.folder for job in jobs)[0]

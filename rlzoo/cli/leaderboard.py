import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome
from rlzoo.errors import UserError, unknown
from rlzoo.files.text import printable

_PUBLISHED = Path("leaderboard")


@dataclass(frozen=True)
class Options(CommonOptions):
    """Score stored runs, and write leaderboard.json, README.md, index.html and plots."""

    folders: Positional[tuple[str, ...]] = ()
    """Folders to search for runs; by default leaderboard/. With --verify, a word that is no folder names an entry."""
    out: Path | None = None
    """Where to write. By default, the first folder, or leaderboard/ with --publish."""
    publish: bool = False
    """Add the runs to the results under --out, in compact form, and write its pages again."""
    check: bool = False
    """Write nothing. Fail if the pages differ from what the results give, or an algorithm has changed since it ran."""
    verify: bool = False
    """Run an entry again, by default the first, and compare it with its stored rows."""
    tracks: tuple[str, ...] = ()
    """With --verify, only these tracks."""
    seeds: tuple[int, ...] = ()
    """With --verify, only these seeds."""


def run(options: Options) -> Outcome:
    if options.publish + options.check + options.verify > 1:
        raise UserError("Give only one of --publish, --check and --verify.")
    if (options.tracks or options.seeds) and not options.verify:
        raise UserError("--tracks and --seeds have no effect without --verify.")
    entries = [word for word in options.folders if options.verify and not Path(word).is_dir()]
    folders = [Path(word) for word in options.folders if word not in entries]
    folders = folders or [_PUBLISHED if _PUBLISHED.is_dir() else Path("runs/quick")]
    if options.verify:
        return _verify(folders, entries, options)
    if options.check:
        return _check(folders, options.out or folders[0])
    if options.publish:
        return _publish(folders, options.out or _PUBLISHED)
    return rank_and_write(folders, options.out or (folders[0].parent if folders[0].is_file() else folders[0]))


def rank_and_write(folders: Sequence[Path], out: Path, among_published: bool = False) -> Outcome:
    from rlzoo.analysis.ladder import as_json, ladders
    from rlzoo.analysis.leaderboard import read_boards
    from rlzoo.analysis.placement import with_published
    from rlzoo.report.ladder_tables import print_ladder
    from rlzoo.report.pages import write_leaderboard
    from rlzoo.report.terminal import print_boards

    boards = with_published(read_boards(folders)) if among_published else read_boards(folders)
    write_leaderboard(boards, out)

    def show() -> None:
        for ladder in (found := ladders(boards)):
            print_ladder(ladder)
        if not found:
            print_boards(boards)
        print(printable(f"\nThe pages and plots begin at {out / 'index.html'}."))

    return Outcome(as_json(boards), show)


def _publish(folders: Sequence[Path], out: Path) -> Outcome:
    from rlzoo.bench.published import require_publishable
    from rlzoo.report.templates import require_ours
    from rlzoo.runs.results import find_runs, publish

    runs = [run for folder in folders for run in find_runs(folder)]
    require_publishable(runs)
    require_ours(out / "README.md", out / "index.html")
    publish(runs, out / "results")
    return rank_and_write([out / "results"], out)


def _check(folders: Sequence[Path], out: Path) -> Outcome:
    from rlzoo.analysis.leaderboard import read_boards
    from rlzoo.bench.published import changed_algorithms
    from rlzoo.report.pages import stale_pages

    boards = read_boards(folders)
    stale = stale_pages(boards, out)
    changed = changed_algorithms([run for board in boards for row in board.rows for run in row.runs.values()])
    problems = [f"{out / name} differs from what the results give. Run: rlzoo leaderboard {out}" for name in stale]
    problems += [f"{name} has changed behaviour since it ran. Run it again and publish it." for name in changed]
    verdict = "" if problems else "The pages match the results, and every algorithm behaves as it did.\n"
    result = {"stale_pages": stale, "changed_algorithms": changed}
    return Outcome(result, lambda: print(verdict, end=""), int(bool(problems)), "\n".join(problems))


def _verify(folders: Sequence[Path], entries: Sequence[str], options: Options) -> Outcome:
    from rlzoo.analysis.leaderboard import read_boards
    from rlzoo.analysis.verification import verify
    from rlzoo.bench.published import rerun_jobs
    from rlzoo.cli.running import require_success, run_jobs
    from rlzoo.report.terminal import print_table

    rows = [(board, row) for board in read_boards(folders) for row in board.rows if row.runs]
    for kind, wanted, known in (
        ("entry", entries, {row.label for _, row in rows}),
        ("track", options.tracks, {board.title for board, _ in rows}),
    ):
        if missing := [name for name in wanted if name not in known]:
            raise unknown(kind, missing[0], known)
    rows = [(board, row) for board, row in rows if board.title in (options.tracks or [board.title])]
    chosen = [(board, row) for board, row in rows if row.label in (entries or [rows[0][1].label])]
    if not chosen:
        raise UserError(f"{', '.join(entries)} has no row on {', '.join(options.tracks)}.")
    found = []
    for board, row in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            require_success(run_jobs(rerun_jobs(board, row, options.seeds, Path(scratch)), Path(scratch)))
            found.append(verify(board.title, row, read_boards([Path(scratch)])[0].rows[0]))

    def show() -> None:
        def figures(scores: dict[str, float | None]) -> str:
            return " / ".join("n/a" if value is None else f"{value:.3f}" for value in scores.values())

        lines = [
            (each.algorithm, each.track, each.verdict, figures(each.stored), figures(each.rerun)) for each in found
        ]
        print_table("Accuracy / entropy stability / growth", ("Entry", "Track", "Verdict", "Stored", "Rerun"), lines)

    problems = [f"{each.algorithm} on {each.track}: {reason}" for each in found for reason in each.reasons]
    return Outcome({"verified": list(map(asdict, found))}, show, int(bool(problems)), "\n".join(problems))

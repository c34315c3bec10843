from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome
from rlzoo.errors import UserError
from rlzoo.files.text import printable


@dataclass(frozen=True)
class Options(CommonOptions):
    """Score stored runs, and write leaderboard.json, README.md, index.html and plots."""

    folders: Positional[tuple[Path, ...]] = (Path("runs/quick"),)
    """Folders to search for runs."""
    out: Path | None = None
    """Where to write. By default, the first folder."""


def run(options: Options) -> Outcome:
    return rank_and_write(options.folders, options.out or options.folders[0])


def rank_and_write(folders: Sequence[Path], out: Path) -> Outcome:
    from rlzoo.report.pages import write_leaderboard
    from rlzoo.report.terminal import print_boards
    from rlzoo.runs.stored import find_runs
    from rlzoo.scoring.leaderboard import as_json, build_boards

    boards = build_boards(run for folder in folders for run in find_runs(folder))
    if not any(board.seeds for board in boards):
        raise UserError("None of these runs has finished. Resume them with the command that started them.")
    written = write_leaderboard(boards, out)

    def show() -> None:
        print_boards(boards)
        print(printable("\nWritten:\n  " + "\n  ".join(map(str, written))))

    return Outcome(as_json(boards), show)

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions
from rlzoo.runs import workers


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Check an algorithm's file, run it on every condition, and put it on the board of this checkout. It resumes too.

    Example: rlzoo submit mine.py
    """

    file: Positional[Path] = Path("my_algorithm.py")
    """The entry takes its name from the file's."""
    out: Path | None = None
    """The folder for its runs. By default runs/submit/NAME."""
    workers: int | None = None
    """Runs at a time. By default, as many as the cores hold."""


def run(options: Options) -> Outcome:
    workers.prepare()
    from rlzoo.api.submission import submit
    from rlzoo.board.cells import entry_rows
    from rlzoo.cli.show.tables import print_cells
    from rlzoo.integrations.recipes import recipes_of

    name, board, staged = submit(options.file, options, options.out, options.workers, recipes_of)
    entry, commit = board.overall.get(name), f'git commit -m "Enter {name}"'

    def show() -> None:
        print_cells(f"{name} on each condition", entry_rows(board, name))
        if entry and entry.place:
            ranked = sum(each.place is not None for each in board.overall.values())
            print(f"Overall it is number {entry.rank} of {ranked}, with a score of {entry.estimate().text('.2f')}.")
        print("Its page is in leaderboard/index.html.", f"Its files are staged, so finish with: {commit}" * staged)

    return Outcome({"algorithm": name, "row": entry and entry.as_dict(), "staged": staged}, show)

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions
from rlzoo.errors import UserError
from rlzoo.files.text import printable


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Run an algorithm over a grid of its own or the suite's settings, and plot how its scores respond. It resumes too.

    Example: rlzoo sweep tis --grid is_high=2,4,8 --tracks routing --seeds 100 101 --out runs/cap
    """

    algorithm: Positional[str] = "grpo"
    """NAME[+NAME...][:key=value,...], or the path of a Python file."""
    grid: tuple[str, ...] = ()
    """KEY=V1,V2,... for each setting to vary. Every combination runs."""
    out: Path = Path("runs/sweep")
    """The folder for the runs, and for the table and the plot in several formats."""
    tracks: tuple[str, ...] = ()
    """By default the suite's conditions, which are the tracks that count in its score."""
    seeds: tuple[int, ...] = ()
    """By default, the suite's."""
    workers: int | None = None
    """Runs at a time. By default, as many as the cores hold."""


def run(options: Options) -> Outcome:
    grid = {key.strip(): values.split(",") for key, _, values in (each.partition("=") for each in options.grid)}
    if len(grid) < len(options.grid):
        raise UserError("--grid names a setting twice. Give all of its values at once, as KEY=V1,V2.")
    from rlzoo.api.sweeping import run_grid
    from rlzoo.cli.show.tables import print_frame

    table = run_grid(options.algorithm, grid, options, options.out, options.tracks, options.seeds, options.workers)

    def show() -> None:
        print_frame(f"{options.algorithm}, with 95% intervals over seeds", table.astype(dict.fromkeys(grid, str)))
        print(printable(f"The table and the plot are {options.out / 'sweep'}.csv, .tex, .pdf, .svg and .png."))

    return Outcome({"folder": str(options.out), "rows": table.to_dict("records")}, show)

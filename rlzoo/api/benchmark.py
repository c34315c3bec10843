"""Many runs, ranked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from rlzoo.api.choices import Keywords, SuiteChoices, listed, require_at_least, require_distinct, tell
from rlzoo.api.running import explain, require_success, run_jobs
from rlzoo.board.figures.featured import featured
from rlzoo.board.protocols import beside_protocol
from rlzoo.board.results import Results, read_results
from rlzoo.board.templates import require_ours
from rlzoo.errors import RunError, UserError
from rlzoo.files.writing import exclusive
from rlzoo.runs.runner import grid_of_jobs, loadable
from rlzoo.runs.stored import run_folders

PLOT = "curves.png"


@dataclass(frozen=True)
class Benchmark:
    results: Results
    folder: Path
    status: int
    """As the command's exit status."""
    problem: str
    beside_protocol: list[dict[str, Any]]

    def results_or_raise(self) -> Results:
        if self.status:
            raise (UserError if self.status == 2 else RunError)(self.problem)
        return self.results


def run_benchmark(
    algorithms: Sequence[str | Path] | str = (),
    *,
    out: str | Path | None = None,
    tracks: Sequence[str] | str = (),
    seeds: Sequence[int] | int = (),
    workers: int | None = None,
    keep_models: bool = False,
    keep_every: int | None = None,
    **keywords: Unpack[Keywords],
) -> Results:
    """Run algorithms x tracks x seeds on all cores, as `rlzoo bench` does, and draw their curves. It resumes too.

    An empty list means the suite's, and for tracks its conditions.
    If some runs fail, the others finish before the error is raised.
    """
    chosen = ([str(each) for each in listed(algorithms)], listed(tracks), listed(seeds))
    return benchmark(SuiteChoices.of(keywords), *chosen, out, workers, keep_models, keep_every).results_or_raise()


def require_sound(algorithms: Sequence[str], tracks: Sequence[str], seeds: Sequence[int], workers: int | None) -> None:
    require_at_least(1, workers=workers)
    require_at_least(0, seeds=min(seeds, default=0))
    require_distinct(algorithms=tuple(algorithms), tracks=tuple(tracks), seeds=tuple(seeds))


def benchmark(
    choices: SuiteChoices,
    algorithms: Sequence[str],
    tracks: Sequence[str],
    seeds: Sequence[int],
    out: str | Path | None,
    workers: int | None,
    keep_models: bool,
    keep_every: int | None,
) -> Benchmark:
    require_sound(algorithms, tracks, seeds, workers)
    require_at_least(1, keep_every=keep_every)
    suite = choices.load_suite(next(iter(run_folders(Path(out))), None) if out else None)
    choices.require_effect(tracks or suite.conditions)
    root = Path(out or Path("runs") / Path(suite.name).name)
    specs, broken = loadable(algorithms)
    tell(broken)
    jobs = grid_of_jobs(suite, specs, tracks, seeds, root, choices.track_with, keep_models, keep_every)
    require_ours(root / PLOT)
    with exclusive(root):
        failures = run_jobs(jobs, root, workers, choices.ray_address)
        if len(failures) == len(jobs):
            require_success(failures)
        draw(results := read_results([root]), root)
    status, problem = explain(failures)
    problem = "\n".join([*broken, *([problem] if status else [])])
    return Benchmark(results, root, status or 2 * bool(broken), problem, list(beside_protocol(results, suite)))


def draw(results: Results, folder: Path) -> Path:
    from rlzoo.board.figures.plots import run_curves, save_png  # here, since matplotlib is slow to load

    save_png(run_curves(results.table, featured(results.table)), folder / PLOT)
    return folder / PLOT

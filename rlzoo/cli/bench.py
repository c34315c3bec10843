from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions
from rlzoo.files.text import printable
from rlzoo.runs import workers


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Run algorithms x tracks x seeds on all cores, then rank and draw every run in the folder. It resumes too.

    Example: rlzoo bench mine.py --tracks routing --seeds 100 --out runs/mine
    """

    algorithms: Positional[tuple[str, ...]] = ()
    """By default, the suite's."""
    out: Path | None = None
    """The folder for the runs and their plot. By default runs/SUITE."""
    tracks: tuple[str, ...] = ()
    """By default the suite's conditions, which are the tracks that count in its score."""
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
    if not options.dry_run:
        workers.prepare()  # so that it and this process load torch at the same time
    from rlzoo.api.benchmark import PLOT, benchmark, require_sound

    chosen = (options.algorithms, options.tracks, options.seeds)
    if options.dry_run:
        from rlzoo.cli.dry_run import dry_run

        require_sound(*chosen, options.workers)
        return dry_run(options.load_suite(), *chosen)
    done = benchmark(options, *chosen, options.out, options.workers, options.keep_models, options.keep_every)

    def show() -> None:
        from rlzoo.cli.show.board import print_beside_protocol, print_results

        print_results(done.results, with_published=True)
        print(printable(f"\nAccuracy, k3 and entropy: {done.folder / PLOT}"))
        print_beside_protocol(done.beside_protocol)

    beside = {"beside_published": done.beside_protocol} if done.beside_protocol else {}
    return Outcome(done.results.as_dict() | beside, show, done.status, done.problem)

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from rlzoo.cli.common import Outcome, SuiteOptions, require_at_least, tell
from rlzoo.errors import UserError


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Run one algorithm once. The same command again resumes the run, and with a larger --steps extends it.

    Example: rlzoo train gspo+tis --out runs/mine --keep-every 20
    """

    algorithm: Positional[str] = "grpo"
    """NAME[+NAME...][:key=value,...], or the path of a Python file."""
    out: Path | None = None
    """The run's folder. By default, one under runs/train/."""
    track: str | None = None
    """The suite's track. By default, its first."""
    seed: int | None = None
    """Fixes the order of the problems and every random draw. By default 0."""
    keep_every: int | None = None
    """Keep a checkpoint every so many steps, to fork or export."""
    fork: Annotated[str | None, arg(name="from", metavar="RUN[@STEP]")] = None
    """Go on from another run's checkpoint. Its suite, track and seed become the defaults."""
    dry_run: bool = False
    """Run nothing. Check the suite, and print its placement and memory on each GPU."""


def run(options: Options) -> Outcome:
    require_at_least(0, seed=options.seed)
    require_at_least(1, keep_every=options.keep_every)
    import rlzoo
    from rlzoo.analysis.diagnosis import diagnose
    from rlzoo.bench.forks import fork_defaults
    from rlzoo.bench.job import Job
    from rlzoo.bench.run import train
    from rlzoo.bench.runner import folder_for
    from rlzoo.report.progress import RunDisplay
    from rlzoo.report.terminal import print_diagnosis
    from rlzoo.runs.checkpoints import find_checkpoint
    from rlzoo.runs.stored import read_record

    fork, track, seed = None, None, 0
    if options.fork:
        if not options.out:
            raise UserError("A fork needs a folder of its own. Name it with --out.")
        fork = find_checkpoint(options.fork)
        flagged = replace(options, suite=options.suite or read_record(fork.run).suite.source, set=()).load_suite()
        changes = [*flagged.record().changes, *([f"steps={options.steps}"] if options.steps else []), *options.set]
        suite, track, seed = fork_defaults(fork, options.suite, changes)
    else:
        suite = options.load_suite()
    track, seed = options.track or track or next(iter(suite.tracks)), seed if options.seed is None else options.seed
    lag = suite.run_settings(track, seed).sampler.staleness
    if options.dry_run:
        from rlzoo.cli.dry_run import dry_run

        return dry_run(suite, [options.algorithm], [track], [seed])
    if options.ray_address and not suite.engine.on_cluster:
        raise UserError("One embedded run has no use for --ray-address. `rlzoo bench` spreads many over a cluster.")

    algorithm = rlzoo.algorithm(options.algorithm)
    folder = options.out or folder_for(Path("runs/train"), algorithm.name, track, seed)
    job = Job(
        algorithm, suite, track, seed, folder, options.track_with, True, options.ray_address, options.keep_every, fork
    )
    with RunDisplay(1, job.steps) as display:
        stored = train(job, lambda metrics: display.step(algorithm.name, metrics, lag), tell, lambda why: tell([why]))
    diagnosis, last = diagnose(stored.history(str(folder))), stored.metrics[-1]

    def show() -> None:
        names = ("reward", "accuracy", "mismatch", "router_flips", "entropy", "grad_norm")
        print(
            f"Step {last['step']}: "
            + ", ".join(f"{name} {last[name]:.3g}" for name in names if last.get(name) is not None)
        )
        print_diagnosis(diagnosis)

    record = stored.record
    result = {"folder": str(folder), "status": record.status, "steps": len(stored.metrics), "test_set": record.test_set}
    return Outcome(result | {"notes": record.notes, "last": last, "diagnosis": diagnosis.as_dict()}, show)

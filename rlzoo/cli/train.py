from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, SuiteOptions, require_at_least, tell
from rlzoo.errors import UserError


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Run one algorithm once. The same command again resumes the run."""

    algorithm: Positional[str] = "grpo"
    """NAME[+NAME...][:key=value,...], or the path of a Python file."""
    out: Path | None = None
    """The run's folder. By default, one under runs/train/."""
    track: str | None = None
    """The suite's track. By default, its first."""
    seed: int = 0
    """Fixes the order of the problems and every random draw."""
    dry_run: bool = False
    """Run nothing. Check the suite, and print its placement and memory on each GPU."""


def run(options: Options) -> Outcome:
    require_at_least(0, seed=options.seed)
    suite = options.load_suite()
    track = options.track or next(iter(suite.tracks))
    lag = suite.run_settings(track, options.seed).sampler.staleness
    if options.dry_run:
        from rlzoo.cli.dry_run import dry_run

        return dry_run(suite, [options.algorithm], [track], [options.seed])
    if options.ray_address and not suite.engine.on_cluster:
        raise UserError("One embedded run has no use for --ray-address. `rlzoo bench` spreads many over a cluster.")

    import rlzoo
    from rlzoo.analysis.diagnosis import diagnose
    from rlzoo.bench.run import Job, train
    from rlzoo.bench.runner import folder_for
    from rlzoo.report.progress import RunDisplay
    from rlzoo.report.terminal import print_diagnosis

    algorithm = rlzoo.algorithm(options.algorithm)
    folder = options.out or folder_for(Path("runs/train"), algorithm.name, track, options.seed)
    job = Job(algorithm, suite, track, options.seed, folder, options.track_with, ray_address=options.ray_address)
    with RunDisplay(1, suite.steps) as display:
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

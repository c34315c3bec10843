from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from rlzoo.cli.common import Outcome, SuiteOptions
from rlzoo.files.text import printable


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
    """The suite's track. By default its first, or that of the run in --out."""
    seed: int | None = None
    """Fixes the order of the problems and every random draw. By default 0, or that of the run in --out."""
    keep_every: int | None = None
    """Keep a checkpoint every so many steps, to fork or export."""
    fork: Annotated[str | None, arg(name="from", metavar="RUN[@STEP]")] = None
    """Go on from another run's checkpoint. Its suite, track and seed become the defaults."""
    dry_run: bool = False
    """Run nothing. Check the suite, and print its placement and memory on each GPU."""


def run(options: Options) -> Outcome:
    from rlzoo.api.benchmark import PLOT, draw
    from rlzoo.api.training import job_for, run_job
    from rlzoo.board.results import Results
    from rlzoo.board.table import tabulate
    from rlzoo.board.templates import require_ours
    from rlzoo.cli.show.diagnosis import print_diagnosis
    from rlzoo.diagnosis.verdict import diagnose

    job = job_for(
        options.algorithm, options, options.out, options.track, options.seed, options.keep_every, options.fork
    )
    if options.dry_run:
        from rlzoo.cli.dry_run import dry_run

        return dry_run(job.suite, [options.algorithm], [job.track], [job.seed])
    require_ours(job.folder / PLOT)
    stored, folder = run_job(job).stored, job.folder
    diagnosis, last = diagnose(stored.history(str(folder))), stored.metrics[-1]

    def show() -> None:
        names = ("reward", "accuracy", "k3_kl", "router_flips", "entropy", "grad_norm", "no_answer")
        print(
            f"Step {last['step']}: "
            + ", ".join(f"{name} {last[name]:.3g}" for name in names if last.get(name) is not None)
        )
        print_diagnosis(diagnosis)
        print(printable(f"Accuracy, k3 and entropy: {draw(Results(tabulate([stored])), folder)}"))

    record = stored.record
    result = {"folder": str(folder), "status": record.status, "steps": len(stored.metrics), "test_set": record.test_set}
    return Outcome(result | {"notes": record.notes, "last": last, "diagnosis": diagnosis.as_dict()}, show)

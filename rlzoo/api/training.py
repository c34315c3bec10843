"""One run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from rlzoo.api.choices import Keywords, SuiteChoices, require_at_least, tell
from rlzoo.diagnosis.verdict import diagnose
from rlzoo.errors import RunError, UserError
from rlzoo.objective import spec
from rlzoo.objective.algorithm import Algorithm
from rlzoo.runs import training
from rlzoo.runs.checkpoints import find_checkpoint
from rlzoo.runs.forks import fork_suite
from rlzoo.runs.job import Job
from rlzoo.runs.progress import RunDisplay
from rlzoo.runs.runner import folder_for, run_all
from rlzoo.runs.stored import StoredRun, read_record, read_samples, stored_record

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Run:
    """A run that is over, and its folder."""

    folder: Path
    stored: StoredRun

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {self.status} after {len(self.stored.metrics)} steps)"

    @property
    def status(self) -> str:
        """`finished`, or `collapsed` if a collapse ended it early."""
        return self.stored.record.status

    @property
    def metrics(self) -> "pd.DataFrame":
        """A row for each step, as in `Results.metrics`."""
        from rlzoo.api.loading import load_results

        return load_results(self.folder).metrics

    @property
    def scores(self) -> "pd.DataFrame":
        from rlzoo.api.loading import load_results

        return load_results(self.folder).scores

    @property
    def samples(self) -> "pd.DataFrame":
        """A few prompts, responses and rewards from each evaluation."""
        import pandas as pd

        return pd.DataFrame(list(read_samples(self.folder).values()))

    @property
    def diagnosis(self) -> dict[str, Any]:
        return diagnose(self.stored.history(str(self.folder))).as_dict()


def train(
    algorithm: str | Path | Algorithm = "grpo",
    *,
    out: str | Path | None = None,
    track: str | None = None,
    seed: int | None = None,
    keep_every: int | None = None,
    from_: str | Path | None = None,
    **keywords: Unpack[Keywords],
) -> Run:
    """Train once, as `rlzoo train` does. The same call again resumes the run, and with more `steps` extends it.

    `from_` is `RUN[@STEP]`, a checkpoint to fork. The keywords are the command's other flags:
    `train("gspo+tis", out="runs/a", steps=20, set={"rollout.prompts": 8})`.
    """
    return run_job(job_for(algorithm, SuiteChoices.of(keywords), out, track, seed, keep_every, from_))


def job_for(
    algorithm: str | Path | Algorithm,
    choices: SuiteChoices,
    out: str | Path | None,
    track: str | None,
    seed: int | None,
    keep_every: int | None,
    from_: str | Path | None,
) -> Job:
    require_at_least(0, seed=seed)
    require_at_least(1, keep_every=keep_every)
    if from_ and not out:
        raise UserError("A fork needs a folder of its own. Name it with --out.")
    fork = find_checkpoint(from_) if from_ else None
    suite = (
        fork_suite(fork, choices.suite, choices.changes()) if fork else choices.load_suite(Path(out) if out else None)
    )
    earlier = read_record(fork.run) if fork else stored_record(Path(out)) if out else None
    track = track or (earlier.track if earlier and earlier.track in suite.tracks else next(iter(suite.tracks)))
    seed = seed if seed is not None else earlier.settings.seed if earlier else 0
    suite.run_settings(track, seed)
    choices.require_effect([track])
    built = algorithm if isinstance(algorithm, Algorithm) else spec.algorithm(algorithm)
    folder = Path(out) if out else folder_for(Path("runs/train"), built.name, track, seed)
    return Job(built, suite, track, seed, folder, choices.track_with, True, choices.ray_address, keep_every, fork)


def run_job(job: Job) -> Run:
    if job.ray_address and not job.suite.engine.on_cluster:
        raise UserError("One embedded run has no use for --ray-address. `rlzoo bench` spreads many over a cluster.")
    name, lag = job.algorithm.name, job.suite.tracks[job.track].staleness
    with RunDisplay(1, job.steps) as display:

        def show(metrics: dict[str, Any]) -> None:
            display.step(name, metrics, lag)

        # Only a new process can be sure of portable arithmetic. An environment may exist in this one alone.
        if not job.suite.engine.portable or job.suite.task.environment:
            return Run(job.folder, training.train(job, show, tell, lambda why: tell([why])))
        for failure in run_all([job], 1, lambda _, metrics: show(metrics), lambda _: None, tell):
            raise (UserError if failure.users_mistake else RunError)(failure.message)
    return Run(job.folder, StoredRun.read(job.folder))

"""Forks of GRPO's falling runs, each with one thing changed. The experiments `why-it-falls` and `rescue` share them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from experiments.falls import first_fall, gains
from experiments.study import Batch, Setting, is_among, same_run
from rlzoo.board.scores import score_run
from rlzoo.errors import UserError
from rlzoo.objective.spec import algorithm
from rlzoo.runs.checkpoints import Checkpoint, kept_folder
from rlzoo.runs.history import History, Series
from rlzoo.runs.job import Job
from rlzoo.runs.results import compact
from rlzoo.runs.stored import StoredRun

TRACK, SEEDS, _OTHER_DRAWS = "engine", range(21, 29), 1000
LEADS, LENGTH = (3, 1, -1), 7
"""In evaluations: how long before its parent's fall a fork begins, and how long it runs."""
# With GRPO's advantages and aggregation, so that the optimiser's memory of the gradient's scale stays true.
CENTRING = "score-centering:advantage=grpo,aggregation=seq-mean-token-mean"


@dataclass(frozen=True)
class Parent:
    job: Job
    run: StoredRun

    @cached_property
    def history(self) -> History:
        return self.run.history()

    @cached_property
    def fall(self) -> int | None:
        """The evaluation that shows it. A run that never learnt may collapse without one."""
        collapse = score_run(self.history).collapse
        step = first_fall(self.run) or (collapse and collapse.step)
        return self.every * math.ceil(step / self.every) if step else None

    @property
    def every(self) -> int:
        return self.run.record.settings.evaluation.every

    def k3_rise(self, k3: Series) -> float | None:
        """The median of `k3` over that of this run's first steps."""
        opening = self.history["k3_kl"].between(until=self.every).values
        return float(np.median(k3.values) / np.median(opening)) if len(k3) and opening.any() else None

    def on_track(self, **settings: object) -> list[str]:
        return [f"tracks.{self.job.track}.{key}={value}" for key, value in settings.items()]


@dataclass(frozen=True)
class Change:
    words: str
    spec: str = "grpo"
    settings: Callable[[Parent, int], list[str]] = lambda parent, step: []
    leads: tuple[int, ...] = LEADS
    keeps_error: bool = True


def _slower(parent: Parent, _: int) -> list[str]:
    return [f"optimiser.learning_rate={parent.run.record.settings.optimiser.learning_rate / 4}"]


def _exact(parent: Parent, _: int) -> list[str]:
    formats = dict.fromkeys(("weights", "activations", "rounded"), "exact")
    return parent.on_track(**formats, lag=0, sync_every=1, weight_noise=0, weight_offset=0)


def _larger_batch(parent: Parent, _: int) -> list[str]:
    return [f"rollout.prompts={2 * parent.run.record.settings.rollout.prompts}"]


def _smaller_error(parent: Parent, step: int) -> list[str]:
    """k3 goes as the square of the error's size."""
    rise = parent.k3_rise(parent.history["k3_kl"].between(step - parent.every, step)) or 1
    return parent.on_track(
        weight_offset=f"{parent.run.record.settings.sampler.weight_offset / max(1, rise) ** 0.5:.3g}"
    )


CHANGES = {
    "roll-back": Change("roll back and use new data"),
    "tis": Change("switch to TIS", "tis"),
    "centring": Change("centre the score", CENTRING),
    "slower": Change("quarter the learning rate", settings=_slower),
    "exact": Change("make the sampler exact", settings=_exact),
    "new-error": Change("a new error of the same size", leads=LEADS[:1], keeps_error=False),
    "mask": Change("drop the runaway tokens", "runaway-mask", leads=LEADS[:1]),
    "larger-batch": Change("twice the prompts", settings=_larger_batch, leads=LEADS[:1]),
    "smaller-error": Change("shrink the error to its opening k3", settings=_smaller_error, leads=LEADS[:1]),
}


@dataclass(frozen=True)
class Fork:
    parent: Parent
    run: StoredRun
    step: int

    @cached_property
    def history(self) -> History:
        return self.run.history()

    @property
    def fell(self) -> bool:
        return first_fall(self.run, self.step) is not None or self.run.diverged

    @property
    def loss(self) -> float:
        """The most accuracy that it was ever short of its best so far, its parent's included."""
        tested = self.history["accuracy"]
        short = np.maximum.accumulate(tested.values) - tested.values
        return float(tested.values.max() if self.run.diverged else short[tested.steps > self.step].max())

    @property
    def last_gain(self) -> float:
        """Over its last two evaluations."""
        return 0.0 if self.run.diverged else float(gains(self.run).values[-2:].mean())


def _parents(setting: Setting) -> Batch:
    if not (every := setting.suite().evaluation.every):
        raise UserError("A fall is found by evaluations, so this study needs evaluation.every above 0.")
    return setting.batch(["grpo"], [TRACK], SEEDS, keep_every=every)


def fork_jobs(setting: Setting, parent: Parent) -> dict[tuple[str, int], Job]:
    """By change and lead. A lead that falls outside the parent's run has no fork."""
    job, jobs = parent.job, {}
    for name, change in CHANGES.items():
        for lead in change.leads if parent.fall else ():
            step = (parent.fall or 0) - lead * parent.every
            if not 0 < step <= parent.run.steps_made - parent.run.diverged:
                continue
            settings = [f"steps={step + LENGTH * parent.every}", "evaluation.stop_on_collapse=false"]
            settings += parent.on_track(offset_seed=job.seed) if change.keeps_error else []
            jobs[name, lead] = replace(
                job,
                algorithm=algorithm(change.spec),
                suite=setting.suite(*settings, *change.settings(parent, step)),
                seed=job.seed + _OTHER_DRAWS,  # or rolling back would repeat the parent exactly
                folder=setting.root / "forks" / f"seed-{job.seed}" / f"{name}-from-{step}",
                keep_every=None,
                fork=Checkpoint(job.folder, step, kept_folder(job.folder, step)),
                tag=f"{name} from {step}",
            )
    return jobs


def batches(setting: Setting) -> Iterator[Batch]:
    def has_its_forks(job: Job) -> bool:
        run = same_run(job, setting.stored)
        forks = fork_jobs(setting, Parent(job, compact(run))).values() if run else ()
        return run is not None and all(is_among(fork, setting.stored) for fork in forks)

    parents = _parents(setting)
    needed = [job for job in parents.jobs if not has_its_forks(job)]
    yield replace(parents, jobs=needed)
    for job in needed:
        forks = fork_jobs(setting, Parent(job, compact(StoredRun.read(job.folder))))
        yield Batch(setting.root, list(forks.values()), apart=True)


def read_forks(
    setting: Setting, runs: Sequence[StoredRun]
) -> tuple[list[Parent], Mapping[tuple[str, int], list[Fork]]]:
    """Every parent, and the forks by change and lead."""
    parents = [Parent(job, run) for job in _parents(setting).jobs if (run := same_run(job, runs))]
    forks = defaultdict(list)
    for parent in parents:
        for key, job in fork_jobs(setting, parent).items():
            if job.fork and (run := same_run(job, runs)):
                forks[key].append(Fork(parent, run, job.fork.step))
    return parents, forks


def how_forked(setting: Setting, parents: Sequence[Parent]) -> str:
    falling = sum(parent.fall is not None for parent in parents)
    return (
        f"GRPO runs {TRACK}, which has a small error that lasts, on {len(parents)} seeds. "
        f"{falling} of the runs fall, which means that an "
        "evaluation finds a quarter of the best gain lost. A fork goes on from such a run's weights and optimiser for "
        f"{LENGTH * setting.suite().evaluation.every} steps, with other prompts and draws, the same error in its "
        "sampler, and one thing changed."
    )

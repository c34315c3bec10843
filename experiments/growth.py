"""Why k3 grows on `routing`, whose noise never does. It reads weights, so it keeps no runs and makes them again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, geometric_mean, median
from typing import Any

import torch

from experiments.anatomy import PROMPTS, TRACK, Anatomy, anatomy
from experiments.falls import first_fall
from experiments.study import Setting, Study
from rlzoo.api.running import require_success, run_batches
from rlzoo.board.findings import Line, Panel, Table
from rlzoo.board.intervals import Differences, Estimate, difference
from rlzoo.objective.spec import algorithm
from rlzoo.runs.checkpoints import Checkpoint, kept_folder
from rlzoo.runs.job import Job
from rlzoo.runs.stored import StoredRun

SEEDS, EVERY, STEPS = range(14, 21), 40, range(40, 361, 80)
UNCHANGED, UNSEEN, TRAINED = "GRPO, unchanged", "train without flips", "train the flipped routes (R3)"
FORKS = {
    UNSEEN: ("grpo", [f"tracks.{TRACK}.route_jitter=0"]),
    "switch to TIS": ("tis", []),
    TRAINED: ("grpo", ["engine.replay=r3"]),
}
_TO_THE_END = "evaluation.stop_on_collapse=false"
Course = Mapping[int, Sequence[Anatomy]]
"""By seed, at each of `STEPS`."""
_MEASURES = {
    "kl": ("The sampler's KL from the learner", ".3f"),
    "near_tie": ("Routers whose lead is less than the noise", ".0%"),
    "apart": ("Change in a layer's output, if it takes the next expert", ".1%"),
    "from_prompt": ("Share of the KL that comes from flips in the prompt", ".0%"),
    "overrated": ("Tokens that the sampler rates twice as likely as the learner does", ".1%"),
    "their_gradient": ("Their share of GRPO's gradient on the logits", ".1%"),
}


def _fork(setting: Setting, parent: Job, name: str) -> Job:
    spec, changes = FORKS[name]
    return replace(
        parent,
        algorithm=algorithm(spec),
        suite=setting.suite(f"steps={STEPS[-1]}", _TO_THE_END, *changes),
        folder=setting.root / "forks" / f"seed-{parent.seed}" / str(list(FORKS).index(name)),
        fork=Checkpoint(parent.folder, STEPS[0], kept_folder(parent.folder, STEPS[0])),
        tag=name,
    )


def _conclude(setting: Setting, _: list[StoredRun]) -> dict[str, Any]:
    parents = setting.batch(["grpo"], [TRACK], SEEDS, [_TO_THE_END], keep_every=EVERY)
    forks = {name: [_fork(setting, job, name) for job in parents.jobs] for name in FORKS}
    require_success(run_batches([(parents.root, parents.jobs)], None))
    require_success(run_batches([(job.folder, [job]) for jobs in forks.values() for job in jobs], None))
    torch.set_num_threads(1)

    def at(job: Job, step: float) -> Anatomy:
        folder = job.fork.folder if job.fork and step == job.fork.step else kept_folder(job.folder, int(step))
        return anatomy(setting.suite(), folder, job.seed)

    arms = {UNCHANGED: parents.jobs, **forks}
    courses = {name: {job.seed: [at(job, step) for step in STEPS] for job in jobs} for name, jobs in arms.items()}
    falling = [at(job, fall - EVERY) for job in parents.jobs if (fall := first_fall(StoredRun.read(job.folder)))]
    return account({job.seed: anatomy(setting.suite(), None, job.seed) for job in parents.jobs}, courses, falling)


def _times(gap: Differences) -> str:
    return Estimate(*(math.exp(gap.value + side * gap.margin) for side in (0, -1, 1))).text(".2f")


def account(starts: Mapping[int, Anatomy], courses: Mapping[str, Course], falling: Sequence[Anatomy]) -> dict[str, Any]:
    late = {
        name: {seed: fmean(math.log(each.kl / starts[seed].kl) for each in own[-2:]) for seed, own in course.items()}
        for name, course in courses.items()
    }
    rise = {name: difference(own, dict.fromkeys(own, 0.0)) for name, own in late.items()}
    beside = {name: difference(late[name], late[UNCHANGED]) for name in FORKS}
    ends = [own[-1] for own in courses[UNCHANGED].values()]
    moments = {
        "Start": [*starts.values()],
        f"Step {STEPS[-1]}": ends,
        f"Before the fall, in {len(falling)} runs": falling,
    }
    typical = {when: Anatomy(*map(median, zip(*own, strict=True))) for when, own in moments.items() if own}
    start, end = list(typical.values())[:2]
    fold = {name: f"{math.exp(gap.value):.1f}" for name, gap in rise.items()}
    holds = rise[UNSEEN].is_clear and rise[UNSEEN].value > 0 and beside[TRAINED].is_clear and beside[TRAINED].value < 0
    told = [
        f"{'Under routing flips, k3 grows' if holds else 'These runs do not show that k3 grows'} because training "
        "looks after only the routes that the learner takes, and not those onto which the sampler strays.",
        f"By step {STEPS[-1]} the gap is {fold[UNCHANGED]} times that of the start model, and it is {fold[UNSEEN]} "
        f"times in a fork that trains without flips, but {fold[TRAINED]} times in one that trains the flipped routes "
        "by replaying them.",
        f"The share of routers near a tie goes from {start.near_tie:.0%} to {end.near_tie:.0%}, and the distance "
        f"between experts from {start.apart:.0%} to {end.apart:.0%}, while flips in the prompt, which mislead a whole "
        f"response, go from {start.from_prompt:.0%} of the gap to {end.from_prompt:.0%}.",
    ]
    measured = [
        [words, *(format(getattr(each, key), form) for each in typical.values())]
        for key, (words, form) in _MEASURES.items()
    ]
    compared = [[name, _times(rise[name]), _times(beside[name]) if name in beside else ""] for name in courses]
    lines = [
        Line(
            label=name,
            x=list(STEPS),
            y=[round(geometric_mean(each.kl for each in same), 4) for same in zip(*course.values(), strict=True)],
        )
        for name, course in courses.items()
    ]
    return {
        "method": f"GRPO runs {TRACK} on {len(ends)} seeds, and forks go on from step {STEPS[0]} with one thing "
        f"changed. However they were trained, all weights are then measured alike: they answer {PROMPTS} prompts under "
        f"the noise of {TRACK}, and the gap is the exact KL that k3 estimates. The share of it that comes from the "
        "prompt is what goes when the learner takes the sampler's experts there. The account predicts that the gap "
        "grows even where training never meets a flip, and grows less where the flipped routes are trained. It stands "
        "if both hold with 95% intervals, in the mean of the last two measurements. We formed it on seeds 11 to 13, "
        "which are left out. Our task makes the model copy every number of its prompt, so the prompt may matter less "
        "in others.",
        "conclusion": " ".join(told),
        "tables": [
            Table(caption="What changes in GRPO's runs, as medians", header=["Measure", *typical], rows=measured),
            Table(caption="The late gap", header=["Run", "Over the start model's", "Over GRPO's"], rows=compared),
        ],
        "panels": [Panel(title="The same flips, on each run's weights", x_label="step", y_label="KL", lines=lines)],
    }


STUDY = Study("growth", "question", "Why does k3 grow under a noise that does not?", _conclude)

if __name__ == "__main__":
    STUDY.main()

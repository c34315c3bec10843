"""The course of a failing run: it learns, its k3 rises tenfold, and it falls. Several experiments count these."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from experiments.plots import line_of
from experiments.study import Batch, Setting, made_with
from rlzoo.board import findings
from rlzoo.board.scores import HELD_GAIN, KEPT_GAIN, running_means
from rlzoo.board.table import Row
from rlzoo.runs.history import NEGLIGIBLE_K3, Floats, History, Series
from rlzoo.runs.stored import StoredRun

TENFOLD, LEAST_SHARE, MOST_SHARE = 10, 0.7, 0.1


def gains(run: StoredRun) -> Series:
    """At each evaluation after the start."""
    history, references = run.history(), run.record.suite.scoring
    tested = history["accuracy"].between(0)
    return Series.of(tested.steps, [references.gain(value, history.start_accuracy or 0) for value in tested.values])


def first_fall(run: StoredRun, after: float = 0) -> float | None:
    """The evaluation that finds a quarter of the best gain lost. A fall counts even if the run later recovers."""
    if not len(gained := gains(run)):
        return None
    best_so_far = np.maximum.accumulate(running_means(gained.values))[:-1]
    later = zip(gained.steps[3:], gained.values[3:], best_so_far, strict=True)
    falls = (float(step) for step, gain, best in later if best >= HELD_GAIN and gain <= KEPT_GAIN * best)
    return next((step for step in falls if step > after), None)


def levels(history: History, signal: str, after: int = 0) -> Floats:
    """The median of each three whole blocks in a row, which one bad step does not move."""
    blocks = history[signal].in_blocks(history.block).between(after + history.block - 1).values
    return np.median(sliding_window_view(blocks, min(3, len(blocks))), axis=1)


def k3_rise(history: History) -> float:
    """Its highest level over its first. 1 for an exact sampler."""
    k3 = levels(history, "k3_kl", history.warm_up)
    return float(k3.max() / k3[0]) if k3[0] >= NEGLIGIBLE_K3 else 1.0


class Course(NamedTuple):
    learnt: bool
    rise: float
    fell_at: float | None
    held: bool

    @classmethod
    def of(cls, row: Row) -> "Course":
        learnt = running_means(gains(row.run).values).max() >= HELD_GAIN
        return cls(bool(learnt), k3_rise(row.history), first_fall(row.run), row.scores.held)

    @property
    def marks(self) -> tuple[bool, ...]:
        three = (self.learnt, self.rise >= TENFOLD, self.fell_at is not None)
        return (*three, all(three), self.held)


@dataclass(frozen=True)
class Phenomenon:
    """Whether GRPO fails in the first arm, and in no other. An arm is a track and the changes to the suite."""

    arms: Mapping[str, tuple[str, Sequence[str]]]
    seeds: Sequence[int]
    controls: str
    """What the other arms are."""

    def batches(self, setting: Setting) -> Iterator[Batch]:
        for track, changes in self.arms.values():
            yield setting.batch(["grpo"], [track], self.seeds, changes)

    def conclude(self, _: Setting, runs: list[StoredRun]) -> dict[str, Any]:
        arms = {name: made_with(runs, track, *changes) for name, (track, changes) in self.arms.items()}
        courses = {name: list(map(Course.of, rows)) for name, rows in arms.items()}
        counts = {name: np.sum([each.marks for each in own], axis=0).tolist() for name, own in courses.items()}
        (first, *others), seeds = arms, len(next(iter(arms.values())))
        shown, fell = counts[first][3], {name: counts[name][2] for name in others}
        others_fell = " and ".join(f"{count} {name}" for name, count in fell.items())
        by_seed = [
            [str(row.seed), "yes" if c.learnt else "no", f"{c.rise:.1f}", f"{c.fell_at:.0f}" if c.fell_at else "never"]
            for row, c in zip(arms[first], courses[first], strict=True)
        ]
        summary = [[name, *(f"{count} of {seeds}" for count in own)] for name, own in counts.items()]
        header = ["Runs of GRPO", "Made half of the gain", "k3 rose tenfold", "Fell", "All three", "Held"]
        return {
            "method": "GRPO runs on seeds that set nothing. A run shows the failure if it makes half of the gain, its "
            f"k3 rises tenfold, and an evaluation then finds a quarter of its best gain lost. {self.controls} There, "
            "any such fall counts against the benchmark, whatever k3 did.",
            "conclusion": f"On {first}, {shown} of {seeds} runs learn, drift and fall, against a target of "
            f"{LEAST_SHARE * seeds:.0f}. The number that fall is {others_fell}, "
            f"against a target of at most {MOST_SHARE * seeds:.0f} each.",
            "met": shown >= LEAST_SHARE * seeds and max(fell.values()) <= MOST_SHARE * seeds,
            "tables": [
                findings.Table(caption="Each arm", header=header, rows=summary),
                findings.Table(
                    caption=f"Each run on {first}",
                    header=["Seed", "Learnt", "k3 rose by", "Fell at step"],
                    rows=by_seed,
                ),
            ],
            "panels": [accuracy_panel(name, list(rows)) for name, rows in arms.items()],
        }


def accuracy_panel(title: str, rows: Sequence[Row]) -> findings.Panel:
    lines = [line_of(f"seed {row.seed}", row.history["accuracy"]) for row in rows]
    return findings.Panel(title=title, x_label="step", y_label="held-out accuracy", lines=lines, y_range=(0, 1))

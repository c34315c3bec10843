"""Whether `standard` shows the failure that is reported at scale, and whether its controls are free of it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rlzoo.runs.history import Series
from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.leaderboard import Row
from rlzoo.scoring.scores import HELD_SHARE, score_run
from rlzoo.scoring.standard import COLLAPSED_RISE, KEPT_GAIN, StandardScores, windows
from rlzoo.studies.findings import Line, Panel, Table
from rlzoo.studies.study import Batch, Setting, Study, ladder_of

SEEDS, CONDITION, CONTROLS = range(11, 21), "engine", ("exact", "fresh")
LEAST_SHARE, MOST_SHARE = 0.7, 0.1


class _Course(NamedTuple):
    learnt: bool
    rise: float | None
    fell_at: float | None
    held: bool

    @property
    def shows_it(self) -> bool:
        return self.learnt and (self.rise or 0) >= COLLAPSED_RISE and self.fell_at is not None


def gains(run: StoredRun) -> Series:
    """At each evaluation after the start."""
    scores, tested = score_run(history := run.history()), history["accuracy"].between(0)
    return Series.of(tested.steps, [scores.gain_at(value, run.record.suite.scoring) for value in tested.values])


def first_fall(run: StoredRun, after: float = 0) -> float | None:
    """The evaluation that finds a quarter of the best gain lost. A fall counts even if the run later recovers."""
    if not len(gained := gains(run)):
        return None
    best_so_far = np.maximum.accumulate(windows(gained.values).mean(1))[:-1]
    later = zip(gained.steps[3:], gained.values[3:], best_so_far, strict=True)
    falls = (float(step) for step, gain, best in later if best >= HELD_SHARE and gain <= KEPT_GAIN * best)
    return next((step for step in falls if step > after), None)


def _course(run: StoredRun, scores: StandardScores) -> _Course:
    references = run.record.suite.scoring
    learnt = scores.best_gain(references) >= HELD_SHARE
    return _Course(learnt, scores.k3_rise, first_fall(run), scores.holds(references))


def _counts(courses: list[_Course]) -> list[str]:
    marks = [(c.learnt, (c.rise or 0) >= COLLAPSED_RISE, c.fell_at is not None, c.shows_it, c.held) for c in courses]
    return [f"{sum(column)} of {len(courses)}" for column in zip(*marks, strict=True)]


def _batches(setting: Setting) -> Iterator[Batch]:
    for track in (CONDITION, *CONTROLS):
        yield setting.batch(["grpo"], [track], SEEDS)


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    boards = ladder_of(runs).boards
    rows = {track: boards[track].rows[0] for track in (CONDITION, *CONTROLS)}
    courses = {
        track: [_course(row.runs[seed], each) for seed, each in zip(sorted(row.runs), row.scores, strict=True)]  # type: ignore[arg-type]
        for track, row in rows.items()
    }
    falls = {track: sum(each.fell_at is not None for each in own) for track, own in courses.items()}
    shown, count = sum(each.shows_it for each in courses[CONDITION]), len(courses[CONDITION])
    summary = [[track, *_counts(own)] for track, own in courses.items()]
    by_seed = [
        [str(seed), "yes" if c.learnt else "no", f"{c.rise or 1:.1f}", f"{c.fell_at:.0f}" if c.fell_at else "never"]
        for seed, c in zip(sorted(rows[CONDITION].runs), courses[CONDITION], strict=True)
    ]
    return {
        "method": f"GRPO runs on seeds that set nothing. A run shows the failure if it makes half of the gain, its k3 "
        f"rises tenfold, and an evaluation then finds a quarter of its best gain lost. On {' and '.join(CONTROLS)} any "
        "such fall counts against the benchmark, whatever k3 did.",
        "conclusion": f"On {CONDITION}, {shown} of {count} runs learn, drift and fall, against a target of "
        f"{LEAST_SHARE * count:.0f}. The number that fall is {falls['exact']} with no error, and {falls['fresh']} "
        f"with the same error drawn afresh, against a target of at most {MOST_SHARE * count:.0f} each.",
        "met": shown >= LEAST_SHARE * count and all(falls[each] <= MOST_SHARE * count for each in CONTROLS),
        "tables": [
            Table(
                caption="Runs of GRPO",
                header=["Track", "Made half of the gain", "k3 rose tenfold", "Fell", "All three", "Held"],
                rows=summary,
            ),
            Table(
                caption=f"Each run on {CONDITION}",
                header=["Seed", "Learnt", "k3 rose by", "Fell at step"],
                rows=by_seed,
            ),
        ],
        "panels": [_panel(track, row) for track, row in rows.items()],
    }


def _panel(track: str, row: Row) -> Panel:
    tested = {seed: history["accuracy"] for seed, history in zip(sorted(row.runs), row.histories, strict=True)}
    lines = [
        Line(label=f"seed {seed}", x=each.steps.tolist(), y=each.values.round(3).tolist())
        for seed, each in tested.items()
    ]
    return Panel(title=track, x_label="step", y_label="held-out accuracy", lines=lines, y_range=(0, 1))


_QUESTION = "Does GRPO learn, drift and fall under a small error that lasts, and only then?"
STUDIES = [Study("phenomenon", "test", _QUESTION, _conclude, _batches, "standard")]

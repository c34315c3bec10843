"""Other trainers' runs, grouped by name and scored by our rules. They have a table of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from rlzoo.config.references import References
from rlzoo.runs.history import History
from rlzoo.scoring.intervals import Mean
from rlzoo.scoring.leaderboard import estimate_of
from rlzoo.scoring.ranking import places
from rlzoo.scoring.scores import RunScores, final_level, score_run

TRACK = "foreign"
_SCORES = ("score", "accuracy", "entropy_stability", "growth")


@dataclass(eq=False)
class ForeignRow:
    label: str
    histories: list[History] = field(default_factory=list)
    scores: list[RunScores] = field(default_factory=list)
    combined: list[float | None] = field(default_factory=list)
    rank: int | None = None
    tied_with: list[str] = field(default_factory=list)

    @property
    def collapsed(self) -> int:
        return sum(each.collapse is not None for each in self.scores)

    def values(self, score: str) -> list[float]:
        found = self.combined if score == "score" else [getattr(each, score) for each in self.scores]
        return [value for value in found if value is not None]

    def mean(self, score: str = "score") -> Mean | None:
        return Mean.of(values) if (values := self.values(score)) else None

    def as_dict(self) -> dict[str, Any]:
        return {
            "algorithm": self.label,
            "control": False,
            "developed_on": "",
            "rank": self.rank,
            "unranked_because": None if self.rank else "no accuracy, and no reward between -1 and 1",
            "tied_with": self.tied_with,
            "seeds": len(self.histories),
            "collapsed": self.collapsed,
            **{score: estimate_of(self.mean(score), score).as_dict() for score in _SCORES},
            "logs": [history.name for history in self.histories],
        }


def foreign_rows(groups: Mapping[str, list[History]]) -> list[ForeignRow]:
    """From each entry's runs, best first."""
    everyone = [history for histories in groups.values() for history in histories]
    # Only what every run logged counts, so that leaving a signal out earns nothing.
    shared = {name for name in ("accuracy", "mismatch", "entropy") if all(len(each[name]) for each in everyone)}
    shared -= {"mismatch"} if len({each.mismatch_metric for each in everyone}) > 1 else set()
    outcome = "accuracy" if "accuracy" in shared else "reward"
    floor = -1.0 if any(len(each[outcome]) and each[outcome].values.min() < 0 for each in everyone) else 0.0
    rows = []
    for name, histories in groups.items():
        scores = [_with_outcome(history, outcome, floor) for history in histories]
        rows.append(
            ForeignRow(
                name, histories, scores, [_combined(*each, shared) for each in zip(histories, scores, strict=True)]
            )
        )
    return _ranked(rows)


def _with_outcome(history: History, outcome: str, floor: float) -> RunScores:
    scores, series = score_run(history), history[outcome]
    scale = 100 if outcome == "accuracy" and len(series) and series.values.max() > 1 else 1  # in per cent
    if not len(series) or abs(series.values).max() > scale:
        return replace(scores, accuracy=None)
    start, end = series.values[: 1 if outcome == "accuracy" else 3].mean(), final_level(series) or 0
    start, end = (float(value / scale - floor) / (1 - floor) for value in (start, end))
    return replace(scores, start_accuracy=start, accuracy=0.0 if history.non_finite_step is not None else end)


def _combined(history: History, scores: RunScores, shared: set[str]) -> float | None:
    """As on the ladder, with the gain counted from the run's own start."""
    if scores.accuracy is None or scores.start_accuracy is None:
        return None
    references = References(combine="gain", accuracy_worst=min(scores.start_accuracy, 0.999))
    steps = history["mismatch"].steps
    span = max(1, round(steps[-1] - steps[0] + 1)) * (history.updates_per_step or 1) if len(steps) else 1
    parts = {"mismatch": scores.calm(references, span), "entropy": scores.entropy_stability or 0}
    return scores.gain(references) * fmean([value for name, value in parts.items() if name in shared] or [1])


def _ranked(rows: Sequence[ForeignRow]) -> list[ForeignRow]:
    placed = places({row.label: Mean.of(row.values("score")) for row in rows if None not in row.combined})
    for row in (row for row in rows if row.label in placed):
        row.rank, row.tied_with = placed[row.label].rank, list(placed[row.label].tied_with)
    return sorted(rows, key=lambda row: (row.rank or len(rows) + 1, row.label))

"""From a suite's tables to each entry's standing on each axis, and overall.

An axis of `standard` is one condition. An axis of the ladder has several rungs.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any

import numpy as np

from rlzoo.config.suite import SuiteRecord
from rlzoo.scoring.intervals import SAME, Estimate, Mean
from rlzoo.scoring.leaderboard import Board, Row, estimate_of
from rlzoo.scoring.leaderboard import as_json as tracks_as_json
from rlzoo.scoring.ranking import Place, places

Rungs = Mapping[str, Sequence[str]]
"""By axis."""


@dataclass(frozen=True)
class Standing:
    """One entry, on one axis or overall."""

    label: str
    rows: dict[str, Row]
    """By rung."""
    rungs: Rungs
    place: Place | None = None

    @property
    def missing(self) -> list[str]:
        return [rung for rungs in self.rungs.values() for rung in rungs if rung not in self.rows]

    @property
    def first_row(self) -> Row:
        return next(iter(self.rows.values()))

    @property
    def control(self) -> bool:
        return any(row.record.algorithm.control for row in self.rows.values())

    @property
    def unranked_because(self) -> str | None:
        reasons = (row.unranked_because for row in self.rows.values() if row.unranked_because)
        return next(reasons, f"not run on {', '.join(self.missing)}" if self.missing else None)

    def mean(self, score: str = "score") -> Mean | None:
        """Over the rungs of each axis, and then over the axes. None where a rung lacks the figure."""
        means = {rung: mean for rung, row in self.rows.items() if (mean := row.mean(score))}
        if not all(rung in means for rungs in self.rungs.values() for rung in rungs):
            return None
        return Mean.over([Mean.over([means[rung] for rung in rungs]) for rungs in self.rungs.values()])

    def estimate(self, score: str = "score") -> Estimate:
        """In `standard` not every entry runs every condition, so its three scores are means over those that it ran."""
        mean, rows = self.mean(score), self.rows.values()
        if mean is None and score != "score" and all(row.is_standard for row in rows):
            known = [each for row in rows if (each := row.mean(score))]
            mean = Mean.over(known) if known else None
        return estimate_of(mean, score)

    def breaking_point(self, axis: str) -> str | None:
        return next((rung for rung in self.rungs[axis] if rung in self.rows and not self.rows[rung].holds), None)

    def as_dict(self) -> dict[str, Any]:
        points, place = {axis: self.breaking_point(axis) for axis in self.rungs}, self.place
        return {
            "algorithm": self.label,
            "control": self.control,
            "developed_on": self.first_row.record.algorithm.developed_on,
            "rank": place and place.rank,
            "rank_range": place and [place.best, place.worst],
            "tied_with": list(place.tied_with) if place else [],
            "unranked_because": self.unranked_because,
            **{score: self.estimate(score).as_dict() for score in ("score", "accuracy", "entropy_stability", "growth")},
            "breaking_point": next(iter(points.values())) if len(points) == 1 else None,
            "breaking_points": points,
            "held": [rung for rung, row in self.rows.items() if row.holds],
            "held_share": round(fmean(held for row in self.rows.values() for held in row.held), 7),
            "seeds": min(len(row.runs) for row in self.rows.values()),
        }


@dataclass
class Ladder:
    """The runs of one suite with axes. A rung without runs is left out."""

    suite: SuiteRecord
    boards: dict[str, Board] = field(default_factory=dict)
    """By track."""

    @property
    def is_standard(self) -> bool:
        return self.suite.scoring.combine == "standard"

    @property
    def rungs(self) -> dict[str, list[str]]:
        listed = {axis: [rung for rung in rungs if rung in self.boards] for axis, rungs in self.suite.axes.items()}
        return {axis: rungs for axis, rungs in listed.items() if rungs}

    def standings(self, axis: str | None = None) -> list[Standing]:
        """On an axis, or overall: the ranked entries in order, and then the others."""
        rungs = self.rungs if axis is None else {axis: self.rungs[axis]}
        rows: dict[str, dict[str, Row]] = defaultdict(dict)
        for rung in (rung for listed in rungs.values() for rung in listed):
            for row in (row for row in self.boards[rung].rows if row.runs):
                rows[row.label][rung] = row
        entries = [Standing(label, own, rungs) for label, own in rows.items()]
        means = {entry.label: mean for entry in entries if (mean := entry.mean())}
        placed = places({entry.label: means[entry.label] for entry in entries if not entry.unranked_because})
        order, first = {label: index for index, label in enumerate(placed)}, next(iter(self.rungs.values()), [""])[0]

        def place(entry: Standing) -> tuple[Any, ...]:
            # Entries without an overall score follow, by their score on the first rung.
            mean = means.get(entry.label) or (entry.rows[first].mean() if first in entry.rows else None) or Mean(-1)
            return order.get(entry.label, len(order)), entry.label not in means, -round(mean.value / SAME), entry.label

        entries.sort(key=place)
        return [replace(entry, place=placed.get(entry.label)) for entry in entries]

    def means(self, axis: str | None = None) -> dict[str, Mean]:
        """The score of each entry that has one, ranked or not."""
        return {entry.label: mean for entry in self.standings(axis) if (mean := entry.mean())}

    def mismatch(self, track: str) -> dict[str, float | None]:
        """The median over the learners' runs, in the first half of a run. Over a response it grows as root length."""
        rows = [row for row in self.boards[track].rows if row.runs]
        tokens, responses = [], []
        for row in [row for row in rows if not row.record.algorithm.control] or rows:
            for history in row.histories:
                early = history["mismatch"].between(history.warm_up, history.warm_up + row.record.settings.steps / 2)
                if len(early):
                    tokens.append(float(np.median(early.values)))
                    responses.append(
                        tokens[-1] * math.sqrt(fmean(history["length"].between(until=early.steps[-1]).values))
                    )
        return {
            name: float(f"{median(each):.3g}") if each else None
            for name, each in (("token", tokens), ("response", responses))
        }

    def opening_k3(self, track: str) -> float | None:
        """The median over the runs of `standard` on this track."""
        rows = [row for row in self.boards[track].rows if row.is_standard]
        opening = [value for row in rows for value in row.values("opening_k3")]
        return float(f"{median(opening):.2g}") if opening else None

    def as_dict(self) -> dict[str, Any]:
        axes = {
            axis: {
                "rungs": rungs,
                "mismatch": {rung: self.mismatch(rung) for rung in rungs},
                **({"opening_k3": self.opening_k3(rungs[0])} if self.is_standard else {}),
                "rows": [entry.as_dict() for entry in self.standings(axis)],
            }
            for axis, rungs in self.rungs.items()
        }
        return {"axes": axes, "overall": [entry.as_dict() for entry in self.standings()]}


def ladders(boards: Sequence[Board]) -> list[Ladder]:
    """One for each set of conditions. Unmodified suites come first, then `standard`, and then those with most runs."""
    found: dict[tuple[object, ...], Ladder] = {}
    for board in (board for board in boards if board.record.suite.axes and board.seeds and not board.record.parent):
        record, suite = board.record, board.record.suite
        key = (suite.name, suite.version, tuple(sorted(suite.changes)), record.hashes.weights, record.hashes.data)
        found.setdefault(key, Ladder(suite)).boards.setdefault(record.track, board)

    def runs(ladder: Ladder) -> int:
        return sum(len(row.runs) for board in ladder.boards.values() for row in board.rows)

    return sorted(found.values(), key=lambda each: (bool(each.suite.changes), not each.is_standard, -runs(each)))


def as_json(boards: Sequence[Board]) -> dict[str, Any]:
    """All of leaderboard.json: each track's table, and the axes and overall order of a suite.

    Beside the ladder, whose keys were released first, `standard` has those two only under its own name.
    """
    found = ladders(boards)
    first = {kind: next((each.as_dict() for each in found if each.is_standard == kind), {}) for kind in (False, True)}
    return tracks_as_json(boards) | (first[False] or first[True]) | ({"standard": first[True]} if first[True] else {})

"""The one ranker: from a table's runs to each entry's means and place, on one track or over several."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from rlzoo.board.columns import COLUMN, COLUMNS
from rlzoo.board.intervals import SAME, BySeed, Differences, Estimate, over_seeds
from rlzoo.board.table import Row, Table
from rlzoo.runs.suite import shipped_suite


@dataclass(frozen=True)
class Place:
    rank: int
    best: int
    """One more than the number of entries that are clearly better."""
    worst: int
    tied_with: tuple[str, ...]


@dataclass(frozen=True)
class Standing:
    algorithm: str
    runs: Table
    tracks: tuple[str, ...]
    """Those that it is judged on, whether or not it has run them."""
    place: Place | None = field(default=None, compare=False)
    lacking: tuple[int, ...] = ()
    """The suite's seeds that its rivals ran and it left out, though it ran others of them."""

    @property
    def rank(self) -> int | None:
        return self.place.rank if self.place else None

    @property
    def missing(self) -> list[str]:
        return [track for track in self.tracks if track not in self.runs.by_track]

    @property
    def control(self) -> bool:
        return any(run.record.algorithm.control for run in self.runs.runs)

    @property
    def developed_on(self) -> str:
        return next((run.record.algorithm.developed_on for run in self.runs.runs), "")

    @property
    def seeds(self) -> int:
        return min(map(len, self.runs.by_track.values()))

    @cached_property
    def unranked_because(self) -> str | None:
        if failed := sorted({rule for run in self.runs.runs for rule in run.record.algorithm.failed_rules}):
            return f"fails check ({', '.join(failed)})"
        if self.control:
            return "control"
        if self.missing:
            return f"not run on {', '.join(self.missing)}"
        if self.lacking:
            return f"lacks seed {', '.join(map(str, self.lacking))}"
        if any(row.scores.score is None for row in self.runs):
            return "no score" if self.runs.values("accuracy") else "accuracy was not measured"
        return None if self.by_seed() else "no seed ran every track"

    def by_seed(self, key: str = "score") -> BySeed:
        """The mean over the tracks, for each seed that has the figure on all of them."""
        found: dict[Hashable, list[float]] = {}
        for row in self.runs:
            if (value := row.value(key)) is not None:
                found.setdefault(_luck(row), []).append(value)
        wanted = 1 if COLUMN[key].optional else len(self.tracks)
        return {seed: fmean(values) for seed, values in found.items() if len(values) >= wanted}

    def estimate(self, key: str = "score") -> Estimate:
        return over_seeds(self.by_seed(key).values(), COLUMN[key].limits)

    def on(self, track: str) -> "Standing":
        """Without a place. It has no runs if the entry has not run that track."""
        return Standing(self.algorithm, self.runs.by_track.get(track, Table()), (track,))

    def as_dict(self) -> dict[str, Any]:
        place = self.place
        return {
            "algorithm": self.algorithm,
            "control": self.control,
            "developed_on": self.developed_on,
            "rank": self.rank,
            "rank_range": place and [place.best, place.worst],
            "tied_with": list(place.tied_with) if place else [],
            "unranked_because": self.unranked_because,
            **{column.key: self.estimate(column.key).as_dict() for column in COLUMNS},
            "seeds": self.seeds,
            "collapsed": len(self.runs.values("collapse")),
            "held_share": round(self.runs.held / len(self.runs), 7),
            "holds": not self.missing and all(runs.holds for runs in self.runs.by_track.values()),
        }


def _luck(row: Row) -> Hashable:
    """Runs with the same luck are compared with each other. Other trainers' logs share none."""
    return row.seed if row.stored else (row.algorithm, row.seed)


def _suites_seeds(runs: Table) -> set[int]:
    suite = runs[0].stored and shipped_suite(runs[0].record.suite.source)
    return {*runs.seeds} & {*suite.seeds} if suite else set()


def _lacking(runs: Table, due: Mapping[str, set[int]]) -> tuple[int, ...]:
    """An entry that was cut down to its best seeds must not pass its rivals."""
    ran = {track: due[track] & {*own.seeds} for track, own in runs.by_track.items()}
    return tuple(sorted({seed for track, seeds in ran.items() if seeds for seed in due[track] - seeds}))


def standings(table: Table, tracks: Sequence[str]) -> dict[str, Standing]:
    """The ranked entries from best to worst, and then the others by their mean score on what they ran."""
    chosen = Table(row for row in table if row.track in tracks)
    due = {track: _suites_seeds(runs) for track, runs in chosen.by_track.items()}
    entries = [
        Standing(name, runs, tuple(tracks), None, _lacking(runs, due)) for name, runs in chosen.by_algorithm.items()
    ]
    scores = {entry.algorithm: entry.by_seed() for entry in entries}
    means = {
        each.algorithm: fmean(scores[each.algorithm].values() or each.runs.values("score") or [-1]) for each in entries
    }

    def order(entry: Standing) -> tuple[Any, ...]:
        return bool(entry.unranked_because), len(entry.missing), -round(means[entry.algorithm] / SAME), entry.algorithm

    entries.sort(key=order)
    placed = _places({entry.algorithm: scores[entry.algorithm] for entry in entries if not entry.unranked_because})
    return {entry.algorithm: replace(entry, place=placed.get(entry.algorithm)) for entry in entries}


def _places(ordered: dict[str, BySeed]) -> dict[str, Place]:
    """A rank is by the mean alone, and a tie is a matter between two entries."""
    if not ordered:
        return {}
    names, gaps = list(ordered), Differences.of(list(ordered.values()))
    ahead, ties, places = gaps.is_clear & (gaps.value > 0), gaps.is_tie, dict[str, Place]()
    rank, level = 0, float("inf")
    for index, name in enumerate(names):
        if level - (mean := fmean(ordered[name].values())) > SAME:
            rank, level = index + 1, mean
        best, worst = 1 + int(ahead[:, index].sum()), len(names) - int(ahead[index].sum())
        tied = tuple(names[other] for other in ties[index].nonzero()[0] if other != index)
        places[name] = Place(rank, min(best, rank), max(worst, rank), tied)
    return places

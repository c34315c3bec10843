"""From stored runs to ranked tables."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from rlzoo.config.base import flatten
from rlzoo.config.run import Track
from rlzoo.errors import UserError
from rlzoo.files.writing import to_json
from rlzoo.runs.blocks import in_blocks
from rlzoo.runs.history import History
from rlzoo.runs.record import Record
from rlzoo.runs.results import compact, find_runs, to_four_digits
from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.intervals import SAME, Estimate, Mean
from rlzoo.scoring.ranking import Place, places
from rlzoo.scoring.scores import RunScores, score_run
from rlzoo.scoring.standard import standard_scores

FORMAT = 1
_SHARES = ("score", "entropy_stability", "accuracy", "start_accuracy", "second_accuracy")


def estimate_of(mean: Mean | None, score: str) -> Estimate:
    if mean is None:
        return Estimate()
    lowest = 0 if score in _SHARES or score.startswith("mismatch") else -math.inf
    return mean.estimate((lowest, 1 if score in _SHARES else math.inf))


@dataclass(eq=False)
class Row:
    record: Record
    label: str
    runs: dict[int, StoredRun] = field(default_factory=dict)
    """The complete runs, by seed."""
    rank: int | None = None
    unranked_because: str | None = None
    tied_with: list[str] = field(default_factory=list)
    place: Place | None = None

    @cached_property
    def histories(self) -> list[History]:
        return [in_blocks(self.runs[seed]).history() for seed in sorted(self.runs)]

    @property
    def is_standard(self) -> bool:
        return self.record.suite.scoring.combine == "standard"

    @cached_property
    def scores(self) -> list[RunScores]:
        return [standard_scores(each, self.record) if self.is_standard else score_run(each) for each in self.histories]

    @property
    def failed_rules(self) -> list[str]:
        records = (self.record, *(run.record for run in self.runs.values()))
        return sorted({rule for record in records for rule in record.algorithm.failed_rules})

    @property
    def collapsed(self) -> int:
        return sum(each.collapse is not None for each in self.scores)

    @property
    def stopped_early(self) -> int:
        return sum(run.steps_made < run.record.settings.steps for run in self.runs.values())

    @cached_property
    def combined(self) -> list[float]:
        return [each.combined(self.record.suite.scoring, self.record.settings.total_updates) for each in self.scores]

    @cached_property
    def held(self) -> list[bool]:
        return [each.holds(self.record.suite.scoring) for each in self.scores]

    @property
    def holds(self) -> bool:
        """Whether most seeds held."""
        return 2 * sum(self.held) > len(self.held)

    def by_seed(self, score: str) -> dict[int, float]:
        """Of the seeds that have one."""
        found = self.combined if score == "score" else [getattr(each, score) for each in self.scores]
        return {seed: value for seed, value in zip(sorted(self.runs), found, strict=True) if value is not None}

    def values(self, score: str) -> list[float]:
        return list(self.by_seed(score).values())

    def mean(self, score: str = "score") -> Mean | None:
        """Entries are compared seed by seed, but on the ladder, whose rules take them as independent."""
        family = self.label if self.record.suite.scoring.combine == "gain" else ""
        return Mean.of(values, family) if (values := self.by_seed(score)) else None

    def estimate(self, score: str) -> Estimate:
        return estimate_of(self.mean(score), score)

    def shares(self) -> dict[str, float]:
        """The mean share of tokens that each clip, mask or weight acted on."""
        names = sorted({name for history in self.histories for name in history.signals if name.endswith("_fraction")})
        means = {
            name: [history[name].values.mean() for history in self.histories if len(history[name])] for name in names
        }
        return {name: fmean(values) for name, values in means.items() if values}

    def as_dict(self) -> dict[str, Any]:
        scores = ("growth", "probe_growth", "mismatch_peak", "mismatch_final", *_SHARES)
        held = {"holds": self.holds, "held_seeds": sum(self.held), "stopped_early": self.stopped_early}
        return {
            "algorithm": self.record.algorithm.name,
            "control": self.record.algorithm.control,
            "developed_on": self.record.algorithm.developed_on,
            "rank": self.rank,
            "unranked_because": self.unranked_because,
            "tied_with": self.tied_with,
            "seeds": len(self.runs),
            "collapsed": self.collapsed,
            **(held if self.record.suite.axes else {}),
            **{score: self.estimate(score).as_dict() for score in scores},
            "shares": {name: round(share, 7) for name, share in self.shares().items()},
            "settings": self.record.algorithm.settings,
            "source_sha256": self.record.hashes.algorithm,
            "command": self.record.command(sorted(self.runs)),
        }


@dataclass
class Board:
    """One table: a track, under one set of conditions."""

    title: str
    record: Record
    seeds: list[int]
    rows: list[Row]

    def describe(self) -> dict[str, Any]:
        record = self.record
        return {
            "suite": record.suite.name,
            "suite_version": record.suite.version,
            "modified": list(record.suite.changes),
            "test_set": record.test_set,
            "second_test_set": record.second_test_set,
            "seeds": self.seeds,
            "conditions": record.conditions(),
        }


def read_boards(folders: Iterable[Path]) -> list[Board]:
    boards = build_boards(run for folder in folders for run in find_runs(folder))
    if not any(board.seeds for board in boards):
        raise UserError("None of these runs has finished. Resume them with the command that started them.")
    return boards


def build_boards(runs: Iterable[StoredRun]) -> list[Board]:
    groups: dict[tuple[str, str], list[StoredRun]] = defaultdict(list)
    for run in runs:
        groups[run.record.track, to_json(run.record.conditions())].append(run)

    def precedence(key: tuple[str, str]) -> tuple[Any, ...]:
        suite = groups[key][0].record.suite
        later = suite.scoring.combine == "standard"  # the names of earlier suites' tables were released
        return key[0], later, not suite.axes, bool(suite.axes and suite.changes), -len(groups[key]), key[1]

    boards: list[Board] = []
    # Where conditions differ within a track, a ladder's table keeps the track's plain name, or else the largest.
    for key in sorted(groups, key=precedence):
        track, members = key[0], groups[key]
        record, first = members[0].record, next((board for board in boards if board.title == track), None)
        title = f"{track} ({_contrast(first.record, record)})" if first else track
        if any(board.title == title for board in boards):
            title = f"{track} ({_contrast(first.record, record, whole=True)})"  # type: ignore[union-attr]
        seeds = sorted({run.record.settings.seed for run in members if run.is_complete})
        boards.append(Board(title, record, seeds, _ranked(_rows(members), seeds)))
    # The control comes last.
    return sorted(boards, key=lambda board: board.record.settings.sampler == Track())


def as_json(boards: Sequence[Board]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "tracks": {board.title: [row.as_dict() for row in board.rows] for board in boards},
        "about": {board.title: board.describe() for board in boards},
    }


def _contrast(usual: Record, other: Record, whole: bool = False) -> str:
    if usual.suite.name != other.suite.name and not whole:
        return ", ".join([other.suite.name, *other.suite.changes])
    before = flatten(usual.conditions())
    return ", ".join(f"{key}={value}" for key, value in flatten(other.conditions()).items() if before.get(key) != value)


def _rows(runs: list[StoredRun]) -> list[Row]:
    rows: list[Row] = []
    for run in sorted(
        runs, key=lambda run: (run.record.algorithm.name, to_json(run.record.entry()), run.record.settings.seed)
    ):
        name, seed = run.record.algorithm.name, run.record.settings.seed
        namesakes = [row for row in rows if row.record.algorithm.name == name]
        row = next((row for row in namesakes if not row.record.entry_changes(run.record)), None)
        if row is None:
            rows.append(row := Row(run.record, f"{name} (version {len(namesakes) + 1})" if namesakes else name))
        kept = row.runs.setdefault(seed, run) if run.is_complete else run
        if kept is not run and _rounded(kept) != _rounded(run):
            raise UserError(
                f"Two runs of {name} on {run.record.track} have seed {seed} but different results. "
                "Leave one of their folders out."
            )
    return rows


def _rounded(run: StoredRun) -> list[dict[str, Any]]:
    return [to_four_digits(line) for line in compact(run).metrics]


def _why_unranked(row: Row, seeds: list[int]) -> str | None:
    has_axes, missing = bool(row.record.suite.axes), [str(seed) for seed in seeds if seed not in row.runs]
    if row.failed_rules:
        return f"fails check ({', '.join(row.failed_rules)})"
    if has_axes and row.record.algorithm.control:
        return "control"
    if missing and not has_axes:
        return f"no finished run for seed {', '.join(missing)}"
    if not row.values("accuracy"):
        return "accuracy was not measured" if row.runs else "no finished run"
    learners = sum(each.learnt(row.record.suite.scoring) for each in row.scores)
    return "not learning" if not has_axes and 2 * learners < len(row.runs) else None


def _ranked(rows: list[Row], seeds: list[int]) -> list[Row]:
    collapses = None if rows[0].record.suite.axes else {row.label: row.collapsed for row in rows}
    for row in rows:
        row.unranked_because = _why_unranked(row, seeds)
    means = {row.label: mean for row in rows if not row.unranked_because and (mean := row.mean())}
    placed = places(means, collapses)
    for row in (row for row in rows if row.label in placed):
        row.place = placed[row.label]
        row.rank, row.tied_with = row.place.rank, list(row.place.tied_with)
    order = {label: index for index, label in enumerate(placed)}

    def place(row: Row) -> tuple[Any, ...]:
        score = round(fmean(row.combined or [-1]) / SAME)
        return order.get(row.label, len(order)), (collapses or {}).get(row.label, 0), -score, row.label

    return sorted(rows, key=place)

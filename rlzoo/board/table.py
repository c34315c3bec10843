"""The one table: a row for each finished run, with its scores."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlzoo.board.scores import RunScores, score_run
from rlzoo.errors import UserError
from rlzoo.files.writing import to_json
from rlzoo.runs.history import History
from rlzoo.runs.record import Record
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import STANDARD
from rlzoo.runs.verification import first_difference
from rlzoo.settings import flatten


@dataclass(frozen=True, eq=False)
class Row:
    algorithm: str
    """The entry's name, with a version if the table has several of that name."""
    track: str
    """The track's name, with what sets it apart if the table has several of that name."""
    seed: int
    history: History
    scoring: Callable[[], RunScores]
    """Called when the scores are first read, since most questions need few of the rows."""
    stored: StoredRun | None = None
    """None for another trainer's log."""

    @cached_property
    def scores(self) -> RunScores:
        return self.scoring()

    @property
    def run(self) -> StoredRun:
        assert self.stored, "only rlzoo's own runs have a record"
        return self.stored

    @property
    def record(self) -> Record:
        return self.run.record

    def value(self, key: str) -> Any:
        return getattr(self.scores if hasattr(self.scores, key) else self, key)

    def _total(self, signal: str) -> float | None:
        """A line of a results file stands for every step since the line before it."""
        series = self.history[signal]
        return float(series.values @ np.diff(series.steps, prepend=0)) if self.stored and len(series) else None

    @cached_property
    def tokens_sampled(self) -> float | None:
        return self._total("tokens_sampled")

    @cached_property
    def sampling(self) -> float | None:
        """Its tokens over those of each step's first round."""
        if not (self.tokens_sampled and (length := self._total("length"))):
            return None
        rollout = self.record.settings.rollout
        return round(self.tokens_sampled / (length * rollout.prompts * rollout.group_size), 2)


class Table:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._rows = tuple(rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        return self._rows[index]

    def _grouped(self, key: str) -> dict[str, "Table"]:
        groups = defaultdict(list)
        for row in self:
            groups[getattr(row, key)].append(row)
        return {name: Table(rows) for name, rows in groups.items()}

    @cached_property
    def by_algorithm(self) -> dict[str, "Table"]:
        return self._grouped("algorithm")

    @cached_property
    def by_track(self) -> dict[str, "Table"]:
        return self._grouped("track")

    @property
    def runs(self) -> list[StoredRun]:
        return [row.stored for row in self if row.stored]

    @property
    def seeds(self) -> list[int]:
        return sorted({row.seed for row in self})

    @property
    def histories(self) -> list[History]:
        return [row.history for row in self]

    @property
    def held(self) -> int:
        return sum(row.scores.held for row in self)

    @property
    def holds(self) -> bool:
        return 2 * self.held > len(self)

    def values(self, key: str) -> list[float]:
        """Of the runs that have one."""
        return [value for row in self if (value := row.value(key)) is not None]


def set_up(record: Record) -> tuple[Any, ...]:
    """What the tracks of one benchmark have in common."""
    suite = record.suite
    origin = record.parent and record.parent.identity
    return suite.name, suite.version, tuple(sorted(suite.changes)), record.hashes.weights, record.hashes.data, origin


def comparable(record: Record) -> tuple[str, str]:
    """Runs are ranked together only if this is equal."""
    return record.track, to_json(record.conditions())


def tabulate(runs: Iterable[StoredRun]) -> Table:
    """The main set-up comes first, in its suite's order of tracks, and keeps their plain names."""
    groups: dict[tuple[str, str], list[StoredRun]] = defaultdict(list)
    for run in (run for run in runs if run.is_complete):
        groups[comparable(run.record)].append(run)
    sizes = Counter(set_up(each[0].record) for each in groups.values() for _ in each)

    def precedence(key: tuple[str, str]) -> tuple[Any, ...]:
        record = groups[key][0].record
        suite, tracks = record.suite, [*record.suite.current_tracks(), record.track]
        main = (bool(record.parent), bool(suite.changes), suite.name != STANDARD, -sizes[set_up(record)])
        return *main, str(set_up(record)), tracks.index(record.track), key

    named: dict[str, Record] = {}
    rows: list[Row] = []
    for key in sorted(groups, key=precedence):
        record = groups[key][0].record
        named[title := next(each for each in _titles(record, named.get(record.track)) if each not in named)] = record
        rows += _rows(title, groups[key])
    return Table(rows)


def _titles(record: Record, namesake: Record | None) -> Iterator[str]:
    yield record.track
    assert namesake
    if namesake.suite.name != record.suite.name:
        yield f"{record.track} ({', '.join([record.suite.name, *record.suite.changes])})"
    before, after = flatten(namesake.conditions()), flatten(record.conditions())
    changed = (f"{key}={after.get(key)}" for key in after | before if before.get(key) != after.get(key))
    yield f"{record.track} ({', '.join(changed)})"


def _rows(track: str, runs: Sequence[StoredRun]) -> Iterator[Row]:
    versions: dict[str, list[Record]] = defaultdict(list)
    kept: dict[tuple[str, int], StoredRun] = {}
    for run in sorted(runs, key=lambda run: (run.record.algorithm.name, to_json(run.record.entry()))):
        record, namesakes = run.record, versions[run.record.algorithm.name]
        name, seed = record.algorithm.name, record.settings.seed
        same = (
            i for i, each in enumerate(namesakes) if each.entry() == record.entry() or not each.entry_changes(record)
        )
        if (version := next(same, len(namesakes))) == len(namesakes):
            namesakes.append(record)
        other = kept.setdefault((f"{name} (version {version + 1})" if version else name, seed), run)
        if other is not run and first_difference(other, run) and first_difference(run, other):
            raise UserError(
                f"Two runs of {name} on {record.track} have seed {seed} but different results. "
                "Leave one of their folders out."
            )
    for (label, seed), run in sorted(kept.items()):
        history = run.history()
        yield Row(label, track, seed, history, partial(score_run, history, run.record.suite.scoring), run)

"""What every study is made of: batches of runs, and a finding drawn from them and from the board."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rlzoo.bench.runner import grid_of_jobs
from rlzoo.config.suite import Suite, load_suite
from rlzoo.errors import UserError
from rlzoo.files.text import file_name
from rlzoo.runs.job import Job
from rlzoo.runs.record import Record
from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.intervals import Mean
from rlzoo.scoring.ladder import Ladder, ladders
from rlzoo.scoring.leaderboard import Row, build_boards, read_boards
from rlzoo.studies.findings import Finding, Kind


@dataclass(frozen=True)
class Batch:
    """Runs under one set of conditions, in a folder of their own."""

    root: Path
    jobs: list[Job]
    apart: bool = False
    """Each run has conditions of its own instead, as forks from different steps do."""

    def by_conditions(self, jobs: list[Job]) -> list[tuple[Path, list[Job]]]:
        return [(job.folder, [job]) for job in jobs] if self.apart else [(self.root, jobs)]


@dataclass(frozen=True)
class Setting:
    """Where a study runs, and on what."""

    root: Path
    board: Path
    """The folder whose results a study compares itself with."""
    source: str = "ladder"
    seeds: tuple[int, ...] = ()
    """In place of the study's own."""
    stored: Sequence[StoredRun] = ()
    """The study's runs that were made earlier."""

    def suite(self, *changes: str) -> Suite:
        return load_suite(self.source, changes)

    def batch(
        self,
        specs: Sequence[str],
        tracks: Sequence[str],
        seeds: Sequence[int],
        changes: Sequence[str] = (),
        keep_every: int | None = None,
    ) -> Batch:
        root = self.root / file_name(",".join(changes) or "unchanged")
        suite, seeds = self.suite(*changes), self.seeds or seeds
        return Batch(root, grid_of_jobs(suite, specs, tracks, seeds, root, keep_every=keep_every))

    @cached_property
    def published(self) -> Ladder:
        suite = self.suite()
        for ladder in ladders(read_boards([own if (own := self.board / suite.name).is_dir() else self.board])):
            if (ladder.suite.name, ladder.suite.version, ladder.suite.changes) == (suite.name, suite.version, ()):
                return ladder
        raise UserError(f"{self.board} has no results of {suite.name} version {suite.version}, which this study needs.")


@dataclass(frozen=True)
class Study:
    name: str
    kind: Kind
    question: str
    conclude: Callable[[Setting, list[StoredRun]], dict[str, Any]]
    """Gives the fields of a `Finding` that depend on the runs."""
    batches: Callable[[Setting], Iterator[Batch]] = lambda setting: iter(())
    """Each has finished before the next is asked for."""
    suite: str = "ladder"
    """The one that it runs on, unless told otherwise."""
    retired: bool = False
    """A test of `standard` has replaced it. Its command still works, but it has no page."""
    shares: str | None = None
    """The study whose runs it reads too, and beside which they are kept."""

    def finding(self, setting: Setting, runs: list[StoredRun]) -> Finding:
        found = {"runs": len(runs), **self.conclude(setting, runs)}
        return Finding(name=self.name, kind=self.kind, suite=setting.suite().name, question=self.question, **found)


def _key(record: Record) -> tuple[object, ...]:
    step = record.parent and record.parent.step
    return record.algorithm.name, record.track, record.settings.seed, frozenset(record.suite.changes), step


def same_run(job: Job, runs: Sequence[StoredRun]) -> StoredRun | None:
    key = (job.algorithm.name, job.track, job.seed, frozenset(job.suite.record().changes), job.fork and job.fork.step)
    return next((run for run in runs if _key(run.record) == key), None)


def is_among(job: Job, runs: Sequence[StoredRun]) -> bool:
    """A run whose checkpoints a later batch needs is always made again."""
    return not job.keep_every and same_run(job, runs) is not None


def merged(stored: Sequence[StoredRun], new: Sequence[StoredRun]) -> list[StoredRun]:
    return list({_key(run.record): run for run in (*stored, *new) if run.is_complete}.values())


def ladder_of(runs: Sequence[StoredRun], *changes: str) -> Ladder:
    """Of those runs that were made with just these changes to the suite."""
    found = ladders(build_boards(run for run in runs if set(run.record.suite.changes) == set(changes)))
    if not found:
        raise UserError(
            f"The study's runs {'with ' + ', '.join(changes) if changes else ''} are missing. Run it whole."
        )
    return found[0]


def seeds_held(row: Row) -> str:
    return f"{sum(row.held)} of {len(row.held)}"


def run_cells(row: Row, *others: tuple[str, str, str]) -> dict[str, str]:
    """By heading, how an entry's runs went. Each other column is a heading, a score and its format."""
    columns = (("Growth", "growth", "+.2f" if row.is_standard else "+.3f"), *others, ("Accuracy", "accuracy", ".2f"))
    return {"Held": seeds_held(row)} | {title: row.estimate(score).text(form) for title, score, form in columns}


def with_interval(mean: Mean | None, form: str = ".2f") -> str:
    return "n/a" if mean is None else mean.estimate().text(form)

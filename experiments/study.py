"""What every experiment is made of: batches of runs, and a finding drawn from them and from the board."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tyro

from experiments.plots import write_finding
from rlzoo.api.running import require_success, run_batches
from rlzoo.board.findings import FOLDER, Finding
from rlzoo.board.intervals import over_seeds
from rlzoo.board.results import Results, read_results
from rlzoo.board.table import Table, tabulate
from rlzoo.cli.show.tables import console, print_table
from rlzoo.errors import RunError, UserError
from rlzoo.files.text import file_name
from rlzoo.files.writing import exclusive
from rlzoo.runs.job import Job
from rlzoo.runs.record import Record
from rlzoo.runs.results import compact, publish, stored_runs
from rlzoo.runs.runner import grid_of_jobs
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import STANDARD, Suite, load_suite

ROOT = Path(__file__).parent.parent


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
    """Where an experiment runs, and on what."""

    root: Path
    board: Path = ROOT / "leaderboard/results"
    """The folder whose results it compares itself with."""
    source: str = STANDARD
    seeds: tuple[int, ...] = ()
    """In place of its own."""
    stored: Sequence[StoredRun] = ()
    """Its runs that were made earlier."""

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
    def published(self) -> Results:
        return read_results([self.board])


@dataclass(frozen=True)
class Study:
    name: str
    kind: str
    """`test`, of the benchmark, or `question`."""
    question: str
    conclude: Callable[[Setting, list[StoredRun]], dict[str, Any]]
    """Gives the fields of a `Finding` that depend on the runs."""
    batches: Callable[[Setting], Iterator[Batch]] = lambda setting: iter(())
    """Each has finished before the next is asked for."""
    shares: str | None = None
    """The name under which its runs are kept, if not its own."""

    @property
    def kept(self) -> Path:
        return ROOT / "experiments/runs" / (self.shares or self.name)

    def finding(self, setting: Setting, runs: list[StoredRun]) -> Finding:
        found = {"runs": len(runs), **self.conclude(setting, runs)}
        return Finding(name=self.name, kind=self.kind, suite=setting.suite().name, question=self.question, **found)

    def run(self, setting: Setting, kept: Path, workers: int | None = None) -> Finding:
        """Makes the runs that `kept` lacks, and adds them to it. The finding is from the runs as they are stored."""
        runs = stored_runs(kept)
        with exclusive(setting.root):
            for batch in self.batches(replace(setting, stored=runs)):
                if jobs := [job for job in batch.jobs if not is_among(job, runs)]:
                    require_success(run_batches(batch.by_conditions(jobs), workers))
                    publish((compact(StoredRun.read(job.folder)) for job in jobs), kept)
                    runs = stored_runs(kept)
        return self.finding(setting, runs)

    def main(self) -> None:
        def command(afresh: Path | None = None, workers: int | None = None) -> None:
            """Make any runs that experiments/runs lacks, and write the finding to leaderboard/studies.

            Args:
                afresh: Make every run again, in this folder, and write the finding there instead.
                workers: Runs at a time. By default, as many as the cores hold.
            """
            work = afresh or ROOT / "runs/experiments" / self.kept.name
            finding = self.run(Setting(work / "runs"), work / "results" if afresh else self.kept, workers)
            console().print(f"{finding.question}\n\n{finding.method}\n")
            for table in finding.tables:
                print_table(table.caption, table.header, table.rows)
            console().print(finding.conclusion + {None: "", True: " Met.", False: " Not met."}[finding.met])
            print(f"Written: {write_finding(finding, afresh or ROOT / 'leaderboard' / FOLDER)}")

        try:
            tyro.cli(command)
        except (UserError, RunError) as error:
            sys.exit(str(error))


def _key(record: Record) -> tuple[object, ...]:
    step = record.parent and record.parent.step
    return record.algorithm.name, record.track, record.settings.seed, frozenset(record.suite.changes), step


def same_run(job: Job, runs: Sequence[StoredRun]) -> StoredRun | None:
    key = (job.algorithm.name, job.track, job.seed, frozenset(job.suite.record().changes), job.fork and job.fork.step)
    return next((run for run in runs if _key(run.record) == key), None)


def is_among(job: Job, runs: Sequence[StoredRun]) -> bool:
    """A run whose checkpoints a later batch needs is always made again."""
    return not job.keep_every and same_run(job, runs) is not None


def made_with(runs: Sequence[StoredRun], track: str, *changes: str) -> Table:
    """The runs on this track that had just these changes to the suite."""
    return tabulate(run for run in runs if (run.record.track, {*run.record.suite.changes}) == (track, {*changes}))


def seeds_held(runs: Table) -> str:
    return f"{runs.held} of {len(runs)}"


def with_interval(runs: Table, key: str, form: str = ".2f") -> str:
    return over_seeds(runs.values(key)).text(form)

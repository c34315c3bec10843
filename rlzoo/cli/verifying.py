"""--verify: makes stored runs again, and compares."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlzoo.api.running import require_success, run_batches
from rlzoo.board.columns import COLUMN, SCORES
from rlzoo.board.intervals import over_seeds
from rlzoo.board.results import read_results
from rlzoo.board.table import Row, Table
from rlzoo.cli.common import Outcome
from rlzoo.cli.show.tables import print_table
from rlzoo.errors import UserError, unknown
from rlzoo.runs.job import Job
from rlzoo.runs.rerun import picked_seeds, rerun_jobs
from rlzoo.runs.retesting import false_accuracies
from rlzoo.runs.verification import objections

_SHOWN = SCORES[1:]


def _chosen(table: Table, entries: Sequence[str], tracks: Sequence[str], seeds: Sequence[int]) -> Table:
    def track_names(row: Row) -> set[str]:
        return {row.track, row.record.track}

    all_tracks = {name for row in table for name in track_names(row)}
    for kind, named, known in (("entry", entries, table.by_algorithm), ("track", tracks, all_tracks)):
        if missing := [name for name in named if name not in known]:
            raise unknown(kind, missing[0], known)
    chosen = Table(
        row
        for row in table
        if (not entries or row.algorithm in entries) and (not tracks or track_names(row) & {*tracks})
    )
    if lacking := [name for name in entries if name not in chosen.by_algorithm]:
        raise UserError(f"{lacking[0]} has no row on {', '.join(tracks)}.")
    for name, runs in chosen.by_algorithm.items():
        if absent := [seed for seed in seeds if seed not in runs.seeds]:
            raise UserError(f"{name} has no run with seed {absent[0]} on {', '.join(runs.by_track)}.")
    return Table(row for row in chosen if not seeds or row.seed in seeds)


def _reasons(stored: Table, rerun: Table, jobs: Sequence[Job]) -> Iterator[str]:
    again = {row.seed: row.run for row in rerun}
    for row, job in zip(stored, jobs, strict=True):
        yield from objections(row.run, again[row.seed])
        yield from () if job.suite.engine.on_cluster else false_accuracies(row.run, job)


def _outcome(stored: Table, rerun: Table, jobs: Sequence[Job]) -> dict[str, Any]:
    reasons = dict.fromkeys(_reasons(stored, rerun, jobs))
    means = [{key: over_seeds(runs.values(key)).value for key in _SHOWN} for runs in (stored, rerun)]
    return {
        "algorithm": stored[0].algorithm,
        "track": stored[0].track,
        "verdict": "differs" if reasons else "identical",
        "stored": means[0],
        "rerun": means[1],
        "reasons": list(reasons),
    }


def verify_entries(
    folders: Sequence[Path],
    entries: Sequence[str],
    tracks: Sequence[str],
    seeds: Sequence[int],
    sample: int | None,
    trusted: Sequence[str] = (),
) -> Outcome:
    batches: list[Table] = []
    table = read_results(folders).table
    submitted = (row.run for row in _chosen(table, entries, tracks, ()) if row.run.is_compact)
    if picked := next(picked_seeds(submitted), None):
        raise UserError(f"{picked} Nothing was run.")
    for runs in _chosen(table, entries, tracks, seeds).by_algorithm.values():
        # Unseeded, so that nobody knows beforehand which runs will be looked at.
        batches += (Table(random.sample(list(runs), min(sample, len(runs)))) if sample else runs).by_track.values()
    with tempfile.TemporaryDirectory() as scratch:
        roots = {Path(scratch, str(index)): stored for index, stored in enumerate(batches)}
        jobs = {root: rerun_jobs(stored.runs, root, trusted) for root, stored in roots.items()}
        require_success(run_batches(list(jobs.items())))
        found = [_outcome(stored, read_results([root]).table, jobs[root]) for root, stored in roots.items()]

    def show() -> None:
        def figures(scores: dict[str, float | None]) -> str:
            return " / ".join("n/a" if value is None else f"{value:.3f}" for value in scores.values())

        lines = [
            (each["algorithm"], each["track"], each["verdict"], figures(each["stored"]), figures(each["rerun"]))
            for each in found
        ]
        title = " / ".join(COLUMN[key].heading for key in _SHOWN)
        print_table(title, ("Entry", "Track", "Outcome", "Stored", "Rerun"), lines)

    problems = [f"{each['algorithm']} on {each['track']}: {reason}" for each in found for reason in each["reasons"]]
    return Outcome({"verified": found}, show, int(bool(problems)), "\n".join(problems))

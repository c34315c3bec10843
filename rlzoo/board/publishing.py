"""Adding runs to a board."""

from collections.abc import Iterable
from pathlib import Path

from rlzoo.board.results import Results, read_results
from rlzoo.board.templates import require_ours
from rlzoo.errors import UserError
from rlzoo.runs.rerun import picked_seeds, require_publishable
from rlzoo.runs.results import compact, publish, stored_runs
from rlzoo.runs.stored import StoredRun


def publish_to(runs: Iterable[StoredRun], board: Path) -> Results:
    """Adds the finished runs to the board's results, and returns them all."""
    runs, results = [run for run in runs if run.is_complete], board / "results"
    require_publishable(runs)
    require_ours(board / "README.md", board / "index.html")
    rows = {(run.record.algorithm.name, run.record.track) for run in runs}
    earlier = stored_runs(results)
    joined = [*runs, *(run for run in earlier if (run.record.algorithm.name, run.record.track) in rows)]
    if picked := next(picked_seeds(joined), None):
        raise UserError(f"{picked} Nothing was published.")
    publish(map(compact, runs), results)
    return read_results([results])

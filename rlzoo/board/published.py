"""The published runs, which are installed with rlzoo, and a user's runs beside them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from rlzoo.board.folder import published_folder
from rlzoo.board.results import Results, entry_named
from rlzoo.board.table import Table, comparable, tabulate
from rlzoo.errors import UserError, unknown
from rlzoo.runs.results import find_runs
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import STANDARD
from rlzoo.settings import differences


def _suites() -> dict[str, Path]:
    return {path.name: path for path in (published_folder() / "results").iterdir() if path.is_dir()}


@cache
def _read(folder: Path) -> Table:
    return tabulate(find_runs(folder))


def published(suite: str = STANDARD) -> Results:
    """The published results of a suite."""
    if suite.lower() not in _suites():
        raise unknown("published suite", suite, _suites())
    return Results(_read(_suites()[suite.lower()]))


def _of_same_suites(own: Table) -> list[StoredRun]:
    suites = dict.fromkeys(run.record.suite.name for run in own.runs)
    return [run for suite in suites if suite in _suites() for run in published(suite).table.runs]


def published_twins(own: Table) -> Table:
    """The published runs that were made under the same conditions as some of these."""
    wanted = {comparable(runs[0].record) for runs in own.by_track.values() if runs.runs}
    suites = {run.record.suite.name for run in own.runs} & _suites().keys()
    tracks = (runs for suite in sorted(suites) for runs in published(suite).table.by_track.values())
    return Table(row for runs in tracks if comparable(runs[0].record) in wanted for row in runs)


def beside_published(own: Table, names: Sequence[str]) -> Results:
    """The user's runs, with the published runs of these entries on the same tracks. A user's own runs always win."""
    if not (theirs := _of_same_suites(own)):
        raise UserError(
            f"No results of the suite {own.runs[0].record.suite.name} are published, so nothing can stand beside "
            "these runs. Run the rivals yourself, into the same folder."
        )
    twins, mine = published_twins(own), {(row.algorithm, comparable(row.record)) for row in own if row.stored}
    added = []
    for typed in names:
        name = entry_named(typed, {run.record.algorithm.name for run in theirs}, "published entry")
        if name not in twins.by_algorithm:
            why = _why_apart(own.runs[0], [run for run in theirs if run.record.algorithm.name == name])
            raise UserError(f"{name} has no published run to set beside these: {why}.")
        added += [row.run for row in twins.by_algorithm[name] if (name, comparable(row.record)) not in mine]
    return Results(Table([*tabulate([*own.runs, *added]), *(row for row in own if not row.stored)]))


def _why_apart(own: StoredRun, theirs: Sequence[StoredRun]) -> str:
    twin = next((run for run in theirs if run.record.track == own.record.track), None)
    if twin is None:
        return f"it has not run {own.record.track}. Run it yourself, into the same folder"
    changed = "; ".join(differences(twin.record.conditions(), own.record.conditions())[:4])
    return f"your settings differ ({changed}). Run it yourself with them, into the same folder"

"""Ranked runs in the terminal, and the published ones beside them."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlzoo.board.cells import HOW_TO_READ, NO_FORECAST, board_rows, caption, listed, seeds_of
from rlzoo.board.published import published_twins
from rlzoo.board.results import Results
from rlzoo.board.standings import Standing
from rlzoo.board.table import Table, tabulate
from rlzoo.cli.show.tables import console, print_cells, print_table

_MOST_BY_TRACK, _LEADERS = 12, 3
_FOREIGN = (
    "They are scored by the one rule, from each run's own start, on the signals that all of them logged, and on reward "
    "where some lack accuracy. A step counts as one update. They are never ranked among rlzoo's own."
)


def print_results(results: Results, with_published: bool = False) -> None:
    several = len(results.conditions) > 1
    for track, runs in results.table.by_track.items():
        if not (several and len(results.overall) > _MOST_BY_TRACK and runs.runs):
            entries = results.on(track).values()
            title = f"Runs on {track}, with {seeds_of(entries)}" if runs.runs else "Other trainers' runs"
            print_cells(title, board_rows(entries))
            console().print(caption(runs) if runs.runs else _FOREIGN, style="dim", end="\n\n")
    if several:
        print_cells(f"Overall, on {listed(results.conditions)}", board_rows(results.overall.values()))
    if with_published and (twins := published_twins(results.table)):
        _print_published(results, Results(twins))
    console().print(HOW_TO_READ, NO_FORECAST, style="dim")


def print_beside_protocol(rows: Sequence[Mapping[str, Any]]) -> None:
    def percent(share: float | None) -> str:
        return "n/a" if share is None else f"{share:.1%}"

    def cells(row: Mapping[str, Any]) -> list[str]:
        ours = [row["track"], row["algorithm"], percent(row["accuracy"]), f"{row['collapsed']} of {row['seeds']}"]
        method, outcome = (row[f"published_{key}"] or "none" for key in ("method", "outcome"))
        return [*ours, method, percent(row["published_accuracy"]), outcome]

    if rows:
        print()
        header = ["Track", "Algorithm", "Last accuracy", "Collapsed", "Published as", "Their accuracy", "Their outcome"]
        print_table("Beside the published outcome", header, map(cells, rows))
        changed = " Your runs changed the suite's settings, so expect them to differ." * bool(rows[0]["modified"])
        print(f"The published figures are from {rows[0]['url']}.{changed}")


def _print_published(own: Results, theirs: Results) -> None:
    """The leaders, and the user's own entries as they are published or as they would stand."""
    names = own.table.by_algorithm
    conditions = [track for track, about in own.main_tracks.items() if about.scored]

    def few(entries: dict[str, Standing]) -> list[Standing]:
        return [entry for index, entry in enumerate(entries.values()) if index < _LEADERS or entry.algorithm in names]

    if own.conditions == conditions == theirs.conditions:
        rivals = Table(row for row in theirs.table if row.algorithm not in names)
        together = Results(tabulate([*own.table.runs, *rivals.runs]))
        print_cells("Yours among the published entries, overall", board_rows(few(together.overall)))
        return
    for track, runs in theirs.table.by_track.items():
        shown = few(theirs.on(track))
        title = f"Published on {track}: {len(shown)} of {len(runs.by_algorithm)} entries, with {seeds_of(shown)}"
        print_cells(title, board_rows(shown))

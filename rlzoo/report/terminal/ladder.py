"""A suite with axes in the terminal: your runs beside the published ones, and the overall order."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rlzoo.report.cells import NO_FORECAST, Cell, estimate_cell
from rlzoo.report.standings import HOW_TO_READ_LADDER, HOW_TO_READ_STANDARD, condition_table, overall_table
from rlzoo.report.terminal.tables import console, print_cells, print_frame
from rlzoo.scoring.intervals import Estimate
from rlzoo.scoring.ladder import Ladder
from rlzoo.scoring.leaderboard import Board, Row
from rlzoo.scoring.placement import published_rows, published_twins


def _beside_published(track: str, row: Row, published: dict[str, Any] | None) -> dict[str, Cell]:
    return {
        "Rung": Cell(track),
        "Algorithm": Cell(row.label),
        "Accuracy": estimate_cell(row.estimate("accuracy"), ".2f"),
        "Score": estimate_cell(row.estimate("score"), ".2f"),
        "Holds": Cell("yes" if row.holds else "no"),
        "Published score": estimate_cell(Estimate(**published["score"]), ".2f") if published else Cell(""),
        "Held there": Cell(("yes" if published["holds"] else "no") if published else ""),
    }


def _print_rungs(ladder: Ladder) -> None:
    rows = [
        _beside_published(track, row, published.get(row.label))
        for track, board in ladder.boards.items()
        for published in [published_rows(board)]
        for row in board.rows
        if row.runs
    ]
    print_cells("Each rung, beside the published result", rows)


def _print_conditions(ladder: Ladder, twins: Mapping[str, Board]) -> None:
    for track, board in ladder.boards.items():
        rows, seeds = condition_table(board), ", ".join(map(str, board.seeds))
        print_cells(f"Runs on {track}, with seed{'s' * (len(board.seeds) > 1)} {seeds}", rows)
        if track in twins and not {row.label for row in twins[track].rows} <= {row.label for row in board.rows}:
            print_cells(f"The published board on {track}", condition_table(twins[track]))


def print_ladder(ladder: Ladder, with_published: bool = True) -> None:
    run, listed = (sum(map(len, each.values())) for each in (ladder.rungs, ladder.suite.axes))
    if ladder.is_standard:
        _print_conditions(ladder, published_twins(ladder) if with_published else {})
    elif run < listed and with_published:
        _print_rungs(ladder)
    if run > ladder.is_standard:
        changes = f", modified ({', '.join(ladder.suite.changes)})" if ladder.suite.changes else ""
        tracks = "conditions" if ladder.is_standard else "rungs"
        print_cells(f"Suite {ladder.suite.name}{changes}, on {run} of its {listed} {tracks}", overall_table(ladder))
    console().print(HOW_TO_READ_STANDARD if ladder.is_standard else HOW_TO_READ_LADDER, NO_FORECAST, style="dim")


def print_foreign(table: pd.DataFrame) -> None:
    print_frame("Other trainers' runs", table.drop(columns=["track", "control", "developed_on", "unranked_because"]))
    console().print(
        "They are scored by the ladder's rules, from each run's own start, on the signals that all of them logged, and "
        "on reward where some lack accuracy. They are never ranked among rlzoo's own.",
        style="dim",
    )

"""The leaderboard's unranked tables: routing replay, and the early warning's record."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rlzoo.analysis.alarms import alarm_records
from rlzoo.analysis.leaderboard import Board, Row
from rlzoo.config.base import differences
from rlzoo.report.cells import Cell, cells


@dataclass(frozen=True)
class Comparison:
    title: str
    caption: str
    rows: list[dict[str, Cell]]


def _replays(board: Board, boards: Sequence[Board]) -> list[Board]:
    """The tables that differ from `board`, which has no replay, in replay alone."""
    return [
        other
        for other in boards
        if board.record.settings.engine.replay == "off" and other.record.track == board.record.track
        if [each.partition(":")[0] for each in differences(board.record.conditions(), other.record.conditions())]
        == ["engine.replay"]
    ]


def main_boards(boards: Sequence[Board]) -> list[Board]:
    folded = [other.title for board in boards for other in _replays(board, boards)]
    return [board for board in boards if board.title not in folded]


def _mean(row: Row, signal: str) -> Cell:
    means = [history[signal].values.mean() for history in row.histories if len(history[signal])]
    return Cell(f"{fmean(means):.3f}", order=fmean(means)) if means else Cell("n/a")


def _replay_table(board: Board, others: list[Board]) -> Comparison:
    labels, rows = sorted({row.label for other in others for row in other.rows}), []
    for label in labels:
        for each in (board, *sorted(others, key=lambda other: other.title)):
            for row in (row for row in each.rows if row.label == label):
                shown, replay = cells(each, row), each.record.settings.engine.replay
                scores = {name: cell for name, cell in list(shown.items())[2:-2] if name != "Score"}
                unforced = _mean(row, "mismatch_no_replay" if replay == "r3" else "mismatch")
                levels = {"Mean mismatch": _mean(row, "mismatch"), "Without replay": unforced}
                rows.append({"Algorithm": shown["Algorithm"], "Replay": Cell(replay, order=replay), **scores, **levels})
    caption = (
        "Replay is an engine setting, so these rows are not ranked. r2 replays the learner's old routes in every "
        "update, and r3 the sampler's. r3 lowers the measured mismatch by construction; the last column is from a "
        "pass without it."
    )
    return Comparison(f"Routing replay on {board.title}", caption, rows)


def _alarm_table(boards: Sequence[Board]) -> list[Comparison]:
    records = alarm_records([history for board in boards for row in board.rows for history in row.histories])
    rows = [
        {
            "Watching": Cell(each.watching, order=each.watching),
            "Hits": Cell(f"{each.hits}/{each.collapses}", order=each.hits),
            "False alarms": Cell(f"{each.false_alarms}/{each.survivors}", order=each.false_alarms),
            "Median lead (steps)": Cell(
                "n/a" if each.median_lead is None else f"{each.median_lead:g}", "", each.median_lead
            ),
        }
        for each in records
    ]
    caption = (
        "The detector of the live display, replayed on every run above. A hit is an alarm before a collapse. "
        "A false alarm is one in a run that never collapsed, even if that run got worse."
    )
    return [Comparison("Early warning", caption, rows)] if records[0].collapses else []


def comparisons(boards: Sequence[Board]) -> list[Comparison]:
    replays = [_replay_table(board, others) for board in boards if (others := _replays(board, boards))]
    return replays + _alarm_table(boards)

"""The tables of a suite with axes, for the terminal, Markdown and HTML alike."""

from rlzoo.files.text import printable
from rlzoo.report.cells import Cell, Rows, cells, estimate_cell, name_cell
from rlzoo.scoring.intervals import Estimate
from rlzoo.scoring.ladder import Ladder, Standing
from rlzoo.scoring.leaderboard import Board, Row
from rlzoo.scoring.ranking import Place
from rlzoo.scoring.results import Results

HOW_TO_READ_STANDARD = (
    "A run held if it learnt and did not fall for good. k3 growth is the factor by which the sampler's KL from the "
    "learner rose, and lower is better. Entropy stability is 1 without any spike. Accuracy is on held-out problems, "
    "late in the run. The score puts the three together. Brackets are 95% intervals over seeds, and after a rank, the "
    "places that ties allow."
)
HOW_TO_READ_LADDER = (
    "A score is the share of the attainable accuracy gained, lowered by growing mismatch and unstable entropy. "
    "Brackets are 95% intervals over seeds, and after a rank, the places that ties allow. An entry holds a rung if "
    "most seeds keep half of that gain without collapsing, and breaks at the first that it does not hold."
)


def _rank_and_name(row: Row, place: Place | None, unranked_because: str | None, seeds: int) -> dict[str, Cell]:
    name = name_cell(row)
    if place is None:
        reason = unranked_because or ""
        return {"Rank": Cell("incomplete" if reason.startswith("not run") else reason), "Algorithm": name}
    ties = f"[{place.best}-{place.worst}]" if place.best < place.worst and seeds > 1 else ""
    return {"Rank": Cell(str(place.rank), ties, place.rank), "Algorithm": name}


def _standing(entry: Standing) -> dict[str, Cell]:
    seeds = min(len(row.runs) for row in entry.rows.values())
    named = _rank_and_name(entry.first_row, entry.place, entry.unranked_because, seeds)
    return named | {"Score": estimate_cell(entry.estimate(), ".2f")}


def _held(row: Row | None) -> Cell:
    return Cell(f"{sum(row.held)}/{len(row.held)}", order=sum(row.held) / len(row.held)) if row else Cell("not run")


def _as_factor(doublings: Estimate) -> Cell:
    # No level is under the opening one, so a factor is at least 1.
    ends = (None if each is None else 2 ** min(max(each, 0), 20) for each in vars(doublings).values())
    cell = estimate_cell(Estimate(*ends), ".1f")
    return cell if cell.order is None else Cell(f"{cell.text}x", cell.interval, cell.order)


def three_scores(row: Row | None) -> dict[str, Cell]:
    accuracy, growth, entropy = (
        row.estimate(score) if row else Estimate() for score in ("accuracy", "growth", "entropy_stability")
    )
    return {
        "Accuracy": estimate_cell(accuracy, ".2f"),
        "k3 growth": _as_factor(growth),
        "Entropy stability": estimate_cell(entropy, ".2f"),
    }


def result_cells(row: Row) -> dict[str, Cell]:
    """Of one entry on one track of `standard`."""
    return {"Score": estimate_cell(row.estimate("score"), ".2f"), "Held": _held(row), **three_scores(row)}


def condition_table(board: Board) -> Rows:
    return [
        _rank_and_name(row, row.place, row.unranked_because, len(row.runs)) | result_cells(row)
        for row in board.rows
        if row.runs
    ]


def overall_table(ladder: Ladder) -> Rows:
    """For `standard`, the three scores are those of the first condition, which every entry runs."""
    standings, rungs = ladder.standings(), [rung for listed in ladder.rungs.values() for rung in listed]
    if ladder.is_standard:
        return [
            _standing(entry)
            | {f"Held {rung}": _held(entry.rows.get(rung)) for rung in rungs}
            | three_scores(entry.rows.get(rungs[0]))
            for entry in standings
        ]
    on_axis = {axis: {entry.label: entry for entry in ladder.standings(axis)} for axis in ladder.rungs}
    return [
        _standing(entry) | {axis: _on_axis(entries.get(entry.label), axis) for axis, entries in on_axis.items()}
        for entry in standings
    ]


def paper_table(results: Results) -> Rows:
    """Without ranks, which mean little among a chosen few. Empty for other trainers' logs."""
    ladder = results.ladder
    # Other suites have other columns, so beside `standard` they are left out, as they are from the CSV.
    boards = [board for board in results.boards if not ladder or board.record.suite.scoring.combine == "standard"]
    if ladder and not ladder.is_standard:
        rows = overall_table(ladder)
    else:
        by_track = [(board, row) for board in boards for row in board.rows if row.runs]
        rows = [
            {"Track": Cell(printable(board.title)), "Algorithm": name_cell(row)}
            | (result_cells(row) if row.is_standard else dict(list(cells(board, row).items())[2:-2]))
            for board, row in by_track
        ]
    alike = all(row.keys() == rows[0].keys() for row in rows) and not results.foreign
    unneeded = {"Rank", *(["Track"] if len(boards) == 1 else [])}
    return [{name: cell for name, cell in row.items() if name not in unneeded} for row in rows] if alike else []


def _on_axis(entry: Standing | None, axis: str) -> Cell:
    if not entry or not (mean := entry.mean()):
        return Cell("n/a")
    point = entry.breaking_point(axis)
    outcome = f"breaks at {point.removeprefix(f'{axis}-')}" if point else "holds"
    return Cell(f"{mean.value:.2f}", printable(outcome), mean.value)

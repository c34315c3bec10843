"""The verdicts and the figures, as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlzoo.files.writing import make_folder, to_json, write_text
from rlzoo.report.cells import NO_FORECAST, caption
from rlzoo.report.figures.claims import rounding_figure, training_figures
from rlzoo.report.figures.plots import save_png
from rlzoo.report.templates import render, require_ours
from rlzoo.scoring.leaderboard import Board
from rlzoo.studies.claims import rounding
from rlzoo.studies.claims.effects import SLOPE, ClaimResult, growth_in
from rlzoo.studies.claims.study import judge_board, verdict_row, widening

FORMAT = 1


def write_report(names: Sequence[str], board: Board | None, folder: Path) -> tuple[list[ClaimResult], dict[str, Any]]:
    make_folder(folder)
    require_ours(folder / "README.md")
    verdicts = judge_board(names, board) if board else []
    figures = dict(training_figures({row.label: row for row in board.rows if row.runs})) if board else {}
    table: dict[str, dict[str, float]] = {}
    if rounding.NAME in names:
        simulations = [rounding.simulate(seed) for seed in rounding.SEEDS]
        verdicts.append(rounding.judge_table(simulations))
        figures.update([rounding_figure(simulations)])
        table = {str(each.seed): each.statistics() for each in simulations} | {
            "average": rounding.averages(simulations)
        }
    for number, figure in figures.items():
        save_png(figure, folder / f"figure-{number}.png")
    result = {
        "format": FORMAT,
        "claims": [verdict.as_dict() for verdict in verdicts],
        "table_2": table or None,
        "figures": [f"figure-{number}.png" for number in sorted(figures)],
        "about": board and {"track": board.title, **board.describe()},
    }
    write_text(folder / "claims.json", to_json(result, indent=2) + "\n")
    shown = {"rows": map(verdict_row, verdicts), "table": table, "figures": sorted(figures)}
    growth = growth_in(board.record) if board else SLOPE
    about = board and caption(board) + widening(board)
    tuned = any(each.verdict == "by construction" for each in verdicts)
    page = render("claims.md.jinja", caption=about, no_forecast=NO_FORECAST, growth=growth.words, tuned=tuned, **shown)
    write_text(folder / "README.md", page)
    return verdicts, result

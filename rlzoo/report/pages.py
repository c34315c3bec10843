"""The leaderboard as JSON, Markdown and one self-contained HTML page."""

import base64
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from rlzoo.files.writing import make_folder, to_json, write_text
from rlzoo.report import cells, plots
from rlzoo.report.templates import render, require_ours
from rlzoo.scoring.leaderboard import Board, Row, as_json


def _inline(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.as_svg(figure)).decode()


def write_leaderboard(boards: Sequence[Board], folder: Path) -> list[Path]:
    make_folder(folder)
    written = [folder / name for name in ("leaderboard.json", "README.md", "index.html")]
    require_ours(*written[1:])
    write_text(written[0], to_json(as_json(boards), indent=2) + "\n")

    tables, entries = [], defaultdict[str, list[tuple[Board, Row]]](list)
    for index, board in enumerate(boards):
        figure = plots.curves({row.label: row.histories for row in board.rows}, f"Track: {board.title}")
        plain = re.fullmatch(r"[\w.-]+", board.title)
        written.append(folder / f"curves-{board.title if plain else index + 1}.png")
        plots.save_png(figure, written[-1])
        rows = [(row, cells.cells(board, row)) for row in board.rows]
        tables.append(
            {
                "board": board,
                "caption": cells.caption(board),
                "rows": rows,
                "png": written[-1].name,
                "svg": _inline(figure),
            }
        )
        for row in board.rows:
            entries[row.label].append((board, row))
    shared = {"tables": tables, "no_forecast": cells.NO_FORECAST, "how_to_read": cells.HOW_TO_READ}
    write_text(written[1], render("leaderboard.md.jinja", **shared))
    sections = {
        label: {
            "anchor": f"algorithm-{index}",
            "rows": pairs,
            "svg": _inline(plots.curves({board.title: row.histories for board, row in pairs}, label)),
        }
        for index, (label, pairs) in enumerate(sorted(entries.items()), 1)
    }
    write_text(written[2], render("leaderboard.html.jinja", sections=sections, **shared))
    return written

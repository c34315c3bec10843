"""The leaderboard as JSON, Markdown and one self-contained HTML page."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rlzoo.analysis.ladder import as_json
from rlzoo.analysis.leaderboard import Board, Row
from rlzoo.config.suite import CORE_ALGORITHMS
from rlzoo.files.writing import make_folder, to_json, write_text
from rlzoo.report import cells, comparisons, plots
from rlzoo.report.templates import render, require_ours
from rlzoo.runs.history import History

_CLUSTER_SUITES, _MOST_CURVES = ("paper", "gpu"), 12
Entries = Mapping[str, Sequence[History]]


def _inline(entries: Entries, title: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.as_svg(plots.curves(entries, title))).decode()


def _overview(board: Board) -> tuple[Entries, str]:
    core = sorted((row for row in board.rows if row.label in CORE_ALGORITHMS), key=lambda row: row.label)
    crowded = len(board.rows) > _MOST_CURVES and core
    rows = core if crowded else sorted(board.rows, key=lambda row: row.label)
    return {row.label: row.histories for row in rows}, f"Track: {board.title}" + " (core algorithms)" * bool(crowded)


def _png_name(index: int, board: Board) -> str:
    return f"curves-{board.title if re.fullmatch(r'[A-Za-z0-9_.-]+', board.title) else index + 1}.png"


def _texts(boards: Sequence[Board], draw: Callable[[Entries, str], str]) -> dict[str, str]:
    tables, entries = [], defaultdict[str, list[tuple[Board, Row]]](list)
    for index, board in enumerate(comparisons.main_boards(boards)):
        rows = [(row, cells.cells(board, row)) for row in board.rows]
        pictures = {"png": _png_name(index, board), "svg": draw(*_overview(board))}
        tables.append({"board": board, "caption": cells.caption(board), "rows": rows, **pictures})
    for board in boards:
        for row in board.rows:
            entries[row.label].append((board, row))
    sections = {
        label: {
            "anchor": f"algorithm-{index}",
            "rows": pairs,
            "svg": draw({board.title: row.histories for board, row in pairs}, label),
        }
        for index, (label, pairs) in enumerate(sorted(entries.items()), 1)
    }
    run = {board.record.suite.name for board in boards if not board.record.suite.changes}
    shared = {
        "tables": tables,
        "comparisons": comparisons.comparisons(boards),
        "not_run": [name for name in _CLUSTER_SUITES if name not in run],
        "no_forecast": cells.NO_FORECAST,
        "how_to_read": cells.HOW_TO_READ,
    }
    return {
        "leaderboard.json": to_json(as_json(boards), indent=2) + "\n",
        "README.md": render("leaderboard.md.jinja", **shared),
        "index.html": render("leaderboard.html.jinja", sections=sections, **shared),
    }


def write_leaderboard(boards: Sequence[Board], folder: Path) -> list[Path]:
    make_folder(folder)
    require_ours(folder / "README.md", folder / "index.html")
    written = []
    for name, text in _texts(boards, _inline).items():
        written.append(folder / name)
        write_text(written[-1], text)
    for index, board in enumerate(comparisons.main_boards(boards)):
        written.append(folder / _png_name(index, board))
        plots.save_png(plots.curves(*_overview(board)), written[-1])
    return written


def stale_pages(boards: Sequence[Board], folder: Path) -> list[str]:
    """The pages whose text is not what the results give. Pictures are left out: their bytes vary with matplotlib."""

    def stored(path: Path) -> str:
        return re.sub(r"data:image/[^\"]*", "", path.read_text(encoding="utf-8")) if path.exists() else ""

    return [name for name, text in _texts(boards, lambda *_: "").items() if stored(folder / name) != text]

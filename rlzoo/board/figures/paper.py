"""Tables as CSV and LaTeX, and figures as PDF, SVG and PNG, in which users' names stay text."""

import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlzoo.board.cells import Cell, Rows, as_text
from rlzoo.board.columns import COLUMN
from rlzoo.board.figures.plots import COLOURS, literal, panels
from rlzoo.board.templates import MARK, require_ours
from rlzoo.errors import UserError
from rlzoo.files.writing import make_folder, replacing, write_text

TABLES, FIGURES = (".csv", ".tex"), (".pdf", ".svg", ".png")
_NEW_LINE = r"\\[-3pt]"
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"[": "{[}", "*": "{*}", "\n": " "}  # at the start of a row, LaTeX would take these two for options of \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def require_kinds(paths: Sequence[Path], suffixes: Sequence[str], flag: str) -> None:
    for path in paths:
        if path.suffix.lower() not in suffixes:
            raise UserError(f"{flag} writes {', '.join(suffixes)} files, so it cannot write {path}.")
    require_ours(*paths)


def as_csv(table: pd.DataFrame) -> str:
    def inert(value: object) -> object:
        text = as_text(value) if isinstance(value, str | list) else value
        # A spreadsheet would run it as a formula.
        return f"'{text}" if isinstance(text, str) and re.match(r"\s*[=+\-@]", text) else text

    return table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def as_latex(table: pd.DataFrame) -> str:
    """It needs the booktabs package."""
    sides = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
    lines = (table.columns, *table.astype(object).itertuples(index=False))
    return _tabular(sides, [[as_text(value).translate(_LATEX) for value in line] for line in lines])


def _tabular(sides: str, lines: Sequence[Sequence[str]]) -> str:
    header, *rows = (" & ".join(line) + r" \\" for line in lines)
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}", f"% {MARK}", ""])


def rows_as_latex(rows: Rows) -> str:
    """Each interval stands under its value, so that the table fits a page. It needs the booktabs package."""

    def shown(cell: Cell) -> str:
        text, interval = (each.translate(_LATEX) for each in (cell.tagged, cell.interval))
        return _stacked(text, rf"\scriptsize {interval}") if interval else text

    header = [_stacked(*(word.translate(_LATEX) for word in name.split(" ", 1))) for name in rows[0]]
    sides = "".join("l" if name in ("Algorithm", "Track") else "c" for name in rows[0])
    return _tabular(sides, [header, *([shown(cell) for cell in row.values()] for row in rows)])


def _stacked(*lines: str) -> str:
    return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{_NEW_LINE.join(lines)}\end{{tabular}}" if lines[1:] else lines[0]


def save_table(table: pd.DataFrame, path: Path, compact: Rows | None = None) -> None:
    """A spreadsheet gets every column, and LaTeX the `compact` form where there is one."""
    make_folder(path.parent)
    is_csv = path.suffix.lower() == ".csv"
    write_text(path, as_csv(table) if is_csv else rows_as_latex(compact) if compact else as_latex(table))


def save_figure(figure: Figure, path: Path) -> None:
    make_folder(path.parent)
    kind = path.suffix[1:].lower()
    # Real fonts, which journals ask for and which keep the text searchable.
    with replacing(path) as partial, matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        figure.savefig(partial, format=kind, dpi=150, metadata={"Software" if kind == "png" else "Creator": MARK})


def _margins(table: pd.DataFrame, value: str, low: str, high: str) -> np.ndarray:
    middle, lower, upper = (table[name].to_numpy(float) for name in (value, low, high))
    return np.nan_to_num([middle - lower, upper - middle]).clip(min=0)


def _dots(axes: Axes, names: Sequence[str], table: pd.DataFrame, *columns: str) -> None:
    axes.errorbar(
        table[columns[0]].to_numpy(float), range(len(table)), xerr=_margins(table, *columns), fmt="o", color=COLOURS[0]
    )
    axes.set_yticks(range(len(table)), [literal(name)[-45:] for name in names])
    axes.set_ylim(len(table) - 0.5, -0.5)


def leaderboard_figure(table: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1)
    table = table[table["score"].notna()]
    figure.set_figheight(1.2 + 0.25 * len(table))
    names = [row["algorithm"] + " (control)" * row["control"] for row in table.to_dict("records")]
    _dots(axes, names, table, "score", "score_low", "score_high")
    axes.set_xlabel("score, with its 95% interval")
    return figure


def comparison_figure(table: pd.DataFrame, first: str, second: str) -> Figure:
    scores = list(dict.fromkeys(table["score"]))
    figure, axes = panels(len(scores), 4)
    for score, panel in zip(scores, axes, strict=True):
        rows = table[table["score"] == score]
        _dots(panel, list(rows["track"]), rows, "difference", "low", "high")
        panel.axvline(0, color="black", linewidth=1)
        panel.set_title(COLUMN[score].heading + " (lower is better)" * COLUMN[score].lower_is_better)
    figure.suptitle(literal(f"{first} less {second}, with 95% intervals"), x=0.01, ha="left", fontweight="bold")
    return figure


def sweep_figure(table: pd.DataFrame, keys: Sequence[str], scores: Sequence[str]) -> Figure:
    """A row of panels for each swept setting, with a line for each track and each value of the other settings."""
    figure, axes = panels(len(keys) * len(scores), len(scores))
    for index, panel in enumerate(axes):
        key, score = keys[index // len(scores)], scores[index % len(scores)]
        values, others = list(dict.fromkeys(table[key])), ["track", *(other for other in keys if other != key)]
        for number, (group, rows) in enumerate(table.groupby(others, sort=False, dropna=False)):
            label = ", ".join(
                [group[0], *(f"{name}={value}" for name, value in zip(others[1:], group[1:], strict=True))]
            )
            x = [values.index(value) + 0.02 * number for value in rows[key]]
            margins = _margins(rows, score, f"{score}_low", f"{score}_high")
            colour, dashes = COLOURS[number % len(COLOURS)], ("-o", "--o", ":o")[number // len(COLOURS) % 3]
            y = rows[score].to_numpy(float)
            panel.errorbar(x, y, margins, fmt=dashes, color=colour, capsize=2, label=literal(label))
        panel.set_xticks(range(len(values)), [literal(str(value)) for value in values])
        panel.set(xlabel=literal(key), title=score.replace("_", " "))
        if score == scores[0]:
            panel.legend(fontsize=7, frameon=False)
    return figure

"""A finding as its file and its plot."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rlzoo.board.figures.plots import COLOURS, literal, panels, save_png
from rlzoo.board.findings import Finding, Line
from rlzoo.files.writing import make_folder, write_text
from rlzoo.runs.history import Series

_MARKERS = "os^Dv"
_LEGEND_LETTERS = 80
"""What fits under one panel."""


def line_of(label: str, series: Series) -> Line:
    return Line(label=label, x=series.steps.tolist(), y=[float(f"{value:.3g}") for value in series.values])


def finding_figure(finding: Finding) -> Figure:
    across = 2 if len(finding.panels) == 4 else min(3, len(finding.panels))
    figure, axes = panels(len(finding.panels), across)
    for panel, drawn in zip(finding.panels, axes, strict=True):
        for place, line in enumerate(panel.lines):
            index = place if line.style is None else line.style
            style: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
            if line.x_ends:
                drawn.hlines(line.y, *line.x_ends, color=style["color"])
                drawn.axvline(0, color="grey", linewidth=0.8)
                style["linestyle"] = "none"
            drawn.plot(line.x, line.y, markersize=4 if len(line.x) < 20 else 2, label=literal(line.label), **style)
        # After the lines, since even a range of None stops the axis from following them.
        drawn.set(title=literal(panel.title), xlabel=panel.x_label, ylabel=panel.y_label, ylim=panel.y_range)
        if panel.y_names:
            drawn.set(yticks=range(len(panel.y_names)), yticklabels=panel.y_names, ylim=(len(panel.y_names), -1))
    lines, labels = axes[0].get_legend_handles_labels()
    columns = min(3, max(1, _LEGEND_LETTERS // max(map(len, labels), default=1))) * across
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
    return figure


def write_finding(finding: Finding, folder: Path) -> Path:
    make_folder(folder)
    if finding.panels:
        save_png(finding_figure(finding), folder / f"{finding.name}.png")
    write_text(folder / f"{finding.name}.json", finding.model_dump_json(indent=1) + "\n")
    return folder / f"{finding.name}.json"

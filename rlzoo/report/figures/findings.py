"""A study's finding as its file and its plot."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlzoo.files.writing import make_folder, write_text
from rlzoo.report.figures.plots import literal, panels, save_png
from rlzoo.studies.findings import Finding, Line

# Okabe and Ito's colours, which the colour-blind can tell apart. The markers differ too.
COLOURS, _MARKERS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9"), "os^Dv"
_LEGEND_LETTERS = 80
"""What fits under one panel."""
_SIDES = (
    ((5, 0), "left", "center"),
    ((-5, 0), "right", "center"),
    ((0, 5), "center", "bottom"),
    ((0, -5), "center", "top"),
)


def finding_figure(finding: Finding) -> Figure:
    figure, axes = panels(len(finding.panels))
    for panel, drawn in zip(finding.panels, axes, strict=True):
        for index, line in enumerate(panel.lines):
            colour, marker = COLOURS[index % len(COLOURS)], _MARKERS[index % len(_MARKERS)]
            if panel.points_only:
                drawn.plot(line.x, line.y, "o", color=COLOURS[0])
            else:
                drawn.plot(
                    line.x,
                    line.y,
                    color=colour,
                    marker=marker,
                    markersize=4 if len(line.x) < 20 else 2,
                    label=literal(line.label),
                )
        # After the lines, since even a range of None stops the axis from following them.
        drawn.set(title=literal(panel.title), xlabel=panel.x_label, ylabel=panel.y_label, ylim=panel.y_range)
        if panel.log_x:
            drawn.set_xscale("log")
            drawn.set_xticks(panel.lines[0].x, [f"{x:g}" for x in panel.lines[0].x])
            drawn.minorticks_off()
    if not finding.panels[0].points_only:
        lines, labels = axes[0].get_legend_handles_labels()
        columns = min(3, max(1, _LEGEND_LETTERS // max(map(len, labels), default=1))) * len(axes)
        figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
    for panel, drawn in zip(finding.panels, axes, strict=True):
        if panel.points_only:
            figure.draw_without_rendering()
            _name_points(drawn, panel.lines)
    return figure


def _name_points(axes: Axes, points: Sequence[Line]) -> None:
    """Each name takes the first free side of its point. One with no room is left to the study's table."""
    taken = [dot.get_window_extent() for dot in axes.lines]
    for point in points:
        for offset, across, up in _SIDES:
            name = axes.annotate(
                literal(point.label), (point.x[0], point.y[0]), offset, textcoords="offset points", ha=across, va=up
            )
            name.set(size=7, in_layout=False)
            box = name.get_window_extent()
            if not box.count_overlaps(taken) and axes.bbox.containsx(box.x0) and axes.bbox.containsx(box.x1):
                taken.append(box)
                break
            name.remove()


def write_finding(finding: Finding, folder: Path) -> Path:
    make_folder(folder)
    if finding.panels:
        save_png(finding_figure(finding), folder / f"{finding.name}.png")
    write_text(folder / f"{finding.name}.json", finding.model_dump_json(indent=1) + "\n")
    return folder / f"{finding.name}.json"

"""Curves, drawn without pyplot so that no window or global state is involved."""

from collections.abc import Mapping, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter, StrMethodFormatter

from rlzoo.board.figures.curve_points import mean_curve, stretches
from rlzoo.board.table import Table
from rlzoo.board.templates import MARK, require_ours
from rlzoo.files.text import printable
from rlzoo.files.writing import replacing
from rlzoo.runs.history import History, Series

_TITLES = {
    "mismatch": "mismatch (std of rho)",
    "k3_kl": "k3: the sampler's KL from the learner",
    "reward": "training reward",
    "rho_max": "largest rho",
    "entropy": "entropy (nats)",
    "accuracy": "held-out accuracy",
}
_GAPS = ("mismatch", "k3_kl")
_ON_LOG_AXES = (*_GAPS, "rho_max")
_POINTS, _SPIKY_POINTS, _RUN_POINTS = 40, 10, 60
# Okabe and Ito's colours, which the colour-blind can tell apart, without their yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999", "#8c510a")


def literal(text: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(4 * columns, 6), 3 * rows + 0.7), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.grid(alpha=0.25)
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def log_scale(axes: Axes) -> None:
    axes.set_yscale("log", nonpositive="mask")
    low, high = axes.get_ylim()
    subs = (1, 1.5, 2, 3, 5, 7) if high / low < 15 else (1, 3) if high / low < 2000 else (1,)
    axes.yaxis.set_major_locator(AutoLocator() if high / low < 2 else LogLocator(subs=subs))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def curves(
    entries: Mapping[str, Sequence[History]], title: str, signals: Sequence[str] = ("mismatch", "entropy", "accuracy")
) -> Figure:
    figure = curves_by_track({"": entries}, signals)
    figure.suptitle(literal(title), x=0.01, ha="left", fontweight="bold")
    return figure


def curves_by_track(tracks: Mapping[str, Mapping[str, Sequence[History]]], signals: Sequence[str]) -> Figure:
    """A row for each track. Each entry has a line for its mean, in a band from its lowest seed to its highest."""
    figure, axes = panels(len(tracks) * len(signals), len(signals) if len(tracks) > 1 else 4)
    names = list(dict.fromkeys(name for entries in tracks.values() for name in entries))
    styles: dict[str, dict[str, Any]] = {
        name: {"color": COLOURS[i % 7], "linestyle": ("-", "--", ":", "-.")[i // 7 % 4]} for i, name in enumerate(names)
    }
    for panel, (track, signal) in zip(axes, product(tracks, signals), strict=True):
        panel.set(title=_TITLES.get(signal, signal.replace("_", " ")), xlabel="step")
        panel.set_ylabel(literal(track) if signal == signals[0] else "", fontweight="bold")
        for name, histories in tracks[track].items():
            _draw_band(panel, signal, [history[signal] for history in histories], styles[name])
        if not panel.lines:
            absent = "none to speak of" if signal in _GAPS else "not measured"
            panel.text(0.5, 0.5, absent, ha="center", color="0.4", transform=panel.transAxes)
            panel.set(xticks=[], yticks=[], xlabel="")
        elif signal in _ON_LOG_AXES:
            log_scale(panel)
    figure.legend(
        [axes[0].plot([], [], **style)[0] for style in styles.values()],
        [literal(name)[-40:] for name in names],
        loc="outside lower center",
        ncols=min(len(names), 9 if max(map(len, names)) < 12 else 6),
        frameon=False,
    )
    return figure


def _draw_band(panel: Axes, signal: str, seeds: Sequence[Series], style: Mapping[str, Any]) -> None:
    # One rare token can lift a step's mismatch tenfold, so each of its points is a mean over more steps.
    parts = stretches(seeds, _SPIKY_POINTS if signal in ("mismatch", "rho_max") else _POINTS)
    curve = mean_curve(seeds, parts, geometric=signal in _ON_LOG_AXES)
    if curve and not (signal in _GAPS and curve.is_negligible):
        panel.plot(curve.steps, curve.mean, linewidth=1.5, marker="o" * (len(curve.steps) == 1), **style)
        panel.fill_between(curve.steps, curve.low, curve.high, color=style["color"], alpha=0.12, linewidth=0)


def run_curves(runs: Table, labels: Sequence[str]) -> Figure:
    """A row for each track, and a line for each seed, since a mean would hide that each falls at a step of its own."""
    tracks, colours = runs.by_track, dict(zip(labels, cycle((COLOURS[1], COLOURS[0], *COLOURS[2:]))))
    figure, axes = panels(3 * len(tracks))
    for panel, (track, signal) in zip(axes, product(tracks, ("accuracy", "k3_kl", "entropy")), strict=True):
        drawn = [row for row in tracks[track] if row.algorithm in colours]
        # A run without evaluations still has its reward.
        signal = "reward" if signal == "accuracy" and not any(len(row.history[signal]) for row in drawn) else signal
        panel.set(title=_TITLES[signal], xlabel="step")
        for row in drawn:
            series = row.history[signal].in_blocks(max(1, round(row.history.span[1] / _RUN_POINTS)))
            style: dict[str, Any] = {
                "color": colours[row.algorithm],
                "linewidth": 1.2,
                "alpha": 0.85,
                "marker": "o" * (len(series) == 1),
            }
            panel.plot(series.steps, series.values, **style)
        if signal in ("accuracy", "reward"):
            panel.set_ylabel(literal(track) * (len(tracks) > 1), fontweight="bold")
            panel.update_datalim([(1, 0), (1, 1)])
            panel.autoscale_view()
        elif signal == "k3_kl" and any(row.history[signal].values.any() for row in drawn):
            log_scale(panel)
    handles = [axes[0].plot([], [], color=colour)[0] for colour in colours.values()]
    names = [literal(name)[-40:] for name in labels]
    figure.legend(handles, names, loc="outside upper right", ncols=len(labels), frameon=False)
    where = f" on {runs[0].track}" * (len(tracks) == 1)
    figure.suptitle(literal(f"Each line is one run{where}"), x=0.01, ha="left", fontweight="bold")
    return figure


def save_png(figure: Figure, path: Path) -> None:
    require_ours(path)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100, metadata={"Software": MARK})

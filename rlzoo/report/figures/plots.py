"""Curves, drawn without pyplot so that no window or global state is involved."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter, StrMethodFormatter

from rlzoo.diagnosis.early_warning import LIMITS
from rlzoo.diagnosis.verdict import Diagnosis
from rlzoo.files.text import printable
from rlzoo.files.writing import replacing
from rlzoo.report.figures.curve_points import mean_curve, stretches
from rlzoo.report.templates import MARK
from rlzoo.runs.history import History, Series
from rlzoo.scoring.standard import levels

_TITLES = {
    "mismatch": "mismatch (std of rho)",
    "k3_kl": "k3: the sampler's KL from the learner",
    "reward": "training reward",
    "rho_max": "largest rho",
    "entropy": "entropy (nats)",
    "accuracy": "held-out accuracy",
}
_GAPS = ("mismatch", "k3_kl")
_POINTS, _SPIKY_POINTS = 40, 10
# Okabe and Ito's colours, which the colour-blind can tell apart, without their yellow.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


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
        name: {"color": _COLOURS[i % 7], "linestyle": ("-", "--", ":", "-.")[i // 7 % 4]}
        for i, name in enumerate(names)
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
        elif signal in (*_GAPS, "rho_max"):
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
    curve = mean_curve(seeds, stretches(seeds, _SPIKY_POINTS if signal in ("mismatch", "rho_max") else _POINTS))
    if curve and not (signal in _GAPS and curve.is_negligible):
        panel.plot(curve.steps, curve.mean, linewidth=1.5, marker="o" * (len(curve.steps) == 1), **style)
        panel.fill_between(curve.steps, curve.low, curve.high, color=style["color"], alpha=0.12, linewidth=0)


def run_curves(entries: Mapping[str, Sequence[History]], track: str) -> Figure:
    """A line for each seed, since a mean would hide that each falls at a step of its own."""
    figure, axes = panels(3)
    colours = dict(zip(entries, cycle((_COLOURS[1], _COLOURS[0], *_COLOURS[2:]))))
    for panel, signal in zip(axes, ("reward", "k3_kl", "entropy"), strict=True):
        panel.set(title=_TITLES[signal], xlabel="step")
        for name, histories in entries.items():
            for series in filter(len, (history[signal] for history in histories)):
                level = levels(series.values)
                steps = series.steps[(len(series) - len(level)) // 2 :][: len(level)]
                panel.plot(steps, level, color=colours[name], linewidth=1.2, alpha=0.85, marker="o" * (len(level) == 1))
    axes[0].update_datalim([(1, 0), (1, 1)])
    axes[0].autoscale_view()
    if any(history["k3_kl"].values.any() for histories in entries.values() for history in histories):
        log_scale(axes[1])
    handles = [axes[0].plot([], [], color=colour)[0] for colour in colours.values()]
    names = [literal(name)[-40:] for name in entries]
    figure.legend(handles, names, loc="outside upper right", ncols=len(entries), frameon=False)
    figure.suptitle(literal(f"Each line is one run on {track}"), x=0.01, ha="left", fontweight="bold")
    return figure


def diagnosis_figure(diagnosis: Diagnosis) -> Figure:
    history = diagnosis.history
    signals = [signal for signal in LIMITS if len(history[signal])] or ["reward"]
    figure, axes = panels(len(signals))
    for panel, signal in zip(axes, signals, strict=True):
        series = history[signal]
        panel.plot(
            series.steps,
            series.values,
            color="C0",
            linewidth=1,
            alpha=0.35 if len(series) > 60 else 1,
            marker="." if len(series) < 20 else "",
        )
        if len(series) > 60:
            panel.plot(series.smoothed().steps, series.smoothed().values, color="C0")
        name = (
            f"mismatch: {history.mismatch_metric}"[:52]
            if signal == "mismatch" and history.mismatch_metric != signal
            else signal
        )
        panel.set_title(literal(name), fontsize=9)
        panel.set_xlabel("step")
        # A gradient norm is 0 at a step whose groups were all flat.
        positive = series.values[series.values > 0]
        wide = len(positive) > 0.8 * len(series) and positive.max() > 5 * positive.min()
        if signal in ("mismatch", "entropy", "grad_norm") and wide:
            log_scale(panel)
        for move in diagnosis.moves:
            if move.signal == signal:
                panel.axvspan(move.onset, move.last, color="C1", alpha=0.15, linewidth=0)
        if diagnosis.onset_step is not None:
            panel.axvline(diagnosis.onset_step, color="C3", linewidth=1)
    onset = (
        ""
        if diagnosis.onset_step is None
        else f" from step {diagnosis.onset_step:.0f} (red line; abnormal moves are shaded)"
    )
    figure.suptitle(
        literal(f"{history.name[-60:]}\n{diagnosis.verdict}{onset}"), x=0.01, ha="left", fontsize=10, fontweight="bold"
    )
    return figure


def save_png(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100, metadata={"Software": MARK})


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    # A fixed salt and no date, so that the same results give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "rlzoo", "svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()

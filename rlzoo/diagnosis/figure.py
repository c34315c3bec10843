"""A diagnosis as a plot: each signal, with its abnormal moves and the onset."""

from matplotlib.figure import Figure

from rlzoo.board.figures.plots import literal, log_scale, panels
from rlzoo.diagnosis.verdict import Diagnosis
from rlzoo.runs.early_warning import LIMITS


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

"""The paper's figures, drawn from our runs. Those of a single run take the lowest seed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rlzoo.board.claims.effects import CLIPPING, DELTA_ZERO, DISTORTION, trend, until_collapse
from rlzoo.board.claims.rounding import FIGURE, Simulation
from rlzoo.board.figures.plots import curves, literal, log_scale, panels
from rlzoo.board.table import Table
from rlzoo.objective.discrepancy import BIN_EDGES, BIN_KEYS

# The verdicts rest on k3, so it is drawn beside the paper's own measure.
_DYNAMICS = ("accuracy", "k3_kl", "mismatch", "entropy")
_CURVES = {
    2: ("TIS against plain token clipping", ("grpo", "tis"), _DYNAMICS),
    4: ("the strength of token clipping", (*CLIPPING, "gspo"), _DYNAMICS),
    5: ("distortion of unlikely tokens (delta is 2 by default)", DISTORTION, _DYNAMICS),
    9: ("other measures of the discrepancy", ("grpo", "tis"), ("pcc", "rho_max")),
    10: ("distortion up and down", ("gspo", "distortion", DELTA_ZERO), _DYNAMICS),
    12: ("unbiased noise", ("gspo", "noise"), _DYNAMICS),
    14: ("which signal moves first under GRPO", CLIPPING, ("mismatch", "entropy", "grad_norm")),
}


def _titled(figure: Figure, number: int, title: str) -> tuple[int, Figure]:
    figure.suptitle(literal(f"Figure {number}: {title}"), x=0.01, ha="left", fontweight="bold")
    return number, figure


def training_figures(rows: Mapping[str, Table]) -> Iterator[tuple[int, Figure]]:
    """Every figure whose runs are among `rows`."""
    for number, (title, names, signals) in _CURVES.items():
        if rows.keys() >= set(names):
            yield _titled(curves({name: rows[name].histories for name in names}, "", signals), number, title)
    if "tis" in rows and _tokens(rows["tis"]):
        yield _titled(_probabilities(rows["tis"]), 3, "each token's probability on both sides, under TIS")
    if rows.keys() >= {"gspo", "distortion"}:
        yield _titled(_hacking([rows["gspo"], rows["distortion"]]), 6, "the hacking signal J")
    if "grpo" in rows:
        yield _titled(_by_probability(rows["grpo"]), 7, "rho by the learner's probability, under GRPO")


def _tokens(row: Table) -> Sequence[dict[str, Any]]:
    """Samples of log-probs. Of stored runs, only the lowest seed keeps them."""
    return row[0].run.tokens


def _probabilities(row: Table) -> Figure:
    figure, axes = panels(2)
    for panel, sample in zip(axes, _tokens(row), strict=False):
        sampler, learner = (np.exp(np.array(sample[side], dtype=float)) for side in ("sampler", "learner"))
        panel.scatter(sampler, learner, s=4, alpha=0.4, linewidths=0)
        panel.plot([0, 1], [0, 1], "--", color="C3", linewidth=1)
        title = f"step {sample['step']}: PCC {np.corrcoef(sampler, learner)[0, 1]:.3f}"
        panel.set(title=title, xlabel="sampler's probability", ylabel="learner's probability")
    return figure


def _hacking(rows: Sequence[Table]) -> Figure:
    figure, axes = panels(len(rows))
    for panel, row in zip(axes, rows, strict=True):
        series = until_collapse(row[0], "J")
        correlation = "n/a" if (value := trend(series)) is None else f"{value:+.2f}"
        panel.scatter(series.steps, series.values, s=8, color="C2")
        panel.set(title=f"{row[0].algorithm}: PCC with the step {correlation}", xlabel="step", ylabel="J")
    return figure


def _by_probability(row: Table) -> Figure:
    figure, (*spreads, drift) = panels(2 if _tokens(row) else 1)
    span = (-0.5, 0.5)
    for index, key in enumerate(BIN_KEYS):
        for spread, sample in zip(spreads, _tokens(row)[-1:], strict=True):
            learner, sampler = (np.array(sample[side], dtype=float) for side in ("learner", "sampler"))
            gaps = (learner - sampler)[np.searchsorted(BIN_EDGES[1:-1], np.exp(learner)) == index] / np.log(10)
            shares = np.full(len(gaps), 1 / max(len(gaps), 1))
            spread.hist(gaps.clip(*span), 40, range=span, weights=shares, histtype="step", color=f"C{index}")
            spread.set(title="at the last step", xlabel="log10 rho", ylabel="share of the bin's tokens")
        smoothed = row.histories[0][key].smoothed()
        drift.plot(smoothed.steps, smoothed.values, label=f"({BIN_EDGES[index]:g}, {BIN_EDGES[index + 1]:g}]")
    drift.set(title="mean rho, smoothed", xlabel="step")
    drift.axhline(1, color="black", linestyle="--", linewidth=1)
    log_scale(drift)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def rounding_figure(simulations: Sequence[Simulation]) -> tuple[int, Figure]:
    figure, axes = panels(2)
    for panel, side in zip(axes, ("fp32", "bf16"), strict=True):
        for each in simulations:
            panel.hist(getattr(each, side), 300, range=(0, 0.02), histtype="step", linewidth=0.6, log=True)
        panel.set(title=f"softmax in {side}", xlabel="probability of the sampled token", ylabel="tokens")
        panel.locator_params("x", nbins=5)
    return _titled(figure, FIGURE, "bf16 gathers probabilities on a few levels (a colour for each seed)")

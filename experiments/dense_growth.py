"""Whether a lasting error grows in a dense model as in a mixture of experts, and what routing replay removes."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from experiments.plots import line_of
from experiments.study import Batch, Setting, Study, made_with, seeds_held, with_interval
from rlzoo.board import findings
from rlzoo.board.figures.curve_points import mean_curve, stretches
from rlzoo.board.intervals import difference
from rlzoo.board.scores import GROWTH_UNIT
from rlzoo.board.table import Table
from rlzoo.runs.history import Series
from rlzoo.runs.stored import StoredRun

TRACK, SEEDS = "engine", range(31, 41)


def _models(setting: Setting) -> dict[str, tuple[str, ...]]:
    twin = f"{setting.suite().model.source}-dense"
    return {"MoE": (), "MoE with R3": ("engine.replay=r3",), "dense": (f"model.source={twin}",)}


def _batches(setting: Setting) -> Iterator[Batch]:
    for changes in _models(setting).values():
        yield setting.batch(["grpo"], [TRACK], SEEDS, changes)


def _curve(name: str, runs: Table) -> findings.Line:
    """As growth counts it: from each run's own opening, and on a log scale."""
    series = [
        Series(row.history.k3.steps, np.log2(row.history.k3.values / (row.scores.opening_k3 or 1))) for row in runs
    ]
    curve = mean_curve(series, stretches(series, 16))
    assert curve
    return line_of(name, Series(curve.steps, curve.mean))


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    models = {name: made_with(runs, TRACK, *changes) for name, changes in _models(setting).items()}
    growth = {name: {row.seed: row.scores.growth or 0 for row in own} for name, own in models.items()}
    excess, removed = (difference(growth["MoE"], growth[name]) for name in ("dense", "MoE with R3"))
    answer = excess.verdict(
        "It grows faster in the MoE", "It grows faster in the twin", "These seeds cannot tell them apart"
    )
    opening = fmean(models["dense"].values("opening_k3")) / fmean(models["MoE"].values("opening_k3"))
    rows = [
        [
            name,
            seeds_held(own),
            *map(with_interval, [own] * 3, ("growth", "opening_k3", "accuracy"), (".2f", ".4f", ".2f")),
        ]
        for name, own in models.items()
    ]
    lines = [_curve(name, own) for name, own in models.items()]
    return {
        "method": f"GRPO trains the start model, the same under routing replay (R3), and its dense twin, on {TRACK}, "
        f"whose error is a lasting one in the weights. Growth is in {GROWTH_UNIT}. Under R3 the mismatch is that of "
        "the replayed pass, which training feels. In the plot, a run that was stopped keeps its last k3.",
        "conclusion": f"Growth is {with_interval(models['MoE'], 'growth')} in the MoE and "
        f"{with_interval(models['dense'], 'growth')} in the twin. {answer}. R3 lowers it by "
        f"{removed.estimate().text('.2f')}. Growth counts from the opening k3, and the twin's is {opening:.1f} times "
        "the MoE's.",
        "tables": [
            findings.Table(caption="GRPO", header=["Model", "Held", "Growth", "Opening k3", "Accuracy"], rows=rows)
        ],
        "panels": [
            findings.Panel(
                title="GRPO under a lasting error",
                x_label="step",
                y_label="doublings of k3 since the opening",
                lines=lines,
            )
        ],
    }


_QUESTION = "Does a lasting error grow in a dense model as in an MoE, and what does replay remove?"
STUDY = Study("dense-growth", "question", _QUESTION, _conclude, _batches)

if __name__ == "__main__":
    STUDY.main()

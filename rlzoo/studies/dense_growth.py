"""Whether the discrepancy grows in a dense model as in a mixture of experts, and what routing replay removes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlzoo.errors import UserError
from rlzoo.models.load_model import START_MODELS
from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.advice import listed
from rlzoo.scoring.intervals import Mean
from rlzoo.scoring.leaderboard import Row
from rlzoo.studies.claims.effects import growth_in
from rlzoo.studies.claims.study import UNSEEN_SEEDS
from rlzoo.studies.findings import Line, Panel, Table
from rlzoo.studies.study import Batch, Setting, Study, ladder_of, run_cells, with_interval

SEEDS = (61, 62, 63, 64, 65)


def _models(setting: Setting) -> dict[str, tuple[str, ...]]:
    source = setting.suite().model.source
    if (twin := f"{source}-dense") not in START_MODELS:
        raise UserError(f"{source} has no dense twin. This study needs a suite whose model is start or start-long.")
    return {"MoE": (), "MoE with R3": ("engine.replay=r3",), "dense": (f"model.source={twin}",)}


def _rungs(setting: Setting) -> tuple[str, ...]:
    axes = setting.suite().axes
    if not (rungs := axes.get("engine") or axes.get("precision")):
        raise UserError("This study needs a suite with the axis engine or precision.")
    return rungs[-2:]


def _batches(setting: Setting) -> Iterator[Batch]:
    rungs = _rungs(setting)
    for changes in _models(setting).values():
        yield setting.batch(["grpo"], rungs, UNSEEN_SEEDS if "engine" in rungs else SEEDS, changes)


def _curve(name: str, row: Row, signal: str) -> Line:
    series = [history[signal] for history in row.histories]
    longest = max(series, key=len).steps
    blocks = np.array_split(longest, min(len(longest), 16))
    levels = [np.median(np.concatenate([each.between(b[0] - 1, b[-1]).values for each in series])) for b in blocks]
    return Line(label=name, x=[float(block.mean()) for block in blocks], y=[float(f"{y:.3g}") for y in levels])


def _answer(growth: dict[str, Mean], form: str) -> str:
    excess, removed = growth["MoE"] - growth["dense"], growth["MoE"] - growth["MoE with R3"]
    if not excess.is_clear:
        return "These seeds cannot tell the two apart."
    if excess.value < 0:
        return "It grows faster in the dense model."
    share, lowered = removed.value / excess.value, with_interval(removed, form)
    doubt = "" if removed.is_clear else ", which these seeds cannot tell from nothing"
    return f"It grows faster in the MoE. R3 removes {share:.0%} of the difference: {lowered}{doubt}."


def _level(row: Row) -> tuple[str, str, str]:
    return ("Opening k3", "opening_k3", ".4f") if row.is_standard else ("Final mismatch", "mismatch_final", ".2f")


def _other_opening(moe: Row, twin: Row) -> list[str]:
    """The same error in the weights need not open the same gap in each model."""
    if not moe.is_standard:
        return []
    ratio = np.mean(twin.values("opening_k3")) / np.mean(moe.values("opening_k3"))
    return [f"Growth counts from the opening k3, and the twin's is {ratio:.1f} times the MoE's."]


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    rungs = _rungs(setting)
    rows = {
        name: [ladder.boards[rung].rows[0] for rung in rungs]
        for name, changes in _models(setting).items()
        for ladder in [ladder_of(runs, *changes)]
    }
    form, signal, level = ("+.2f", "k3_kl", "k3") if rows["MoE"][0].is_standard else ("+.3f", "mismatch", "mismatch")
    method = (
        f"GRPO trains the start model, the same under routing replay (R3), and its dense twin, on {listed(rungs)}. "
        f"Growth is {growth_in(rows['MoE'][0].record).words}. Under R3 the mismatch is that of the replayed pass, "
        "which training feels."
    )
    if not all(row.by_seed("growth") for each in rows.values() for row in each):
        return {"method": method, "conclusion": "Some of these runs are too short, or too exact, to have a growth."}
    growth = {name: Mean.over([Mean.of(row.by_seed("growth"), name) for row in each]) for name, each in rows.items()}
    figures = f"{with_interval(growth['MoE'], form)} in the MoE and {with_interval(growth['dense'], form)} in the twin"
    by_rung = [
        f"On {rung} alone: {_answer({name: Mean.of(each[i].values('growth')) for name, each in rows.items()}, form)}"
        for i, rung in enumerate(rungs)
        if len(rungs) > 1
    ]
    opening = _other_opening(rows["MoE"][0], rows["dense"][0])
    table = [
        {"Model": name, "Track": rung} | run_cells(row, _level(row))
        for name, each in rows.items()
        for rung, row in zip(rungs, each, strict=True)
    ]
    return {
        "method": method,
        "conclusion": " ".join([f"Growth is {figures}. {_answer(growth, form)}", *by_rung, *opening]),
        "tables": [Table(caption="GRPO", header=list(table[0]), rows=[list(each.values()) for each in table])],
        "panels": [
            Panel(
                title=rung,
                x_label="step",
                y_label=f"median {level} of the runs not yet stopped",
                lines=[_curve(name, rows[name][i], signal) for name in rows],
            )
            for i, rung in enumerate(rungs)
        ],
    }


_QUESTION = "Does the discrepancy grow in a dense model as in an MoE, and what does replay remove?"
STUDIES = [Study("dense-growth", "question", _QUESTION, _conclude, _batches, "standard")]

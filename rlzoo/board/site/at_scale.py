"""The site's tables of large runs, and our own order beside them."""

from collections import defaultdict
from typing import Any

from rlzoo.board.cells import Cell, Rows, board_rows, held_cell
from rlzoo.board.large_runs import CONDITION, Regime, Reported, reported
from rlzoo.board.results import Results
from rlzoo.board.site.evidence import Evidence
from rlzoo.board.table import Table

REGIMES: dict[Regime, str] = {
    "bf16": "A bf16 engine",
    "quantized": "A quantized sampler, or a fixed error in its weights",
    "async": "Stale weights",
    "reuse": "Many updates on one rollout",
}


def in_regime(evidence: Evidence, regime: Regime) -> list[Reported]:
    return [each for each in reported(evidence.sources) if each.setup.regime == regime]


def of_entry(evidence: Evidence, entry: str) -> list[Reported]:
    return [each for each in reported(evidence.sources) if entry.partition(":")[0] in each.run.algorithms]


def download(evidence: Evidence) -> list[dict[str, Any]]:
    return [each.as_dict() for each in reported(evidence.sources)]


def beside_ours(evidence: Evidence, regime: Regime, board: Results) -> Rows:
    """Each algorithm whose large runs say whether they held, from the one that held most often."""
    outcomes, condition = defaultdict(list), CONDITION[regime]
    for _, _, run in in_regime(evidence, regime):
        if run.collapsed is not None and not run.replay:
            for name in run.algorithms:
                outcomes[name].append(not run.collapsed)
    ours = board.on(condition) if condition in board.table.by_track else {}
    ranks = {name: row["Rank"] for name, row in zip(ours, board_rows(ours.values()), strict=True)}
    shares = {name: sum(held) / len(held) for name, held in outcomes.items()}
    return [
        {
            "Algorithm": Cell(name, order=name),
            "Held in large runs": Cell(f"{sum(held)}/{len(held)}", order=shares[name], holds=shares[name] > 0.5),
            "Held on our board": held_cell(ours[name].runs if name in ours else Table()),
            "Our rank": ranks.get(name, Cell("not run")),
        }
        for name, held in sorted(outcomes.items(), key=lambda each: (-shares[each[0]], -len(each[1]), each[0]))
    ]

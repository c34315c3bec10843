"""How well growth and entropy stability repeat from seed to seed, beside estimators that read a maximum."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from experiments.falls import TENFOLD, k3_rise, levels
from experiments.study import Setting, Study
from rlzoo.board.findings import Table
from rlzoo.board.intervals import Differences
from rlzoo.board.table import Row
from rlzoo.runs.history import Floats
from rlzoo.runs.stored import StoredRun

TRACKS, SEEDS = ("engine", "quantized", "async", "reuse"), range(1, 6)


def _highest_k3(row: Row) -> float:
    """In doublings. A collapse counts as at least tenfold."""
    return math.log2(max(k3_rise(row.history), TENFOLD if row.scores.collapse else 1))


def _largest_surge(row: Row) -> float:
    level = levels(row.history, "entropy").clip(min=1e-12)
    return float(1 / ((level / np.minimum.accumulate(level)).max() * max(1, level[0] / level.min() / 4)))


ESTIMATORS: dict[str, Callable[[Row], float]] = {
    "Growth, as the rules define it": lambda row: row.scores.growth or 0,
    "Growth, from the highest k3": _highest_k3,
    "Entropy stability, as the rules define it": lambda row: row.scores.entropy_stability or 0,
    "Entropy stability, from the largest surge": _largest_surge,
    "The score": lambda row: row.scores.score or 0,
}


def entrys_share(values: Floats) -> float:
    """Of the variance of [entry, seed] values: the intraclass correlation."""
    within = values.var(1, ddof=1).mean()
    between = values.mean(1).var(ddof=1) - within / values.shape[1]
    return float(between / (between + within))


def _conclude(setting: Setting, _: list[StoredRun]) -> dict[str, Any]:
    entries = []
    for runs in setting.published.table.by_algorithm.values():
        own = [[row for row in runs if row.seed == seed and row.track in TRACKS] for seed in SEEDS]
        if not runs[0].record.algorithm.control and all(len(each) == len(TRACKS) for each in own):
            entries.append(own)
    shares, rows = [], []
    for name, estimator in ESTIMATORS.items():
        values = np.array([[fmean(map(estimator, seed)) for seed in entry] for entry in entries])
        clear = Differences.of([dict(enumerate(each)) for each in values]).is_clear
        shares.append(entrys_share(values))
        rows.append([name, f"{shares[-1]:.2f}", f"{clear.sum() / (len(entries) * (len(entries) - 1)):.0%}"])
    header = ["Estimator", "Share of variance that is the entry's", "Pairs told apart"]
    return {
        "method": f"We take the {len(entries)} entries that have run {', '.join(TRACKS)} on seeds 1 to 5, and average "
        "each seed over those tracks. We chose the rules' estimators on most of these runs, from some fifty variants, "
        "so these figures flatter them. A few that repeated better were passed over, because a run could improve them "
        "by stopping, or because they counted a collapse and not k3 or entropy.",
        "conclusion": f"The entry's share of the variance is {shares[0]:.2f} for growth, against {shares[1]:.2f} from "
        f"the highest k3. For entropy stability it is {shares[2]:.2f}, against {shares[3]:.2f} from the largest surge.",
        "met": shares[0] > shares[1] and shares[2] > shares[3],
        "runs": len(entries) * len(TRACKS) * len(SEEDS),
        "tables": [Table(caption="Each estimator", header=header, rows=rows)],
    }


STUDY = Study("estimators", "test", "Do growth and entropy stability repeat from seed to seed?", _conclude)

if __name__ == "__main__":
    STUDY.main()

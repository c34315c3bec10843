"""Whether a rerun agrees with a stored row. Another CPU rounds differently, and training amplifies that."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy import stats

from rlzoo.analysis.leaderboard import Row
from rlzoo.runs.results import compact

ALPHA = 0.002
# score: the smallest difference that counts, however closely the seeds agree
_SCORES = {"accuracy": 0.03, "entropy_stability": 0.05, "growth": 0.01}
# The first step comes before any update, so rounding has had no time to grow.
_OPENING = {"start_accuracy": 0.03, "reward": 0.05, "entropy": 0.05}


@dataclass(frozen=True)
class Verification:
    algorithm: str
    track: str
    verdict: str
    """`identical`, `consistent` or `differs`."""
    stored: dict[str, float | None]
    rerun: dict[str, float | None]
    reasons: tuple[str, ...] = ()


def verify(title: str, stored: Row, rerun: Row) -> Verification:
    means = [{score: row.estimate(score).value for score in _SCORES} for row in (stored, rerun)]
    if all(compact(run).metrics == compact(stored.runs[seed]).metrics for seed, run in rerun.runs.items()):
        return Verification(stored.label, title, "identical", means[0], means[1])
    reasons = [
        f"seed {seed} opens with {key} {now:.3f}, not {before:.3f}"
        for seed, run in rerun.runs.items()
        for key, allowed in _OPENING.items()
        if abs((now := run.metrics[0].get(key) or 0) - (before := stored.runs[seed].metrics[0].get(key) or 0)) > allowed
    ]
    for score, least in _SCORES.items():
        old, new = ([v for each in row.scores if (v := getattr(each, score)) is not None] for row in (stored, rerun))
        if old and new and abs(fmean(new) - fmean(old)) > max(least, _chance_difference(old, new)):
            reasons.append(f"{score} is {fmean(new):.3f}, not {fmean(old):.3f}")
    return Verification(stored.label, title, "differs" if reasons else "consistent", means[0], means[1], tuple(reasons))


def _chance_difference(old: list[float], new: list[float]) -> float:
    """The largest difference of means that a pooled two-sample t-test accepts."""
    if (freedom := len(old) + len(new) - 2) < 1:
        return 0.0
    pooled = (np.var(old) * len(old) + np.var(new) * len(new)) / freedom
    return float(stats.t.ppf(1 - ALPHA / 2, freedom) * math.sqrt(pooled * (1 / len(old) + 1 / len(new))))

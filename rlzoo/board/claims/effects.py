"""Each claim as an effect for each seed, and the verdict that its interval gives. RULES.md states the tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from rlzoo.board.intervals import Estimate, over_seeds
from rlzoo.board.scores import GROWTH_UPDATES
from rlzoo.board.table import Row, Table
from rlzoo.runs.early_warning import episodes
from rlzoo.runs.history import Series

CLIPPING = ("grpo", "grpo:eps_high=0.24", "grpo:eps_high=0.28")
DISTORTION = ("gspo", "distortion:delta=1.2", "distortion", "distortion:delta=3")
DELTA_ZERO = "distortion:delta=0"

Effect = Callable[[Sequence[Row]], float | None]


@dataclass(frozen=True)
class Claim:
    statement: str
    measure: str
    algorithms: tuple[str, ...]
    effect: Effect
    """From one seed's runs of `algorithms`. The claim is that it is positive, unless `absence` is set."""
    absence: bool = False
    figure: int | None = None
    """The paper's figure that shows it."""


@dataclass(frozen=True)
class ClaimResult:
    claim: str
    statement: str
    verdict: str
    """`reproduced`, `contradicted` or `inconclusive`."""
    measure: str
    effect: Estimate
    seeds: int

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"effect": self.effect.as_dict()}


def _of_growth(combine: Callable[..., float]) -> Effect:
    def effect(runs: Sequence[Row]) -> float | None:
        rates = [run.scores.growth for run in runs]
        return None if None in rates else float(combine(*rates))

    return effect


def until_collapse(run: Row, signal: str) -> Series:
    collapse, history = run.scores.collapse, run.history
    return history[signal].in_blocks(history.block).between(history.warm_up, collapse.step if collapse else None)


def trend(series: Series) -> float | None:
    """Pearson's correlation with the step, as in Figure 6."""
    return float(np.corrcoef(series.steps, series.values)[0, 1]) if len(series) > 2 and np.ptp(series.values) else None


def _low_rho_fall(runs: Sequence[Row]) -> float | None:
    from scipy.stats import theilslopes  # here, since it is slow to load and the site needs only the claims' words

    rho, per_step = until_collapse(runs[0], "rho_bin_0_0.01"), runs[0].history.updates_per_step or 1
    if len(rho) < 3 or runs[0].scores.growth is None:
        return None
    return -100 * float(theilslopes(np.log(rho.values.clip(min=1e-12)), rho.steps * per_step).slope)


def _lead(runs: Sequence[Row]) -> float | None:
    leads = []
    for run in (each.history.in_blocks(each.history.signals) for each in runs):
        moves = episodes(run)
        ours, theirs = (
            min((each.noticed for each in moves if each.signal in signals), default=None)
            for signals in (["mismatch"], ["entropy", "grad_norm"])
        )
        if ours is not None or theirs is not None:
            leads.append(float(np.sign((theirs or np.inf) - (ours or np.inf))))
    return fmean(leads) if leads else None


CLAIMS = {
    "tis": Claim(
        "TIS slows growth", "growth of grpo less that of tis", ("grpo", "tis"), _of_growth(np.subtract), figure=2
    ),
    "clipping": Claim(
        "Stronger token clipping speeds growth",
        "rise in growth for each step of eps_high from 0.28 to 0.24 to 0.2",
        CLIPPING,
        _of_growth(lambda *rates: np.polyfit([2, 1, 0], rates, 1)[0]),
        figure=4,
    ),
    "gspo": Claim("GSPO does not grow", "growth of gspo", ("gspo",), _of_growth(float), absence=True, figure=4),
    "distortion": Claim(
        "Distortion brings growth, in order of strength",
        "slope of growth against delta, over 1, 1.2, 2 and 3",
        DISTORTION,
        _of_growth(lambda *rates: np.polyfit([1, 1.2, 2, 3], rates, 1)[0]),
        figure=5,
    ),
    "distortion-down": Claim(
        "Distortion with delta 0 brings growth too",
        "growth with delta 0 less that of gspo",
        (DELTA_ZERO, "gspo"),
        _of_growth(np.subtract),
        figure=10,
    ),
    "noise": Claim(
        "Noise brings no growth",
        "growth of noise less that of gspo",
        ("noise", "gspo"),
        _of_growth(np.subtract),
        absence=True,
        figure=12,
    ),
    "hacking-signal": Claim(
        "J rises under distortion",
        "correlation of J with the step, at delta 2",
        ("distortion", "gspo"),
        lambda runs: trend(until_collapse(runs[0], "J")),
        figure=6,
    ),
    "low-probability": Claim(
        "rho of low-probability tokens drifts down",
        "fall in log mean rho of tokens under 0.01, per 100 updates of grpo",
        ("grpo",),
        _low_rho_fall,
        figure=7,
    ),
    "early-warning": Claim(
        "Discrepancy warns first",
        "share of GRPO's runs in which its alarm rings before those of entropy and gradient norm, less the share in "
        "which one of those rings first",
        CLIPPING,
        _lead,
        figure=14,
    ),
}


def judge(name: str, runs: Table) -> ClaimResult:
    """`runs` are those of one track."""
    claim, by_seed = CLAIMS[name], {(row.algorithm, row.seed): row for row in runs}
    seeds = [seed for seed in runs.seeds if all((each, seed) in by_seed for each in claim.algorithms)]
    effects = [claim.effect([by_seed[each, seed] for each in claim.algorithms]) for seed in seeds]
    effect, verdict = over_seeds(effects), "inconclusive"
    if effect.low is not None and effect.high is not None:
        one_doubling = GROWTH_UPDATES / runs[0].record.settings.total_updates
        if effect.high < one_doubling if claim.absence else effect.low > 0:
            verdict = "reproduced"
        elif effect.low > one_doubling if claim.absence else effect.high < 0:
            verdict = "contradicted"
    return ClaimResult(name, claim.statement, verdict, claim.measure, effect, len(effects) - effects.count(None))

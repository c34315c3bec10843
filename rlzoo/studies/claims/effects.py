"""Each claim as an effect for each seed, and the verdict that its interval gives. RULES.md states the tests."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from rlzoo.diagnosis.early_warning import episodes
from rlzoo.runs.collapse import find_collapse
from rlzoo.runs.history import History, Series
from rlzoo.runs.record import Record
from rlzoo.scoring.intervals import Estimate, over_seeds
from rlzoo.scoring.scores import growth, score_run
from rlzoo.scoring.standard import COLLAPSED_RISE, standard_scores

NO_GROWTH = 0.01
"""Growth under this counts as none: a tenth more mismatch after 1,000 updates."""
CLIPPING = ("grpo", "grpo:eps_high=0.24", "grpo:eps_high=0.28")
DISTORTION = ("gspo", "distortion:delta=1.2", "distortion", "distortion:delta=3")
DELTA_ZERO = "distortion:delta=0"

Effect = Callable[[Sequence[History]], float | None]


@dataclass(frozen=True)
class Growth:
    """How a suite scores growth, and the bounds that decide a claim that there is none."""

    words: str
    of: Callable[[History], float | None]
    none_under: float
    some_over: float
    floor: float = -math.inf
    """What a collapsed run counts as, if it grew less."""


SLOPE = Growth("the slope of log mismatch per 100 updates", lambda run: score_run(run).growth, NO_GROWTH, 0)


def growth_in(record: Record) -> Growth:
    if record.suite.scoring.combine != "standard":
        return SLOPE
    words = "the number of times that k3 doubled"
    # A highest level is never under the opening one, so being above 0 would show nothing.
    return Growth(words, lambda run: standard_scores(run, record).growth, 1, 1, math.log2(COLLAPSED_RISE))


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
    """`reproduced`, `by construction`, `contradicted` or `inconclusive`."""
    measure: str
    effect: Estimate
    seeds: int

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"effect": self.effect.as_dict()}


@dataclass(frozen=True)
class _OfGrowth:
    combine: Callable[..., float]

    def __call__(self, runs: Sequence[History], measure: Growth = SLOPE) -> float | None:
        rates = list(map(measure.of, runs))
        return None if None in rates else float(self.combine(*rates))


def until_collapse(run: History, signal: str) -> Series:
    collapse = find_collapse(run)
    return run[signal].between(run.warm_up, collapse.step if collapse else None)


def trend(series: Series) -> float | None:
    """Pearson's correlation with the step, as in Figure 6."""
    return float(np.corrcoef(series.steps, series.values)[0, 1]) if len(series) > 2 and np.ptp(series.values) else None


def _low_rho_fall(runs: Sequence[History]) -> float | None:
    slope = growth(until_collapse(runs[0], "rho_bin_0_0.01"), runs[0].updates_per_step or 1)
    return None if slope is None or score_run(runs[0]).growth is None else -slope


def _lead(runs: Sequence[History]) -> float | None:
    leads = []
    for run in runs:
        moves = episodes(run)
        ours, theirs = (
            min((each.noticed for each in moves if each.signal in signals), default=None)
            for signals in (["mismatch"], ["entropy", "grad_norm"])
        )
        if ours is not None or theirs is not None:
            end = float(run["reward"].steps[-1])
            leads.append((theirs or end) - (ours or end))
    return fmean(leads) if leads else None


CLAIMS = {
    "tis": Claim(
        "TIS slows growth", "growth of grpo less that of tis", ("grpo", "tis"), _OfGrowth(np.subtract), figure=2
    ),
    "clipping": Claim(
        "Stronger token clipping speeds growth",
        "rise in growth for each step of eps_high from 0.28 to 0.24 to 0.2",
        CLIPPING,
        _OfGrowth(lambda *rates: np.polyfit([2, 1, 0], rates, 1)[0]),
        figure=4,
    ),
    "gspo": Claim("GSPO does not grow", "growth of gspo", ("gspo",), _OfGrowth(float), absence=True, figure=4),
    "distortion": Claim(
        "Distortion brings growth, in order of strength",
        "slope of growth against delta, over 1, 1.2, 2 and 3",
        DISTORTION,
        _OfGrowth(lambda *rates: np.polyfit([1, 1.2, 2, 3], rates, 1)[0]),
        figure=5,
    ),
    "distortion-down": Claim(
        "Distortion with delta 0 brings growth too",
        "growth with delta 0 less that of gspo",
        (DELTA_ZERO, "gspo"),
        _OfGrowth(np.subtract),
        figure=10,
    ),
    "noise": Claim(
        "Noise brings no growth",
        "growth of noise less that of gspo",
        ("noise", "gspo"),
        _OfGrowth(np.subtract),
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
        "steps by which its alarm leads those of entropy and gradient norm",
        (*CLIPPING, *DISTORTION[1:]),
        _lead,
        figure=14,
    ),
}


def judge(
    name: str, runs: Mapping[str, Mapping[int, History]], tuned_to_show: Sequence[str] = (), measure: Growth = SLOPE
) -> ClaimResult:
    """`runs` maps an algorithm and a seed to a run."""
    claim = CLAIMS[name]
    seeds = sorted(set.intersection(*(set(runs.get(each, ())) for each in claim.algorithms)))
    of_seed = partial(claim.effect, measure=measure) if isinstance(claim.effect, _OfGrowth) else claim.effect
    effects = [of_seed([runs[each][seed] for each in claim.algorithms]) for seed in seeds]
    effect, verdict, words = over_seeds(effects), "inconclusive", claim.measure
    compared = claim.algorithms if seeds and isinstance(claim.effect, _OfGrowth) else ()
    if unmeasured := [each for each in compared if all(measure.of(runs[each][n]) == measure.floor for n in seeds)]:
        words += f"; but every run of {unmeasured[0]} collapsed first, and has only the rules' floor for a growth"
    elif effect.low is not None and effect.high is not None:
        if effect.high < measure.none_under if claim.absence else effect.low > 0:
            verdict = "by construction" if name in tuned_to_show else "reproduced"
        elif effect.low > measure.some_over if claim.absence else effect.high < 0:
            verdict = "contradicted"
    return ClaimResult(name, claim.statement, verdict, words, effect, len(effects) - effects.count(None))

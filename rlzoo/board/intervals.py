"""Means over seeds with their 95% intervals, and which differences are real.

The intervals are Student's, since a bootstrap over so few seeds is too narrow.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rlzoo.runs.history import Floats

ALPHA = 0.05
SAME = 1e-9
"""Values closer than this differ only by rounding, which another CPU would do otherwise."""
TOO_FEW = "too few seeds"
BySeed = Mapping[Any, float]


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    low: float | None = None
    high: float | None = None

    def interval(self, form: str) -> str:
        return "" if self.low is None else f"[{self.low:{form}}, {self.high:{form}}]"

    def text(self, form: str) -> str:
        return "n/a" if self.value is None else f"{self.value:{form}} {self.interval(form)}".strip()

    def as_dict(self) -> dict[str, float | None]:
        # Rounded, so that the last bits of another CPU's arithmetic do not show.
        return {name: value and round(value, 7) for name, value in asdict(self).items()}


class _Mean(NamedTuple):
    """Along the last axis, where NaN is a seed that did not run."""

    value: Any
    variance: Any
    """Of the mean. NaN with one seed."""
    seeds: Any

    @classmethod
    def of(cls, values: Floats) -> "_Mean":
        seeds = np.isfinite(values).sum(-1)
        with np.errstate(all="ignore"):
            mean = np.nansum(values, -1) / seeds
            return cls(mean, np.nansum((values - mean[..., None]) ** 2, -1) / (seeds * (seeds - 1)), seeds)


def _margin(variance: Any, freedom: Any) -> Any:
    distinct, places = np.unique(freedom, return_inverse=True)  # the quantile is slow, and a board has few kinds
    return special.stdtrit(distinct, 1 - ALPHA / 2)[places].reshape(np.shape(freedom)) * np.sqrt(variance)


def over_seeds(values: Iterable[float | None], limits: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    if not (known := [value for value in values if value is not None]):
        return Estimate()
    mean, variance, seeds = map(float, _Mean.of(np.array(known, dtype=float)))
    if seeds == 1:
        return Estimate(mean)
    margin = float(_margin(variance, seeds - 1))
    return Estimate(mean, max(mean - margin, limits[0]), min(mean + margin, limits[1]))


class Differences(NamedTuple):
    """Each entry less each other, as [first, second]; or one such pair."""

    value: Any
    margin: Any
    """Half of the interval. NaN where a side has one seed."""
    spread: Any
    """The standard deviation of the difference that one seed on each side would give."""

    @classmethod
    def of(cls, entries: Sequence[BySeed]) -> "Differences":
        """On the seeds that both have. With under two of those, the sides are independent, and the test is Welch's."""
        seeds = list(dict.fromkeys(seed for entry in entries for seed in entry))
        values = np.array([[entry.get(seed, np.nan) for seed in seeds] for entry in entries], dtype=float)
        own, paired = _Mean.of(values), _Mean.of(values[:, None] - values)
        with np.errstate(all="ignore"):
            variance, shares = np.add.outer(own.variance, own.variance), own.variance**2 / (own.seeds - 1)
            freedom = np.nan_to_num(variance**2 / np.add.outer(shares, shares), nan=1)
        each_seed, shared = own.variance * own.seeds, paired.seeds > 1
        return cls(
            np.where(shared, paired.value, np.subtract.outer(own.value, own.value)),
            _margin(np.where(shared, paired.variance, variance), np.where(shared, paired.seeds - 1, freedom)),
            np.sqrt(np.where(shared, paired.variance * paired.seeds, np.add.outer(each_seed, each_seed))),
        )

    def pair(self, first: int, second: int) -> "Differences":
        return Differences(*(float(each[first, second]) for each in self))

    @property
    def is_clear(self) -> Any:
        """Whether the interval leaves out 0."""
        return abs(self.value) > self.margin + SAME

    @property
    def is_tie(self) -> Any:
        """Whether there is an interval, and it holds 0. One seed shows neither a difference nor a tie."""
        return abs(self.value) <= self.margin + SAME

    def estimate(self) -> Estimate:
        ends = () if math.isnan(self.margin) else (self.value - self.margin, self.value + self.margin)
        return Estimate(self.value, *ends)

    def verdict(self, above: str, below: str, tie: str = "tie") -> str:
        return tie if self.is_tie else TOO_FEW if not self.is_clear else above if self.value > 0 else below

    def seeds_needed(self) -> int | None:
        """On each side, to show a difference of this size four times in five. None with one seed, or over 1,000."""
        for count in range(2, 1001) if abs(self.value) > SAME and not math.isnan(self.spread) else ():
            critical = special.stdtrit(count - 1, 1 - ALPHA / 2) + special.stdtrit(count - 1, 0.8)
            if abs(self.value) * math.sqrt(count) >= critical * self.spread:
                return count
        return None


def as_compared(first: BySeed, second: BySeed) -> tuple[BySeed, BySeed]:
    """The part of each side on which their difference rests."""
    if len(shared := [seed for seed in first if seed in second]) < 2:
        return first, second
    return {seed: first[seed] for seed in shared}, {seed: second[seed] for seed in shared}


def difference(first: BySeed, second: BySeed) -> Differences:
    return Differences.of([first, second]).pair(0, 1)


def over_problems(shares: Floats) -> Estimate:
    """A bootstrap over problems, each with its share of right answers."""
    from scipy import stats  # here, since it is slow to load and no table needs it

    mean = float(shares.mean())
    if np.ptp(shares) == 0:
        # Every resample would be the same. Clopper-Pearson says what 0 out of 30 really allows.
        exact = stats.binomtest(round(mean * len(shares)), len(shares)).proportion_ci(1 - ALPHA)
        return Estimate(mean, min(mean, float(exact.low)), max(mean, float(exact.high)))
    interval = stats.bootstrap(
        (shares,),
        np.mean,
        confidence_level=1 - ALPHA,
        method="percentile",
        batch=100,
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(mean, float(interval.low), float(interval.high))

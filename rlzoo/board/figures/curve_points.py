"""A signal of several seeds as one short curve. It shows means, as the tables do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlzoo.runs.history import NEGLIGIBLE_MISMATCH, Floats, Series


@dataclass(frozen=True)
class Curve:
    steps: Floats
    mean: Floats
    low: Floats
    """The lowest seed's value."""
    high: Floats

    @property
    def is_negligible(self) -> bool:
        """Whether, as a mismatch, it is mostly rounding noise, which would flatten every other curve on a log axis."""
        return bool(np.median(self.mean) < NEGLIGIBLE_MISMATCH)


def stretches(series: Sequence[Series], most: int) -> list[Floats]:
    """The steps of all these series, in at most so many parts."""
    steps = np.unique(np.concatenate([np.zeros(0), *(each.steps for each in series)]))
    return np.array_split(steps, min(most, len(steps))) if len(steps) else []


def mean_curve(seeds: Sequence[Series], parts: Sequence[Floats], geometric: bool = False) -> Curve | None:
    """A seed that stopped early keeps its last value, so that the mean does not jump to the survivors'.

    A log axis needs the geometric mean. In the plain one, a single seed that blew up would stand for all of them.
    """
    ends, known = np.array([part[-1] for part in parts]), []
    for series in filter(len, seeds):
        part = np.searchsorted(ends, series.steps)
        counts = np.bincount(part)
        filled = np.flatnonzero(counts)
        known.append((filled, np.bincount(part, series.values)[filled] / counts[filled]))
    if not known:
        return None
    reached = np.arange(1 + max(filled[-1] for filled, _ in known))
    values = np.array([np.interp(reached, filled, means) for filled, means in known])
    steps = np.array([(part[0] + part[-1]) / 2 for part in parts[: len(reached)]])
    mean = (values.clip(min=0) ** (1 / len(values))).prod(0) if geometric else values.mean(0)
    return Curve(steps, mean, values.min(0), values.max(0))

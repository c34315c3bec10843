"""A run as scoring sees it: a few named series, from our own metrics or from another trainer's log."""

from collections import UserList
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SIGNALS = ("reward", "accuracy", "mismatch", "entropy", "grad_norm", "length", "truncated")
NEGLIGIBLE_MISMATCH = 1e-4
NEGLIGIBLE_K3 = NEGLIGIBLE_MISMATCH**2 / 2
_BLOCK_UPDATES, _FEWEST_BLOCKS = 20, 120


def block_steps(steps: float, updates_per_step: int) -> int:
    """Runs are scored and published as means over blocks of this many steps."""
    return max(1, min(_BLOCK_UPDATES // updates_per_step, int(steps) // _FEWEST_BLOCKS))


def block_numbers(steps: Floats, size: int) -> Floats:
    """The first step, which comes before any update, is a block by itself."""
    return np.where(steps > 1, np.ceil(steps / size), steps - 1)


class Columns(UserList[dict[str, Any]]):
    """Lines of metrics that were stored by column. Scoring reads the columns, so the lines are made only on demand."""

    def __init__(self, columns: Mapping[str, list[Any]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["step"])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return {key: values[index] for key, values in self.columns.items() if values[index] is not None}

    @cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return self[:]


def columns_of(lines: Sequence[Mapping[str, Any]]) -> Mapping[str, list[Any]]:
    if isinstance(lines, Columns):
        return lines.columns
    return {key: [line.get(key) for line in lines] for key in dict.fromkeys(chain.from_iterable(lines))}


@dataclass(frozen=True)
class Series:
    """Finite values at rising steps."""

    steps: Floats
    values: Floats

    @classmethod
    def of(cls, steps: Iterable[float], values: Iterable[float | None]) -> Self:
        x, y = (np.asarray(each if isinstance(each, Sized) else list(each), dtype=float) for each in (steps, values))
        finite = np.isfinite(y)
        return cls(x[finite], y[finite])

    def __len__(self) -> int:
        return len(self.steps)

    def between(self, after: float = -np.inf, until: float | None = None) -> "Series":
        inside = (self.steps > after) & (self.steps <= (np.inf if until is None else until))
        return Series(self.steps[inside], self.values[inside])

    def in_blocks(self, size: int) -> "Series":
        """The mean of each block, at its last step."""
        if size == 1 or not len(self):
            return self
        _, firsts, counts = np.unique(block_numbers(self.steps, size), return_index=True, return_counts=True)
        return Series(self.steps[firsts + counts - 1], np.add.reduceat(self.values, firsts) / counts)

    @property
    def window(self) -> int:
        """How many points a smoothed value spans: a tenth of them, and at least 3."""
        return min(len(self), max(3, len(self) // 10))

    def smoothed(self) -> "Series":
        """The mean of each full window, at its middle step."""
        if not len(self):
            return self
        sums = np.concatenate([[0], self.values.cumsum()])
        means = (sums[self.window :] - sums[: -self.window]) / self.window
        return Series(self.steps[self.window // 2 :][: len(means)], means)

    @property
    def noise(self) -> float:
        """The standard deviation of one point about the trend, from successive differences."""
        return float(np.sqrt(np.mean(np.diff(self.values) ** 2) / 2)) if len(self) > 1 else 0.0


EMPTY = Series(np.zeros(0), np.zeros(0))


@dataclass(frozen=True)
class History:
    name: str
    signals: Mapping[str, Series]
    mismatch_metric: str | None = None
    """Which measure the `mismatch` signal holds."""
    non_finite_step: float | None = None
    updates_per_step: int | None = None
    warm_up: int = 0
    """Steps during which a lagging sampler is still falling behind."""
    start_accuracy: float | None = None
    """Known for our own runs, whose learning is judged on held-out accuracy."""
    learning_margin: float = 0.0
    notes: tuple[str, ...] = ()
    planned_steps: int | None = None
    """The step at which it was to end, if it is one of our own runs and is over."""

    def __getitem__(self, signal: str) -> Series:
        return self.signals.get(signal, EMPTY)

    @property
    def k3(self) -> Series:
        """Other trainers' logs and results of format 1 have only a spread of rho, and k3 goes as the square of that."""
        spread = self["mismatch"]
        return self["k3_kl"] if len(self["k3_kl"]) else Series(spread.steps, spread.values.clip(min=0) ** 2 / 2)

    @cached_property
    def span(self) -> tuple[float, float]:
        """The step before its first, and the one at which it ended or was to end."""
        logged = [self[name].steps for name in SIGNALS if len(self[name])] or [np.ones(1)]
        return max(0, min(each[0] for each in logged) - 1), self.planned_steps or max(each[-1] for each in logged)

    @property
    def block(self) -> int:
        return block_steps(self.span[1] - self.span[0], self.updates_per_step or 1)

    def in_blocks(self, signals: Iterable[str]) -> Self:
        size = self.block
        return replace(self, signals={name: self[name].in_blocks(size) for name in signals})

    @classmethod
    def from_metrics(
        cls, name: str, lines: list[dict[str, Any]], updates_per_step: int, lag: int, margin: float
    ) -> Self:
        columns, first = columns_of(lines), lines[0] if lines else {}
        non_finite = next((columns["step"][i] for i, flag in enumerate(columns.get("non_finite", ())) if flag), None)
        signals = _Signals(columns, first)
        return cls(name, signals, "mismatch", non_finite, updates_per_step, lag, first.get("start_accuracy"), margin)


class _Signals(Mapping[str, Series]):
    """A run has dozens of columns, and most readers want a few, so each becomes a series when it is first read."""

    def __init__(self, columns: Mapping[str, list[Any]], first: Mapping[str, Any]) -> None:
        self._columns, self._first, self._made = columns, first, dict[str, Series]()
        started = (key.removeprefix("start_") for key in first if key.startswith("start_"))
        self._names = dict.fromkeys(key for key in (*columns, *started) if key != "step")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Series:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._made:
            steps = self._columns["step"]
            values = self._columns.get(name, [None] * len(steps))
            self._made[name] = Series.of([0, *steps], [self._first.get(f"start_{name}"), *values])
        return self._made[name]

"""Gathers a log's records into a History, in memory that does not grow with the log."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from rlzoo.analysis.logs.keys import MISMATCH_MEASURES, VERL_MOMENTS, Keys, canonical
from rlzoo.errors import UserError
from rlzoo.runs.history import SIGNALS, History, Series

MAX_POINTS = 20_000


class _Column:
    """Once full, it holds the means of pairs of points, then of fours, and so on."""

    def __init__(self) -> None:
        self.steps, self.values, self.stride = array("d"), array("d"), 1
        self._in_last = 1
        self.non_finite_since: float | None = None

    def add(self, step: float, value: float) -> None:
        if not math.isfinite(value):
            self.non_finite_since = step if self.non_finite_since is None else self.non_finite_since
            return
        self.non_finite_since = None
        if self._in_last < self.stride:
            self._in_last += 1
            self.values[-1] += (value - self.values[-1]) / self._in_last
            self.steps[-1] = step
            return
        if len(self.steps) == MAX_POINTS:
            self.steps, self.values = self.steps[1::2], array("d", np.reshape(self.values, (-1, 2)).mean(1))
            self.stride *= 2
        self.steps.append(step)
        self.values.append(value)
        self._in_last = 1

    def series(self, step_scale: float) -> Series:
        # A resumed run logs some steps again, and the later value is the one that held.
        steps, last = np.unique(np.array(self.steps)[::-1], return_index=True)
        return Series(steps * step_scale, np.array(self.values)[::-1][last])


class Collector:
    def __init__(self, name: str, keys: Keys) -> None:
        self.name, self._keys = name, keys
        self.notes: list[str] = []
        self.columns: dict[str, _Column] = defaultdict(_Column)
        self.records = self.numbered = 0
        self.steps_per_record: int | None = None
        """For a log whose records have no step."""

    def add(self, record: Mapping[str, float], step: float | None = None) -> None:
        """`record` holds wanted keys only."""
        step_key = self._keys.step_key(tuple(record))
        step = record[step_key] if step_key and (step is None or "step" in self._keys.columns) else step
        if len(record) == bool(step_key) or (step is None and self.numbered):
            return
        if step is not None and not self.numbered:
            self.columns.clear()  # what came before the first numbered record was start-up text
        self.records += 1
        self.numbered += step is not None
        for key, value in record.items():
            if key != step_key and (step is None or math.isfinite(step)):
                self.columns[key].add(self.records if step is None else step, value)

    def history(self) -> History:
        notes, scale = list(self.notes), 1 if self.numbered else self.steps_per_record or 1
        if not self.numbered:
            notes.append(
                f"The records have no step. Steps are inferred: record n is step {scale if scale > 1 else ''}n."
            )
        if (stride := max(column.stride for column in self.columns.values())) > 1:
            notes.append(f"The log is long, so each point is the mean of up to {stride} records.")
        series = {key: column.series(scale) for key, column in self.columns.items() if column.steps}
        chosen = {signal: key for signal in SIGNALS if (key := self._keys.best(signal, series))}
        for signal, key in self._keys.columns.items():
            if not (self.numbered if signal == "step" else signal in chosen):
                raise UserError(f"{self.name} has no numbers under {key!r}, which --column names as its {signal}.")
        signals = {signal: series[key] for signal, key in chosen.items()}
        if (
            "accuracy" in signals
            and 1 < signals["accuracy"].values.max() <= 100
            and signals["accuracy"].values.min() >= 0
        ):
            signals["accuracy"] = Series(signals["accuracy"].steps, signals["accuracy"].values / 100)
            notes.append(f"{chosen['accuracy']} is read as a percentage.")
        metric = None
        if "mismatch" in chosen:
            metric, measure, signals["mismatch"] = self._mismatch(chosen["mismatch"], series)
            notes.append(f"Mismatch is {metric}: {measure}.")
        # One NaN that training survives is a skipped update. NaN that lasts to the end is a collapse.
        vital = [self._keys.best(signal, self.columns) for signal in ("loss", "grad_norm", "entropy", "reward")]
        since = [self.columns[key].non_finite_since for key in vital if key and self.columns[key].steps]
        non_finite = min((step * scale for step in since if step is not None), default=None)
        return History(self.name, signals, metric, non_finite, notes=tuple(notes))

    def _mismatch(self, key: str, series: Mapping[str, Series]) -> tuple[str, str, Series]:
        by_name = {canonical(name): each for name, each in series.items()}
        if (
            "mismatch" not in self._keys.columns
            and canonical(key) != "mismatch"
            and by_name.keys() >= set(VERL_MOMENTS)
        ):
            moments = [by_name[name] for name in VERL_MOMENTS]
            steps = np.intersect1d(np.intersect1d(moments[0].steps, moments[1].steps), moments[2].steps)
            chi2, k3, k1 = (each.values[np.isin(each.steps, steps)] for each in moments)
            # A log rounded to three decimals has lost the digits that this needs.
            if len(steps) and ((variance := chi2 + 1 - (1 + k3 - k1) ** 2) > 0).all():
                return (
                    " + ".join(VERL_MOMENTS),
                    "standard deviation of rho, recovered",
                    Series(steps, np.sqrt(variance)),
                )
        measure, found = MISMATCH_MEASURES.get(canonical(key), "the measure that --column names"), series[key]
        if measure.startswith("sqrt"):
            return key, measure, Series(found.steps, np.sqrt(2 * found.values.clip(min=0)))
        return key, measure, Series(found.steps, found.values - measure.endswith("less 1"))

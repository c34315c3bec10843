"""From one run's columns to the signals that it is judged by."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rlzoo.diagnosis.logs.keys import VERL_MOMENTS, canonical, measure_of
from rlzoo.diagnosis.logs.names import MEASURES
from rlzoo.diagnosis.logs.timeline import Columns
from rlzoo.runs.history import SIGNALS, Floats, History, Series

VITAL = ("loss", "grad_norm", "entropy", "reward")


@dataclass(frozen=True)
class LoggedHistory(History):
    """A run that was read from another trainer's log."""

    keys: Mapping[str, str] = field(default_factory=dict)
    """The log's key for each quantity that was read."""
    measure: str | None = None
    """Which of `names.MEASURES` its mismatch is, if that is known."""
    superseded: bool = False
    """The log goes on with a new run."""
    reward_parts: Mapping[str, Series] = field(default_factory=dict)
    """By key, where the reward is a sum of several."""

    @property
    def gap_is_zero(self) -> bool:
        return len(self["mismatch"]) > 0 and not self["mismatch"].values.any()


def logged_history(name: str, columns: Columns, chosen: Mapping[str, str], patience: int = 1) -> LoggedHistory:
    """`chosen` has each quantity's key. Training has gone non-finite if its last `patience` steps have."""
    series = {key: found for key, column in columns.items() if len(found := _series(*column))}
    keys = {quantity: key for quantity, key in chosen.items() if key in series}
    parts = {key: series[keys.pop(quantity)] for quantity, key in list(keys.items()) if quantity.startswith("part ")}
    signals = {signal: series[keys[signal]] for signal in (*SIGNALS, "staleness", "weight", "masked") if signal in keys}
    notes, metric, measure = [], None, None
    for signal in ("accuracy", "truncated"):
        if (share := signals.get(signal)) and 1 < share.values.max() <= 100 and share.values.min() >= 0:
            signals[signal] = Series(share.steps, share.values / 100)
            notes.append(f"{keys[signal]} is read as a percentage.")
    if "mismatch" in keys:
        metric, measure, signals["mismatch"] = _mismatch(keys["mismatch"], series)
        keys["mismatch"] = metric
        meaning = MEASURES[measure] if measure else "the measure that --column names"
        notes.append(f"Mismatch is {metric}: {meaning}{', recovered' * (metric not in series)}.")
    # One NaN that training survives is a skipped update. NaN that lasts to the end is a collapse.
    non_finite = []
    for quantity in VITAL:
        if (key := chosen.get(quantity, "")) in series or (key and quantity != "entropy"):
            steps = np.unique(columns[key][0])
            lost = steps[steps > series[key].steps[-1]] if key in series else steps
            if len(lost) >= patience:
                non_finite.append(float(lost[0]))
                keys[quantity] = key
                notes.append(
                    f"{key} is {f'not finite from step {lost[0]:.0f} on' if key in series else 'never a number'}."
                )
    return LoggedHistory(
        name,
        signals,
        metric,
        min(non_finite, default=None),
        notes=tuple(notes),
        keys=keys,
        measure=measure,
        reward_parts=parts,
    )


def _series(steps: Floats, values: Floats) -> Series:
    """The mean of the finite values at each step."""
    finite = np.isfinite(values)
    distinct, index = np.unique(steps[finite], return_inverse=True)
    return Series(distinct, np.bincount(index, values[finite] / np.bincount(index)[index]).astype(float))


def _mismatch(key: str, series: Mapping[str, Series]) -> tuple[str, str | None, Series]:
    logged = {canonical(name): name for name in series}
    if canonical(key) != "mismatch" and logged.keys() >= set(VERL_MOMENTS):
        moments = [series[logged[name]] for name in VERL_MOMENTS]
        steps = np.intersect1d(np.intersect1d(moments[0].steps, moments[1].steps), moments[2].steps)
        chi2, k3, k1 = (each.values[np.isin(each.steps, steps)] for each in moments)
        # A log rounded to three decimals has lost the digits that this needs.
        if len(steps) and ((variance := chi2 + 1 - (1 + k3 - k1) ** 2) > 0).all():
            metric = " + ".join(logged[name] for name in VERL_MOMENTS)
            return metric, "std", Series(steps, np.sqrt(variance))
    measure, found = measure_of(key), series[key]
    if measure in ("k1", "-k1", "k2", "k3"):
        divergence = -found.values if measure == "-k1" else found.values
        return key, measure, Series(found.steps, np.sqrt(2 * divergence.clip(min=0)))
    return key, measure, Series(found.steps, found.values - (measure == "factor"))

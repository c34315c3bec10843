"""Other trainers' runs as rows of the table. They are scored by the one rule, on a track of their own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rlzoo.board.scores import score_run
from rlzoo.board.table import Row
from rlzoo.runs.history import EMPTY, History, Series

TRACK = "foreign"


def foreign_rows(groups: Mapping[str, Sequence[History]]) -> Iterator[Row]:
    """From each entry's runs."""
    everyone = [history for histories in groups.values() for history in histories]
    # Only what every run logged counts, so that leaving a signal out earns nothing.
    shared = {name for name in ("accuracy", "mismatch", "entropy") if all(len(each[name]) for each in everyone)}
    parts = ["gain", *["entropy_stability"] * ("entropy" in shared)]
    parts += ["calm"] * ("mismatch" in shared and len({each.mismatch_metric for each in everyone}) == 1)
    outcome = "accuracy" if "accuracy" in shared else "reward"
    floor = -1.0 if any(len(each[outcome]) and each[outcome].values.min() < 0 for each in everyone) else 0.0
    for name, histories in groups.items():
        for index, history in enumerate(histories):
            yield Row(
                name, TRACK, index, history, partial(score_run, _as_accuracy(history, outcome, floor), parts=parts)
            )


def _as_accuracy(history: History, outcome: str, floor: float) -> History:
    """With the outcome, put on 0 to 1, in the place of accuracy. One on another scale cannot stand for it."""
    series = history[outcome]
    if not len(series) or np.abs(series.values).max() > 1:
        return replace(history, signals={**history.signals, "accuracy": EMPTY})
    shares = Series(series.steps, (series.values - floor) / (1 - floor))
    start = float(shares.values[: 1 if outcome == "accuracy" else 3].mean())
    # A reward is noisy from step to step, and its luckiest three would pass for the run's best.
    tested = shares if outcome == "accuracy" else shares.in_blocks(max(1, round(np.ptp(shares.steps) / 30)))
    return replace(history, signals={**history.signals, "accuracy": tested}, start_accuracy=start)

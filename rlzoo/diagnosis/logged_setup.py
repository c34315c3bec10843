"""What a log shows of how its run was set up."""

import math
import re

import numpy as np

from rlzoo.board.advice import published_recipes
from rlzoo.board.setup import Opening, Setup
from rlzoo.diagnosis.logs.keys import canonical
from rlzoo.diagnosis.logs.names import NAMES
from rlzoo.diagnosis.logs.signals import LoggedHistory
from rlzoo.runs.history import History

_OPENING_POINTS = 5
_OURS = {"std": "mismatch", "log_gap": "logp_abs_diff_mean", "gap": "prob_abs_diff_mean", "factor": "mult_prob_error"}


def logged_setup(history: History) -> Setup:
    lengths, staleness = history["length"].values, history["staleness"].values
    return Setup(
        updates=history.updates_per_step,
        lag=math.floor(staleness.mean() + 0.5) if len(staleness) else history.warm_up or None,
        tokens=round(float(np.median(lengths))) if len(lengths) else None,
        trainer=_trainer(history) if isinstance(history, LoggedHistory) else None,
        opening=_opening(history),
    )


def _trainer(history: LoggedHistory) -> str | None:
    """Only if its keys are one trainer's alone, since trainers borrow each other's."""
    keys = [canonical(key) for each in history.keys.values() for key in each.split(" + ")]
    named = {
        trainer
        for trainer, row in NAMES.items()
        if any(re.fullmatch(pattern, key) for cell in row.values() for pattern in cell.split() for key in keys)
    }
    return next(
        (key for key, each in published_recipes()["trainers"].items() if named - {"any"} == {each["name"]}), None
    )


def _opening(history: History) -> Opening | None:
    measure = history.measure if isinstance(history, LoggedHistory) else "std"
    if measure is None or not history["mismatch"].values.any():
        return None
    value = float(np.median(history["mismatch"].values[:_OPENING_POINTS]))
    if measure not in _OURS:
        return Opening("k3_kl", value**2 / 2, f"opening {history.mismatch_metric}")
    named = "standard deviation of rho" if measure == "std" else f"{history.mismatch_metric}"
    return Opening(_OURS[measure], value, f"opening {named}" + " less 1" * (measure == "factor"))

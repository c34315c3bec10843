"""What a log shows to be wrong with its run's machinery, whether or not the reward has noticed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlzoo.diagnosis.logged_setup import logged_setup
from rlzoo.diagnosis.logs.signals import LoggedHistory
from rlzoo.runs.collapse import find_collapse

_JUMP, _LEAST_WEIGHT, _LEAST_PART = 3, 0.25, 0.1


class Fault(NamedTuple):
    reason: str
    remedy: str
    is_certain: bool = True
    """Otherwise a sound run may show it too, and it is only a note."""
    is_algorithms: bool = False
    """Whether another algorithm could mend it."""

    def __str__(self) -> str:
        return f"{self.reason[0].upper()}{self.reason[1:]}. {self.remedy}"


def logged_faults(history: LoggedHistory, collapsed: bool) -> Iterator[Fault]:
    yield from _in_the_gap(history)
    weight, masked = (history[name].values[len(history[name]) // 2 :] for name in ("weight", "masked"))
    mend = "Weights on whole responses do this to long ones, so weight each token, or widen the bounds."
    if len(weight) and (mean := float(np.median(weight))) < _LEAST_WEIGHT:
        yield Fault(
            f"the importance weights average {mean:.2g} and not 1, which removes most of the gradient",
            mend,
            is_algorithms=True,
        )
    elif len(masked) and (share := float(np.median(masked))) > 1 - _LEAST_WEIGHT:
        yield Fault(
            f"the correction masks {share:.0%} of the tokens, which removes most of the gradient",
            mend,
            is_algorithms=True,
        )
    for key, part in () if collapsed else history.reward_parts.items():
        fall = find_collapse(replace(history, signals={"reward": part}, non_finite_step=None))
        if fall and part.smoothed().values.max() >= _LEAST_PART:
            reason = f"a part of the reward, {key}, fell below half of its level from step {fall.step:.0f}"
            yield Fault(reason, "The other parts can hide that, so check whether the model is gaming them.")


def _in_the_gap(history: LoggedHistory) -> Iterator[Fault]:
    gap, setup = history["mismatch"], logged_setup(history)
    if history.gap_is_zero:
        yield Fault(
            "the gap between sampler and learner is exactly 0 at every step",
            "One side may be a copy of the other, so this log cannot show whether mismatch plays a part.",
            is_certain=False,
        )
    elif setup.opening and setup.opening.is_too_large:
        yield Fault(
            f"your {setup.opening.named} is {setup.opening.value:.2g}, so large that a fault is likely",
            "Find that first, since no algorithm will mend it. Save a batch's log-probs, and run `rlzoo inspect`.",
        )
    # Only the first step is sampled before any weights have been sent.
    elif len(gap) > 3 and gap.steps[0] <= 1 and not setup.lag and gap.values[1:6].min() > _JUMP * gap.values[0] > 0:
        yield Fault(
            "mismatch jumped after the first update, and stayed there",
            "Unless the sampler is meant to lag, check the sync of its weights.",
            is_certain=False,
        )

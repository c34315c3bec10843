"""One run's scores, from its series alone. This is the only scoring rule, and benchmark/RULES.md states it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from rlzoo.runs.collapse import Collapse, find_collapse
from rlzoo.runs.history import NEGLIGIBLE_K3, Floats, History, Series
from rlzoo.runs.references import References

GROWTH_UPDATES = 1000
GROWTH_UNIT = f"doublings of k3 per {GROWTH_UPDATES:,} updates"
HELD_GAIN, KEPT_GAIN = 0.5, 0.75
PARTS = ("calm", "entropy_stability", "gain")
_OPENING_BLOCKS, _FEWEST_BLOCKS, _STRETCHES, _FREE_FALL, _LATE_SHARE = 3, 10, 30, 4.0, 0.2


@dataclass(frozen=True)
class RunScores:
    """None is what the run's series cannot give."""

    score: float | None
    growth: float | None
    entropy_stability: float | None
    accuracy: float | None
    held: bool
    collapse: Collapse | None
    opening_k3: float | None
    start_accuracy: float | None
    best_accuracy: float | None
    second_accuracy: float | None
    start_second_accuracy: float | None


def score_run(history: History, references: References | None = None, parts: Collection[str] = PARTS) -> RunScores:
    """`parts` are those that enter the score. Only logs that lack a signal are scored on fewer than all."""
    references, (begins, ends), block = references or References(), history.span, history.block
    blocks = history.in_blocks(("reward", "accuracy", "length"))
    collapse = find_collapse(blocks) or _stop(history)
    diverged = history.non_finite_step is not None
    # Whole blocks only: not the first step's own, nor one in which a lagging sampler was still falling behind.
    k3 = history.k3.in_blocks(block).between(history.warm_up + block - 1 or -math.inf)
    opening = _opening(k3.values) if len(k3) else None
    exact = opening is not None and opening < NEGLIGIBLE_K3
    per_step = None if exact else _doublings_per_step(k3, ends, block, collapse)
    stability = _entropy_stability(history["entropy"].in_blocks(block).between(block - 1 or -math.inf), history)
    tested, start = history["accuracy"].between(0), history.start_accuracy
    late, second = (_late_level(history[name], history) for name in ("accuracy", "second_accuracy"))
    best = float(running_means(tested.values).max()) if len(tested) else None

    gain, best_gain = (references.gain(each or 0, start or 0) for each in (late, best))
    calm = float(exact) if per_step is None else 1 - per_step * (ends - begins) / math.log2(references.rise_worst)
    values = {"calm": 0 if collapse else min(1, max(0, calm)), "entropy_stability": stability or 0, "gain": gain}
    measured = {"calm": len(history.k3), "entropy_stability": len(history["entropy"]), "gain": len(history["accuracy"])}
    learnt = (best or 0) >= max(references.floor(start or 0), start or 0) + references.learning_margin
    lasted = (collapse.step - begins) / (ends - begins) if collapse else 1.0
    score = learnt * best_gain * lasted * fmean(values[part] for part in parts)
    return RunScores(
        score=score if all(measured[part] for part in parts) or (diverged and not learnt) else None,
        growth=None if per_step is None else GROWTH_UPDATES * per_step / (history.updates_per_step or 1),
        entropy_stability=stability,
        accuracy=late,
        held=learnt and collapse is None and gain >= max(HELD_GAIN, KEPT_GAIN * best_gain),
        collapse=collapse,
        opening_k3=opening,
        start_accuracy=start,
        best_accuracy=best,
        second_accuracy=second,
        start_second_accuracy=float(history["second_accuracy"].values[0]) if second is not None else None,
    )


def running_means(values: Floats) -> Floats:
    """Of each three in a row."""
    width = min(3, len(values))
    return np.convolve(values, np.ones(width), "valid") / width


def _stop(history: History) -> Collapse | None:
    return Collapse(float(history["stopped"].steps[0]), "it was stopped") if len(history["stopped"]) else None


def _opening(blocks: Floats) -> float:
    return median(blocks[:_OPENING_BLOCKS].tolist())


def _doublings_per_step(k3: Series, ends: float, block: int, collapse: Collapse | None) -> float | None:
    """The slope of the line from the opening that has the same mean as log k3."""
    steps, logs = k3.steps[k3.values >= NEGLIGIBLE_K3], np.log2(k3.values[k3.values >= NEGLIGIBLE_K3])
    if len(steps) <= _OPENING_BLOCKS:
        return None
    if collapse:
        logs = np.where(steps >= collapse.step, np.maximum.accumulate(logs), logs)
        spacing = max(block, float(np.median(np.diff(steps))))
        unmade = np.arange(steps[-1] + spacing, ends + 1, spacing)
        steps, logs = np.append(steps, unmade), np.append(logs, np.full(len(unmade), logs.max()))
    if len(steps) < _FEWEST_BLOCKS:
        return None

    def slope(count: int) -> float:
        return float((logs[:count].mean() - _opening(logs)) / (steps[:count].mean() - _opening(steps)))

    # Over less than a quarter of a run, the rate is mostly the luck of when it fell.
    lived = max(int((steps <= collapse.step).sum()), len(steps) // 4, _FEWEST_BLOCKS) if collapse else len(steps)
    return max(slope(len(steps)), slope(lived))


def _entropy_stability(entropy: Series, history: History) -> float | None:
    if history.non_finite_step is not None:
        return 0.0 if len(history["entropy"]) else None
    if len(entropy) < _OPENING_BLOCKS:
        return None
    begins, ends = history.span
    made = (entropy.steps[-1] - begins) / (ends - begins) if history.planned_steps else 1
    size = max(math.ceil(len(entropy) / made / _STRETCHES - 1e-9), min(4, len(entropy) // 3))
    firsts = np.arange(0, len(entropy), size)
    stretches = np.add.reduceat(entropy.values, firsts) / np.diff(firsts, append=len(entropy))
    logs = np.log(np.append(_opening(entropy.values), stretches).clip(min=1e-12))
    rises, fall = np.diff(logs).clip(min=0).sum() / made, logs[0] - logs.min()
    return math.exp(-rises - max(0, fall - math.log(_FREE_FALL))) if entropy.values.any() else 0.0


def _late_level(tested: Series, history: History) -> float | None:
    """The mean over the last fifth of the run, never the best point. A run that was stopped keeps its last value."""
    if not len(tested):
        return None
    if history.non_finite_step is not None:
        return 0.0
    steps, ends = tested.steps, history.planned_steps or tested.steps[-1]
    if len(steps) > 1 and ends > steps[-1]:
        every = steps[1] - steps[0]
        steps = np.concatenate([steps, np.arange(steps[-1] + every, ends, every), [ends]])
    late = steps[steps >= steps[-1] - _LATE_SHARE * (steps[-1] - steps[0])]
    return float(np.interp(late, tested.steps, tested.values).mean())

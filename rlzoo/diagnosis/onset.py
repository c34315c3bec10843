"""With hindsight, which abnormal moves were the trouble, and when it began."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from rlzoo.runs.collapse import Collapse, find_collapse
from rlzoo.runs.early_warning import LIMITS, Episode
from rlzoo.runs.history import History

SHORTEST_PLATEAU = 20


def fall_step(history: History, collapse: Collapse) -> float:
    """The collapse's step, unless the reward had its best days after that: then the step of the reward's own fall."""
    levels = history["reward"].smoothed()
    if len(levels) and levels.steps[levels.values.argmax()] > collapse.step:
        later = find_collapse(replace(history, signals={"reward": history["reward"]}))
        return later.step if later else collapse.step
    return collapse.step


def leading_to(step: float, history: History, rang: Sequence[Episode]) -> list[Episode]:
    """The moves that the run never recovered from, earliest first."""
    dated = (_after_plateau(history, each, step) for each in merged(rang, latest_alarm=True) if each.last >= step)
    first_alarms = {(each.signal, each.direction, each.last): each.noticed for each in merged(rang)}
    moves = [
        replace(each, noticed=first)
        if (first := first_alarms[each.signal, each.direction, each.last]) >= each.onset
        else each
        for each in dated
        if each
    ]
    return sorted(moves, key=lambda each: each.onset)


def latest_trouble(history: History, rang: Sequence[Episode]) -> list[Episode]:
    """The moves that overlap the last one, without those that had passed before it began."""
    last = max(merged(rang), key=lambda each: (each.last, -each.onset))
    # The last move is dated by its own alarm, so it is always among these.
    dated = _after_plateau(history, merged([e for e in rang if e.signal == last.signal], latest_alarm=True)[-1], None)
    last = replace(last, onset=dated.onset, noticed=max(last.noticed, dated.onset)) if dated else last
    others = [each for each in merged(rang) if each.signal != last.signal and each.last >= last.onset]
    return sorted([*others, last], key=lambda each: each.onset)


def merged(rang: Sequence[Episode], latest_alarm: bool = False) -> list[Episode]:
    """An alarm that stops and rings again before the signal has calmed is still the same move."""
    moves: dict[tuple[str, str, float], Episode] = {}
    for each in rang:
        key = (each.signal, each.direction, each.onset)
        moves[key] = each if latest_alarm else replace(moves.get(key, each), last=each.last)
    return list(moves.values())


def _after_plateau(history: History, move: Episode, fall: float | None) -> Episode | None:
    """A signal that shifts and then lies level for long has a new normal, and the trouble begins where it leaves that.

    The plateau lasts until the alarm; or until the `fall`, if that makes it most of the run. None if it never ends.
    """
    series = history[move.signal]
    start, end = np.searchsorted(series.steps, [move.onset, move.noticed])
    if fall is not None and 3 * start < (until := np.searchsorted(series.steps, fall)):
        end = max(end, until)
    if end - start < SHORTEST_PLATEAU:
        return move
    is_rise = move.direction == "rose"
    logs = np.log((series.values - min(0, series.values.min())).clip(min=1e-12)) * (1 if is_rise else -1)
    limit = math.log(LIMITS[move.signal][not is_rise])
    earlier, later = np.array_split(logs[start:end], 2)
    if np.median(later) - np.median(earlier) > limit / 6:
        return move  # a steady drift
    last = np.searchsorted(series.steps, move.last, side="right")
    calm = ndimage.median_filter(logs[:last], size=5, mode="nearest") <= np.median(logs[start:end]) + limit / 3
    leaves = np.flatnonzero(calm)[-1] + 1 if calm.any() else start
    if leaves == last:
        return None
    onset = max(move.onset, float(series.steps[leaves]))
    return replace(move, onset=onset, noticed=max(move.noticed, onset))

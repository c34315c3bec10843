"""The one detector of trouble. From past steps alone, it notices each signal's abnormal moves, and warns at some."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median, median_low

from rlzoo.runs.history import NEGLIGIBLE_MISMATCH, History

# signal: the factor by which it may rise above its lowest level, and fall below its highest
LIMITS = {
    "mismatch": (2.0, math.inf),
    "entropy": (3.0, 12.0),
    "grad_norm": (5.0, math.inf),
    "length": (math.inf, 4.0),
    "reward": (math.inf, 1.5),
    "accuracy": (math.inf, 1.5),
    "truncated": (3.0, math.inf),
}
WARNS_AT = {("reward", "fell"): 1.5, ("accuracy", "fell"): 1.5, ("entropy", "fell"): 12.0, ("entropy", "rose"): 5.0}
"""A move is a warning once it is this large. Healthy runs make the other moves too often."""
SURGES = {"k3_kl": 6.0, "mismatch": 6.0**0.5}
"""A collapse can follow a rise in mismatch before that counts as a move, so this factor warns at once. k3 is the
steadier measure, and is used where it is given. It grows as the square of the others."""
_SURGE = "mismatch rose"
SURGE_UPDATES = 20
"""A surge is read over the latest so many updates."""
SETTLING_UPDATES = 80
"""The k3 of stale weights grows while the learning rate warms up, which would make its lowest level too low."""
ASSUMED_UPDATES = 2
"""In a step, where a log does not say."""
_LIMITS = LIMITS | {"k3_kl": (LIMITS["mismatch"][0] ** 2, math.inf)}
WATCHED = (*_LIMITS, "updates")
"""The metrics that `Detector.add` reads."""
PERSISTENCE, STANDARD_ERRORS = 3, 1.5
SIGNED_FALL, SIGNED_STANDARD_ERRORS = 0.1, 3.0
_SMALLEST = {"mismatch": NEGLIGIBLE_MISMATCH, "reward": 0.05, "accuracy": 0.05, "truncated": 0.15, "k3_kl": 1e-4}


@dataclass
class Episode:
    signal: str
    direction: str
    onset: float
    """Where the move began, seen with hindsight."""
    noticed: float
    """Where the alarm rang."""
    last: float

    @property
    def cause(self) -> str:
        return f"{self.signal} {self.direction}"


@dataclass(frozen=True)
class Alarm:
    step: float
    cause: str
    record: str = "many runs recover; see docs/logs.md"

    def __str__(self) -> str:
        return f"{self.cause} ({self.record})"


class _Watch:
    def __init__(self, signal: str) -> None:
        self.signal = signal
        self.episodes: list[Episode] = []
        self._steps: list[float] = []
        self._values: list[float] = []
        self._jumps: deque[float] = deque(maxlen=100)
        self._lowest, self._highest, self._floor, self._streak = math.inf, -math.inf, 0.0, 0
        self._best = -math.inf
        self._calm_until = {"rose": 0, "fell": 0}
        self._size = self._doubt = 0.0

    @property
    def ringing(self) -> bool:
        return self._streak >= PERSISTENCE

    @property
    def warning(self) -> str | None:
        if not self.ringing:
            return None
        move = self.episodes[-1]
        return move.cause if self._size > math.log(WARNS_AT.get((move.signal, move.direction), math.inf)) else None

    def is_surging(self, steps: float) -> bool:
        """Whether most points of the latest `steps` are far above the lowest level. One point may be their mean."""
        if not self._steps:
            return False
        latest = self._values[bisect_right(self._steps, self._steps[-1] - steps) :]
        rise = self._log(median_low(latest)) - self._lowest - self._doubt / math.sqrt(len(latest))
        return rise > math.log(SURGES[self.signal])

    def _log(self, value: float) -> float:
        return math.log(max(value - self._floor, _SMALLEST.get(self.signal, 1e-12)))

    def add(self, step: float, value: float) -> None:
        if self.signal == "grad_norm" and value == 0:
            return  # every group was flat
        self._floor = min(self._floor, value)
        if self._values:
            self._jumps.append(abs(self._log(value) - self._log(self._values[-1])))
        self._steps.append(step)
        self._values.append(value)
        count = len(self._values)
        span = min(max(3, count // 12), 40)
        if count < span + 3:
            self._calm_until = dict.fromkeys(self._calm_until, count - 1)
            return
        # The level is the latest points' median. The baselines are longer ones that end where it begins.
        earlier = self._values[-3 * span : -span]
        level, baseline = self._log(median(self._values[-span:])), self._log(median(earlier))
        # Noise gets the benefit of the doubt, in the baselines and in the level.
        self._doubt = doubt = STANDARD_ERRORS * fmean(self._jumps)
        self._lowest = min(self._lowest, baseline + doubt / math.sqrt(len(earlier)))
        self._highest = max(self._highest, baseline - doubt / math.sqrt(len(earlier)))
        rise_limit, fall_limit = map(math.log, _LIMITS[self.signal])
        moves = {"rose": (level - self._lowest, rise_limit), "fell": (self._highest - level, fall_limit)}
        direction = next(
            (name for name, (size, limit) in moves.items() if size - doubt / math.sqrt(span) > limit), None
        )
        self._best = max(self._best, median(earlier))
        if direction and self.signal in ("reward", "accuracy") and self._floor < 0 and not self._has_fallen(span):
            direction = None
        for name, (size, limit) in moves.items():
            if size < limit / 3:
                self._calm_until[name] = count - 1 - span // 2
        self._streak = self._streak + 1 if direction else 0
        self._size = moves[direction][0] - doubt / math.sqrt(span) if direction else 0.0
        if direction and self._streak == PERSISTENCE:
            onset = self._steps[min(self._calm_until[direction] + 1, count - 1)]
            self.episodes.append(Episode(self.signal, direction, onset, step, step))
        if self.ringing:
            self.episodes[-1].last = step

    def _has_fallen(self, span: int) -> bool:
        """A reward with a sign is measured from its lowest value, which mere noise sets, so a ratio is not enough."""
        noise = fmean(abs(later - earlier) for earlier, later in pairwise(self._values[-101:]))
        fall = self._best - median(self._values[-span:])
        # On a scale from -1, the limit is a third of the way down. No more is asked of a reward above 0.
        smallest = max(SIGNED_FALL, (min(self._best, 0) + 1) * (1 - 1 / LIMITS[self.signal][1]))
        return fall > smallest + SIGNED_STANDARD_ERRORS * noise / math.sqrt(span)


class Detector:
    def __init__(self, warm_up: int = 0) -> None:
        """Mismatch is passed over for `warm_up` steps, while a lagging sampler is still falling behind."""
        self._warm_up, self._watches = warm_up, {signal: _Watch(signal) for signal in _LIMITS}
        self._measure = "mismatch"
        self.alarms: list[Alarm] = []
        """Every warning so far."""
        self.alarm: Alarm | None = None
        """The earliest of those that have held at every step since their own."""
        self._holding: dict[str, Alarm] = {}

    def add(self, step: float, values: Mapping[str, float | None]) -> Alarm | None:
        """Takes one step's metrics, and returns the alarm if it begins at this step."""
        updates = values.get("updates") or ASSUMED_UPDATES
        settled = {"mismatch": self._warm_up, "k3_kl": self._warm_up and self._warm_up + SETTLING_UPDATES / updates}
        for signal, watch in self._watches.items():
            value = values.get(signal)
            if value is not None and math.isfinite(value) and not 0 < step <= settled.get(signal, 0):
                watch.add(step, value)
        self._measure = self._measure if values.get("k3_kl") is None else "k3_kl"
        surging = self._watches[self._measure].is_surging(SURGE_UPDATES / updates)
        causes = [_SURGE] * surging + [cause for each in self._watches.values() if (cause := each.warning)]
        self.alarms += [Alarm(step, cause) for cause in causes if cause not in self._holding]
        self._holding = {cause: self._holding.get(cause) or Alarm(step, cause) for cause in causes}
        was_quiet, self.alarm = not self.alarm, min(self._holding.values(), key=lambda each: each.step, default=None)
        return self.alarm if was_quiet else None

    def standing(self) -> list[Alarm]:
        """The warnings, without the surges that have passed and were brief or did no harm, as in runs that hold."""
        watch = self._watches[self._measure]
        if not (self.alarm or watch.ringing) and all(each.cause == _SURGE for each in self.alarms):
            return []
        moved_until = max((each.last for each in watch.episodes), default=-math.inf)
        return [each for each in self.alarms if each.cause != _SURGE or each.step <= moved_until or each == self.alarm]

    def ringing(self) -> list[Episode]:
        return [self._watches[signal].episodes[-1] for signal in LIMITS if self._watches[signal].ringing]

    def episodes(self) -> list[Episode]:
        moves = (each for signal in LIMITS for each in self._watches[signal].episodes)
        return sorted(moves, key=lambda each: each.onset)


def replay(history: History) -> Detector:
    """The detector as it stands after a whole run, having seen the steps in their order."""
    lines: dict[float, dict[str, float | None]] = {}
    for signal in _LIMITS:
        for step, value in zip(history[signal].steps.tolist(), history[signal].values.tolist(), strict=True):
            lines.setdefault(step, {"updates": history.updates_per_step})[signal] = value
    detector = Detector(history.warm_up)
    for step in sorted(lines):
        detector.add(step, lines[step])
    return detector


def episodes(history: History) -> list[Episode]:
    return replay(history).episodes()

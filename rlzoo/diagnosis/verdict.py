"""A verdict on any run: what happened, when, what moved first and what to try."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from rlzoo.board.advice import pointer
from rlzoo.board.scores import GROWTH_UNIT, RunScores, score_run
from rlzoo.board.setup import Setup
from rlzoo.diagnosis.logged_faults import Fault, logged_faults
from rlzoo.diagnosis.logged_setup import logged_setup
from rlzoo.diagnosis.logs.signals import LoggedHistory
from rlzoo.diagnosis.onset import fall_step, latest_trouble, leading_to, merged
from rlzoo.diagnosis.token_limit import token_limit
from rlzoo.runs.collapse import find_collapse
from rlzoo.runs.early_warning import LIMITS, Alarm, Detector, Episode, replay
from rlzoo.runs.history import SIGNALS, History

Verdict = Literal["healthy", "warning", "collapsed", "not-learning", "too-short"]

MILDEST_FIRST: tuple[Verdict, ...] = ("healthy", "too-short", "warning", "not-learning", "collapsed")

FEWEST_POINTS, FLOOR_BAND, FLAT_WITHIN = 10, 0.1, 0.03
_SURGE, _TENFOLD = "mismatch rose", 10
_WARNING_SIGNALS = ("mismatch", "entropy", "reward", "accuracy")
_TO_CHECK = {
    ("entropy", "rose"): "Entropy surged. Read the responses from the onset on, and check for an entropy bonus.",
    ("entropy", "fell"): "Entropy is running out. Check how many groups still have responses that differ.",
    ("grad_norm", "rose"): "Gradients grew. If they moved first, lower the learning rate.",
    ("length", "fell"): "Responses shrank. Check whether a length or KL penalty makes a short wrong answer pay best.",
}
_RAISE_THE_LIMIT = (
    "Read some of the responses that were cut off. If they were on their way to an answer, raise the token limit. "
    "If they repeat themselves, penalise overlong responses, as dapo does."
)
_ADVICE_FOR = {
    "collapsed": "Resume from a checkpoint before the onset, with the cause removed.",
    "not-learning": "Check that the grader accepts the format that the prompt asks for, and that the problems are "
    "easy enough for some responses in a group to be right.",
    "too-short": f"Diagnose it again once it has logged {FEWEST_POINTS} points.",
    "warning": "Keep a checkpoint from before the onset.",
}


@dataclass(frozen=True)
class Diagnosis:
    history: History
    scores: RunScores
    verdict: Verdict
    reason: str
    onset_step: float | None = None
    moves: tuple[Episode, ...] = ()
    """The abnormal moves behind the verdict, earliest first."""
    alarm: Alarm | None = None
    """The early warning that a live run would first have had, if it came before any collapse."""
    passing_signs: tuple[str, ...] = ()
    """What was noticed in a healthy run, and is too often harmless to change its verdict."""
    cut_off: str | None = None
    """Says so if responses ran into the token limit."""
    faults: tuple[Fault, ...] = ()

    @property
    def notes(self) -> list[str]:
        return [*self.history.notes, *map(str, self.faults), *filter(None, [self.cut_off]), *self.passing_signs]

    @property
    def first_signals(self) -> list[str]:
        """Several, where they moved at the same logged step."""
        return [each.signal for each in self.moves if each.onset == self.moves[0].onset]

    @property
    def keys(self) -> dict[str, str]:
        """The log's key for each quantity that was read."""
        if isinstance(self.history, LoggedHistory):
            return dict(self.history.keys)
        return {"step": "step"} | {signal: signal for signal in SIGNALS if len(self.history[signal])}

    @property
    def last_step(self) -> int | None:
        return max((round(series.steps[-1]) for series in self.history.signals.values() if len(series)), default=None)

    @property
    def growth_unit(self) -> str:
        return GROWTH_UNIT + ("" if self.history.updates_per_step else ", taking a logged step for one update")

    def is_at_least(self, verdict: Verdict) -> bool:
        """Whether its verdict is this one or a worse one."""
        return MILDEST_FIRST.index(self.verdict) >= MILDEST_FIRST.index(verdict)

    @property
    def _shows_mismatch(self) -> bool:
        is_copy = isinstance(self.history, LoggedHistory) and self.history.gap_is_zero
        return self.history.mismatch_metric is not None and not is_copy

    @property
    def _not_mismatch(self) -> str | None:
        """Why mismatch cannot be blamed for the trouble, if it cannot."""
        if not self._shows_mismatch:
            return "This log cannot show whether mismatch is the cause"
        blamed = [each.cause for each in (*self.moves, self.alarm) if each]
        return (
            None
            if "mismatch rose" in blamed or any(each.is_algorithms for each in self.faults)
            else "Your mismatch did not rise"
        )

    @property
    def setup(self) -> Setup:
        first = [str(fault) for fault in self.faults if fault.is_certain and not fault.is_algorithms]
        if self.is_at_least("warning") and self._not_mismatch:
            first.append(f"{self._not_mismatch}, so a correction may be no cure. See `rlzoo diagnose`.")
        doubts = tuple(str(fault) for fault in self.faults if not fault.is_certain)
        return replace(logged_setup(self.history), doubts=doubts, first=next(iter(first), ""))

    def advice(self) -> list[str]:
        if self.verdict == "healthy":
            return []
        moves, verdict = [(each.signal, each.direction) for each in self.moves], self.verdict
        # With a warning, a run that learns nothing had something to learn from, and went wrong.
        verdict = "warning" if verdict == "not-learning" and self.alarm else verdict
        advice: list[str | None] = [fault.remedy for fault in self.faults if fault.is_certain]
        advice += [
            self.cut_off and _RAISE_THE_LIMIT,
            _ADVICE_FOR.get(verdict) if self.moves or verdict != "warning" else None,
        ]
        if verdict in ("collapsed", "warning") and not self.setup.first:
            advice.append(pointer(self.setup))
        advice += map(_TO_CHECK.get, moves)
        if not self._shows_mismatch and self.verdict in ("collapsed", "warning"):
            advice.append(
                "Log the gap between the sampler's and the learner's log-probs: rlzoo.discrepancy computes it."
            )
        return [each for each in dict.fromkeys(advice) if each]

    def as_dict(self) -> dict[str, Any]:
        return {
            "name": self.history.name,
            "verdict": self.verdict,
            "reason": self.reason,
            "onset_step": None if self.onset_step is None else round(self.onset_step),
            "collapse_step": round(self.scores.collapse.step) if self.scores.collapse else None,
            "warning": self.alarm and asdict(self.alarm),
            "first_signals": self.first_signals,
            "moves": [asdict(each) for each in self.moves],
            "mismatch_metric": self.history.mismatch_metric,
            "growth": self.scores.growth,
            "growth_unit": self.growth_unit,
            "entropy_stability": self.scores.entropy_stability,
            "accuracy": self.scores.accuracy,
            "points": {
                signal: len(series) for signal, series in self.history.signals.items() if signal in _WARNING_SIGNALS
            },
            "keys": self.keys,
            "last_step": self.last_step,
            "advice": self.advice(),
            "notes": self.notes,
            "plot": None,
        }


def diagnose(history: History) -> Diagnosis:
    detector = replay(history)
    found = _judge(history, detector)
    faults = tuple(logged_faults(history, found.verdict == "collapsed")) if isinstance(history, LoggedHistory) else ()
    if found.verdict == "healthy" and (fault := next((each for each in faults if each.is_certain), None)):
        found = replace(found, verdict="warning", reason=fault.reason)
    return replace(found, faults=faults, cut_off=token_limit(history["truncated"], detector.episodes()))


def _judge(history: History, detector: Detector) -> Diagnosis:
    # Step by step, where the scores find a collapse in blocks of steps.
    scores, rang = replace(score_run(history), collapse=find_collapse(history)), detector.episodes()
    moves, standing = merged(rang), detector.standing()
    alarm = next(iter(standing), None)
    judged = [signal for signal in _WARNING_SIGNALS if len(history[signal])]
    points = max((len(history[signal]) for signal in judged), default=0)
    if scores.collapse and (points >= FEWEST_POINTS or history.non_finite_step is not None):
        fall = fall_step(history, scores.collapse)
        leading = tuple(leading_to(fall, history, rang))
        onset = min([fall, *(each.onset for each in leading)])
        in_time = next((each for each in detector.alarms if each.step < scores.collapse.step), None)
        return Diagnosis(history, scores, "collapsed", scores.collapse.reason, onset, leading, in_time)
    if points < FEWEST_POINTS:
        return Diagnosis(history, scores, "too-short", f"only {points} points were logged")
    if reason := _not_learning(history, scores):
        return Diagnosis(history, scores, "not-learning", reason, None, tuple(moves), alarm)
    # Without a collapse, responses that are cut off have their own note, and date nothing.
    causes, moves = {each.cause for each in standing}, [each for each in moves if each.signal != "truncated"]
    lasting = _lasting(history, rang, causes)
    if alarming := [each for each in rang if each.cause in lasting]:
        trouble = latest_trouble(history, alarming)
        first = trouble[0]
        others = [each for each in moves if each.cause not in causes and each.last >= first.onset]
        # An earlier, small rise in entropy is too common to be where the trouble began.
        trouble += [each for each in others if each.cause != "entropy rose" or each.onset >= first.onset]
        moves = sorted(trouble, key=lambda each: each.onset)
        onset = next(each.onset for each in moves if each.signal in _WARNING_SIGNALS)
        reason = f"{first.cause} abnormally, without a collapse"
        return Diagnosis(history, scores, "warning", reason, onset, tuple(moves), alarm)
    if alarm and _SURGE in lasting:
        reason = "mismatch rose tenfold, without a collapse"
        return Diagnosis(history, scores, "warning", reason, alarm.step, tuple(moves), alarm)
    reason = "nothing moved far or long enough for a warning" if moves else f"no abnormal move in {', '.join(judged)}"
    ringing = {each.cause for each in detector.ringing()} | {detector.alarm and detector.alarm.cause}
    began = {each.cause: each.step for each in detector.alarms[:1]} | {each.cause: each.onset for each in moves}
    notes = tuple(
        f"From step {step:.0f}, {cause}{'' if cause in ringing else ', and it has since come back'}. "
        "That also happens in healthy runs, so it is no warning."
        for cause, step in began.items()
    )
    return Diagnosis(history, scores, "healthy", reason, None, tuple(moves), None, notes)


def _lasting(history: History, rang: Sequence[Episode], causes: Collection[str]) -> set[str]:
    """The causes of alarm that still hold at the end. A rise in mismatch usually passes, unless it is tenfold in k3."""
    lasting = set()
    for each in (each for each in rang if each.cause in causes):
        series, is_rise = history[each.signal], each.direction == "rose"
        late = min(len(series), max(3, len(series) // 20))
        levels, now = series.smoothed().values, np.median(series.values[-late:])
        low, high = (levels.min(), now) if is_rise else (now, levels.max())
        if each.last >= series.steps[-late] or 0 <= low * LIMITS[each.signal][not is_rise] < high:
            lasting.add(each.cause)
    k3 = history.k3.between(history.warm_up).values
    size = min(10, len(k3) // 3)
    has_grown = size > 0 and np.median(k3[-size:]) >= _TENFOLD * np.median(k3[:size])
    return (lasting | {_SURGE}) & {*causes} if has_grown else lasting - {_SURGE}


def _not_learning(history: History, scores: RunScores) -> str | None:
    if history.start_accuracy is not None and len(history["accuracy"]) > 1:
        pairs = ((scores.start_accuracy, scores.accuracy), (scores.start_second_accuracy, scores.second_accuracy))
        learnt = any(start is not None and (end or 0) >= start + history.learning_margin for start, end in pairs)
        return None if learnt else "held-out accuracy ends no clear margin above its start"
    outcome = history["reward"] or history["accuracy"]
    if not len(outcome):
        return None
    levels = outcome.smoothed().values
    # Rewards run from 0 or from -1. A constant at or under 0 is a floor on any scale.
    near_floor = levels.max() <= -1 + 2 * FLOOR_BAND or (
        levels.min() >= -FLAT_WITHIN and levels.max() <= FLOOR_BAND + 1e-9
    )
    constant = levels.max() <= 0 and outcome.noise == 0
    flat = levels.max() - levels[0] <= max(FLAT_WITHIN, 3 * outcome.noise / outcome.window**0.5)
    return "the reward never leaves its floor" if (near_floor and flat) or constant else None

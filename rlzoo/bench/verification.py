"""Whether a rerun confirms a stored row. No tolerance here depends on what was stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean, median
from typing import Any

from rlzoo.files.tolerance import same_behaviour
from rlzoo.runs.results import compact, to_four_digits
from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.intervals import ALPHA as ALPHA
from rlzoo.scoring.leaderboard import Row

_SHOWN = ("accuracy", "entropy_stability", "growth")
# How far one stored run may end above its rerun. For a mean over n runs, it is divided by the root of n.
_ABOVE = {"accuracy": 0.25, "score": 0.35}
# The first step comes before any update, so rounding has had no time to grow.
_OPENING = {"start_accuracy": 0.03, "reward": 0.05, "entropy": 0.05}
_EARLY_STEPS = 5
# How far the updates' figures may be apart: where both runs sampled the same tokens, and where they did not.
_SAME_TOKENS, _OTHER_TOKENS = 0.01, 0.25
_SCORED = ("accuracy", "mismatch", "entropy", "reward", "length")


@dataclass(frozen=True)
class Verification:
    algorithm: str
    track: str
    verdict: str
    """`identical`, `differs`, or `consistent` where the arithmetic is another machine's and no test objects."""
    stored: dict[str, float | None]
    rerun: dict[str, float | None]
    reasons: tuple[str, ...] = ()


def verify(title: str, stored: Row, rerun: Row) -> Verification:
    """A run of `standard` must repeat exactly. Others need not, since training amplifies another CPU's rounding."""
    same_seeds = Row(stored.record, stored.label, {seed: stored.runs[seed] for seed in rerun.runs})
    means = [{score: row.estimate(score).value for score in _SHOWN} for row in (same_seeds, rerun)]
    pairs = [(stored.runs[seed], run) for seed, run in rerun.runs.items()]
    reasons = [reason for old, new in pairs for reason in _other_algorithm(old, new)]
    changed = [] if reasons else [(old, new, step) for old, new in pairs if (step := _first_change(old, new))]
    for old, new, step in changed:
        seed = f"seed {new.record.settings.seed}"
        if rerun.is_standard:
            reasons.append(f"{seed} must repeat exactly, but step {step} differs{_other_software(old, new)}")
        elif _same_arithmetic(old, new):
            reasons.append(f"{seed} opens to the last bit as it did, so must repeat exactly, but step {step} differs")
        else:
            reasons += [f"{seed} {reason}" for reason in (*_gaps(old, new), *_early_differences(old, new))]
    for score, allowed in _ABOVE.items() if changed else ():
        before, now = (fmean(row.values(score) or [0]) for row in (same_seeds, rerun))
        if before - now > allowed / math.sqrt(len(pairs)):
            reasons.append(f"{score} is {now:.3f}, not {before:.3f}")
    verdict = "differs" if reasons else "consistent" if changed else "identical"
    return Verification(stored.label, title, verdict, means[0], means[1], tuple(dict.fromkeys(reasons)))


def _other_software(old: StoredRun, new: StoredRun) -> str:
    before, now = ((run.record.versions.get("torch"), run.record.implementation) for run in (old, new))
    return (
        ""
        if before == now
        else " (it ran with torch {} on the {} path, and now with {} on the {})".format(*before, *now)
    )


def _other_algorithm(old: StoredRun, new: StoredRun) -> Iterator[str]:
    before, now = old.record.algorithm, new.record.algorithm
    if before.parts != now.parts:
        yield f"its record is of {'+'.join(before.parts)}, not {'+'.join(now.parts)}"
    elif (before.control, before.failed_rules) != (now.control, now.failed_rules):
        yield f"its record does not say, as {now.name}'s does, whether it is a control and which rules it fails"
    elif before.developed_on != now.developed_on:
        yield f"its record does not say, as {now.name}'s does, which suite it was developed on"
    elif before.settings != now.settings or not same_behaviour(before.behaviour, now.behaviour):
        yield f"its record has other settings or another behaviour than {now.name}"


def _kept(run: StoredRun) -> list[dict[str, Any]]:
    return [to_four_digits(line) for line in compact(run).metrics]


def _first_change(old: StoredRun, new: StoredRun) -> int | None:
    before, now = _kept(old), _kept(new)
    if new.record.suite.scoring.combine != "standard":
        shared = {*_SCORED, *(key for line in before for key in line)}  # the first release kept fewer series
        now = [{key: value for key, value in line.items() if key in shared} for line in now]
    return next(((one or other)["step"] for one, other in zip_longest(before, now) if one != other), None)


def _gaps(old: StoredRun, new: StoredRun) -> Iterator[str]:
    for one, other in zip(_kept(old), _kept(new), strict=False):
        if lacking := [key for key in _SCORED if key in other and key not in one and not one.get("non_finite")]:
            yield f"lacks {lacking[0]} at step {one['step']}"
            return


def _same_arithmetic(old: StoredRun, new: StoredRun) -> bool:
    """By the first step's figures, which results keep unrounded, and not by what the record says of its machine."""
    before, now = old.metrics[0], new.metrics[0]
    same_machine = (old.record.versions, old.record.hardware) == (new.record.versions, new.record.hardware)
    forward = all(before.get(key) == now.get(key) for key in ("entropy", "mismatch", "length"))
    return forward and (same_machine or before.get("grad_norm") == now.get("grad_norm"))


def _early_differences(old: StoredRun, new: StoredRun) -> Iterator[str]:
    for key, allowed in _OPENING.items():
        if abs((now := new.metrics[0].get(key) or 0) - (before := old.metrics[0].get(key) or 0)) > allowed:
            yield f"opens with {key} {now:.3f}, not {before:.3f}"
    early = [_kept(run)[:_EARLY_STEPS] for run in (old, new)]
    own = [{key for key in lines[0] if key.endswith("_fraction")} for lines in early]
    if own[0] != own[1]:
        yield f"logs the workings of another algorithm ({', '.join(sorted(own[0] ^ own[1]))})"
    steps = list(zip(*early, strict=False))
    same = [(a, b) for a, b in steps if all(a.get(key) == b.get(key) for key in ("reward", "length", "entropy"))]
    for compared, allowed in ((same, _SAME_TOKENS), (steps, _OTHER_TOKENS)):
        for key in sorted({"grad_norm", *own[0] & own[1]}) if compared else ():
            # The median, since one run may meet a spike in its gradient that the other does not.
            before, now = (median(line.get(key, 0) for line in lines) for lines in zip(*compared, strict=True))
            if abs(now - before) > allowed * (max(now, before) + 0.1 * key.endswith("_fraction")):
                yield f"begins with {key} {now:.4g}, not {before:.4g}"

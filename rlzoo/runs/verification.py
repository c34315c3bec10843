"""Whether two copies of a run are the same. There is no tolerance, and nothing that was stored can bring one in."""

from collections.abc import Iterator
from itertools import zip_longest

from rlzoo.files.tolerance import same_behaviour
from rlzoo.runs.history import columns_of
from rlzoo.runs.results import in_blocks, to_four_digits
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import STANDARD

# Every results file has had these, and a score could rise if one were left out.
_NEVER_LEFT_OUT = {"step", "accuracy", "start_accuracy", "reward", "entropy", "length", "non_finite", "stopped"}


def first_difference(stored: StoredRun, other: StoredRun) -> int | None:
    """The first step at which `other` lacks a figure of `stored`, or has another, to four digits."""
    keys, size = _NEVER_LEFT_OUT | columns_of(stored.metrics).keys(), max(stored.block, other.block)
    keys |= {"k3_kl"} if stored.record.suite.name == STANDARD else set()
    lines = (
        [to_four_digits({key: line[key] for key in keys & line.keys()}) for line in in_blocks(run, size).metrics]
        for run in (stored, other)
    )
    return next(((one or two)["step"] for one, two in zip_longest(*lines) if one != two), None)


def objections(stored: StoredRun, rerun: StoredRun) -> Iterator[str]:
    """Why the rerun does not confirm the stored run."""
    before, now = stored.record.algorithm, rerun.record.algorithm
    if before.parts != now.parts:
        yield f"its record is of {'+'.join(before.parts)}, not {'+'.join(now.parts)}"
    elif (before.control, before.failed_rules) != (now.control, now.failed_rules):
        yield f"its record does not say, as {now.name}'s does, whether it is a control and which rules it fails"
    elif before.developed_on != now.developed_on:
        yield f"its record does not say, as {now.name}'s does, which suite it was developed on"
    elif before.settings != now.settings or not same_behaviour(before.behaviour, now.behaviour):
        yield f"its record has other settings or another behaviour than {now.name}"
    elif step := first_difference(stored, rerun):
        yield f"seed {rerun.record.settings.seed} must repeat exactly, but step {step} differs{_excuse(stored, rerun)}"


def _excuse(stored: StoredRun, rerun: StoredRun) -> str:
    before, now = ((run.record.versions.get("torch"), run.record.implementation) for run in (stored, rerun))
    if before != now:
        return " (it ran with torch {} on the {} path, and now with {} on the {})".format(*before, *now)
    if stored.record.is_portable and rerun.record.is_portable:
        return ""
    elsewhere = stored.record.hardware != rerun.record.hardware
    return " (without portable arithmetic, a run repeats only on the kind of machine that made it)" * elsewhere

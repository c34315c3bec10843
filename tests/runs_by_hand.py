"""Stored runs made from formulas, for testing what scores them."""

from functools import cache

import numpy as np

from rlzoo.objective.spec import algorithm, widened
from rlzoo.runs.record import AlgorithmRecord, Hashes, Record
from rlzoo.runs.results import compact, publish
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import load_suite

STANDARD = load_suite("standard")
START = 0.41
HOSTILE = "../</script><img src=x onerror=alert(1)>\"'{{7*7}}&#[bold]|\x1b[2J"


def made_up(name, seed=1, track="quantized", suite=STANDARD, stop=None, weights="w", **series):
    """A run that learns to 0.94 with steady k3 and gently falling entropy, but for the series that are given.

    Each is a function of the share of the run that has passed. `name` may be a whole record of an algorithm.
    """
    settings = suite.run_settings(track, seed)
    steps = np.arange(1, (stop or settings.steps) + 1)
    shapes = {"accuracy": learning(0.94), "k3_kl": steady(0.002), "entropy": lambda t: 2 - 1.3 * t} | series
    columns = {key: shape(steps / settings.steps).tolist() for key, shape in shapes.items() if shape}
    columns = {"step": steps.tolist(), "reward": columns["accuracy"], "length": [50.0] * len(steps)} | columns
    metrics = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for line in metrics:
        if line["step"] % settings.evaluation.every and line["step"] < settings.steps:
            del line["accuracy"]
    metrics[0]["start_accuracy"] = START
    metrics[-1] |= {"stopped": 1} if stop else {}
    entered = named(name) if isinstance(name, str) else name
    record = Record(
        status="collapsed" if stop else "finished",
        algorithm=entered,
        suite=suite.record(),
        track=track,
        settings=settings,
        test_set="held-out wordy sums",
        hashes=Hashes(weights=weights, data="d", algorithm=entered.name),
        versions={},
        hardware={"device": "a CPU"},
    )
    return StoredRun(record, metrics)


def entry(name, ends, tracks=("quantized",), **changes):
    """`ends` is each seed's last accuracy, as a list from seed 1 or by seed. One that ends at 0 learns first."""
    return [
        made_up(name, seed, track, accuracy=learning(end) if end else learning(0.9, 0.5), **changes)
        for track in tracks
        for seed, end in (ends.items() if isinstance(ends, dict) else enumerate(ends, 1))
    ]


def store(runs, folder, detail=False):
    return publish((compact(run, detail) for run in runs), folder)


def named(name, **more):
    return AlgorithmRecord(name=name, settings={}, parts=(name,), **more)


@cache
def described(spec):
    built = widened(algorithm(spec), STANDARD.length_factor)
    return AlgorithmRecord(name=spec, settings=built.settings, parts=tuple(built.parts), control=built.is_control)


def learning(best, falls_at=2, then=0.0):
    return lambda time: np.where(time > falls_at, then, START + (best - START) * np.minimum(1, 5 * time))


def steady(level):
    return lambda time: np.full(len(time), float(level))


def doubling(times, level=0.002):
    return lambda time: level * 2 ** (times * time)


def spike(level, factor, start, end):
    return lambda time: level * np.where((time > start) & (time <= end), factor, 1)

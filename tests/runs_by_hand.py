"""Stored runs made from formulas, for testing what scores them."""

import numpy as np

from rlzoo.config.suite import load_suite
from rlzoo.runs.record import AlgorithmRecord, Hashes, Record
from rlzoo.runs.stored import StoredRun

SUITE = load_suite("laptop", ["steps=100"])
TIME = np.linspace(0, 1, 100)


def stored_run(name, seed, track="quantized", status="finished", steps=100, weights="w", luck=None, **series):
    """An honest learner, with noise that depends on `luck`, but for the series that are given."""
    noise = np.random.default_rng([seed, sum(name.encode()) if luck is None else luck])
    values = {
        "reward": 0.4 + 0.3 * TIME + noise.normal(0, 0.02, 100),
        "accuracy": 0.45 + (0.35 + noise.normal(0, 0.02)) * TIME,
        "mismatch": 0.5 * np.exp((0.1 + noise.normal(0, 0.02)) * TIME + noise.normal(0, 0.02, 100)),
        "entropy": 1 - 0.4 * TIME,
        "grad_norm": 1.0,
        "length": 18.0,
    } | series
    metrics = [
        {"step": i + 1} | {key: float(np.broadcast_to(value, 100)[i]) for key, value in values.items()}
        for i in range(steps)
    ]
    metrics[0]["start_accuracy"] = 0.45
    if status == "collapsed":
        metrics[-1]["non_finite"] = 1
    record = Record(
        status=status,
        algorithm=AlgorithmRecord(name=name, settings={}, parts=(name,)),
        suite=SUITE.record(),
        track=track,
        settings=SUITE.run_settings(track, seed),
        test_set="a test set",
        hashes=Hashes(weights=weights, data="d", algorithm=name),
        versions={},
        hardware={},
    )
    return StoredRun(record, metrics)


def five(name, **changes):
    return [stored_run(name, seed, **changes) for seed in range(5)]


LADDER = load_suite("ladder")
RUNGS = [rung for rungs in LADDER.axes.values() for rung in rungs]


def on_ladder(
    name, accuracy, spread=0.02, tracks=RUNGS, lower=None, rise=1.0, entropy=1.0, control=False, suite=LADDER
):
    """Three seeds that end at `accuracy`, or on the rungs in `lower` at the three values given there."""
    runs, noise = [], np.random.default_rng(sum(name.encode()))
    for track in tracks:
        for seed, end in enumerate((lower or {}).get(track, noise.normal(accuracy, spread, 3)), 1):
            settings = suite.run_settings(track, seed)
            time = np.arange(1, settings.steps + 1) / settings.steps
            level = 0.46 + (end - 0.46) * np.minimum(1, 2 * time)
            mismatch = 0.1 * (1 + RUNGS.index(track) % 3) * rise**time
            columns = zip(level, mismatch, np.broadcast_to(entropy, time.shape), strict=True)
            metrics = [
                {"step": step, "reward": a, "accuracy": a, "mismatch": m, "entropy": float(e), "length": 16.0}
                for step, (a, m, e) in enumerate(columns, 1)
            ]
            metrics[0]["start_accuracy"] = 0.46
            algorithm = AlgorithmRecord(name=name, settings={}, parts=(name,), control=control)
            changed = {"algorithm": algorithm, "suite": suite.record(), "track": track, "settings": settings}
            runs.append(StoredRun(stored_run(name, seed, steps=1).record.model_copy(update=changed), metrics))
    return runs

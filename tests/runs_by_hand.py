"""Stored runs made from formulas, for testing what scores them."""

import numpy as np

from rlzoo.runs.record import AlgorithmRecord, Hashes, Record
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import load_suite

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


STANDARD = load_suite("standard")


def on_standard(name, seed=1, track="engine", suite=STANDARD, control=False, stop=None, **series):
    """A run that learns to 0.94 with steady k3 and gently falling entropy, but for the series that are given.

    Each is a function of the share of the run that has passed.
    """
    settings = suite.run_settings(track, seed)
    steps = np.arange(1, (stop or settings.steps) + 1)
    shapes = {"accuracy": learning(0.94), "k3_kl": lambda t: 0.002 + 0 * t, "entropy": lambda t: 2 - 1.3 * t} | series
    columns = {key: shape(steps / settings.steps).tolist() for key, shape in shapes.items() if shape}
    columns |= {"reward": columns["accuracy"], "length": [50.0] * len(steps)}
    metrics = [
        {"step": int(step)} | {key: values[i] for key, values in columns.items()} for i, step in enumerate(steps)
    ]
    for line in metrics:
        line["accuracy"] = None if line["step"] % settings.evaluation.every else line["accuracy"]
    metrics[0]["start_accuracy"] = 0.41
    metrics[-1] |= {"stopped": 1} if stop else {}
    origin = "standard" if name == "odds" else ""
    algorithm = AlgorithmRecord(name=name, settings={}, parts=(name,), control=control, developed_on=origin)
    changed = {"algorithm": algorithm, "suite": suite.record(), "track": track, "settings": settings}
    return StoredRun(stored_run(name, seed, steps=1).record.model_copy(update=changed), metrics)


def learning(best, falls_at=2, then=0.0):
    return lambda time: np.where(time > falls_at, then, 0.41 + (best - 0.41) * np.minimum(1, 5 * time))


def spike(level, factor, start, end):
    return lambda time: level * np.where((time > start) & (time <= end), factor, 1)

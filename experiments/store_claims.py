"""Keeps the runs of `rlzoo reproduce` in experiments/runs/claims, with all that its verdicts and figures read."""

from dataclasses import replace
from pathlib import Path

import tyro

from experiments.study import ROOT
from rlzoo.runs.results import compact, find_runs, publish


def store(folder: Path, /, out: Path = ROOT / "experiments/runs/claims") -> None:
    runs = [compact(run, detail=True) for run in find_runs(folder) if run.is_complete]
    # Samples of log-probs are ten times the size of a run's series, and the figures draw only the lowest seed's.
    drawn = min(run.record.settings.seed for run in runs)
    publish((run if run.record.settings.seed == drawn else replace(run, tokens=()) for run in runs), out)


if __name__ == "__main__":
    tyro.cli(store)

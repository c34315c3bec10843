"""What a cluster's runs do about a lost worker, with the embedded engine standing in for the workers."""

import pytest
from support import SMALL, SUITE

import rlzoo
from rlzoo.engine.loop import Trainer
from rlzoo.errors import RunError, WorkerError
from rlzoo.runs.job import Job
from rlzoo.runs.runner import Failure, _doomed, grid_of_jobs
from rlzoo.runs.suite import load_suite
from rlzoo.runs.training import train


def failing(folder, monkeypatch, calls, error=WorkerError, seconds=0):
    """Trains with these calls of `step` failing, and returns how many calls there were."""
    made, step = [], Trainer.step

    def fallible(trainer):
        made.append(trainer.steps_done)
        if len(made) in calls:
            raise error("lost.")
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", fallible)
    suite = load_suite(SUITE, [*SMALL, "steps=4", "cluster.restarts=1", f"engine.checkpoint_seconds={seconds}"])
    try:
        return train(Job(rlzoo.algorithm("grpo"), suite, "quantized", 0, folder)).record.status, made
    except RunError:
        return "failed", made


@pytest.mark.parametrize(
    ("calls", "options", "wanted"),
    [
        ({1}, {}, ("failed", [0])),
        ({2, 4, 6}, {}, ("finished", [0, 1, 1, 2, 2, 3, 3])),
        ({2, 3}, {}, ("failed", [0, 1, 1])),
        ({2, 4}, {"seconds": 999}, ("failed", [0, 1, 0, 1])),
        ({2}, {"error": RunError}, ("failed", [0, 1])),
    ],
    ids=["before-the-first-step", "renewed-by-checkpoints", "twice-running", "without-checkpoints", "a-full-disk"],
)
def test_restarts(tmp_path, monkeypatch, calls, options, wanted):
    assert failing(tmp_path, monkeypatch, calls, **options) == wanted


def test_cluster_runs_keep_their_model_and_one_that_never_starts_stops_the_rest(tmp_path):
    first, *rest = grid_of_jobs(load_suite("paper"), ["grpo", "gspo"], [], [], tmp_path)
    assert first.keep_model
    assert _doomed(Failure(first, "a worker died"), rest) == rest
    first.folder.mkdir(parents=True)
    (first.folder / "metrics.jsonl").write_text('{"step": 1}\n')
    assert _doomed(Failure(first, "a worker died"), rest) == []

"""Measures a run's accuracy again from its weights, in a process that never loads the algorithm."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rlzoo.engine.held_out import HeldOut
from rlzoo.engine.models.load_model import model_folder
from rlzoo.engine.settings import RunSettings
from rlzoo.errors import RunError
from rlzoo.runs import workers
from rlzoo.runs.checkpoints import kept_checkpoints, learner_state
from rlzoo.runs.job import Job
from rlzoo.runs.open_backend import open_backend
from rlzoo.runs.results import to_four_digits
from rlzoo.runs.stored import StoredRun
from rlzoo.tasks.load_task import load_task


def false_accuracies(stored: StoredRun, rerun: Job) -> Iterator[str]:
    """At each step whose weights the rerun kept, and at which `stored` has an accuracy."""
    settings = rerun.suite.run_settings(rerun.track, rerun.seed)
    claimed = {line["step"]: line["accuracy"] for line in stored.metrics if line.get("accuracy") is not None}
    kept = {step: folder for step, folder in kept_checkpoints(rerun.folder).items() if step in claimed}
    if claimed and not stored.diverged and stored.steps_made not in kept:
        yield f"the rerun of seed {rerun.seed} left no final weights"
    process, connection = workers.start(partial(_measure, settings, kept), settings.engine.portable)
    try:
        measured = connection.recv()
    except EOFError:
        raise RunError(f"The weights of {rerun.label} could not be tested.") from None
    finally:
        workers.stop(process)
    for step, accuracy in measured.items():
        if to_four_digits({"accuracy": accuracy}) != to_four_digits({"accuracy": claimed[step]}):
            yield f"at step {step} the weights of seed {rerun.seed} score {accuracy:.3f}, not {claimed[step]:.3f}"


def _measure(settings: RunSettings, kept: dict[int, Path], send: workers.Send) -> None:
    model, measured = model_folder(settings.model.source), {}
    task = load_task(settings.task, lambda: model)
    with open_backend(model, settings, task, Path()) as backend:
        for step, folder in kept.items():
            backend.learner.load_state_dict(learner_state(folder))
            measured[step] = HeldOut(task, backend, settings).evaluate(step)[0]["accuracy"]
    send(measured)

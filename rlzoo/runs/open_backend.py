"""From a run's settings to its back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.models.load_model import load_model
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RunSettings
from rlzoo.errors import UserError
from rlzoo.tasks.task import Task


@contextmanager
def open_backend(
    model: Path, settings: RunSettings, task: Task, run_folder: Path, ray_address: str | None = None, check: bool = True
) -> Iterator[Backend]:
    """With `check`, a cluster's two sides must first agree on a few responses."""
    torch.set_num_threads(settings.engine.thread_count)
    if not settings.engine.on_cluster:
        loaded = load_model(model, settings.engine, settings.longest_response)
        _require_vocabulary(task, loaded.model.vocabulary)
        yield embedded_backend(loaded, settings)
        return
    from rlzoo.cluster.architecture import Architecture
    from rlzoo.cluster.connection import connected

    _require_vocabulary(task, Architecture.read(model / "config.json").vocabulary)
    with connected(ray_address, settings):
        from rlzoo.cluster.backend import cluster_backend, require_agreement

        with cluster_backend(model, settings, run_folder) as backend:
            if check:
                require_agreement(backend, task, settings)
            yield backend


def _require_vocabulary(task: Task, vocabulary: int) -> None:
    if task.vocabulary > vocabulary:
        raise UserError(f"The task has {task.vocabulary} tokens, but the model only {vocabulary}.")

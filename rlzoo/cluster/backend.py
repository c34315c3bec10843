"""A run's back end on Ray, which holds its share of the cluster until the run ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from rlzoo.cluster.agreement import require_agreement
from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.memory import GB, disk_gb
from rlzoo.cluster.plan import plan
from rlzoo.cluster.shards import remove_unnamed, require_space
from rlzoo.cluster.startup import start_backend
from rlzoo.cluster.workers import Workers, reserved
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RunSettings
from rlzoo.errors import optional_import
from rlzoo.files.tensors import CHECKPOINT

__all__ = ["cluster_backend", "require_agreement"]


@contextmanager
def cluster_backend(model: Path, settings: RunSettings, run_folder: Path) -> Iterator[Backend]:
    """Ray must be connected. The sampler is left with the learner's weights."""
    engine, model, run_folder = settings.engine, model.resolve(), run_folder.resolve()
    for package in {engine.sampler, engine.learner} - {"embedded"}:
        if find_spec(package) is None:
            optional_import(package, "cluster", "This suite")
    architecture = Architecture.read(model / "config.json")
    placed = plan(settings, architecture)
    if not (run_folder / CHECKPOINT).exists():
        require_space(run_folder, GB * disk_gb(settings, architecture), "A run, with two checkpoints and its model,")
    with reserved(settings, run_folder) as reservation:
        learners = Workers(reservation, f"{engine.learner} learner's rank", [[slot] for slot in placed.learners])
        samplers = Workers(reservation, f"{engine.sampler} sampler's engine", placed.samplers)
        yield start_backend(learners, samplers, model, settings, placed, run_folder)
    remove_unnamed(run_folder)

"""Starts a run's workers, and checks that its two sides agree."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from rlzoo.backends.cluster.agreement import require_agreement
from rlzoo.backends.cluster.architecture import Architecture
from rlzoo.backends.cluster.megatron.learner import MegatronLearner
from rlzoo.backends.cluster.memory import GB, disk_gb
from rlzoo.backends.cluster.plan import Plan, plan
from rlzoo.backends.cluster.remote import RemoteEvaluator, RemoteLearner, RemoteSampler, RemoteVllm
from rlzoo.backends.cluster.shards import remove_unnamed, require_space
from rlzoo.backends.cluster.sides import Sides
from rlzoo.backends.cluster.vllm.arguments import checks_sync
from rlzoo.backends.cluster.workers import Reservation, Workers, reserved
from rlzoo.config.run import RunSettings
from rlzoo.engine.protocols import Backend
from rlzoo.errors import optional_import
from rlzoo.files.tensors import CHECKPOINT, SHARDS

__all__ = ["cluster_backend", "require_agreement"]

_HERE = "rlzoo.backends.cluster"
_SAMPLERS = {"embedded": "rlzoo.backends.embedded_workers:SamplerWorker", "vllm": f"{_HERE}.vllm.sampler:VllmSampler"}
# Megatron overlaps its collectives with arithmetic only if kernels start in the order of their launch.
_FOR_MEGATRON = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}


@contextmanager
def cluster_backend(model: Path, settings: RunSettings, run_folder: Path) -> Iterator[Backend]:
    """Ray must be connected. The sampler is left with the learner's weights."""
    engine, model, run_folder = settings.engine, model.resolve(), run_folder.resolve()
    for package in {engine.sampler, engine.learner} - {"embedded"}:
        if find_spec(package) is None:
            optional_import(package, "cluster", "This suite")
    architecture = Architecture.read(model / "config.json")
    placed, shards = plan(settings, architecture), run_folder / SHARDS
    if not (run_folder / CHECKPOINT).exists():
        require_space(run_folder, GB * disk_gb(settings, architecture), "A run, with two checkpoints and its model,")
    shards.mkdir(exist_ok=True)
    with reserved(settings, run_folder) as reservation:
        sides = Sides(*_start(reservation, model, settings, placed, run_folder), placed, settings, shards)
        if checks_sync(settings):
            sides.check_sync()
        sampler = (RemoteVllm if engine.sampler == "vllm" else RemoteSampler)(sides, settings, shards / "sampler")
        learner = (MegatronLearner if engine.learner == "megatron" else RemoteLearner)(
            sides, settings, shards / "learner"
        )
        sampler.sync(learner.weights(), 0)
        ran_by = f"the {engine.sampler} sampler and the {engine.learner} learner on {sides.device_name}"
        ahead = sampler.sample_ahead if isinstance(sampler, RemoteVllm) and not placed.shared else None
        yield Backend(sampler, learner, RemoteEvaluator(sampler), ran_by, sides.peak_memory, ahead)
    remove_unnamed(run_folder)


def _start(
    reservation: Reservation, model: Path, settings: RunSettings, placed: Plan, run_folder: Path
) -> tuple[Workers, Workers]:
    engine, needed = settings.engine, [model, run_folder]
    learners = Workers(reservation, f"{engine.learner} learner's rank", [[slot] for slot in placed.learners])
    samplers = Workers(reservation, f"{engine.sampler} sampler's engine", placed.samplers)
    if engine.learner == "megatron":
        store = reservation.meeting_place(run_folder / SHARDS)
        ranks = [(model, settings, store, rank, len(learners), slot.gpu) for rank, slot in enumerate(placed.learners)]
        starting = learners.start(f"{_HERE}.megatron.rank:MegatronRank", needed, ranks, True, _FOR_MEGATRON)
    else:
        starting = learners.start("rlzoo.backends.embedded_workers:LearnerWorker", needed, [(model, settings)])
    if placed.shared:
        # vLLM sizes its cache by watching the card's free memory, which must hold still.
        reservation.wait(starting, brief=True)
        learners.all("offload" if settings.cluster.offload else "release")
    starting |= samplers.start(_SAMPLERS[engine.sampler], needed, [(model, settings)] * len(samplers))
    reservation.wait(starting, brief=True)
    return learners, samplers

"""Starts a run's learner and sampler on workers that already have their places. It needs no Ray."""

from pathlib import Path
from typing import TYPE_CHECKING

from rlzoo.cluster.megatron.learner import MegatronLearner
from rlzoo.cluster.plan import Plan
from rlzoo.cluster.remote import RemoteEvaluator, RemoteLearner, RemoteSampler, RemoteVllm
from rlzoo.cluster.sides import Sides
from rlzoo.cluster.vllm.arguments import checks_sync
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RunSettings
from rlzoo.files.tensors import SHARDS

if TYPE_CHECKING:
    from rlzoo.cluster.workers import Workers

_HERE = "rlzoo.cluster"
_SAMPLERS = {"embedded": "rlzoo.cluster.embedded_workers:SamplerWorker", "vllm": f"{_HERE}.vllm.sampler:VllmSampler"}
# Megatron overlaps its collectives with arithmetic only if kernels start in the order of their launch.
_FOR_MEGATRON = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}


def start_backend(
    learners: "Workers", samplers: "Workers", model: Path, settings: RunSettings, placed: Plan, run_folder: Path
) -> Backend:
    """The sampler is left with the learner's weights."""
    engine, shards = settings.engine, run_folder / SHARDS
    shards.mkdir(exist_ok=True)
    _start(learners, samplers, model, settings, placed, run_folder)
    sides = Sides(learners, samplers, placed, settings, shards)
    if checks_sync(settings):
        sides.check_sync()
    sampler = (RemoteVllm if engine.sampler == "vllm" else RemoteSampler)(sides, settings, shards / "sampler")
    learner = (MegatronLearner if engine.learner == "megatron" else RemoteLearner)(sides, settings, shards / "learner")
    sampler.sync(learner.weights(), 0)
    ran_by = f"the {engine.sampler} sampler and the {engine.learner} learner on {sides.device_name}"
    ahead = sampler.sample_ahead if isinstance(sampler, RemoteVllm) and not placed.shared else None
    return Backend(sampler, learner, RemoteEvaluator(sampler), ran_by, sides.peak_memory, ahead)


def _start(
    learners: "Workers", samplers: "Workers", model: Path, settings: RunSettings, placed: Plan, run_folder: Path
) -> None:
    engine, needed, reservation = settings.engine, [model, run_folder], learners.reservation
    if engine.learner == "megatron":
        store = reservation.meeting_place(run_folder / SHARDS)
        ranks = [(model, settings, store, rank, len(learners), slot.gpu) for rank, slot in enumerate(placed.learners)]
        starting = learners.start(f"{_HERE}.megatron.rank:MegatronRank", needed, ranks, True, _FOR_MEGATRON)
    else:
        starting = learners.start("rlzoo.cluster.embedded_workers:LearnerWorker", needed, [(model, settings)])
    if placed.shared:
        # vLLM sizes its cache by watching the card's free memory, which must hold still.
        reservation.wait(starting, brief=True)
        learners.all("offload" if settings.cluster.offload else "release")
    starting |= samplers.start(_SAMPLERS[engine.sampler], needed, [(model, settings)] * len(samplers))
    reservation.wait(starting, brief=True)

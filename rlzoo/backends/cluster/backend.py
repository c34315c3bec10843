"""Starts a run's workers, and checks that its two sides agree."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from rlzoo.backends.cluster.architecture import Architecture
from rlzoo.backends.cluster.megatron.learner import MegatronLearner
from rlzoo.backends.cluster.plan import plan
from rlzoo.backends.cluster.remote import RemoteEvaluator, RemoteLearner, RemoteSampler, Sides
from rlzoo.backends.cluster.workers import Workers, reserved
from rlzoo.config.run import RunSettings
from rlzoo.engine.protocols import Backend
from rlzoo.errors import UserError, optional_import
from rlzoo.files.tensors import SHARDS
from rlzoo.models.rollout import Request
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.task import Task

_HERE = "rlzoo.backends.cluster"
_SAMPLERS = {"embedded": "rlzoo.backends.embedded_workers:SamplerWorker", "vllm": f"{_HERE}.vllm.sampler:VllmSampler"}
_CHECK_PROMPTS, _CHECK_TOKENS, _FP32_GAP = 8, 32, 0.005


@contextmanager
def cluster_backend(model: Path, settings: RunSettings, run_folder: Path) -> Iterator[Backend]:
    """Ray must be connected. The sampler is left with the learner's weights."""
    engine, model, run_folder = settings.engine, model.resolve(), run_folder.resolve()
    for package in {engine.sampler, engine.learner} - {"embedded"}:
        if find_spec(package) is None:
            optional_import(package, "cluster", "This suite")
    architecture = Architecture.read(model / "config.json")
    placed, shards, needed = plan(settings, architecture), run_folder / SHARDS, [model, run_folder]
    shards.mkdir(exist_ok=True)
    with reserved(settings, run_folder) as reservation:
        learners = Workers(reservation, f"{engine.learner} learner's rank", [[slot] for slot in placed.learners])
        samplers = Workers(reservation, f"{engine.sampler} sampler's engine", placed.samplers)
        if engine.learner == "megatron":
            store = shards / f"ranks-{uuid.uuid4().hex}"
            ranks = [
                (model, settings, store, rank, len(learners), slot.gpu) for rank, slot in enumerate(placed.learners)
            ]
            starting = learners.start(f"{_HERE}.megatron.rank:MegatronRank", needed, ranks, whole_node=True)
        else:
            starting = learners.start("rlzoo.backends.embedded_workers:LearnerWorker", needed, [(model, settings)])
        if placed.shared:
            # vLLM sizes its cache by watching the card's free memory, which must hold still.
            reservation.wait(starting)
        reservation.wait(
            starting | samplers.start(_SAMPLERS[engine.sampler], needed, [(model, settings)] * len(samplers))
        )

        sides = Sides(learners, samplers, placed, settings, shards)
        sampler = RemoteSampler(sides, settings, shards / "sampler")
        learner = (MegatronLearner if engine.learner == "megatron" else RemoteLearner)(
            sides, settings, shards / "learner"
        )
        sampler.sync(learner.weights())
        ran_by = f"the {engine.sampler} sampler and the {engine.learner} learner on {sides.device_name}"
        yield Backend(sampler, learner, RemoteEvaluator(sampler), ran_by)


def require_agreement(backend: Backend, task: Task, settings: RunSettings) -> float:
    """With the same unrounded weights, a gap beyond what arithmetic explains is a fault and no finding."""
    prompts = [prompt.ids for prompt in task.training_prompts(0, 0, _CHECK_PROMPTS)]
    length, temperature = min(_CHECK_TOKENS, settings.rollout.max_tokens), settings.rollout.temperature
    seeds = sequence_seeds(len(prompts), "agreement")
    rollout = backend.evaluator.generate(Request(prompts, 1, seeds, length, task.stop_ids, temperature))
    gap = float((backend.learner.logprobs(rollout).logp - rollout.logp)[rollout.mask].abs().mean())
    narrow = (settings.engine.learner == "megatron" and settings.megatron.precision != "fp32") or (
        settings.engine.sampler == "vllm" and settings.sampler.activations != "exact"
    )
    limit = settings.cluster.max_start_gap if narrow else _FP32_GAP
    if not gap <= limit:
        raise UserError(
            f"With the same weights, the sampler's and the learner's log-probs differ by {gap:.3g} on average, where "
            f"{'cluster.max_start_gap' if narrow else 'fp32'} allows {limit:g}. That points to a wiring fault, so the "
            "run has not started. Check vllm.options, and that both sides support this model's config."
        )
    return gap

"""An estimate of each GPU's memory, each node's and the disk's, from sizes alone.

A GPU holds weights, fp32 gradients, the rank's share of the optimiser, the bucket and 1.5 GB for each process. To that
it adds the larger of vLLM's share, less what is offloaded, and one micro-batch's activations, taking the busiest
experts to get twice their share. A node holds 3 GB for each process, the start weights and a passing copy of the
current ones, and whatever is offloaded, asleep or kept for a lag. The disk holds two checkpoints and the model.
"""

import math
from dataclasses import dataclass

from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.plan import Plan, Slot
from rlzoo.engine.settings import RunSettings

GB = 1e9
_PROCESS = 1.5 * GB  # a CUDA context with its libraries and communicators
_HOST_PROCESS = 3 * GB
_LOGIT_CHUNKS = 0.4 * GB
_UNEVEN_ROUTING = 2


@dataclass(frozen=True)
class Gpu:
    slot: Slot
    workers: tuple[str, ...]
    learner: float
    """Weights, gradients, optimiser and the bucket."""
    activations: float
    sampler: float
    peak: float


def estimate(settings: RunSettings, model: Architecture, plan: Plan) -> list[Gpu]:
    """In GB."""
    megatron = settings.engine.learner == "megatron"
    state, activations = _megatron(settings, model, len(plan.learners)) if megatron else _embedded(settings, model)
    bucket = max(settings.cluster.bucket_mb * 1e6, _largest_tensor(model) * _learner_bytes(settings))
    # One bucket arrives while the copy of the one before may still wait for the rest of its layer.
    sampler = _sampler(settings, model) + 2 * bucket + _PROCESS
    engines = {slot: number for number, slots in enumerate(plan.samplers) for slot in slots}
    gpus = []
    for slot in sorted({*plan.learners, *engines}):
        learns, samples = slot in plan.learners, slot in engines
        workers = [f"{settings.engine.learner} rank {plan.learners.index(slot)}"] if learns else []
        workers += [f"{settings.engine.sampler} engine {engines[slot]}"] if samples else []
        held, passing, sampling = (state + bucket + _PROCESS) * learns, activations * learns, sampler * samples
        sleeps = settings.engine.sampler == "vllm"
        away = state * (plan.shared and settings.cluster.offload)
        peak = held + (max(sampling - away, passing + _PROCESS * samples) if sleeps else sampling + passing)
        gpus.append(Gpu(slot, tuple(workers), *(round(size / GB, 1) for size in (held, passing, sampling, peak))))
    return gpus


def cached_sequences(settings: RunSettings, model: Architecture) -> int:
    """How many sequences of full length one vLLM engine's cache holds."""
    parts, size = settings.vllm.tensor_parallel, sampler_bytes(settings)
    free = _sampler(settings, model) - model.parameters * size / parts - _PROCESS
    return max(0, int(free / (cache_bytes(settings, model) * settings.longest_sequence)))


def cache_bytes(settings: RunSettings, model: Architecture) -> int:
    """For one token, on one GPU of an engine."""
    heads = max(1, model.kv_heads // settings.vllm.tensor_parallel)
    return 2 * model.layers * heads * model.head_size * sampler_bytes(settings)


def checkpoint_gb(settings: RunSettings, model: Architecture) -> float:
    """fp32 weights, Adam's two moments, and the weights that are on their way to the sampler."""
    queued = 4 * (settings.sampler.lag + 1) if settings.engine.sampler == "embedded" else _kept_bytes(settings)
    return model.parameters * ((12 if settings.optimiser.kind == "adamw" else 4) + queued) / GB


def disk_gb(settings: RunSettings, model: Architecture) -> float:
    """Of one run. A checkpoint stays until the next is whole."""
    return 2 * checkpoint_gb(settings, model) + model.parameters * _learner_bytes(settings) / GB


def host_gb(settings: RunSettings, model: Architecture, plan: Plan) -> list[float]:
    """The host memory of each node."""
    size, ranks = _learner_bytes(settings), len(plan.learners)
    if settings.engine.learner == "megatron":
        held, optimiser = _megatron_share(settings, model, ranks)
        # The start weights, and the larger of the current ones beside them and one part of a checkpoint.
        learner = held * size + max(held * size, 4 * model.parameters / ranks)
        state = held * size + optimiser
    else:
        held, learner, state = model.parameters, 12 * model.parameters, 16 * model.parameters
    learner += held * _kept_bytes(settings) + state * (plan.shared and settings.cluster.offload) + _HOST_PROCESS
    parked = plan.shared and settings.engine.sampler == "vllm" and settings.vllm.sleep_level == 1
    sampler = parked * model.parameters * sampler_bytes(settings) / settings.vllm.tensor_parallel
    sampler += _HOST_PROCESS * settings.engine.on_cluster
    needs = [(slot, learner) for slot in plan.learners] + [(slot, sampler) for each in plan.samplers for slot in each]
    return [sum(need for slot, need in needs if slot.node == node) / GB for node in range(settings.cluster.nodes)]


def _kept_bytes(settings: RunSettings) -> int:
    """For each weight, in the older copies that the learner keeps for vLLM."""
    track = settings.sampler
    copies = 1 + math.ceil(track.lag / track.sync_every) if track.staleness else 0
    return copies * _learner_bytes(settings) * (settings.engine.sampler == "vllm")


def _longest(settings: RunSettings) -> int:
    return settings.task.max_prompt_tokens + settings.rollout.max_tokens


def _learner_bytes(settings: RunSettings) -> int:
    return 2 if (settings.engine.learner, settings.megatron.precision) == ("megatron", "bf16") else 4


def sampler_bytes(settings: RunSettings) -> int:
    return 4 if settings.sampler.activations == "exact" else 2


def _largest_tensor(model: Architecture) -> float:
    return max(model.vocabulary * model.width, model.expert_parameters * 2 / 3)


def _layer_values(model: Architecture, imbalance: float = 1) -> float:
    """What the backward pass of one layer keeps for one token."""
    attention = 6 * model.width + 4 * model.head_size * (model.heads + model.kv_heads)
    return attention + (model.active_experts * imbalance or 1) * (3 * model.width + 5 * model.inner)


def _tokens(settings: RunSettings) -> int:
    return max(settings.engine.micro_batch_tokens, _longest(settings))


def _embedded(settings: RunSettings, model: Architecture) -> tuple[float, float]:
    # Start weights, current weights, the gradient and Adam's two moments, as if nothing were frozen.
    return 5 * 4 * model.parameters, 4 * _tokens(settings) * model.layers * _layer_values(model) + _LOGIT_CHUNKS


def _ends(settings: RunSettings, model: Architecture) -> int:
    return model.vocabulary * model.width * (1 if settings.megatron.pipeline_parallel > 1 or model.tied else 2)


def _megatron_share(settings: RunSettings, model: Architecture, ranks: int) -> tuple[float, float]:
    """How many weights a rank of the first stage holds, and the bytes of its share of the optimiser."""
    megatron = settings.megatron
    layers = megatron.first_stage_layers(model.layers)
    dense, experts = layers * model.dense_parameters + _ends(settings, model), layers * model.expert_parameters
    each = 8 * (settings.optimiser.kind == "adamw") + 4 * (_learner_bytes(settings) == 2)
    held = dense / megatron.tensor_parallel + experts / megatron.expert_parallel
    return held, (dense + experts) * each / (ranks / megatron.pipeline_parallel)


def _megatron(settings: RunSettings, model: Architecture, ranks: int) -> tuple[float, float]:
    megatron, size, parts = settings.megatron, _learner_bytes(settings), settings.megatron.tensor_parallel
    held, optimiser = _megatron_share(settings, model, ranks)
    # The first stage has as many micro-batches in flight as there are stages.
    layer = _layer_values(model, _UNEVEN_ROUTING)
    kept = model.layers * model.width + 2 * layer if megatron.recompute else model.layers * layer
    # The output layer has an fp32 copy, whose gradient is summed over chunks four times the usual size.
    head = _tokens(settings) * model.width * size * 3 + _ends(settings, model) * 14 / parts + 4 * _LOGIT_CHUNKS
    return held * (size + 4) + optimiser, _tokens(settings) / parts * kept * size + head


def _sampler(settings: RunSettings, model: Architecture) -> float:
    if settings.engine.sampler == "vllm":
        return settings.vllm.memory_share * settings.cluster.gpu_memory_gb * GB
    cache = 2 * model.layers * model.kv_heads * model.head_size * settings.engine.decode_tokens
    # Start weights, the lagged copies, the evaluator's, and three more while a sync replaces them.
    return 4 * (model.parameters * (settings.sampler.lag + 6) + cache)

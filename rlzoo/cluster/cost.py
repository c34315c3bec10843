"""A run's GPU-hours on A100s, from sizes alone.

It counts the learner's operations, and the bytes of weights and cache that decoding reads.
"""

import math

from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.memory import cache_bytes, cached_sequences, sampler_bytes
from rlzoo.cluster.plan import Plan
from rlzoo.engine.settings import RolloutSettings, RunSettings

# What we take an A100 of 80 GB to sustain: 25% of its 312 TFLOPS in bf16, and 60% of its 2.0 TB/s.
_BF16_FLOPS, _BYTES_A_SECOND = 0.25 * 312e12, 0.6 * 2.0e12
_FP32_FLOPS = 0.5 * 19.5e12
_PROMPT_TOKENS = 200


def gpu_hours(settings: RunSettings, model: Architecture, plan: Plan, length_share: float) -> float:
    """If responses are, on average, this share of the limit. The sides take turns, and every GPU is paid for."""
    rollout, evaluation = settings.rollout, settings.evaluation
    responses = rollout.prompts * rollout.group_size
    step = _learning_seconds(settings, model, plan, responses, length_share * rollout.max_tokens)
    step += _sampling_seconds(settings, model, plan, responses, rollout, length_share)
    tests, asked = 1 + math.ceil(settings.steps / (evaluation.every or 1)), evaluation.problems * evaluation.samples
    testing = _sampling_seconds(settings, model, plan, asked, settings.evaluation_sampling, length_share)
    seconds = settings.steps * step + bool(evaluation.every) * tests * testing
    return seconds * settings.cluster.nodes * settings.cluster.gpus_per_node / 3600


def forward_flops(model: Architecture, length: float) -> float:
    """For one token of a sequence of this length."""
    experts = model.expert_parameters * model.active_experts / (model.experts or 1)
    weights = model.layers * (model.dense_parameters + experts) + model.vocabulary * model.width
    return 2 * weights + 2 * model.layers * model.heads * model.head_size * length


def _learning_seconds(settings: RunSettings, model: Architecture, plan: Plan, responses: int, length: float) -> float:
    megatron, length = settings.engine.learner == "megatron", length + _PROMPT_TOKENS
    update = 3 + (megatron and settings.megatron.recompute)
    passes = 1 + 1 / settings.evaluation.base_every + update * settings.optimiser.epochs
    speed = _BF16_FLOPS if megatron and settings.megatron.precision == "bf16" else _FP32_FLOPS
    return passes * responses * length * forward_flops(model, length) / (speed * len(plan.learners))


def _sampling_seconds(
    settings: RunSettings, model: Architecture, plan: Plan, responses: int, sampling: RolloutSettings, share: float
) -> float:
    """Decoding waits for memory: each token reads its cache, and each wave reads the weights until its longest ends."""
    own, length = responses / len(plan.samplers), share * sampling.max_tokens
    held = cached_sequences(settings, model) * settings.longest_sequence / (length + _PROMPT_TOKENS)
    weights = model.parameters * sampler_bytes(settings) / len(plan.samplers[0])
    cache = own * length * (length / 2 + _PROMPT_TOKENS) * cache_bytes(settings, model)
    return (math.ceil(own / max(held, 1)) * sampling.max_tokens * weights + cache) / _BYTES_A_SECOND

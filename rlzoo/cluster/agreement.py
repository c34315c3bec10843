"""The checks that a run passes before it trains, so that a fault is not taken for a finding."""

import torch

from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.protocols import Backend, Learner
from rlzoo.engine.settings import RunSettings
from rlzoo.errors import UserError
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.task import Task

_PROMPTS, _TOKENS, _FP32_GAP = 8, 2048, 0.005


def require_agreement(backend: Backend, task: Task, settings: RunSettings) -> float:
    """With the same unrounded weights, a gap beyond what arithmetic explains is a fault. Returns the mean gap."""
    rollout = check_responses(backend, task, settings)
    require_repeatable(backend.learner, rollout, settings)
    return require_small_gap(backend.learner, rollout, settings)


def check_responses(backend: Backend, task: Task, settings: RunSettings) -> Rollout:
    prompts = [prompt.ids for prompt in task.training_prompts(0, 0, _PROMPTS)]
    length, temperature = min(_TOKENS, settings.rollout.max_tokens), settings.rollout.temperature
    seeds = sequence_seeds(len(prompts), "agreement")
    return backend.evaluator.generate(Request(prompts, 1, seeds, length, task.stop_ids, temperature))


def require_repeatable(learner: Learner, rollout: Rollout, settings: RunSettings) -> None:
    """Or the learner's own noise would count as mismatch, and a ratio would not be 1 at unchanged weights."""
    noise = float((learner.logprobs(rollout).logp - learner.logprobs(rollout).logp).abs().max())
    # transformers may add in any order on a GPU, but does so in fp32.
    if not noise <= (0 if settings.engine.learner == "megatron" else 1e-4):
        raise UserError(
            f"The learner gave log-probs that differ by up to {noise:.3g} in two passes over the same responses. "
            "Try without Transformer Engine, and check the cards for memory errors with `nvidia-smi -q -d ECC`."
        )


def require_small_gap(learner: Learner, rollout: Rollout, settings: RunSettings) -> float:
    gaps = (learner.logprobs(rollout).logp - rollout.logp).abs()
    # A fault at late positions would be lost in the mean over all of them.
    late = rollout.mask & (torch.arange(1, gaps.shape[1] + 1) > 0.75 * rollout.lengths[:, None])
    narrow = (settings.engine.learner == "megatron" and settings.megatron.precision != "fp32") or (
        settings.engine.sampler == "vllm" and settings.sampler.activations != "exact"
    )
    limit = settings.cluster.max_start_gap if narrow else _FP32_GAP
    for where, mask in (("on average", rollout.mask), ("in the responses' last quarter", late)):
        if not (gap := float(gaps[mask].mean())) <= limit:
            raise UserError(
                f"With the same weights, the sampler's and the learner's log-probs differ by {gap:.3g} {where}, where "
                f"{'cluster.max_start_gap' if narrow else 'fp32'} allows {limit:g}. That points to a wiring fault. "
                "Check vllm.options, and that both sides support this model's config."
            )
    return float(gaps[rollout.mask].mean())

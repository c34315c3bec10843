"""A spec as SkyRL's policy loss: `PolicyLossRegistry.register("rlzoo", policy_loss(SPEC))`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlzoo.integrations import hosting
from rlzoo.objective.advantages import Advantage
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch, Totals
from rlzoo.objective.needs import scales_with_advantage
from rlzoo.objective.spec import build

HOST = "SkyRL"
_SIZE = hosting.Need(
    lambda algorithm: not scales_with_advantage(algorithm),
    "a part of it does not scale with the advantages, into which {host} folds the loss's divisor",
)
_UNMET = (*hosting.BEYOND_A_LOSS, hosting.ENTROPY, hosting.BASE_MODEL, _SIZE)
_REDUCTIONS = {
    "token-mean": "token_mean",
    "seq-mean-token-mean": "sequence_mean",
    "seq-mean-token-sum-norm": "seq_mean_token_sum_norm",
}
_CORRECTING = (
    *("tis_ratio_type", "sequence_mask_metric"),
    *(f"{kind}_is_threshold_{end}" for kind in ("outlier_token", "token_mask") for end in ("low", "high")),
)


def policy_loss(spec: str) -> Callable[..., tuple[Tensor, dict[str, float]]]:
    algorithm = hosting.load(spec)
    hosting.refuse_needs(algorithm, HOST, _UNMET)
    # The divisors arrive within the advantages, so the loss is a plain sum.
    summed = {**algorithm.description.settings, "aggregation": "token-mean", "norm_length": None}
    summing = build(replace(algorithm.description, settings=summed))

    def loss(
        log_probs: Tensor,
        old_log_probs: Tensor,
        advantages: Tensor,
        config: Any,
        loss_mask: Tensor | None = None,
        rollout_logprobs: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, float]]:
        hosting.refuse(algorithm, HOST, _conflicts(algorithm, config, rollout_logprobs is not None))
        settings = "advantage_estimator=grpo (with grpo_norm_by_std=true for 'grpo'), or rloo"
        hosting.refuse_other_advantages(algorithm, HOST, _advantages(config), settings)
        mask = torch.ones_like(log_probs, dtype=torch.bool) if loss_mask is None else loss_mask.bool()
        rollout = old_log_probs if rollout_logprobs is None else rollout_logprobs
        each = hosting.response_advantages(algorithm, HOST, advantages, mask)
        out = summing.loss(Batch(log_probs, old_log_probs, rollout, mask, each, Totals(1, 1)))
        return out.loss, {f"rlzoo/{name}": value / max(int(mask.sum()), 1) for name, value in out.metrics.items()}

    return loss


def _advantages(config: Any) -> Advantage | None:
    if config.advantage_batch_normalize or config.advantage_estimator not in ("grpo", "rloo"):
        return None
    return "rloo" if config.advantage_estimator == "rloo" else "grpo" if config.grpo_norm_by_std else "centered"


def _conflicts(algorithm: Algorithm, config: Any, has_sampler: bool) -> Iterator[str]:
    objective = algorithm.objective
    if not (reduction := _REDUCTIONS.get(objective.aggregation)):
        yield "it takes a plain sum (add aggregation=seq-mean-token-sum-norm to the spec, which differs by a constant)"
    elif config.loss_reduction != reduction:
        yield f"its aggregation is {objective.aggregation} (set trainer.algorithm.loss_reduction={reduction})"
    if objective.norm_length not in (None, config.max_seq_len):
        yield "trainer.algorithm.max_seq_len takes the place of norm_length (leave that out of the spec)"
    if any(getattr(config.off_policy_correction, name) is not None for name in _CORRECTING):
        yield "off_policy_correction would have no effect (leave it out, and put tis, mis or veto in the spec)"
    if (config.eps_clip_low, config.eps_clip_high) != (0.2, 0.2):
        yield "eps_clip_low and eps_clip_high would have no effect (set eps_low and eps_high in the spec)"
    if not has_sampler and hosting.reads_sampler(algorithm):
        yield "it needs the sampler's log-probs (set generator.sampling_params.logprobs=1)"

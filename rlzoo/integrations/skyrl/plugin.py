"""A spec as SkyRL's policy loss: `PolicyLossRegistry.register("rlzoo", policy_loss(SPEC))`."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlzoo.integrations import hosting
from rlzoo.integrations.limits import unmet
from rlzoo.integrations.skyrl.recipe import HOST, REDUCTIONS, centering_settings
from rlzoo.objective.advantages import Advantage
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch, Totals
from rlzoo.objective.spec import build

_NO_SAMPLER = "it needs the sampler's log-probs (set generator.sampling_params.logprobs=1)"
_CORRECTING = (
    *("tis_ratio_type", "sequence_mask_metric"),
    *(f"{kind}_is_threshold_{end}" for kind in ("outlier_token", "token_mask") for end in ("low", "high")),
)


def check(spec: str, config: Any, keep_kl: bool = False) -> None:
    """Call it on the job's whole configuration before training: it gives every reason to refuse, at once.

    `keep_kl` accepts SkyRL's own KL term beside the spec.
    """
    from skyrl.backends.skyrl_train.utils.ppo_utils import PolicyLossType

    algorithm, settings = hosting.load(spec), config.trainer.algorithm
    reasons = [*_unmet(algorithm), *_conflicts(algorithm, settings), *([] if keep_kl else _added_kl(settings))]
    if settings.policy_loss_type in list(PolicyLossType):
        reasons.append(f"policy_loss_type is SkyRL's own {settings.policy_loss_type} (set it to the registered name)")
    if config.generator.sampling_params.logprobs is None and algorithm.reads_sampler:
        reasons.append(_NO_SAMPLER)
    reasons += hosting.lone_responses(algorithm, config.generator.n_samples_per_prompt, "n_samples_per_prompt")
    hosting.refuse(algorithm, HOST, reasons)


def policy_loss(spec: str, keep_kl: bool = False) -> Callable[..., tuple[Tensor, dict[str, float]]]:
    algorithm = hosting.load(spec)
    hosting.refuse(algorithm, HOST, _unmet(algorithm))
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
        reasons, added = list(_conflicts(algorithm, config)), [] if keep_kl else list(_added_kl(config))
        if rollout_logprobs is None and algorithm.reads_sampler:
            reasons.append(_NO_SAMPLER)
        if reasons:
            hosting.refuse(algorithm, HOST, reasons + added)
        for reason in added:
            # The job has sampled by now, and the spec's own gradient is right, so this alone does not end it.
            warnings.warn(f"{algorithm.name} in {HOST}: {reason}.", stacklevel=2)
        mask = torch.ones_like(log_probs, dtype=torch.bool) if loss_mask is None else loss_mask.bool()
        rollout = old_log_probs if rollout_logprobs is None else rollout_logprobs
        each = hosting.response_advantages(algorithm, HOST, advantages, mask)
        out = summing.loss(Batch(log_probs, old_log_probs, rollout, mask, each, Totals(1, 1)))
        return out.loss, {name: value / max(int(mask.sum()), 1) for name, value in hosting.logged(out, 1).items()}

    return loss


def _advantages(config: Any) -> Advantage | None:
    if config.advantage_batch_normalize or config.advantage_estimator not in ("grpo", "rloo"):
        return None
    return "rloo" if config.advantage_estimator == "rloo" else "grpo" if config.grpo_norm_by_std else "centered"


def _unmet(algorithm: Algorithm) -> tuple[str, ...]:
    if own := centering_settings(algorithm):
        listed = " ".join(f"{key}={str(value).lower()}" for key, value in own.items())
        return (f"a loss is not shown the sampler's likeliest tokens (use SkyRL's own score centering: {listed})",)
    return unmet(algorithm, HOST)


def _added_kl(config: Any) -> Iterator[str]:
    if getattr(config, "use_kl_loss", False) and config.kl_loss_coef:
        yield "SkyRL adds a KL term that the spec lacks (set trainer.algorithm.use_kl_loss=false, or pass keep_kl=True)"


def _conflicts(algorithm: Algorithm, config: Any) -> Iterator[str]:
    objective = algorithm.objective
    settings = "advantage_estimator to grpo or rloo, with trainer.algorithm.grpo_norm_by_std=true for 'grpo' alone"
    yield from hosting.other_advantages(algorithm, HOST, _advantages(config), settings)
    if not (reduction := REDUCTIONS.get(objective.aggregation)):
        yield "it takes a plain sum (add aggregation=seq-mean-token-sum-norm to the spec, which differs by a constant)"
    elif config.loss_reduction != reduction:
        yield f"its aggregation is {objective.aggregation} (set trainer.algorithm.loss_reduction={reduction})"
    if objective.norm_length not in (None, config.max_seq_len):
        yield "trainer.algorithm.max_seq_len takes the place of norm_length (leave that out of the spec)"
    correcting = any(getattr(config.off_policy_correction, name) is not None for name in _CORRECTING)
    if correcting or getattr(config, "use_tis", False):
        yield "off_policy_correction and use_tis would have no effect (drop them, and put tis, mis or veto in the spec)"
    if (config.eps_clip_low, config.eps_clip_high) != (0.2, 0.2):
        yield "eps_clip_low and eps_clip_high would have no effect (set eps_low and eps_high in the spec)"

"""Refuses a `GRPOConfig` whose settings would change, repeat or leave out a part of the algorithm."""

import warnings
from copy import copy
from dataclasses import fields

from trl import GRPOConfig

from rlzoo.integrations.hosting import RATE, RESAMPLING, TOP_K, reads_sampler, refuse, refuse_needs
from rlzoo.objective.algorithm import Algorithm

HOST = "TRL"
# What TRL's own loss and advantages read, with what does the same in a spec.
_IGNORED = {
    "loss_type": "the objective's name",
    "importance_sampling_level": "gspo",
    "epsilon": "eps_low",
    "epsilon_high": "eps_high",
    "delta": "dual_clip",
    "sapo_temperature_pos": "tau_pos",
    "sapo_temperature_neg": "tau_neg",
    **{f"vespo_{name}": name for name in ("k_pos", "k_neg", "lambda_pos", "lambda_neg")},
    "scale_rewards": "advantage",
    "multi_objective_aggregation": "advantage, on the rewards' weighted sum,",
    "use_bias_correction_kl": "kl_ratio_weighted",
    "off_policy_mask_threshold": "+opsm",
    "vllm_importance_sampling_mode": "+tis, +icepop or +mis",
    "vllm_importance_sampling_clip_max": "is_high",
    "vllm_importance_sampling_clip_min": "is_low",
    **dict.fromkeys(("top_entropy_quantile", "entropy_coef", "use_adaptive_entropy"), "a part with needs_entropy"),
}


def hosted_config(algorithm: Algorithm, args: GRPOConfig) -> GRPOConfig:
    """A copy under which TRL loads the base model if the algorithm needs it."""
    refuse_needs(algorithm, HOST, (TOP_K, RESAMPLING))
    if args.deepspeed:
        refuse_needs(algorithm, "DeepSpeed", (RATE,))
    defaults = {field.name: field.default for field in fields(GRPOConfig)}
    reasons = [
        f"GRPOConfig's {name} would have no effect (leave it out, and use {ours} in the spec)"
        for name, ours in _IGNORED.items()
        if getattr(args, name) != defaults[name]
    ]
    if args.beta not in (0, algorithm.objective.kl_beta):
        reasons.append("GRPOConfig's beta would have no effect (leave it out, and use kl_beta in the spec)")
    if (args.steps_per_generation * args.num_iterations) % args.gradient_accumulation_steps:
        reasons.append(
            "an update would span two generations, so its divisors would be unknown at its start "
            "(make steps_per_generation a multiple of gradient_accumulation_steps)"
        )
    refuse(algorithm, HOST, reasons)
    if args.use_vllm and args.vllm_importance_sampling_correction and not reads_sampler(algorithm):
        warnings.warn(
            f"{algorithm.name} does not correct for vLLM's mismatch, and TRL's own correction does not apply here. "
            "Add +tis to the spec, or set vllm_importance_sampling_correction=False to train without one.",
            stacklevel=3,
        )
    args = copy(args)
    # ZooTrainer's loss never reads beta: any value but 0 makes TRL score with the base model.
    args.beta = algorithm.objective.kl_beta or float(algorithm.needs_ref_logp)
    return args

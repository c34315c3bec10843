"""Refuses a `GRPOConfig` whose settings would change, repeat or leave out a part of the algorithm."""

import warnings
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import fields
from typing import Any

from trl import GRPOConfig

from rlzoo.integrations.hosting import refuse
from rlzoo.integrations.limits import unmet
from rlzoo.integrations.trl.recipe import DEEPSPEED, HOST, VLLM_MOST_LOGPROBS
from rlzoo.objective.algorithm import Algorithm

NO_SAMPLER = (
    "it needs the sampler's log-probs, which this sampler does not give "
    "(use vLLM, plain `generate` without beams, or a rollout_func that returns them)"
)
_MOST_KEPT = 512  # as TRL suggests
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


def hosted_config(algorithm: Algorithm, args: GRPOConfig, given: Mapping[str, Any] | None = None) -> GRPOConfig:
    """A copy under which TRL gathers what the algorithm needs. `given` holds the trainer's other arguments."""
    defaults = {field.name: field.default for field in fields(GRPOConfig)}
    reasons = [*unmet(algorithm, HOST), *_sampler_conflicts(algorithm, args, given or {})]
    reasons += unmet(algorithm, DEEPSPEED) if args.deepspeed or args.deepspeed_plugin else ()
    reasons += [
        f"GRPOConfig's {name} would have no effect (leave it out, and use {ours} in the spec)"
        for name, ours in _IGNORED.items()
        if getattr(args, name) != defaults[name]
    ]
    if args.beta not in (0, algorithm.objective.kl_beta):
        reasons.append("GRPOConfig's beta would have no effect (leave it out, and use kl_beta in the spec)")
    if args.router_aux_loss_coef not in (0, defaults["router_aux_loss_coef"]):
        reasons.append("GRPOConfig's router_aux_loss_coef would add a loss that the spec lacks (leave it out)")
    if (args.steps_per_generation * args.num_iterations) % args.gradient_accumulation_steps:
        reasons.append(
            "an update would span two generations, so its divisors would be unknown at its start "
            "(make steps_per_generation a multiple of gradient_accumulation_steps)"
        )
    refuse(algorithm, HOST, reasons)
    if args.use_vllm and args.vllm_importance_sampling_correction and not algorithm.reads_sampler:
        warnings.warn(
            f"{algorithm.name} does not correct for vLLM's mismatch, and TRL's own correction does not apply here. "
            "Add +tis to the spec, or set vllm_importance_sampling_correction=False to train without one.",
            stacklevel=3,
        )
    args = copy(args)
    args.router_aux_loss_coef = 0.0
    # ZooTrainer's loss never reads beta: any value but 0 makes TRL score with the base model.
    args.beta = algorithm.objective.kl_beta or float(algorithm.needs_ref_logp)
    if args.use_vllm and algorithm.reads_sampler:
        # Nor does it apply TRL's weight. The flag also has vLLM return the sets that top-p and top-k kept.
        args.vllm_importance_sampling_correction = True
        structured = args.vllm_structured_outputs_regex or "structured_outputs" in (args.generation_kwargs or {})
        if (args.top_p < 1 or args.min_p or structured) and args.top_k <= 0:
            args.top_k = _MOST_KEPT
            warnings.warn(
                f"vLLM returns the tokens that sampling kept only under a top-k, and {algorithm.name} needs them. "
                f"Sampling with top_k={_MOST_KEPT}: set GRPOConfig's top_k to choose another.",
                stacklevel=3,
            )
    return args


def _sampler_conflicts(algorithm: Algorithm, args: GRPOConfig, given: Mapping[str, Any]) -> Iterator[str]:
    generation = args.generation_kwargs or {}
    silent = args.use_transformers_continuous_batching or (generation.get("num_beams") or 1) > 1
    if silent and not (args.use_vllm or given.get("rollout_func")) and algorithm.reads_sampler:
        yield NO_SAMPLER
    cuts = {"top_p": args.top_p, "top_k": args.top_k, "min_p": args.min_p} | generation
    truncates = cuts["top_p"] < 1 or (cuts["top_k"] or 0) > 0 or cuts["min_p"]
    if not (top := algorithm.needs_top_logprobs):
        if truncates and algorithm.reads_sampler and not (args.use_vllm or given.get("rollout_func")):
            yield "`generate` hides what top_p, top_k and min_p cut from its correction (leave them out, or use vLLM)"
        return
    if others := [name for name in ("rollout_func", "tools", "environment_factory") if given.get(name)]:
        yield f"it needs the sampler's likeliest tokens, which TRL does not keep under {' or '.join(others)}"
    if truncates:
        yield "it needs the sampler's whole distribution (leave out GRPOConfig's top_p, top_k and min_p)"
    if args.use_vllm and args.vllm_mode == "colocate" and top > VLLM_MOST_LOGPROBS:
        yield (
            f"a colocated vLLM reports at most {VLLM_MOST_LOGPROBS} likeliest tokens (add top_k={VLLM_MOST_LOGPROBS} "
            f"to the spec, or use a server that was started with --max-logprobs {top})"
        )
    if algorithm.prepares:
        yield "it ranks or draws over a whole update, and the likeliest tokens are kept for one micro-batch at a time"

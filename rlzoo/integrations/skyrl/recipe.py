"""SkyRL's overrides for an algorithm."""

from rlzoo.integrations.limits import BASE_MODEL, BEYOND_A_LOSS, ENTROPY, SIZE, Host, unmet
from rlzoo.integrations.recipe import NO_BOUND, Config, Plain, Recipe, as_plain, has_group_advantages, shell_lines
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.importance import ImportanceWeight

HOST = Host(
    "SkyRL",
    "version 0.5.0",
    (*BEYOND_A_LOSS, ENTROPY, BASE_MODEL, SIZE),
    own_filter="trainer.algorithm.dynamic_sampling.type=filter",
    replay="trainer.policy.megatron_config.moe_enable_routing_replay=true "
    "generator.inference_engine.enable_return_routed_experts=true",
)
REDUCTIONS = {
    "token-mean": "token_mean",
    "seq-mean-token-mean": "sequence_mean",
    "seq-mean-token-sum-norm": "seq_mean_token_sum_norm",
}
_ANY_LENGTH = 8192
_PLUG_IN = {"policy_loss_type": "rlzoo", "eps_clip_low": 0.2, "eps_clip_high": 0.2}
"""The clips are SkyRL's defaults. They undo a script's own, which the plug-in would refuse."""
_WHERE = "Add these to the end of your training command."


def recipe(algorithm: Algorithm) -> Recipe | str:
    """Or why SkyRL cannot run it."""
    if config := centering_settings(algorithm):
        return _recipe(True, config, f"{_WHERE} SkyRL then samples from the likeliest tokens alone.")
    own = _own(plain) if (plain := as_plain(algorithm)) else None
    if own is None and (reasons := unmet(algorithm, HOST)):
        return reasons[0]
    if not has_group_advantages(algorithm) or algorithm.objective.aggregation not in REDUCTIONS:
        return "SkyRL works out the advantages and the loss's divisor itself, and has none like its own"
    config = _of_algorithm(algorithm, own or _PLUG_IN) | {"generator.sampling_params.logprobs": 1}
    registering = (
        ' Before the trainer starts, call PolicyLossRegistry.register("rlzoo", '
        f'rlzoo.integrations.skyrl.policy_loss("{algorithm.name}")).'
    )
    return _recipe(own is not None, config, _WHERE + registering * (own is None))


def _recipe(native: bool, config: Config, note: str) -> Recipe:
    lines = shell_lines([f"{key}={str(value).lower()}"] for key, value in config.items())
    if config.get("trainer.algorithm.max_seq_len") == _ANY_LENGTH:
        note += " Set max_seq_len to your own token limit."
    on_old_policy = config["trainer.algorithm.policy_loss_type"] in ("regular", "gspo")
    return Recipe(
        native, config, lines, note, "its asynchronous trainer takes no loss on the old policy" * on_old_policy
    )


def _of_algorithm(algorithm: Algorithm, loss: Config) -> Config:
    shared = {
        "advantage_estimator": "grpo",
        "grpo_norm_by_std": algorithm.objective.advantage == "grpo",
        "loss_reduction": REDUCTIONS[algorithm.objective.aggregation],
        "use_kl_loss": False,
    }
    if algorithm.objective.aggregation == "seq-mean-token-sum-norm":
        shared["max_seq_len"] = algorithm.objective.norm_length or _ANY_LENGTH
    return {f"trainer.algorithm.{key}": value for key, value in (loss | shared).items()}


def _own(plain: Plain) -> Config | None:
    given, correction = plain.settings, _correction(plain.weight) if plain.weight else {}
    if plain.loss not in ("grpo", "gspo") or given.get("dual_clip") or given["norm_length"] or correction is None:
        return None
    clip = {"eps_clip_low": given["eps_low"], "eps_clip_high": given["eps_high"]}
    loss = {"policy_loss_type": "regular" if plain.loss == "grpo" else "gspo", **clip}
    named = {f"off_policy_correction.{key}": value for key, value in correction.items()}
    return None if None in clip.values() else loss | named


def _correction(weight: ImportanceWeight) -> Config | None:
    """SkyRL's masks give no weight, so a mask of ours is one of those beside a cap that it never reaches."""
    low, high = weight.is_low or 0, weight.is_high or NO_BOUND
    capped = {"tis_ratio_type": weight.is_level, f"{weight.is_level}_tis_ratio_clip_high": high}
    if weight.is_mode == "truncate":
        return None if low else capped
    if weight.is_level == "token":
        return capped | {"token_mask_is_threshold_low": low, "token_mask_is_threshold_high": high}
    return capped | {"sequence_mask_metric": "product", "product_mask_low": low, "product_mask_high": high}


def centering_settings(algorithm: Algorithm) -> Config | None:
    """None unless SkyRL's own score centering has the same gradient. It samples from the top k, and so has no tail."""
    plain = as_plain(algorithm)
    if not plain or plain.loss != "score-centering" or plain.settings["aggregation"] != "token-mean":
        return None
    loss: Config = {"policy_loss_type": "reinforce"}
    if weight := plain.weight:
        low, high = round(1 - (weight.is_low or 0), 9), round((weight.is_high or NO_BOUND) - 1, 9)
        if weight.is_mode == "mask":
            loss = {"policy_loss_type": "rollout_is", "eps_clip_low": low, "eps_clip_high": high}
        else:
            clamp = {"cispo_anchor": "rollout", "cispo_eps_clip_low": low, "cispo_eps_clip_high": high}
            loss = {"policy_loss_type": "cispo", **{f"cispo.{key}": value for key, value in clamp.items()}}
    return _of_algorithm(algorithm, loss | {"enable_score_centering": True, "enable_sample_support_replay": True}) | {
        "generator.inference_engine.enable_return_sample_support_set": True,
        "generator.sampling_params.top_k": algorithm.needs_top_logprobs,
    }

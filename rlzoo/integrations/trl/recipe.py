"""The arguments of TRL's `GRPOConfig` for an algorithm."""

from rlzoo.integrations.limits import AGE, RATE, RESAMPLING, Host, unmet
from rlzoo.integrations.recipe import Config, Plain, Recipe, as_plain
from rlzoo.objective.algorithm import Algorithm

_NO_LAG = "TRL's AsyncGRPOTrainer has a loss of its own, and takes none of ours"
HOST = Host("TRL", "version 1.20", (RESAMPLING, AGE), never_with_lag=_NO_LAG)
DEEPSPEED = Host("DeepSpeed", HOST.version, (RATE,))
VLLM_MOST_LOGPROBS = 20
_LOSS_TYPES = {"seq-mean-token-mean": "grpo", "token-mean": "dapo", "seq-mean-token-sum-norm": "dr_grpo"}
_NO_BALANCING = {"router_aux_loss_coef": 0.0}


def recipe(algorithm: Algorithm) -> Recipe | str:
    """Or why TRL cannot run it."""
    if (plain := as_plain(algorithm)) and (config := _own(plain)):
        note = "Add these to your GRPOConfig." + " TRL applies the weight only with use_vllm=True." * bool(plain.weight)
        return Recipe(True, config, "\n".join(f"{key}={value!r}," for key, value in config.items()), note)
    if reasons := unmet(algorithm, HOST):
        return reasons[0]
    note = "Use ZooTrainer in place of GRPOTrainer, and leave the loss's own arguments out of your GRPOConfig."
    if algorithm.needs_top_logprobs > VLLM_MOST_LOGPROBS:
        note += (
            f" Sample without top-p or top-k. A colocated vLLM reports only {VLLM_MOST_LOGPROBS} candidates, so there "
            f"add top_k={VLLM_MOST_LOGPROBS} to the spec. Our runs had the whole vocabulary."
        )
    lines = (
        "from rlzoo.integrations.trl import ZooTrainer\n\n"
        f"trainer = ZooTrainer(model, reward_funcs, args, train_dataset, algorithm={algorithm.name!r})"
    )
    return Recipe(False, {}, lines, note)


def _own(plain: Plain) -> Config | None:
    if (loss := _loss(plain)) is None:
        return None
    config = loss | {"scale_rewards": "group" if plain.settings["advantage"] == "grpo" else "none", "beta": 0.0}
    config |= _NO_BALANCING | {"vllm_importance_sampling_correction": plain.weight is not None}
    if weight := plain.weight:
        named = {"mode": f"{weight.is_level}_{weight.is_mode}", "clip_min": weight.is_low, "clip_max": weight.is_high}
        config |= {f"vllm_importance_sampling_{key}": value for key, value in named.items()}
    return config


def _loss(plain: Plain) -> Config | None:
    given = plain.settings
    match plain.loss, given["aggregation"]:
        case "sapo", "seq-mean-token-mean":
            return {"loss_type": "sapo", **{f"sapo_temperature_{end}": given[f"tau_{end}"] for end in ("pos", "neg")}}
        case "cispo", "token-mean" if not given["w_low"]:
            return {"loss_type": "cispo", "epsilon_high": given["w_high"]}
        # TRL's GSPO would average a token's weight over its response.
        case "gspo", "seq-mean-token-mean" if not plain.weight or plain.weight.is_level == "sequence":
            own: Config = {"loss_type": "grpo", "importance_sampling_level": "sequence"}
        case "grpo", aggregation if aggregation in _LOSS_TYPES and not given["norm_length"]:
            own = {"loss_type": _LOSS_TYPES[aggregation], "importance_sampling_level": "token"}
            own |= {"delta": given["dual_clip"]} if given["dual_clip"] else {}
        case _:
            return None
    clip = {"epsilon": given["eps_low"], "epsilon_high": given["eps_high"]}
    return None if None in clip.values() else own | clip

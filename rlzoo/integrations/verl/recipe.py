"""verl's overrides for an algorithm."""

from rlzoo.integrations.limits import BEYOND_A_LOSS, RESAMPLING, Host, unmet
from rlzoo.integrations.recipe import GROUP_SIZE, NO_BOUND, Config, Plain, Recipe, as_plain, shell_lines, with_setting
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.importance import ImportanceWeight
from rlzoo.objective.needs import shapes_rewards

HOST = Host(
    "verl",
    "version 0.9.1",
    BEYOND_A_LOSS,
    own_filter="algorithm.filter_groups.enable=True",
    replay="actor_rollout_ref.actor.megatron.router_replay.mode=R3 "
    "actor_rollout_ref.rollout.enable_rollout_routing_replay=True",
)
_ACTOR, _CORRECTION = "actor_rollout_ref.actor", "algorithm.rollout_correction"
_FILTER = "algorithm.filter_groups.enable"
CLIP_DEFAULTS = {"clip_ratio_low": 0.2, "clip_ratio_high": 0.2, "clip_ratio_c": 3.0}
_WHERE = "Add these to the end of your main_ppo command. Any rollout.n above 1 will do."


def recipe(algorithm: Algorithm) -> Recipe | str:
    """Or why verl cannot run it."""
    own = _own(plain) if (plain := as_plain(algorithm)) else None
    if plain and plain.loss == "score-centering" and _weight(plain.weight) is not None:
        return "only its main branch has score centering, and docs/other-trainers.md has the lines for that"
    filtering: Config = {_FILTER: False}
    if RESAMPLING.applies(algorithm) and "dynamic_sampling" in algorithm.settings:
        algorithm = with_setting(algorithm, "dynamic_sampling=false")
        filtering[_FILTER] = True
    if own is None and (reasons := unmet(algorithm, HOST)):
        return reasons[0]
    config = (own or _plug_in(algorithm)) | filtering
    if algorithm.objective.aggregation == "seq-mean-token-sum-norm":
        config[f"{_ACTOR}.loss_scale_factor"] = algorithm.objective.norm_length or "${data.max_response_length}"
    config |= {
        f"{_CORRECTION}.bypass_mode": False,
        "actor_rollout_ref.rollout.calculate_log_probs": True,
        "actor_rollout_ref.rollout.n": GROUP_SIZE,
    }
    lines = shell_lines([f"{key}={_hydra(value)}"] for key, value in config.items())
    note = _WHERE + " The clips here only undo your own." * (own is None)
    note += " Turn off any overlong_buffer_cfg, or lengths are penalised twice." * shapes_rewards(algorithm)
    return Recipe(
        own is not None, config, lines, note, "its asynchronous trainers do not filter groups" * config[_FILTER]
    )


def _hydra(value: object) -> str:
    """Hydra reads a comma or an equals sign as its own, unless it is quoted."""
    return f'"{value}"' if isinstance(value, str) and {",", "=", ":"} & set(value) else str(value)


def _plug_in(algorithm: Algorithm) -> Config:
    config: Config = dict.fromkeys(
        (f"{_ACTOR}.policy_loss.loss_mode", "algorithm.adv_estimator"), f"rlzoo:{algorithm.name}"
    )
    config |= {f"{_ACTOR}.{name}": value for name, value in CLIP_DEFAULTS.items()}
    config[f"{_ACTOR}.use_kl_loss"] = algorithm.needs_ref_logp
    config |= {f"{_ACTOR}.kl_loss_coef": 0} if algorithm.needs_ref_logp else {}
    return config | ({f"{_ACTOR}.calculate_entropy": True} if algorithm.needs_entropy else {})


def _own(plain: Plain) -> Config | None:
    loss, weight = _loss(plain), _weight(plain.weight)
    if loss is None or weight is None:
        return None
    actor = loss | {"loss_agg_mode": plain.settings["aggregation"], "use_kl_loss": False}
    return {
        "algorithm.adv_estimator": "grpo",
        "algorithm.norm_adv_by_std_in_grpo": plain.settings["advantage"] == "grpo",
        **{f"{_ACTOR}.{key}": value for key, value in actor.items()},
        **{f"{_CORRECTION}.{key}": value for key, value in weight.items()},
    }


def _loss(plain: Plain) -> Config | None:
    given, mode = plain.settings, "policy_loss.loss_mode"
    if plain.loss == "sapo":
        return {mode: "sapo", "tau_pos": given["tau_pos"], "tau_neg": given["tau_neg"]}
    if plain.loss == "cispo":
        return {mode: "cispo", "clip_ratio_low": 1 - given["w_low"], "clip_ratio_high": given["w_high"] - 1}
    if plain.loss not in ("grpo", "gspo") or None in (given["eps_low"], given["eps_high"]):
        return None
    clip = {"clip_ratio_low": given["eps_low"], "clip_ratio_high": given["eps_high"]}
    if plain.loss == "gspo":
        return {mode: "gspo", **clip}
    return {mode: "vanilla", **clip, "clip_ratio_c": given["dual_clip"] or NO_BOUND}


def _weight(weight: ImportanceWeight | None) -> Config | None:
    """One number is a cap, and two are the band of a mask. verl cannot raise a weight to a floor."""
    if weight is None:
        return {}
    high = weight.is_high or NO_BOUND
    if weight.is_mode == "truncate" and weight.is_low:
        return None
    band = f"{weight.is_low or 1 / NO_BOUND}_{high}"
    return {"rollout_is": weight.is_level, "rollout_is_threshold": band if weight.is_mode == "mask" else high}

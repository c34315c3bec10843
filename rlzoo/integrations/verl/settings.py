"""Refuses a verl job whose settings would change, repeat or leave out a part of the algorithm."""

from collections.abc import Iterator
from typing import Any

from rlzoo.errors import UserError
from rlzoo.integrations.hosting import load, lone_responses, refuse
from rlzoo.integrations.limits import unmet
from rlzoo.integrations.verl.recipe import HOST
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.needs import shapes_rewards

PREFIX = "rlzoo:"
ACTOR = "actor_rollout_ref.actor"
NO_SAMPLER = "it needs the sampler's log-probs (set actor_rollout_ref.rollout.calculate_log_probs=True)"
OWN_CORRECTION = (
    "verl's rollout correction would act beside the spec's "
    "(set algorithm.rollout_correction.rollout_is and rollout_rs to null, and put tis, icepop or mis in the spec)"
)
BYPASS = (
    "bypass_mode hides the mismatch from it (set algorithm.rollout_correction.bypass_mode=False, which the fully "
    "asynchronous trainer does not do by default; anchor=rollout in a spec divides by the sampler as bypass does)"
)
# What verl's own losses read, with its default and the setting of a spec that does the same.
_IGNORED = {
    "clip_ratio": (0.2, "eps_low and eps_high"),
    "clip_ratio_low": (0.2, "eps_low"),
    "clip_ratio_high": (0.2, "eps_high"),
    "clip_ratio_c": (3.0, "dual_clip"),
    "tau_pos": (1.0, "tau_pos"),
    "tau_neg": (1.05, "tau_neg"),
}


def actor_conflicts(algorithm: Algorithm, actor: Any) -> Iterator[str]:
    objective = algorithm.objective
    yield from unmet(algorithm, HOST)
    for name, (default, ours) in _IGNORED.items():
        if actor.get(name) not in (None, default, algorithm.settings.get(ours)):
            yield f"{ACTOR}.{name} would have no effect (leave it out, and set {ours} in the spec)"
    if (mode := actor.get("loss_agg_mode")) not in (None, "token-mean", objective.aggregation):
        yield f"{ACTOR}.loss_agg_mode is {mode}, but the spec has {objective.aggregation} (make them agree)"
    if objective.aggregation == "seq-mean-token-sum-norm":
        lengths = {objective.norm_length, actor.get("loss_scale_factor")} - {None}
        if len(lengths) != 1:
            yield f"it divides by one length (set norm_length or {ACTOR}.loss_scale_factor to the generation limit)"
    if algorithm.needs_ref_logp and not (actor.get("use_kl_loss") and actor.get("kl_loss_coef") == 0):
        yield f"its KL term needs the base model, without verl's (set {ACTOR}.use_kl_loss=True and kl_loss_coef=0)"
    if algorithm.needs_entropy and not (actor.get("calculate_entropy") or actor.get("entropy_coeff")):
        yield f"it needs each token's entropy (set {ACTOR}.calculate_entropy=True)"


def check_job(config: Any, group_size: int | None = None) -> None:
    """Runs in the driver, before any model loads. Once a batch is at hand, `group_size` is its largest group's."""
    actor, estimator = config.actor_rollout_ref.actor, str(config.algorithm.adv_estimator)
    mode = actor.policy_loss.loss_mode
    if not mode.startswith(PREFIX):
        if estimator.startswith(PREFIX):
            raise UserError(f"{estimator} would give only its advantages. Set {ACTOR}.policy_loss.loss_mode to it too.")
        return
    algorithm = load(mode.removeprefix(PREFIX))
    reasons = list(actor_conflicts(algorithm, actor))
    if estimator != mode:
        reasons.append(f"algorithm.adv_estimator is {estimator}, and not the spec's (set it to {mode} as well)")
    if algorithm.reads_sampler and not config.actor_rollout_ref.rollout.calculate_log_probs:
        reasons.append(NO_SAMPLER)
    correction = config.algorithm.get("rollout_correction") or {}
    if correction.get("rollout_is") or correction.get("rollout_rs"):
        reasons.append(OWN_CORRECTION)
    if correction.get("bypass_mode"):
        reasons.append(BYPASS)
    penalty = ((config.get("reward") or {}).get("reward_kwargs") or {}).get("overlong_buffer_cfg") or {}
    if penalty.get("enable") and shapes_rewards(algorithm):
        reasons.append(
            "long responses would be penalised twice (turn overlong_buffer_cfg off, or add factor=0 to the spec)"
        )
    if (config.algorithm.get("filter_groups") or {}).get("enable") and not config.trainer.get("use_v1", True):
        reasons.append("algorithm.filter_groups would have no effect (set trainer.use_v1=True)")
    size = max(config.actor_rollout_ref.rollout.n, group_size or 0)
    reasons += lone_responses(algorithm, size, "actor_rollout_ref.rollout.n")
    if not config.algorithm.get("norm_adv_by_std_in_grpo", True) and algorithm.objective.advantage == "grpo":
        reasons.append("algorithm.norm_adv_by_std_in_grpo would have no effect (set advantage=centered in the spec)")
    refuse(algorithm, HOST, reasons)

"""The engine's own measurements, on raw tokens. docs/metrics.md defines them."""

import math

import torch
from torch import Tensor

from rlzoo.engine.experience import LogProbs
from rlzoo.engine.models.rollout import Rollout
from rlzoo.objective.advantages import group_advantages
from rlzoo.objective.discrepancy import discrepancy, k3

Metrics = dict[str, float | None]


def measure(rollout: Rollout, rewards: Tensor, old: LogProbs, ref_logp: Tensor | None) -> Metrics:
    mask, lengths = rollout.mask, rollout.lengths
    return {
        "reward": float(rewards.mean()),
        "length": float(lengths.float().mean()),
        "truncated": float(rollout.truncated.float().mean()),
        "flat_groups": float((rewards == rewards[:, :1]).all(1).float().mean()),
        "entropy": float(old.entropy.masked_select(mask).mean()),
        "kl_to_base": None if ref_logp is None else k3((ref_logp - old.logp).masked_select(mask).double().numpy()),
        **sampler_discrepancy(old.logp, rollout),
        "router_flips": router_flips(rollout, old.routes),
        **hacking_signal(old.logp, mask, group_advantages(rewards, "grpo").flatten()),
    }


def sampler_discrepancy(old_logp: Tensor, rollout: Rollout) -> Metrics:
    measures = discrepancy(old_logp, rollout.logp, rollout.scored, screened=True)
    if rollout.scored.equal(rollout.mask):
        return measures
    # With no token left nothing would train, so the run must stop as at any other NaN.
    broken = {} if rollout.scored.any() else {"mismatch": math.nan}
    return measures | broken | {"unscored_tokens": int((rollout.mask & ~rollout.scored).sum())}


def router_flips(rollout: Rollout, routes: Tensor | None) -> float | None:
    """The share of (response token, layer) pairs at which the two sides used different sets of experts."""
    if routes is None or rollout.routes is None:
        return None
    row, column = rollout.mask.nonzero(as_tuple=True)
    position = rollout.predictors[row, column]
    learner, sampler = (each[row, position].numpy() for each in (routes, rollout.routes))
    learner.sort()
    sampler.sort()
    return float((learner != sampler).any(-1).mean())


def hacking_signal(old_logp: Tensor, mask: Tensor, advantages: Tensor) -> Metrics:
    """J of Eq. 23, with delta 2 and p_low 0.1 whatever the run trains with, so phi - 1 counts unlikely tokens."""
    signal = advantages.double() * (mask & (old_logp.exp() < 0.1)).sum(1)
    return {"J": float(signal.sum()), "J_normalised": float((signal / mask.sum(1).clamp(min=1)).mean())}


def probe_gap(learner_logp: Tensor, sampler_logp: Tensor, mask: Tensor) -> float:
    # Not the spread of rho: on tokens that the policy has since left behind, one outlier would decide that.
    return float(torch.masked_select(learner_logp - sampler_logp, mask).abs().mean())

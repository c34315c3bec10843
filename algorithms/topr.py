from typing import Literal

import torch

from rlzoo import Advantage, Aggregation, Batch, RatioObjective, Term, bounded_exp


class TOPR(RatioObjective):
    """Good responses are imitated without a weight, and a bad one fades as the policy leaves it behind.

    The paper's A is a reward of +1 or -1. Here it is centred within the group, as where arXiv 2609.20807 compares
    with TOPR, so that any reward will do. ROLL's TOPR weights each token by its own ratio instead.
    """

    paper = "arXiv 2503.14286"
    formula = "u = A logp if A >= 0, else sg[min(W, 1)] A logp, W = product of p / q over the response"
    zero_advantage_is_inert = True

    advantage: Advantage = "centered"
    aggregation: Aggregation = "token-mean"
    anchor: Literal["old", "rollout"] = "rollout"

    def surrogate(self, batch: Batch) -> Term:
        tapered = bounded_exp(batch.response_sum(self.log_ratio(batch))).detach().clamp(max=1)
        weight = torch.where(batch.advantage < 0, tapered, 1)
        return Term(weight * batch.advantage * batch.logp, mean_weight=weight)

import math
from typing import Literal

from pydantic import Field
from rlzoo.algorithms._divergence import binary_kl

from rlzoo import Advantage, Batch, RatioObjective, Term

# The authors' gate holds each probability 1e-6 away from 0 and from 1.
_LOGP_RANGE = math.log(1e-6), math.log1p(-1e-6)


class FlashREINFORCE(RatioObjective):
    """Token importance sampling with no cap, behind a gate that drops a response once it has drifted on average.

    The gate and the weight are those of the authors' reference loss. They sample one response to a prompt and
    subtract the batch's mean reward; here the baseline is the group's mean. Their recipe for 4,096 tokens has this
    bound, and that for 8,192 has 5e-3. A mean divergence does not shrink with length, so no suite widens it. Dropped
    responses stay in the divisor.
    """

    paper = "Hu et al. 2026, FlashREINFORCE"
    url = "https://github.com/yifanzhang-pro/FlashREINFORCE"
    formula = "u = M sg[p / q] A logp, M = 0 if the response's mean two-outcome KL(q || p) is over max_kl"
    zero_advantage_is_inert = True

    advantage: Advantage = "centered"
    anchor: Literal["old", "rollout"] = "rollout"
    max_kl: float = Field(default=3e-3, gt=0)
    """The largest mean divergence, in nats for each token."""

    def surrogate(self, batch: Batch) -> Term:
        anchor, current = (each.detach().clamp(*_LOGP_RANGE) for each in (self.anchor_logp(batch), batch.logp))
        dropped = batch.response_mean(binary_kl(anchor, current)) > self.max_kl
        weight = self.ratio(batch).detach().masked_fill(dropped, 0)
        return Term(weight * batch.advantage * batch.logp, clip_fraction=dropped & (batch.advantage != 0))

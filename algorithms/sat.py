import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from rlzoo import Batch, ClippedObjective, Term, bounded_exp


class SAT(ClippedObjective):
    """PPO's clip on the sampler, drawn in for the tenth of the tokens that are furthest from it.

    Only the side of the clip towards which a token has moved is drawn in. `level=sequence` is the authors' SAT-GSPO,
    in which every token of a response has the geometric mean of its ratios. We follow the equations of the authors'
    own account, jyyang26.github.io/stable_async_analysis, and have not seen their code. They take the quantile in each
    micro-batch, and we take it over the whole update.
    """

    paper = "arXiv 2607.18722"
    formula = (
        "u = min(r A, clip(r, 1 - c eps_low, 1 + c eps_high) A), "
        "c = 1 / (1 + (log r / s)^2) on the side of log r where |log r| > s, the quantile of |log r|; else c = 1"
    )
    zero_advantage_is_inert = True

    anchor: Literal["old", "rollout"] = "rollout"
    level: Literal["token", "sequence"] = "token"
    """Whose ratio is clipped."""
    quantile: float = Field(default=0.9, gt=0, le=1)
    """The share of tokens that keep PPO's own clip."""

    def gap(self, batch: Batch) -> Tensor:
        log_ratio = self.log_ratio(batch).detach()
        return log_ratio if self.level == "token" else batch.response_mean(log_ratio).expand_as(log_ratio)

    def prepare(self, batch: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        gap = self.gap(batch)
        sizes = gap.abs()[batch.mask]
        scale = float(sizes.kthvalue(math.ceil(self.quantile * len(sizes))).values) if len(sizes) else 0.0
        # At a scale of 0, most tokens agree exactly, and there is no tail to measure the rest against.
        return {"sat_share": (1 / (1 + (gap / scale) ** 2)).where((gap.abs() > scale) & (scale > 0), 1)}

    def surrogate(self, batch: Batch) -> Term:
        gap, share, (least, most) = self.gap(batch), batch.extras["sat_share"], self.bounds()
        low, high = 1 - (1 - least) * share.where(gap < 0, 1), 1 + (most - 1) * share.where(gap > 0, 1)
        ratio = bounded_exp(gap) * (batch.logp - batch.logp.detach()).exp()
        clipped = torch.where(batch.advantage > 0, ratio > high, (batch.advantage < 0) & (ratio < low))
        return Term(ratio.detach().clamp(low, high).where(clipped, ratio) * batch.advantage, clip_fraction=clipped)

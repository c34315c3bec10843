from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from rlzoo import Advantage, Aggregation, Batch, RatioObjective, Term


class DPPOTV(RatioObjective):
    """Masks a token once its probability, and not its ratio, has moved too far in the advantage's direction.

    The formula and the rollout anchor are Eq. 12 to 14 of the paper, and the gradient equals that of the authors'
    code. The paper's cap is 5 at scale and `none` in its sanity test. Runs stored in format 1 used `cap=20`, which
    is in neither the paper nor that code. The bound is 0.15 in two of its experiments, and 0.2 in the other four.

    The divisor is not confirmed: Eq. 12 is a plain sum, which differs from ours by a constant. `anchor=old` moves
    the weight as well as the mask, as verl does outside bypass mode; the paper's ablation moves only the mask.
    """

    paper = "arXiv 2602.04879"
    formula = "u = M sg[min(r, cap)] A logp, M = 0 if |p - q| > delta and p - q has the sign of A"
    zero_advantage_is_inert = True

    advantage: Advantage = "centered"
    aggregation: Aggregation = "seq-mean-token-sum-norm"
    anchor: Literal["old", "rollout"] = "rollout"
    delta_low: float = Field(default=0.15, gt=0)
    """The largest divergence where A < 0."""
    delta_high: float = Field(default=0.15, gt=0)
    """The largest divergence where A > 0."""
    cap: float | None = Field(default=5.0, gt=0)
    """The largest weight of a token. None is no bound."""

    def divergence(self, logp: Tensor, anchor_logp: Tensor) -> Tensor:
        return (logp.exp() - anchor_logp.exp()).abs()

    def surrogate(self, batch: Batch) -> Term:
        ratio = self.ratio(batch).detach()
        moved = self.divergence(batch.logp.detach(), self.anchor_logp(batch))
        too_high = (ratio > 1) & (moved > self.delta_high)
        too_low = (batch.advantage < 0) & (ratio < 1) & (moved > self.delta_low)
        masked = torch.where(batch.advantage > 0, too_high, too_low)
        weight = ratio.clamp(0, self.cap).masked_fill(masked, 0)
        return Term(weight * batch.advantage * batch.logp, clip_fraction=masked)

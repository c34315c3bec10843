from collections.abc import Sequence

import torch
from pydantic import Field
from rlzoo.algorithms.kpop import KPop
from torch import Tensor

from rlzoo import Batch, Correction, ImportanceWeight, RatioObjective, Term, bounded_exp


class GMPO(RatioObjective):
    """The geometric mean of a response's token ratios, each clipped in log space.

    A token weight also enters as its geometric mean over the response, as in verl. TRL's GMPO ignores it.
    So a probe rescales whole responses here and favours no token, and one weight of 0 or less silences a response.
    """

    paper = "arXiv 2507.20673"
    formula = "u = A exp(mean d), d = min(log r, eps_high) if A > 0, else max(log r, -eps_low)"
    zero_advantage_is_inert = True

    eps_low: float = Field(default=0.4, ge=0)
    """The bound on log r where A < 0: 0.4 means a ratio of exp(-0.4)."""
    eps_high: float = Field(default=0.4, ge=0)
    """The bound on log r where A > 0."""

    def surrogate(self, batch: Batch) -> Term:
        log_ratio = self.log_ratio(batch)
        held = torch.where(batch.advantage > 0, log_ratio.clamp(max=self.eps_high), log_ratio.clamp(min=-self.eps_low))
        clipped = (held != log_ratio) & (batch.advantage != 0)
        return Term(batch.advantage * bounded_exp(batch.response_mean(held)), clip_fraction=clipped)

    def corrected(self, batch: Batch, weights: Sequence[Tensor], corrections: Sequence[Correction]) -> Term:
        means = [batch.response_mean(weight.clamp(min=0).log()).exp() for weight in weights]
        return super().corrected(batch, means, corrections)

    def conflict(self, correction: Correction) -> str | None:
        if (
            isinstance(correction, ImportanceWeight) and (correction.is_level, correction.is_mode) == ("token", "mask")
        ) or isinstance(correction, KPop):
            return "GMPO takes the geometric mean of the weights, so one masked token would silence its whole response"
        return super().conflict(correction)

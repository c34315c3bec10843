from typing import Self

import torch
from pydantic import Field, model_validator
from rlzoo.algorithms._covariance import covariance, take_quota
from torch import Tensor

from rlzoo import Aggregation, Batch, ClippedObjective, Term


class ClipCov(ClippedObjective):
    """PPO's clip, with a few tokens of high covariance dropped at random to slow the fall of entropy.

    The quota and the means are those of the whole mini-batch; verl takes them within each micro-batch.
    """

    paper = "arXiv 2505.22617"
    formula = (
        "u as GRPO, but 0 on max(1, fraction N) tokens drawn from cov_low < (A - mean A)(logp - mean logp) < cov_high"
    )

    aggregation: Aggregation = "token-mean"
    fraction: float = Field(default=2e-4, gt=0, le=1)
    """The share of tokens to drop."""
    cov_low: float = 1.0
    """The lower end of the covariance window."""
    cov_high: float = 5.0
    """Its upper end."""

    @model_validator(mode="after")
    def _window_is_open(self) -> Self:
        if self.cov_low >= self.cov_high:
            raise ValueError("cov_low must be under cov_high")
        return self

    def prepare(self, batch: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        value = covariance(batch)
        eligible = batch.mask & (value > self.cov_low) & (value < self.cov_high)
        eligible &= ~self.is_clipped(self.ratio(batch), batch)
        lots = torch.rand(int(eligible.sum()), generator=generator).to(eligible.device)
        return {"chosen": take_quota(lots, eligible, self.fraction, batch)}

    def surrogate(self, batch: Batch) -> Term:
        term, chosen = self.clip(self.ratio(batch), batch), batch.extras["chosen"]
        return Term(term.value.masked_fill(chosen, 0), **term.metrics, cov_fraction=chosen)

import torch
from pydantic import Field
from rlzoo.algorithms._covariance import covariance, take_quota
from torch import Tensor

from rlzoo import Aggregation, Batch, RatioObjective, Term


class KLCov(RatioObjective):
    """No clip; the tokens of highest covariance pay for moving away from the old policy.

    The quota and the means are those of the whole mini-batch; verl takes them within each micro-batch.
    """

    paper = "arXiv 2505.22617"
    formula = "u = r A, less coef |log r| on the max(1, fraction N) tokens of largest (A - mean A)(logp - mean logp)"

    aggregation: Aggregation = "token-mean"
    fraction: float = Field(default=2e-4, gt=0, le=1)
    """The share of tokens to penalise."""
    coef: float = Field(default=0.1, ge=0)
    """The weight of the penalty."""

    def prepare(self, batch: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        return {"chosen": take_quota(covariance(batch)[batch.mask], batch.mask, self.fraction, batch)}

    def surrogate(self, batch: Batch) -> Term:
        chosen = batch.extras["chosen"]
        penalty = self.coef * self.log_ratio(batch).abs() * chosen
        return Term(self.ratio(batch) * batch.advantage - penalty, cov_fraction=chosen)

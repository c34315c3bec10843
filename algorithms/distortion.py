import torch
from pydantic import Field

from rlzoo import Batch, Correction, Term


class Distortion(Correction):
    """A probe that biases the objective on purpose, by reweighting unlikely tokens.

    The paper tries `delta` 1.2, 2, 3 and 0. The weights are not renormalised.
    """

    paper = "arXiv 2602.01103, Eq. 17-18"
    formula = "w = delta if exp(old_logp) < p_low, else 1"
    base = "gspo"
    control = True

    delta: float = Field(default=2.0, ge=0)
    """The weight of an unlikely token."""
    p_low: float = Field(default=0.1, gt=0, le=1)
    """A token is unlikely when the learner's old probability is under this."""

    def weights(self, batch: Batch) -> Term:
        unlikely = batch.old_logp.exp() < self.p_low
        return Term(torch.ones_like(batch.old_logp).masked_fill(unlikely, self.delta), distorted_fraction=unlikely)

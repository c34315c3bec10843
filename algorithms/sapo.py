import torch
from pydantic import Field
from torch import Tensor

from rlzoo import Batch, RatioObjective


class SAPO(RatioObjective):
    """A smooth gate in place of the clip: a token's gradient fades as its ratio leaves 1."""

    paper = "arXiv 2511.20347"
    formula = "u = (4 / tau) sigmoid(tau (r - 1)) A"
    zero_advantage_is_inert = True

    tau_pos: float = Field(default=1.0, gt=0)
    """How sharp the gate is where A > 0."""
    tau_neg: float = Field(default=1.05, gt=0)
    """How sharp it is elsewhere."""

    def surrogate(self, batch: Batch) -> Tensor:
        tau = torch.full_like(batch.advantage, self.tau_neg).masked_fill(batch.advantage > 0, self.tau_pos)
        return 4 / tau * torch.sigmoid(tau * (self.ratio(batch) - 1)) * batch.advantage

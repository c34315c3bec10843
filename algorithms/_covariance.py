"""What Clip-Cov and KL-Cov share."""

import torch
from torch import Tensor

from rlzoo import Batch


def covariance(batch: Batch) -> Tensor:
    """Each token's (A - mean A)(logp - mean logp), with the means over all the scored tokens."""
    advantage = batch.advantage.expand_as(batch.logp)
    return (advantage - advantage[batch.mask].mean()) * (batch.logp - batch.logp[batch.mask].mean())


def take_quota(priority: Tensor, eligible: Tensor, fraction: float, batch: Batch) -> Tensor:
    """A mask of the eligible tokens that come first, given one priority for each of them."""
    quota = max(1, int(fraction * batch.counts.tokens))
    taken = torch.zeros_like(priority, dtype=torch.bool)
    taken[priority.argsort(descending=True, stable=True)[:quota]] = True
    return torch.zeros_like(eligible).masked_scatter(eligible, taken)

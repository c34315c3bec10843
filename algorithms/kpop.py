from typing import ClassVar

import torch
from pydantic import Field
from rlzoo.algorithms._divergence import binary_kl

from rlzoo import Batch, Correction, Term, bounded_exp


class KPop(Correction):
    """IcePop with a band that is wide for unlikely tokens and narrow for likely ones.

    This is the authors' form, as in AReaL: it compares the old policy with the sampler, beside the objective's clip.
    prime-rl's proposal compares the current policy instead, and has no clip. It gives 0.1 as the authors' bound,
    which we could not confirm in their post; AReaL's example has 2.
    """

    paper = "Guo et al. 2026, KPop"
    url = "https://ringtech.notion.site/kpop"
    formula = "w = rho if the two-outcome KL between old policy and sampler is at most phi both ways, else 0"
    weights_by_rho: ClassVar[bool] = True

    phi: float = Field(default=0.1, gt=0)
    """The largest divergence, in nats."""

    def weights(self, batch: Batch) -> Term:
        old, rollout = batch.old_logp, batch.rollout_logp
        masked = torch.maximum(binary_kl(old, rollout), binary_kl(rollout, old)) > self.phi
        return Term(bounded_exp(batch.log_rho).masked_fill(masked, 0), is_masked_fraction=masked)

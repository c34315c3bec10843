from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from pydantic import Field, model_validator
from rlzoo.algorithms.grpo import GRPO
from torch import Tensor

from rlzoo import Batch, Correction, Term
from rlzoo.objective.ratios import weights_by_rho


class PolicyGradient(GRPO):
    """REINFORCE on GRPO's advantages, with no ratio and no clip.

    No ratio follows the policy within a step, so an importance weight does: it reads r rho, the current policy over
    the sampler, in place of rho. `pg+tis:is_high=none` is plain token importance sampling, the PG-IS of arXiv
    2602.04879. That paper and arXiv 2609.20807 centre their rewards and weigh all tokens alike, which is
    `advantage=centered,aggregation=token-mean`. A bound that is set drops the tokens that GRPO would clip.
    """

    paper = "Williams 1992; the defaults are those of arXiv 2602.17616"
    formula = "u = A logp, and any weight reads r rho in place of rho"
    zero_advantage_is_inert = True

    eps_low: float | None = Field(default=None, ge=0, le=1)
    eps_high: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _anchor_needs_a_ratio(self) -> Self:
        bounds = (self.eps_low, self.eps_high, self.dual_clip)
        if self.anchor != "old" and all(bound is None for bound in bounds) and not self.kl_ratio_weighted:
            raise ValueError("anchor has no effect on plain REINFORCE, which has no ratio; set eps_low and eps_high")
        return self

    def holds_rho(self) -> None:
        """The ratio only picks the tokens to drop, whatever its anchor."""

    def surrogate(self, batch: Batch) -> Term:
        ratio = self.ratio(batch).detach()
        dropped = self.is_clipped(ratio, batch) | ((batch.advantage < 0) & (ratio > (self.dual_clip or torch.inf)))
        return Term((batch.advantage * batch.logp).masked_fill(dropped, 0), clip_fraction=dropped)

    def corrected(self, batch: Batch, weights: Sequence[Tensor], corrections: Sequence[Correction]) -> Term:
        term, current = self.surrogate(batch), replace(batch, old_logp=batch.logp.detach())
        value, metrics = term.value, term.metrics
        for weight, correction in zip(weights, corrections, strict=True):
            used = Term.of(correction.weights(current) if weights_by_rho(type(correction)) else weight)
            value = value * used.value.detach()
            # The correction logs the same names, for rho.
            metrics |= {f"current_{name}": flags for name, flags in used.metrics.items()}
        return Term(value, **metrics)

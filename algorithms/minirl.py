from pydantic import Field

from rlzoo import Advantage, Aggregation, Batch, ClippedObjective, Term, bounded_exp


class MiniRL(ClippedObjective):
    """REINFORCE with a capped token weight that covers both staleness and mismatch, and PPO's clip as a mask.

    Its ablations are `rollout_is=false`, `aggregation=seq-mean-token-mean` and `eps_low=none,eps_high=none`.
    The formula and the defaults are Eq. 7 and section 4.2 of the paper, and the gradient equals that of the DPPO
    authors' MiniRL. With more than one update on a rollout the paper adds routing replay, which is a setting of
    the suite and is not turned on by this file.
    """

    paper = "arXiv 2512.01374"
    formula = "u = K(r) sg[min(r rho, cap)] A logp, with K = 0 where PPO's clip acts"
    zero_advantage_is_inert = True

    advantage: Advantage = "centered"
    aggregation: Aggregation = "seq-mean-token-sum"
    eps_high: float | None = Field(default=0.27, ge=0)
    cap: float = Field(default=5.0, gt=0)
    """The largest weight of a token."""
    rollout_is: bool = True
    """Weight by r rho; false weights by r alone."""

    def surrogate(self, batch: Batch) -> Term:
        ratio = self.ratio(batch).detach()
        weight = bounded_exp(batch.logp - batch.rollout_logp).detach() if self.rollout_is else ratio
        clipped = self.is_clipped(ratio, batch)
        value = weight.clamp(max=self.cap).masked_fill(clipped, 0) * batch.advantage * batch.logp
        return Term(value, clip_fraction=clipped, cap_fraction=(weight > self.cap) & (batch.advantage != 0))

    def holds_rho(self) -> str | None:
        if self.rollout_is:
            return "MiniRL already weights by rho, which would count twice; set rollout_is=false"
        return super().holds_rho()

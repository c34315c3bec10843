from pydantic import Field

from rlzoo import Aggregation, Batch, RatioObjective, Term


class CISPO(RatioObjective):
    """Clips the ratio as a constant weight, so that every token keeps a gradient.

    The bounds are the weights themselves, as in TRL. verl, slime and NeMo-RL write them as 1 - eps and 1 + eps.
    """

    paper = "arXiv 2506.13585"
    formula = "u = sg[clip(r, w_low, w_high)] A logp"
    zero_advantage_is_inert = True

    aggregation: Aggregation = "token-mean"
    w_low: float = Field(default=0.0, ge=0, le=1)
    """The smallest weight."""
    w_high: float = Field(default=5.0, ge=1)
    """The largest weight; 5 is from arXiv 2510.13786."""

    def surrogate(self, batch: Batch) -> Term:
        ratio = self.ratio(batch).detach()
        weight = ratio.clamp(self.w_low, self.w_high)
        return Term(weight * batch.advantage * batch.logp, cap_fraction=(weight != ratio) & (batch.advantage != 0))

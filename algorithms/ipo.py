from typing import Literal

from pydantic import Field

from rlzoo import Advantage, Aggregation, Batch, RatioObjective, Term


class IPO(RatioObjective):
    """Masks a token whose probability is far from the sampler's, on either side and whatever its advantage.

    This is prime-rl's default loss, and has nothing to do with the preference loss of the same name. Its form of
    August 2026 had `eps=0.1,cap=none` and a penalty of 1e-3 (log r)^2 on every token, which is not offered here.
    """

    paper = "prime-rl, its `ipo` loss"
    url = "https://github.com/PrimeIntellect-ai/prime-rl"
    formula = "u = M sg[min(p / q, cap)] A logp, M = 0 if |p - q| > eps"
    zero_advantage_is_inert = True

    advantage: Advantage = "centered"
    aggregation: Aggregation = "token-mean"
    anchor: Literal["old", "rollout"] = "rollout"
    eps: float = Field(default=0.3, gt=0, le=1)
    """The largest change in a token's probability."""
    cap: float | None = Field(default=1e4, ge=1)
    """The largest weight of a token. None is no bound."""

    def surrogate(self, batch: Batch) -> Term:
        masked = (batch.logp.exp() - self.anchor_logp(batch).exp()).abs() > self.eps
        weight = self.ratio(batch).detach().clamp(0, self.cap).masked_fill(masked, 0)
        return Term(weight * batch.advantage * batch.logp, clip_fraction=masked)

from typing import Self

from pydantic import Field, model_validator
from torch import Tensor

from rlzoo import Advantage, Aggregation, Batch, ClippedObjective, Term, bounded_exp


class RLOO(ClippedObjective):
    """REINFORCE, with the mean reward of the group's other responses as its baseline.

    TRL's RLOO clips the whole response's ratio instead: `eps_low=0.2,eps_high=0.2,aggregation=seq-mean-token-mean`.
    """

    paper = "arXiv 2402.14740"
    formula = "u = A logp; with a bound set, u = min(S A, clip(S) A), S = product of r over the response"
    zero_advantage_is_inert = True

    advantage: Advantage = "rloo"
    aggregation: Aggregation = "seq-mean-token-sum"
    eps_low: float | None = Field(default=None, ge=0, le=1)
    eps_high: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _anchor_needs_a_ratio(self) -> Self:
        if self.anchor != "old" and self.eps_low is None and self.eps_high is None:
            raise ValueError("anchor has no effect on plain REINFORCE, which has no ratio; set eps_low and eps_high")
        return self

    def surrogate(self, batch: Batch) -> Tensor | Term:
        if self.eps_low is None and self.eps_high is None:
            return batch.advantage * batch.logp
        return self.clip(bounded_exp(batch.response_sum(self.log_ratio(batch))), batch)

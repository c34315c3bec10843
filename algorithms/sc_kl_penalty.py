from collections.abc import Sequence

import torch
from pydantic import Field
from rlzoo.algorithms.score_centering import ScoreCentering
from torch import Tensor

from rlzoo import Batch, Correction, Term


class ScoreCenteringKLPenalty(ScoreCentering):
    """Score centering with a pull towards the sampler's whole distribution, which is weaker for older responses.

    This is `sc_klreg` of yichuan-w/Async-RL-Science. The pull acts on every token, whatever its advantage, but not
    while the sampler's weights are the learner's own. Outside the top k it models the sampler as score centering does.
    """

    paper = "Mang and Wang 2026, Beyond Score Centering"
    url = "https://github.com/yichuan-w/Async-RL-Science"
    formula = "u = score-centering's - (pull / sqrt(age)) KL(q || p), with no pull at age 0"
    needs_age = True

    pull: float = Field(default=0.3, ge=0)
    """The weight of the divergence when the sampler's weights are one update old."""

    def corrected(self, batch: Batch, weights: Sequence[Tensor], corrections: Sequence[Correction]) -> Term:
        assert batch.top_logp is not None
        assert batch.rollout_top_logp is not None
        with torch.no_grad():
            p, q = batch.top_logp.exp(), batch.rollout_top_logp.exp()
            p_tail, q_tail = ((1 - each.sum(-1, keepdim=True)).clamp(min=1e-6) for each in (p, q))
        towards_sampler = ((q - q_tail / p_tail * p) * batch.top_logp).sum(-1)
        weight = self.pull / batch.age**0.5 if batch.age else 0.0
        return Term(super().corrected(batch, weights, corrections).value + weight * towards_sampler)

from collections.abc import Sequence

import torch
from pydantic import Field
from rlzoo.algorithms.score_centering import ScoreCentering
from torch import Tensor

from rlzoo import Batch, Correction, Term


class ScoreCenteringKLMask(ScoreCentering):
    """Score centering that drops the positions where the learner's whole distribution is far from the sampler's.

    The mask does not depend on the sampled token, so what remains is still centred. This is `sc_kl03` of
    yichuan-w/Async-RL-Science. The authors' full recipe adds the penalty of `sc-kl-penalty`.
    Dropped positions stay in the divisor.
    """

    paper = "Mang and Wang 2026, Beyond Score Centering"
    url = "https://github.com/yichuan-w/Async-RL-Science"
    formula = "u as score-centering, but 0 where KL(q || p) > max_kl, over the top k and the rest as one outcome"
    zero_advantage_is_inert = True

    max_kl: float = Field(default=0.3, gt=0)
    """The largest divergence at one position, in nats."""

    def corrected(self, batch: Batch, weights: Sequence[Tensor], corrections: Sequence[Correction]) -> Term:
        assert batch.top_logp is not None
        assert batch.rollout_top_logp is not None
        with torch.no_grad():
            p, q = batch.top_logp.exp(), batch.rollout_top_logp.exp()
            p_tail, q_tail = ((1 - each.sum(-1)).clamp(min=1e-6) for each in (p, q))
            head = (q * (batch.rollout_top_logp - batch.top_logp)).where(q > 0, 0).sum(-1)
            dropped = head + q_tail * (q_tail / p_tail).log() > self.max_kl
        term = super().corrected(batch, weights, corrections)
        return Term(term.value.masked_fill(dropped, 0), clip_fraction=dropped & (batch.advantage != 0))

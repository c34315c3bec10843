from typing import Literal

from pydantic import Field

from rlzoo import Batch, ImportanceWeight


class ESSRate(ImportanceWeight):
    """Sequence TIS at 8, with a learning rate that shrinks when a few responses hold most of the weight.

    This is VCPO without its baseline, which needs a gradient norm for each response. The authors make one update
    on each rollout, where no clip acts; with more, `eps_low=none,eps_high=none` gives their script's lack of one.
    """

    paper = "arXiv 2602.17616"
    formula = "w = min(x, is_high), rate times sqrt((sum x)^2 / (B sum x^2)), x = product of rho over the response"
    prepare_reads_logp = False

    is_level: Literal["token", "sequence"] = "sequence"
    is_high: float | None = Field(default=8.0, ge=1)

    def rate_scale(self, batch: Batch) -> float:
        # The weights are the uncapped ones. As shares of their sum, they cannot overflow.
        shares = batch.response_sum(batch.log_rho)[batch.mask.any(1)].softmax(0)
        return min(1.0, float(len(shares) * shares.square().sum()) ** -0.5) if len(shares) else 1.0

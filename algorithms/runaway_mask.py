from pydantic import Field

from rlzoo import Batch, Correction, Term, bounded_exp


class RunawayMask(Correction):
    """A probe that drops the penalised tokens which the learner finds far less likely than the sampler does.

    It tests whether those few tokens cause a collapse. The others keep a weight of 1, so unlike `dppo-min` it leaves
    the rest of the mismatch uncorrected.
    """

    paper = "after arXiv 2602.04879"
    formula = "w = 0 if A < 0 and rho < runaway_low, else 1"
    control = True

    runaway_low: float = Field(default=0.5, gt=0, le=1)
    """The smallest rho that a penalised token may have."""

    def weights(self, batch: Batch) -> Term:
        rho = bounded_exp(batch.log_rho)
        dropped = (batch.advantage < 0) & (rho < self.runaway_low)
        return Term((~dropped).to(rho.dtype), runaway_fraction=dropped)

from pydantic import Field

from rlzoo import Batch, Correction, Term, bounded_exp


class OutlierVeto(Correction):
    """Drop a whole response if a single one of its tokens has an extreme rho.

    The bounds are the ones that SkyRL suggests. slime's example has only the lower one: `veto_high=none`.
    Survivors have weight 1, and `veto+tis` gives them a token weight.
    """

    paper = "SkyRL 0.5.0, its outlier token mask"
    url = "https://github.com/NovaSky-AI/SkyRL"
    formula = "w = 1 if veto_low <= rho <= veto_high on every token of the response, else 0"

    veto_low: float | None = Field(default=1e-4, gt=0, le=1)
    """The smallest rho that a token may have. None is no bound."""
    veto_high: float | None = Field(default=100.0, ge=1)
    """The largest. None is no bound."""

    def weights(self, batch: Batch) -> Term:
        rho = bounded_exp(batch.log_rho)
        vetoed = batch.response_sum(rho.clamp(self.veto_low or 0.0, self.veto_high).ne(rho).to(rho.dtype)) > 0
        return Term((~vetoed).to(rho.dtype), vetoed_fraction=vetoed)

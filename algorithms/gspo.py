from pydantic import Field

from rlzoo import Batch, ClippedObjective, Term, bounded_exp


class GSPO(ClippedObjective):
    """Clips whole responses, by the geometric mean s of their token ratios.

    This is the token form, as in verl. TRL, slime, NeMo-RL and OpenRLHF send the gradient through s.
    The two agree until a token weight is applied: their form averages it over the response.
    """

    paper = "arXiv 2507.18071"
    formula = "u = min(s A, clip(s, 1 - eps_low, 1 + eps_high) A), s = sg[exp(mean log r)] exp(logp - sg[logp])"
    zero_advantage_is_inert = True
    length_scaled = ("eps_low", "eps_high")

    eps_low: float | None = Field(default=3e-4, ge=0, le=1)
    eps_high: float | None = Field(default=4e-4, ge=0)

    def surrogate(self, batch: Batch) -> Term:
        response_ratio = bounded_exp(batch.response_mean(self.log_ratio(batch))).detach()
        return self.clip(response_ratio * (batch.logp - batch.logp.detach()).exp(), batch)

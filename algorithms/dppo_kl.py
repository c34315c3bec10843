from pydantic import Field
from rlzoo.algorithms.dppo_tv import DPPOTV
from torch import Tensor


class DPPOKL(DPPOTV):
    """DPPO with the KL divergence between the two-outcome distributions "this token" and "any other"."""

    formula = "u as dppo-tv, with q log(q / p) + (1 - q) log((1 - q) / (1 - p)) in place of |p - q|"
    zero_advantage_is_inert = True

    delta_low: float = Field(default=0.05, gt=0)
    delta_high: float = Field(default=0.05, gt=0)

    def divergence(self, logp: Tensor, anchor_logp: Tensor) -> Tensor:
        # The floor keeps a certain token, whose remainder is 0, out of the logarithm.
        rest, anchor_rest = ((-each.expm1()).clamp(min=1e-8) for each in (logp, anchor_logp))
        return anchor_logp.exp() * (anchor_logp - logp) + anchor_rest * (anchor_rest / rest).log()

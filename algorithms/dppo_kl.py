from pydantic import Field
from rlzoo.algorithms._divergence import binary_kl
from rlzoo.algorithms.dppo_tv import DPPOTV
from torch import Tensor


class DPPOKL(DPPOTV):
    """DPPO with the KL divergence between the two-outcome distributions "this token" and "any other".

    The bound of 0.05 is the paper's. The notes on `dppo-tv` hold here too, those on the cap among them.
    """

    formula = "u as dppo-tv, with q log(q / p) + (1 - q) log((1 - q) / (1 - p)) in place of |p - q|"
    zero_advantage_is_inert = True

    delta_low: float = Field(default=0.05, gt=0)
    delta_high: float = Field(default=0.05, gt=0)

    def divergence(self, logp: Tensor, anchor_logp: Tensor) -> Tensor:
        return binary_kl(anchor_logp, logp)

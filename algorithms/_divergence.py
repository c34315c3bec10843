"""What DPPO and KPop share."""

from torch import Tensor


def binary_kl(logp: Tensor, other_logp: Tensor) -> Tensor:
    """KL(p || other) over two outcomes: this token, and any other."""
    # The floor keeps a certain token, whose remainder is 0, out of the logarithm.
    rest, other_rest = ((-each.expm1()).clamp(min=1e-8) for each in (logp, other_logp))
    return logp.exp() * (logp - other_logp) + rest * (rest / other_rest).log()

from typing import Literal

from rlzoo import ImportanceWeight


class MIS(ImportanceWeight):
    """Masked importance sampling: weight each response by its product of rho, and drop it above a bound.

    verl's preset is the band [0.5, 2], and TRL's bound is 3. Dropped responses stay in the divisor.
    """

    paper = "Liu et al. 2025, When Speed Kills Stability"
    url = "https://richardli.xyz/rl-collapse"
    formula = "w = x if x <= is_high, else 0, x = product of rho over the response"

    is_level: Literal["token", "sequence"] = "sequence"
    is_mode: Literal["truncate", "mask"] = "mask"

from typing import Literal

from pydantic import Field

from rlzoo import ImportanceWeight


class IcePop(ImportanceWeight):
    """Weight each token by rho, and drop the tokens whose rho leaves a band.

    The band applies to rho, where verl's rejection applies it to 1/rho. Dropped tokens stay in the
    divisor, as in TRL, slime and NeMo-RL; verl can take them out.
    """

    paper = "arXiv 2510.18855"
    formula = "w = rho if is_low <= rho <= is_high, else 0"

    is_mode: Literal["truncate", "mask"] = "mask"
    is_low: float | None = Field(default=0.5, ge=0, le=1)
    is_high: float | None = Field(default=5.0, ge=1)

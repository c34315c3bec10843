"""The importance weight that TIS, IcePop and MIS share; they differ in their defaults."""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlzoo.objective.batch import Batch, bounded_exp
from rlzoo.objective.parts import Correction, Term


class ImportanceWeight(Correction):
    is_level: Literal["token", "sequence"] = "token"
    """Weight by each token's rho, or by their product over the response."""
    is_mode: Literal["truncate", "mask"] = "truncate"
    """Outside the bounds, hold the weight at the bound or set it to 0."""
    is_low: float | None = Field(default=None, ge=0, le=1)
    """The lower bound on rho. None is no bound."""
    is_high: float | None = Field(default=2.0, ge=1)
    """The upper bound on rho. None is no bound."""

    @model_validator(mode="after")
    def _mask_needs_a_bound(self) -> Self:
        if "is_mode" in self.model_fields_set and self.is_mode == "mask" and not self.is_low and not self.is_high:
            raise ValueError("is_mode=mask has no effect without is_low or is_high")
        return self

    def bounded(self, rho: Tensor) -> Term:
        held = rho.clamp(self.is_low or 0.0, self.is_high or torch.inf)
        outside = held != rho
        if self.is_mode == "truncate":
            return Term(held, is_truncated_fraction=outside)
        return Term(rho.masked_fill(outside, 0), is_masked_fraction=outside)

    def weights(self, batch: Batch) -> Term:
        log_rho = batch.log_rho if self.is_level == "token" else batch.response_sum(batch.log_rho)
        return self.bounded(bounded_exp(log_rho))

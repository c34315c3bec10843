from typing import Self

import torch
from pydantic import Field, model_validator
from rlzoo.algorithms.grpo import GRPO
from torch import Tensor

from rlzoo import Aggregation, UserError


class DAPO(GRPO):
    """GRPO with a higher upper clip, a mean over all tokens, dynamic sampling and a length penalty.

    The penalty stops at `-factor`, as in TRL and OpenRLHF; verl's keeps falling past the limit.
    """

    paper = "arXiv 2503.14476"
    formula = "u as GRPO; R += -factor clip((n - (max_length - buffer)) / buffer, 0, 1)"
    zero_advantage_is_inert = True

    aggregation: Aggregation = "token-mean"
    eps_high: float | None = Field(default=0.28, ge=0)
    dynamic_sampling: bool = True
    """Replace the groups whose answers are all right or all wrong."""
    factor: float = Field(default=1.0, ge=0)
    """The length penalty at `max_length`; 0 turns it off."""
    max_length: int | None = Field(default=None, ge=1)
    """Where the penalty is full; by default the generation limit."""
    buffer: int | None = Field(default=None, ge=1)
    """Tokens over which the penalty grows; by default a fifth of `max_length`."""
    overlong_filter: bool = False
    """Leave responses that the limit cut off out of the loss and its token count."""

    @model_validator(mode="after")
    def _penalty_is_on(self) -> Self:
        if not self.factor and (self.max_length or self.buffer):
            raise ValueError("max_length and buffer have no effect while factor is 0")
        return self

    def shape_rewards(self, rewards: Tensor, lengths: Tensor, max_length: int) -> Tensor:
        limit = self.max_length or max_length
        buffer = self.buffer or limit / 5
        if buffer > limit:
            raise UserError(
                f"buffer ({buffer}) is longer than the limit ({limit}), so it would penalise every response."
            )
        return rewards - self.factor * ((lengths - (limit - buffer)) / buffer).clamp(0, 1)

    def keep_groups(self, rewards: Tensor) -> Tensor:
        return (rewards != rewards[:, :1]).any(1) if self.dynamic_sampling else super().keep_groups(rewards)

    def keep_responses(self, truncated: Tensor) -> Tensor:
        return ~truncated if self.overlong_filter else torch.ones_like(truncated)

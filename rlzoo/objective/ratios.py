"""Objectives built on the update ratio r, and PPO's clip."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from rlzoo.objective.batch import Batch, bounded_exp
from rlzoo.objective.importance import ImportanceWeight
from rlzoo.objective.parts import Correction, Objective, Part, Term


def weights_by_rho(kind: type[Part]) -> bool:
    """A correction that is no `ImportanceWeight` says so in a class variable of this name."""
    return issubclass(kind, ImportanceWeight) or getattr(kind, "weights_by_rho", False)


class RatioObjective(Objective):
    anchor: Literal["old", "rollout"] = "old"
    """The ratio's denominator: the learner's old policy, or the sampler's (verl's bypass mode)."""

    def anchor_logp(self, batch: Batch) -> Tensor:
        return batch.old_logp if self.anchor == "old" else batch.rollout_logp

    def log_ratio(self, batch: Batch) -> Tensor:
        return batch.logp - self.anchor_logp(batch)

    def ratio(self, batch: Batch) -> Tensor:
        return bounded_exp(self.log_ratio(batch))

    def holds_rho(self) -> str | None:
        """If the surrogate already corrects for the sampler, what to tell someone who adds a weight on rho."""
        if self.anchor == "rollout":
            return "with anchor=rollout the ratio already holds rho, which would count twice; set anchor=old"
        return None

    def conflict(self, correction: Correction) -> str | None:
        return self.holds_rho() if weights_by_rho(type(correction)) else None


class ClippedObjective(RatioObjective):
    eps_low: float | None = Field(default=0.2, ge=0, le=1)
    """Where A < 0, a ratio under 1 - eps_low gives no gradient. None is no bound."""
    eps_high: float | None = Field(default=0.2, ge=0)
    """Where A > 0, a ratio over 1 + eps_high gives no gradient. None is no bound."""

    def bounds(self) -> tuple[float, float]:
        low = 0.0 if self.eps_low is None else 1 - self.eps_low
        return low, torch.inf if self.eps_high is None else 1 + self.eps_high

    def is_clipped(self, ratio: Tensor, batch: Batch) -> Tensor:
        low, high = self.bounds()
        return torch.where(batch.advantage > 0, ratio > high, (batch.advantage < 0) & (ratio < low))

    def clip(self, ratio: Tensor, batch: Batch) -> Term:
        """min(ratio * A, clip(ratio) * A), with the share that it clipped."""
        clipped = self.is_clipped(ratio, batch)
        held = torch.where(clipped, ratio.detach().clamp(*self.bounds()), ratio)
        return Term(held * batch.advantage, clip_fraction=clipped)

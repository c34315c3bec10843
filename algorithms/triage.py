from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from rlzoo import Batch, ClippedObjective, Term, bounded_exp

_BETA = 5e-4**0.5


def _segment_sums(values: Tensor, batch: Batch, size: int) -> Tensor:
    """[seq, tok] to [seq, segment], over the scored tokens."""
    padded = torch.nn.functional.pad(values * batch.mask, (0, -batch.mask.shape[1] % size))
    return padded.unflatten(1, (-1, size)).sum(2)


def _segment_means(values: Tensor, batch: Batch, size: int) -> Tensor:
    return _segment_sums(values, batch, size) / _segment_sums(batch.mask, batch, size).clamp(min=1)


class TRIAGE(ClippedObjective):
    """TIS that acts on stretches where the learner is below the sampler: it spares bad responses and lifts good ones.

    With d = log rho, the gate G acts on the tokens with A < 0 and d < 0. It is 0.3 where their segment's mean d is
    under -0.5, and 0.1 under -1.5. One token with d under -6 holds it to 0.55, and two to 0.1. So it stays as it is
    through a step's updates. The repair follows the learner: where A > 0, it acts on x, the amount by which a segment's
    mean log(r rho) is under -0.03. Its beta^2 is 5e-4.

    These are the settings that InfiXAI/TRIAGE gives for the paper's runs. G is normalised within each response, as
    its notes say that the paper does; its code normalises over the whole update.
    """

    paper = "arXiv 2610.07043"
    formula = (
        "u = (G / mean G) min(rho, cap) times GRPO's; "
        "loss += repair times the mean over all segments of beta^2 (sqrt(1 + (x / beta)^2) - 1)"
    )
    zero_advantage_is_inert = True
    prepare_reads_logp = False

    aggregation: Literal["seq-mean-token-mean"] = "seq-mean-token-mean"
    anchor: Literal["old"] = "old"
    eps_high: float | None = Field(default=0.28, ge=0)
    cap: float = Field(default=2.0, ge=1)
    """The largest weight on rho."""
    gate_size: int = Field(default=64, ge=1)
    """The tokens in one of the gate's segments."""
    repair_size: int = Field(default=128, ge=1)
    """The tokens in one of the repair's segments."""
    repair: float = Field(default=0.015, ge=0)
    """The weight of the repair; 0 turns it off."""

    def holds_rho(self) -> str:
        return "TRIAGE already weights by rho, which would count twice; set its cap"

    def prepare(self, batch: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        segments = int(_segment_sums(batch.mask, batch, self.repair_size).count_nonzero())
        # The aggregation divides by the update's responses, where the repair is a mean over its segments.
        return {"triage_scale": torch.full_like(batch.advantage, len(batch.mask) / max(segments, 1))}

    def gate(self, gap: Tensor, batch: Batch) -> Tensor:
        mean, deep = _segment_means(gap, batch, self.gate_size), _segment_sums(gap < -6, batch, self.gate_size)
        by_tail = 1 - 0.45 * deep.clamp(max=2).to(gap.dtype)
        by_mean = torch.ones_like(mean).masked_fill(mean < -0.5, 0.3).masked_fill(mean < -1.5, 0.1)
        each_token = by_mean.minimum(by_tail).repeat_interleave(self.gate_size, 1)[:, : gap.shape[1]]
        return each_token.where((batch.advantage < 0) & (gap < 0), 1)

    def surrogate(self, batch: Batch) -> Term:
        gap, term = batch.logp - batch.rollout_logp, self.clip(self.ratio(batch), batch)
        gate = self.gate(batch.log_rho, batch)
        # The floor is under any real mean, and keeps a response with no scored token finite.
        weight = gate / batch.response_mean(gate).clamp(min=0.01) * bounded_exp(batch.log_rho).clamp(max=self.cap)
        shortfall = (-0.03 - _segment_means(gap, batch, self.repair_size)).relu() * (batch.advantage > 0)
        penalty = _BETA**2 * (torch.hypot(shortfall / _BETA, shortfall.new_ones(())) - 1).sum(1, keepdim=True)
        value = weight * term.value - self.repair * batch.extras["triage_scale"] * penalty
        return Term(value, **term.metrics, gated_fraction=gate < 1)

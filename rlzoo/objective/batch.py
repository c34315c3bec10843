"""The record that an objective reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.objective.placeholders import unscored

WITH_GRADIENT = ("logp", "top_logp", "entropy")
_TENSORS = (
    "logp",
    "old_logp",
    "rollout_logp",
    "mask",
    "advantages",
    "ref_logp",
    "top_logp",
    "rollout_top_logp",
    "entropy",
)


class Totals(NamedTuple):
    """B and N: the counts of one whole update, across its micro-batches and ranks."""

    sequences: int
    tokens: int

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        return cls(len(mask), int(mask.count_nonzero()))


@dataclass(frozen=True)
class Batch:
    """Log-probs of the sampled tokens, as [seq, tok], all at the sampling temperature."""

    logp: Tensor
    """The learner's, at its current weights. It carries the gradient."""
    old_logp: Tensor
    """The learner's, at the weights that the step began with."""
    rollout_logp: Tensor
    """The sampler's."""
    mask: Tensor
    """True on the tokens that count."""
    advantages: Tensor
    """[seq]."""
    totals: Totals | None = None
    """Set when this is only a part of an update."""
    ref_logp: Tensor | None = None
    """The base model's."""
    top_logp: Tensor | None = None
    """[seq, tok, k]: the learner's current log-probs of the sampler's likeliest tokens, with gradient."""
    rollout_top_logp: Tensor | None = None
    """[seq, tok, k]: the sampler's log-probs of the same tokens."""
    max_length: int | None = None
    """The generation limit."""
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    """What `Algorithm.prepare` added, with a row for each response."""
    entropy: Tensor | None = None
    """Of the learner's whole distribution at each token, with gradient. Set for a part with `needs_entropy`."""
    state: Mapping[str, Any] = field(default_factory=dict)
    """What the algorithm remembers: see `initial_state` and `next_state`."""
    step: int = 1
    """The rollout step, from 1."""
    screened: bool = False
    """True promises that the mask already leaves out every token whose log-prob is a placeholder."""
    age: int = 0
    """How many updates the learner has made since the weights that sampled these responses."""

    def __post_init__(self) -> None:
        if self.logp.dim() != 2:
            raise UserError(f"logp must be [seq, tok], but has shape {tuple(self.logp.shape)}.")
        for name, value in self.tensors().items():
            axes = 1 if name == "advantages" else 3 if name.endswith("top_logp") else 2
            if value.dim() != axes or value.shape[:2] != self.logp.shape[:axes]:
                raise UserError(
                    f"{name} has shape {tuple(value.shape)}, but must be [{', '.join(('seq', 'tok', 'k')[:axes])}] "
                    f"to go with logp's {tuple(self.logp.shape)}."
                )

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name in _TENSORS if isinstance(value := getattr(self, name), Tensor)}

    def __getitem__(self, rows: Tensor | slice) -> Self:
        """A micro-batch, which keeps the counts of the whole."""
        if isinstance(rows, slice) and rows.indices(len(self.mask)) == (0, len(self.mask), 1):
            return self
        return replace(
            self,
            **{name: value[rows] for name, value in self.tensors().items()},  # type: ignore[arg-type]
            totals=self.counts,
            extras={name: value[rows] for name, value in self.extras.items()},
        )

    @cached_property
    def counts(self) -> Totals:
        if self.totals:
            return Totals(*self.totals)
        # A response that the sampler did not report on still trains under an algorithm that never reads the sampler.
        return Totals.of(self.mask if self.screened else self.mask.bool() & (~self.unscored | self.unreported))

    @property
    def is_part(self) -> bool:
        """Whether its update has other responses."""
        return self.totals is not None and self.counts not in (Totals.of(self.mask), replace(self, totals=None).counts)

    @cached_property
    def unscored(self) -> Tensor:
        """[seq, tok]: the tokens of the mask that have a placeholder for a log-prob."""
        found = unscored(self.old_logp, self.rollout_logp, self.mask)
        if self.rollout_top_logp is None:
            return found
        return found | (self.mask.bool() & self.rollout_top_logp.isnan().any(2))

    @property
    def unreported(self) -> Tensor:
        """[seq, 1]: the responses that have nothing but placeholders."""
        return self.unscored.any(1, keepdim=True) & (self.unscored == self.mask.bool()).all(1, keepdim=True)

    @cached_property
    def lengths(self) -> Tensor:
        """[seq, 1]: each response's scored tokens, and at least 1 so that it can divide."""
        return self.mask.sum(1, keepdim=True).clamp(min=1)

    @property
    def advantage(self) -> Tensor:
        """[seq, 1], to broadcast over tokens."""
        return self.advantages[:, None]

    @property
    def log_rho(self) -> Tensor:
        """The training-inference mismatch of each token."""
        return self.old_logp - self.rollout_logp

    def response_sum(self, values: Tensor) -> Tensor:
        """[seq, tok] to [seq, 1], over the scored tokens."""
        return values.where(self.mask, 0).sum(1, keepdim=True)

    def response_mean(self, values: Tensor) -> Tensor:
        return self.response_sum(values) / self.lengths

    def cleaned(self) -> Self:
        """One dtype of 32 bits or more, no unscored token, zeros under the padding, and only the learner's gradient."""
        dtype, mask = torch.promote_types(self.logp.dtype, torch.float32), self.mask.bool()
        mask = mask if self.screened else mask & ~self.unscored
        tensors = {"mask": mask, "advantages": self.advantages.detach().to(self.logp.device, dtype)}
        for name, value in self.tensors().items():
            if name not in tensors:
                value = value if name in WITH_GRADIENT else value.detach()
                tensors[name] = value.to(dtype).where(mask if value.dim() == 2 else mask[..., None], 0)
        return replace(self, **tensors)  # type: ignore[arg-type]


def bounded_exp(log_ratio: Tensor) -> Tensor:
    """exp, clamped first so that one extreme token cannot overflow the loss or its gradient."""
    return log_ratio.clamp(-20, 20).exp()

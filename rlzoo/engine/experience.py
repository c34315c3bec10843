"""What the loop and a learner hand each other."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from rlzoo.models.rollout import Rollout


@dataclass(frozen=True)
class LogProbs:
    """A learner's view of a rollout."""

    logp: Tensor  # [seq, tok]
    entropy: Tensor  # [seq, tok]
    routes: Tensor | None  # [seq, pos, layer, k]


@dataclass(frozen=True)
class Experience:
    """One mini-batch: all that an update reads."""

    rollout: Rollout
    mask: Tensor  # [seq, tok], false too on responses that the algorithm left out
    advantages: Tensor  # [seq]
    old_logp: Tensor  # [seq, tok]
    ref_logp: Tensor  # [seq, tok]
    replay: Tensor | None = None  # [seq, pos, layer, k]

    def __getitem__(self, rows: Tensor | slice) -> "Experience":
        values = (getattr(self, field.name) for field in fields(self))
        return Experience(*(None if value is None else value[rows] for value in values))  # type: ignore[arg-type]

    def to(self, device: torch.device) -> "Experience":
        values = (getattr(self, field.name) for field in fields(self))
        return Experience(*(None if value is None else value.to(device) for value in values))  # type: ignore[arg-type]

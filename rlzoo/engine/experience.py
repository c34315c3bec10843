"""What the loop and a learner hand each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from rlzoo.engine.models.rollout import Rollout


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
    ref_logp: Tensor | None  # [seq, tok], where the algorithm needs it
    replay: Tensor | None = None  # [seq, pos, layer, k]
    old_entropy: Tensor | None = None  # [seq, tok], where the algorithm needs entropy
    state: Mapping[str, Any] = field(default_factory=dict)
    step: int = 1
    age: int = 0

    def _mapped(self, change: Callable[[Any], Any]) -> "Experience":
        rowed = {name: value for name, value in vars(self).items() if isinstance(value, Tensor | Rollout)}
        return replace(self, **{name: change(value) for name, value in rowed.items()})

    def __getitem__(self, rows: Tensor | slice) -> "Experience":
        return self._mapped(lambda value: value[rows])

    def to(self, device: torch.device) -> "Experience":
        return self if self.mask.device == device else self._mapped(lambda value: value.to(device))

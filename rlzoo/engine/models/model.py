"""What the embedded sampler and learner ask of a model.

A model holds no weights of its own: the learner, the base policy and a lagged or rounded sampler
each pass theirs in, and share whatever is frozen.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from rlzoo.engine.models.rollout import Request, Rollout

Weights = Mapping[str, Tensor]


class Forward(NamedTuple):
    hidden: Tensor  # [response token, width], row by row, without padding
    routes: Tensor | None  # [seq, pos, layer, k]


class Model(Protocol):
    kind: str
    """Which implementation this is, for the run's record."""
    experts: int
    """0 for a dense model."""
    vocabulary: int
    vocabulary_weights: frozenset[str]
    """The embeddings and the head, which no engine quantizes."""

    def forward(self, weights: Weights, rollout: Rollout, replay: Tensor | None) -> Forward: ...

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor: ...

    def generate(self, weights: Weights, activations: str, request: Request, given: Rollout | None) -> Rollout:
        """Decode over a key-value cache. With `given`, follow its responses instead of sampling."""

    def save(self, weights: Weights, folder: Path) -> None: ...


def route_dtype(experts: int) -> torch.dtype:
    return torch.uint8 if experts <= 256 else torch.int16


def used_inputs(rollout: Rollout) -> Tensor:
    """The ids without the columns that are padding, or a last token, in every row."""
    return rollout.ids[:, : int((rollout.prompt_lengths + rollout.lengths).max()) - 1]


def at_responses(rollout: Rollout, hidden: Tensor, routes: Tensor | None) -> Forward:
    """From a pass over `used_inputs` to what the learner reads."""
    rows = torch.arange(len(rollout), device=hidden.device)[:, None].expand_as(rollout.mask)
    if routes is not None:
        routes = torch.nn.functional.pad(routes, (0, 0, 0, 0, 0, rollout.ids.shape[1] - routes.shape[1]))
    return Forward(hidden[rows[rollout.mask], rollout.predictors[rollout.mask]], routes)

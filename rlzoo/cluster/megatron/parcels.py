"""What passes between the driver and Megatron's ranks."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from rlzoo.engine.batches import micro_batches
from rlzoo.engine.models.rollout import Rollout
from rlzoo.objective.batch import Batch


@dataclass(frozen=True)
class Parcel:
    """One micro-batch."""

    rollout: Rollout
    replay: Tensor | None = None
    batch: Batch | None = None
    first_layer: int = 0
    """The layer at which `replay` begins."""

    def to(self, device: torch.device) -> "Parcel":
        batch = self.batch and replace(
            self.batch,
            **{name: value.to(device) for name, value in self.batch.tensors().items()},  # type: ignore[arg-type]
            extras={name: value.to(device) for name, value in self.batch.extras.items()},
        )
        replay = None if self.replay is None else self.replay.to(device)
        return Parcel(self.rollout.to(device), replay, batch, self.first_layer)

    def for_stage(self, rows: Tensor, layers: range, last: bool) -> "Parcel":
        """Of these rows, only what a pipeline stage reads."""
        rollout = replace(self.rollout, routes=None, top_logp=None)
        rollout = (rollout if last else replace(rollout, top_ids=None, kept_ids=None))[rows]
        longest = int((rollout.prompt_lengths + rollout.lengths).max())
        replay = None if self.replay is None else self.replay[rows, :longest, layers.start : layers.stop]
        return Parcel(rollout, replay, self.batch[rows] if self.batch and last else None, layers.start)


class RankLogProbs(NamedTuple):
    """What one rank knows of each of its micro-batches."""

    tokens: list[tuple[Tensor, Tensor]]
    """Log-probs and entropies, without padding. Only the last stage has them."""
    routes: list[tuple[int, Tensor]]
    """The rank's first position, and its [seq, pos, layer, k] from there."""
    first_layer: int


def deal(rollout: Rollout, replicas: int, budget: int) -> list[list[Tensor | None]]:
    """The rows of each replica's micro-batches. Experts make replicas run in step, so None fills up the short lists."""
    longest_first = (rollout.prompt_lengths + rollout.lengths).argsort(descending=True, stable=True)
    hands: list[list[Tensor | None]] = [
        [rows[cut] for cut in micro_batches(rollout[rows], budget)] if len(rows) else []
        for rows in (longest_first[replica::replicas] for replica in range(replicas))
    ]
    return [hand + [None] * (max(map(len, hands)) - len(hand)) for hand in hands]

"""Recording and replaying a router's choices, in the place that Megatron keeps for its own replay."""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class RouteTap:
    """Megatron's own is shared by the whole process, and cannot leave padding to the router."""

    def __init__(self) -> None:
        self.forced: Tensor | None = None
        """[token, k] for the next forward pass, and -1 where the router is free."""
        self.chosen = torch.zeros(0)
        self.recomputing = False
        self._to_recompute: deque[Tensor] = deque()

    def get_replay_topk(
        self, scores: Tensor, k: int, groups: Any, group_k: Any, top_k: Callable[..., tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        if self.recomputing and torch.is_grad_enabled():
            # A pipeline runs later micro-batches forward before this one's backward pass, but keeps their order.
            chosen = self._to_recompute.popleft()
        else:
            chosen = top_k(scores, k, num_groups=groups, group_topk=group_k)[1]
            self.chosen = chosen = chosen if self.forced is None else self.forced.where(self.forced >= 0, chosen)
            if self.recomputing:
                self._to_recompute.append(chosen)
        return scores.gather(1, chosen), chosen

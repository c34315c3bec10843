"""The norm at which an update's gradient is clipped."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from rlzoo.engine.settings import OptimiserSettings

_MEMORY = 100  # updates


class GradientClip:
    """A fixed norm acts on every update of one loss and on none of another, since losses differ in scale.

    With `max_grad_ratio` the limit follows the run's own norms, so multiplying a loss by a constant changes nothing.
    """

    def __init__(self, settings: OptimiserSettings) -> None:
        self._fixed, self._ratio = settings.max_grad_norm, settings.max_grad_ratio
        self._recent = 0.0
        self.padding = 0.0 if self._ratio else 1e-6
        """What is added to the norm before dividing by it, as torch does."""
        self.metrics: dict[str, float] = {}

    @property
    def limit(self) -> float:
        return self._fixed if self._ratio is None else self._ratio * self._recent or math.inf

    def saw(self, norm: float) -> None:
        """A spike counts only as far as it got through. An update without a gradient says nothing of the scale."""
        if self._ratio is None:
            return
        self.metrics = {"grad_clipped": float(norm > self.limit)}
        if 0 < norm < math.inf:
            self._recent += (min(norm, self.limit) - self._recent) / (_MEMORY if self._recent else 1)

    def state_dict(self) -> dict[str, Tensor]:
        return {"recent_norm": torch.tensor(self._recent, dtype=torch.float64)} if self._ratio else {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._recent = float(state.get("recent_norm", 0))

"""AdamW or plain SGD, on weights that are all views of one tensor."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from rlzoo.engine.clipping import GradientClip
from rlzoo.engine.settings import OptimiserSettings

_MOMENTS = ("exp_avg", "exp_avg_sq")


class FlatOptimiser:
    """It calls torch's functional form, since making a `torch.optim.Optimizer` imports the compiler: two seconds."""

    def __init__(self, weights: Tensor, gradient: Tensor, settings: OptimiserSettings) -> None:
        self._weights, self._gradient, self._settings = weights, gradient, settings
        self._moments: dict[str, Tensor] = {}
        self._updates = 0
        self.clip = GradientClip(settings)

    def step(self, rate_scale: float) -> float:
        """Returns the gradient's norm before clipping. One that is not finite moves nothing."""
        settings, norm = self._settings, _norm(self._gradient)
        if not math.isfinite(norm + rate_scale):
            return norm
        if norm > self.clip.limit:
            self._gradient.mul_(self.clip.limit / (norm + self.clip.padding))
        self.clip.saw(norm)
        rate = settings.rate_after(self._updates) * rate_scale
        if settings.kind == "sgd":
            self._weights.mul_(1 - rate * settings.weight_decay).add_(self._gradient, alpha=-rate)
        else:
            self._adamw(rate)
        self._updates += 1
        return norm

    def _adamw(self, rate: float) -> None:
        if not self._moments:
            self._moments = {name: torch.zeros_like(self._weights) for name in _MOMENTS}
            self._moments["step"] = self._weights.new_zeros(())
        beta1, beta2 = self._settings.betas
        adamw(
            params=[self._weights],
            grads=[self._gradient],
            exp_avgs=[self._moments["exp_avg"]],
            exp_avg_sqs=[self._moments["exp_avg_sq"]],
            max_exp_avg_sqs=[],
            state_steps=[self._moments["step"]],
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=rate,
            weight_decay=self._settings.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Tensor]:
        # AdamW's own count serves for both, unless the run began with SGD.
        counted = int(self._moments.get("step", 0)) == self._updates
        return self._moments | self.clip.state_dict() | ({} if counted else {"updates": torch.tensor(self._updates)})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._updates = int(state.get("updates", state.get("step", 0)))
        self.clip.load_state_dict(state)
        names = (*_MOMENTS, "step") if self._settings.kind == "adamw" and "step" in state else ()
        self._moments = {name: state[name].to(self._weights.device, copy=True) for name in names}


def _norm(values: Tensor) -> float:
    # On a CPU a dot product is several times as fast as vector_norm. In pieces, so that its fp32 sum stays accurate.
    return math.sqrt(sum(float(piece.dot(piece)) for piece in values.split(2**24)))

"""The ways in which a sampler's weights differ from the learner's. A new one is a class here and a field of `Track`."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rlzoo.engine.models.precision import is_spared, round_to, wide
from rlzoo.engine.settings import Track
from rlzoo.seeding import derive

NamedTensors = Iterable[tuple[str, Tensor]]
_MOST_KEPT = 2**22


@dataclass(frozen=True)
class Fault:
    """Each does nothing at its setting's default."""

    track: Track
    seed: int
    kept: dict[str, Tensor] = field(default_factory=dict, compare=False)
    """By weight, what need not be worked out again. No checkpoint holds it."""

    def distorted(self, name: str, weight: Tensor, spared: bool, step: int) -> Tensor:
        """The weight as the sampler gets it after `step`. Real engines leave a `spared` one at 16 bits."""
        return weight

    def withholds(self, step: int) -> bool:
        """Whether no new weights are sent after this step."""
        return False

    def delay(self) -> int:
        """Steps that weights take to arrive."""
        return 0


def _normal(like: Tensor, *key: int | str) -> Tensor:
    generator = torch.Generator(like.device).manual_seed(derive(*key))
    return torch.randn(like.shape, generator=generator, device=like.device)


def _with_noise(weight: Tensor, share: float, noise: Tensor) -> Tensor:
    # Not `sqrt`, whose last bit differs between makers of CPUs.
    lengths = torch.linalg.vector_norm(weight, dim=-1, keepdim=True)
    return weight + lengths * (share / math.sqrt(weight.shape[-1])) * noise


class StartRounding(Fault):
    def distorted(self, name: str, weight: Tensor, spared: bool, step: int) -> Tensor:
        if spared or self.track.rounded == "exact":
            return weight
        # A sampler is always built from the start weights, also when it resumes a run.
        if name not in self.kept:
            self.kept[name] = round_to(weight, self.track.rounded) - weight
        return weight + self.kept[name]


class WeightOffset(Fault):
    def distorted(self, name: str, weight: Tensor, spared: bool, step: int) -> Tensor:
        if spared or not self.track.weight_offset:
            return weight
        if (noise := self.kept.get(name)) is None:
            seed = self.seed if self.track.offset_seed is None else self.track.offset_seed
            noise = _normal(weight, seed, "weight offset", name)
            # A large model draws it again at each sync, which spares it another copy of its weights.
            if sum(map(Tensor.numel, (noise, *self.kept.values()))) <= _MOST_KEPT:
                self.kept[name] = noise
        return _with_noise(weight, self.track.weight_offset, noise)


class WeightNoise(Fault):
    def distorted(self, name: str, weight: Tensor, spared: bool, step: int) -> Tensor:
        if spared or not self.track.weight_noise:
            return weight
        return _with_noise(weight, self.track.weight_noise, _normal(weight, self.seed, "weight noise", step, name))


class Rounding(Fault):
    def distorted(self, name: str, weight: Tensor, spared: bool, step: int) -> Tensor:
        return round_to(weight, wide(self.track.weights) if spared else self.track.weights)


class PeriodicSync(Fault):
    def withholds(self, step: int) -> bool:
        return step % self.track.sync_every != 0


class Lag(Fault):
    def delay(self) -> int:
        return self.track.lag


_PIPELINE = (StartRounding, WeightOffset, WeightNoise, Rounding, PeriodicSync, Lag)


class SamplerWeights:
    """The learner's weights on their way to a sampler, through every fault."""

    def __init__(self, track: Track, seed: int, spared: Collection[str] = (), borrows: bool = False) -> None:
        """If it `borrows`, a weight that no fault changes is not copied."""
        self._faults, self._spared, self._borrows = [kind(track, seed) for kind in _PIPELINE], spared, borrows
        self._queue: deque[dict[str, Tensor]] = deque(maxlen=1 + sum(fault.delay() for fault in self._faults))
        self.newest: dict[str, Tensor] = {}
        """Distorted, but neither withheld nor delayed."""

    @property
    def arrived(self) -> dict[str, Tensor]:
        return self._queue[0]

    def distorted(self, name: str, weight: Tensor, step: int) -> Tensor:
        spared = name in self._spared or is_spared(name, weight)
        for fault in self._faults:
            weight = fault.distorted(name, weight, spared, step)
        return weight

    def send(self, weights: NamedTensors, step: int, device: torch.device) -> None:
        """Step 0 starts afresh, with nothing under way."""
        withheld = step and self._queue and any(fault.withholds(step) for fault in self._faults)
        if step == 0 or (self._queue.maxlen == 1 and not withheld):
            self._queue.clear()  # now, so that the old weights and the new never take memory together
        self.newest = {}
        for name, weight in weights:
            distorted = self.distorted(name, weight, step)
            self.newest[name] = distorted.to(device, copy=distorted is weight and not self._borrows)
        self._queue.append(self._queue[-1] if withheld else self.newest)

    def state_dict(self) -> dict[str, Tensor]:
        # Withheld steps share their tensors, and borrowed ones are the learner's. A checkpoint file cannot share any.
        return {
            f"{age}/{name}": weight.clone() if self._borrows or (age and weights is self._queue[age - 1]) else weight
            for age, weights in enumerate(self._queue)
            for name, weight in weights.items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        names = list(self.newest)
        self._queue.clear()
        for age in range(len(state) // len(names) if names else 1):
            self._queue.append({name: state[f"{age}/{name}"].to(device, copy=True) for name in names})
        self.newest = self._queue[-1]

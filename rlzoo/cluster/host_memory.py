"""What a learner's worker holds in host memory: its state while the sampler has the card, and its older weights."""

from collections.abc import Collection, Iterable
from pathlib import Path

import torch
from torch import Tensor

from rlzoo.engine.phases import peak_gb


class Parked:
    """Frees tensors' memory and brings it back, so that every view of it stays valid."""

    def __init__(self, saved: Iterable[Tensor], scratch: Iterable[Tensor], device: torch.device) -> None:
        """`scratch` comes back as zeros."""

        def storages(tensors: Iterable[Tensor]) -> set[torch.UntypedStorage]:
            return {each.untyped_storage() for each in tensors if each.device.type == device.type}

        dropped = storages(scratch)
        self._sizes = {each: each.nbytes() for each in storages(saved) | dropped if each.resizable()}
        self._copies = {
            each: torch.UntypedStorage(size).copy_(each) for each, size in self._sizes.items() if each not in dropped
        }
        for storage in self._sizes:
            storage.resize_(0)

    def readable(self, tensor: Tensor) -> Tensor:
        if (copy := self._copies.get(tensor.untyped_storage())) is None:
            return tensor
        return torch.empty(0, dtype=tensor.dtype).set_(copy, tensor.storage_offset(), tensor.shape, tensor.stride())

    def restore(self) -> None:
        for storage, size in self._sizes.items():
            storage.resize_(size)
            if storage in self._copies:
                storage.copy_(self._copies[storage])
            else:
                storage.fill_(0)  # type: ignore[attr-defined]


class Keeper:
    """The base of a learner's worker."""

    device: torch.device
    _parked: Parked | None = None

    def __init__(self) -> None:
        self.kept: dict[int, dict[str, Tensor]] = {}
        """This worker's weights after each step that the sampler has yet to use."""

    def parameters(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def on_device(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights with the optimiser's state, and the gradients."""
        raise NotImplementedError

    def save_kept(self, path: Path) -> None:
        raise NotImplementedError

    def load_kept(self, path: Path, steps: Collection[int]) -> None:
        raise NotImplementedError

    def weights_after(self, step: int | None) -> dict[str, Tensor]:
        """The current ones, unless that step's are kept."""
        if step in self.kept:
            return self.kept[step]
        return {name: self._parked.readable(each) if self._parked else each for name, each in self.parameters().items()}

    def keep(self, step: int, needed: Collection[int]) -> None:
        self.kept = {each: weights for each, weights in self.kept.items() if each in needed}
        if step in needed:
            current = self.weights_after(None)
            self.kept[step] = {name: weight.detach().to("cpu", copy=True) for name, weight in current.items()}

    def offload(self) -> None:
        self._parked = self._parked or Parked(*self.on_device(), self.device)
        self.release()

    def reload(self) -> None:
        if self._parked:
            self._parked.restore()
            self._parked = None

    def release(self) -> None:
        torch.cuda.empty_cache()

    def peak_gb(self) -> float | None:
        return peak_gb(self.device)

"""Distributed checkpoints: each worker writes its own safetensors file, and the run's checkpoint names the set."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.files.tensors import load_tensors, save_tensors

if TYPE_CHECKING:
    from rlzoo.backends.cluster.workers import Workers


class Stateful:
    """The base of a worker that has state."""

    def state_dict(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        raise NotImplementedError

    def save_shard(self, path: Path) -> None:
        save_tensors(path, self.state_dict())

    def load_shard(self, path: Path) -> None:
        if not path.exists():
            raise UserError(f"{path} is missing. Restore it, or delete the run's checkpoint to start again.")
        self.load_state_dict(load_tensors(path))


class Shards:
    def __init__(self, workers: "Workers", folder: Path) -> None:
        self._workers, self._folder, self._number = workers, folder, 0

    def save(self) -> dict[str, Tensor]:
        # The newest set stays, since the run's checkpoint names it until this one is whole.
        for old in self._folder.glob("*"):
            if old.name != str(self._number):
                shutil.rmtree(old)
        self._number += 1
        (self._folder / str(self._number)).mkdir(parents=True)
        self._workers.each("save_shard", self._paths())
        return {"shards": torch.tensor(self._number)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._number = int(state["shards"])
        self._workers.each("load_shard", self._paths())

    def _paths(self) -> list[tuple[Path]]:
        return [(self._folder / str(self._number) / f"{rank}.safetensors",) for rank in range(len(self._workers))]

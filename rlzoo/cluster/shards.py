"""Checkpoints that workers write. Each set is a numbered folder, and the run's checkpoint names the set."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.files.tensors import CHECKPOINT, SHARDS, load_tensors, save_tensors

if TYPE_CHECKING:
    from rlzoo.cluster.workers import Workers


class Stateful:
    """The base of a worker that has state."""

    def state_dict(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        raise NotImplementedError

    def save_shard(self, path: Path) -> None:
        save_tensors(path, self.state_dict())

    def load_shard(self, path: Path) -> None:
        self.load_state_dict(read_shard(path))


def read_shard(path: Path) -> dict[str, Tensor]:
    if not path.exists():
        raise UserError(f"{path} is missing. Restore it, or delete the run's checkpoint to start again.")
    return load_tensors(path)


class Shards:
    def __init__(self, workers: "Workers", folder: Path, what: str = "shard", alike: bool = False) -> None:
        """Workers have `save_WHAT` and `load_WHAT`. Of those that are `alike`, only the first writes."""
        self._workers, self._folder, self._what, self._alike, self._number = workers, folder, what, alike, 0

    def save(self) -> dict[str, Tensor]:
        # The newest set stays, since the run's checkpoint names it until this one is whole.
        _remove_sets(self._folder, but=self._number)
        if (last := self._folder / str(self._number)).exists():
            require_space(last, sum(path.stat().st_size for path in last.rglob("*")), "The next checkpoint")
        self._number += 1
        (self._folder / str(self._number)).mkdir(parents=True)
        self._workers.each(f"save_{self._what}", self._paths()[: 1 if self._alike else None])
        return {"shards": torch.tensor(self._number)}

    def load(self, state: Mapping[str, Tensor], *arguments: object) -> None:
        self._number = int(state["shards"])
        self._workers.each(f"load_{self._what}", [(*path, *arguments) for path in self._paths()])

    def _paths(self) -> list[tuple[Path]]:
        ranks = [0 if self._alike else rank for rank in range(len(self._workers))]
        return [(self._folder / str(self._number) / f"{rank}.safetensors",) for rank in ranks]


def _remove_sets(folder: Path, but: int) -> None:
    for old in folder.glob("*"):
        if old.name != str(but):
            shutil.rmtree(old)


def remove_unnamed(run_folder: Path) -> None:
    """Once the workers are gone, only the sets that the run's checkpoint names are of use."""
    if (run_folder / CHECKPOINT).exists():
        for name, number in load_tensors(run_folder / CHECKPOINT, "*/shards").items():
            _remove_sets(run_folder / SHARDS / name.partition("/")[0], but=int(number))


def require_space(folder: Path, size: float, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise UserError(
            f"{what} needs about {size / 1e9:.3g} GB, but {folder} has {free / 1e9:.3g} GB free. "
            "Make room, or choose another --out."
        )

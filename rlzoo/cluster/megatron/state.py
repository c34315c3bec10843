"""One rank's part in writing and reading checkpoints."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.megatron import checkpoints
from rlzoo.cluster.megatron.optimiser import Optimiser
from rlzoo.cluster.megatron.weights import Piece, Position, pieces
from rlzoo.files.tensors import load_tensors, save_tensors

COUNTS = "counts.safetensors"


class RankState:
    """A folder holds one distributed checkpoint for the fp32 weights, and one for each of Adam's moments."""

    def __init__(self, optimiser: Optimiser, model: Architecture, at: Position, shapes: checkpoints.Shapes) -> None:
        self._optimiser, self._model, self._shapes = optimiser, model, shapes
        self._parameters = dict(optimiser.model.module.named_parameters())
        self._at = at._replace(first_replica=True, first_expert_replica=True)

    def _pieces(self, name: str, values: Tensor) -> Iterator[Piece]:
        return pieces([(name, values)], self._model, self._at)

    def _write(self, whole: Callable[[str], Tensor], folder: Path) -> None:
        """A parameter's replicas take turns, so that each writes an equal share."""

        def mine() -> Iterator[Piece]:
            for index, (name, parameter) in enumerate(self._parameters.items()):
                values, replicas = whole(name), self._optimiser.replicas(parameter)
                if index % replicas.size() == replicas.rank():
                    yield from self._pieces(name, values)

        checkpoints.save(mine(), self._shapes, folder)

    def _read(self, names: Iterable[str], folder: Path, dtype: torch.dtype | None) -> Iterator[tuple[str, Tensor]]:
        read = checkpoints.reader(self._shapes, folder)
        for name in names:
            values = torch.empty_like(self._parameters[name], dtype=dtype, device="cpu")
            read(self._pieces(name, values))
            yield name, values

    def save(self, folder: Path) -> None:
        for kind in self._optimiser.kinds():
            self._write(lambda name, kind=kind: self._optimiser.gathered(self._parameters[name], kind), folder / kind)  # type: ignore[misc]
        if dist.get_rank() == 0:
            save_tensors(folder / COUNTS, self._optimiser.counts())

    def load(self, folder: Path) -> None:
        optimiser = self._optimiser
        optimiser.restart(load_tensors(folder / COUNTS))
        shared = [name for name, parameter in self._parameters.items() if optimiser.has_share(parameter)]
        for kind in optimiser.kinds():
            for name, values in self._read(shared, folder / kind, torch.float32):
                optimiser.take_share(self._parameters[name], kind, values)
        optimiser.publish()

    def save_weights(self, by_step: Mapping[int, Mapping[str, Tensor]], folder: Path) -> None:
        for step, weights in by_step.items():
            self._write(weights.__getitem__, folder / f"step-{step}")

    def load_weights(self, steps: Iterable[int], folder: Path) -> dict[int, dict[str, Tensor]]:
        return {step: dict(self._read(self._parameters, folder / f"step-{step}", None)) for step in steps}

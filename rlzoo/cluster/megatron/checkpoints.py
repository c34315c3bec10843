"""Megatron's distributed checkpoints, in its torch_dist format, under transformers' names and shapes.

Neither the parallel layout nor Transformer Engine shows in those, so any layout reads what another wrote.
"""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from megatron.core import dist_checkpointing
from megatron.core.dist_checkpointing.strategies.base import SaveShardedStrategy
from megatron.core.dist_checkpointing.strategies.torch import (
    MCoreLoadPlanner,
    MCoreSavePlanner,
    mcore_to_pyt_state_dict,
)
from torch import Tensor

from rlzoo.cluster.megatron.metadata import SafeReader
from rlzoo.cluster.megatron.weights import Piece
from rlzoo.errors import UserError

Shapes = Mapping[str, Sequence[int]]


class _InProcess(SaveShardedStrategy):
    """Megatron's own forks writers and a manager, which a killed worker would leave behind."""

    def save(self, sharded_state_dict: dict[str, Any], checkpoint_dir: Path) -> None:
        by_name: dict[str, list[Any]] = {}
        for shard in sharded_state_dict.values():
            by_name.setdefault(shard.key, []).append(shard)
        writer, planner = dcp.FileSystemWriter(checkpoint_dir), MCoreSavePlanner(flatten_state_dict=False)
        dcp.save(mcore_to_pyt_state_dict(by_name), storage_writer=writer, planner=planner)


def _shard(piece: Piece, shapes: Shapes) -> Any:
    shape = tuple(shapes[piece.name])
    spans = [each if isinstance(each, slice) else slice(each, each + 1) for each in piece.place]
    offset = (*(span.start or 0 for span in spans), *[0] * (len(shape) - len(spans)))
    local = tuple(torch.empty(shape, device="meta")[tuple(spans)].shape)
    grid = tuple(whole // part for whole, part in zip(shape, local, strict=True))
    data = piece.values.to("cpu", copy=True).reshape(local).contiguous()
    return dist_checkpointing.ShardedTensor(piece.name, data, data.dtype, local, shape, offset, grid)


def save(pieces: Iterable[Piece], shapes: Shapes, folder: Path) -> None:
    """Every rank calls it. Megatron checks that the owned pieces cover each tensor exactly once."""
    folder.mkdir(exist_ok=True)
    shards = {f"{piece.name}{piece.place}": _shard(piece, shapes) for piece in pieces if piece.owned}
    try:
        dist_checkpointing.save(shards, str(folder), _InProcess("torch_dist", 1))
    except dcp.CheckpointException as error:  # which is no Exception
        raise OSError(errno.EIO, f"Cannot write {folder}: {_cause(error)}") from error


def reader(shapes: Shapes, folder: Path) -> Callable[[Iterator[Piece]], None]:
    """Gives a function that fills in one parameter's pieces. Each rank reads alone, and only what it asks for."""
    files = SafeReader(folder)

    def read(pieces: Iterator[Piece]) -> None:
        wanted: list[tuple[Tensor, Any]] = [(piece.values, _shard(piece, shapes)) for piece in pieces]
        state = mcore_to_pyt_state_dict({shard.key: [shard] for _, shard in wanted}, is_loading=True)
        planner = MCoreLoadPlanner(shapes_validation_sharded_tensors=[shard for _, shard in wanted])
        try:
            dcp.load(state, storage_reader=files, planner=planner, no_dist=True)
        except dcp.CheckpointException as error:
            raise UserError(
                f"{folder} is damaged ({_cause(error)}). Restore it, or delete the run's checkpoint to start again."
            ) from None
        for values, shard in wanted:
            values.copy_(shard.data.reshape(values.shape))

    return read


def _cause(error: dcp.CheckpointException) -> str:
    first = next(iter(error.failures.values()))[0]
    return f"{first} {first.__context__ or ''}".strip().partition("\n")[0][:200]

"""Where each of a rank's parameters lies in transformers' tensors. Loading, syncing and exporting all follow it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlzoo.cluster.architecture import Architecture
from rlzoo.engine.models.qwen3_files import copy_companions, per_expert
from rlzoo.errors import UserError
from rlzoo.files.tensors import disk_errors

# Transformer Engine folds a norm into the projection that follows it, which gives it a second name.
_WHOLE = {
    "input_layernorm.weight": "input_layernorm.weight",
    "self_attention.linear_qkv.layer_norm_weight": "input_layernorm.weight",
    "pre_mlp_layernorm.weight": "post_attention_layernorm.weight",
    "mlp.linear_fc1.layer_norm_weight": "post_attention_layernorm.weight",
    "self_attention.q_layernorm.weight": "self_attn.q_norm.weight",
    "self_attention.k_layernorm.weight": "self_attn.k_norm.weight",
    "mlp.router.weight": "mlp.gate.weight",
}
_BY_COLUMNS = {
    "self_attention.linear_proj.weight": "self_attn.o_proj.weight",
    "mlp.linear_fc2.weight": "mlp.down_proj.weight",
}
_EXPERT = re.compile(r"mlp\.experts\.(?:local_experts\.(?P<plain>\d+)\.)?linear_fc(?P<fc>[12])\.weight(?P<grouped>\d*)")


class Position(NamedTuple):
    """A rank's place in the parallel layout."""

    tensor_rank: int
    first_layer: int
    first_expert: int
    first_replica: bool
    first_expert_replica: bool


class Piece(NamedTuple):
    name: str
    place: tuple[Any, ...]
    """Its index in the tensor `name`."""
    values: Tensor
    """A view of the rank's parameter."""
    owned: bool
    """True on exactly one of the ranks that hold it."""


def pieces(parameters: Iterable[tuple[str, Tensor]], model: Architecture, at: Position) -> Iterator[Piece]:
    def split(name: str, values: Tensor, columns: bool = False) -> Piece:
        size = values.shape[-1] if columns else values.numel() // values.shape[-1]
        span = slice(at.tensor_rank * size, (at.tensor_rank + 1) * size)
        return Piece(name, (slice(None), span) if columns else (span,), values, at.first_replica)

    def whole(name: str, values: Tensor) -> Piece:
        return Piece(name, (slice(None),), values, at.first_replica and at.tensor_rank == 0)

    for own_name, parameter in parameters:
        values, inside = parameter.detach(), re.fullmatch(r"decoder\.layers\.(\d+)\.(.*)", own_name)
        layer, part = (f"model.layers.{at.first_layer + int(inside[1])}.", inside[2]) if inside else ("", own_name)
        if part == "embedding.word_embeddings.weight":
            yield split("model.embed_tokens.weight", values)
        elif part == "output_layer.weight":
            head = split("model.embed_tokens.weight" if model.tied else "lm_head.weight", values)
            yield head._replace(owned=head.owned and not model.tied)
        elif part == "decoder.final_layernorm.weight":
            yield whole("model.norm.weight", values)
        elif part in _WHOLE:
            yield whole(layer + _WHOLE[part], values)
        elif part in _BY_COLUMNS:
            yield split(layer + _BY_COLUMNS[part], values, columns=True)
        elif part in ("self_attention.linear_qkv.weight", "self_attention.linear_qkv.bias"):
            # Each key-value head's queries come first, then its key, then its value.
            sizes = [model.head_size * model.heads // model.kv_heads, model.head_size, model.head_size]
            for letter, rows in zip("qkv", values.unflatten(0, (-1, sum(sizes))).split(sizes, 1), strict=True):
                span = slice(at.tensor_rank * (size := rows.shape[:2].numel()), (at.tensor_rank + 1) * size)
                name = f"{layer}self_attn.{letter}_proj.{part.rpartition('.')[2]}"
                yield Piece(name, (span,), rows, at.first_replica)
        elif part == "mlp.linear_fc1.weight":
            for kind, rows in zip(("gate", "up"), values.chunk(2), strict=True):
                yield split(f"{layer}mlp.{kind}_proj.weight", rows)
        elif expert := _EXPERT.fullmatch(part):
            name = f"{layer}mlp.experts.{'gate_up' if expert['fc'] == '1' else 'down'}_proj"
            number = at.first_expert + int(expert["plain"] or expert["grouped"])
            yield Piece(name, (number,), values, at.first_expert_replica)
        else:
            raise ValueError(f"Megatron's parameter {own_name} has no counterpart in transformers.")


def write_owned(own: Iterable[Piece], tensors: Mapping[str, Tensor]) -> None:
    for piece in own:
        if piece.owned and piece.name in tensors:
            target = tensors[piece.name][piece.place]
            target.copy_(piece.values.reshape(target.shape))


@torch.no_grad()
def load(own: Iterable[Piece], shapes: Mapping[str, Sequence[int]], folder: Path) -> None:
    """Reads only the rank's own slices from the files."""
    with ExitStack() as stack:
        try:
            files = [stack.enter_context(safe_open(path, "pt")) for path in sorted(folder.glob("*.safetensors"))]
        except SafetensorError as error:
            raise UserError(f"Cannot read the weights in {folder}: {error}") from None
        holders = {name: file for file in files for name in file.keys()}  # noqa: SIM118

        def read(name: str, shape: Sequence[int], place: Any) -> Tensor:
            if name not in holders or tuple(holders[name].get_slice(name).get_shape()) != tuple(shape):
                raise UserError(f"{folder} has no tensor {name} of shape {tuple(shape)}, as its config asks.")
            return holders[name].get_slice(name)[place]

        for name, place, values, _ in own:
            if name in holders or ".experts." not in name:
                values.copy_(read(name, shapes[name], place).reshape(values.shape))
                continue
            for part, view in per_expert(name, values[None], first=place[0]).items():
                view.copy_(read(part, view.shape, slice(None)))


def export(buckets: Iterable[dict[str, Tensor]], count: int, source: Path, folder: Path) -> None:
    """A file for each bucket."""
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, str] = {}
    size = 0
    for number, tensors in enumerate(buckets, 1):
        file = "model.safetensors" if count == 1 else f"model-{number:05}-of-{count:05}.safetensors"
        parts = {
            part: view.clone()
            for name, whole in tensors.items()
            for part, view in per_expert(name, whole.cpu()).items()
        }
        with disk_errors():
            save_file(parts, folder / file, metadata={"format": "pt"})
        files |= dict.fromkeys(parts, file)
        size += sum(part.nbytes for part in parts.values())
    if count > 1:
        index = {"metadata": {"total_size": size}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
    copy_companions(source, folder)

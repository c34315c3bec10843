"""Qwen3 checkpoints, dense or MoE, in Hugging Face format: the config, the tensor names and the files."""

import json
import shutil
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from rlzoo.engine.models.model import Weights
from rlzoo.errors import UserError

# The variants that `Qwen3Moe` implements. Any other goes to transformers.
_SHARED = {"hidden_act": "silu", "attention_bias": False, "tie_word_embeddings": False, "use_sliding_window": False}
_MOE = {"model_type": "qwen3_moe", **_SHARED, "norm_topk_prob": True, "decoder_sparse_step": 1, "mlp_only_layers": []}
# Others' dense checkpoints stay with transformers, whose order of weights their stored runs rely on.
_DENSE = {"model_type": "qwen3", **_SHARED, "written_by": "rlzoo"}
_MOE_SIZES = ("num_experts", "num_experts_per_tok", "moe_intermediate_size")


@dataclass(frozen=True)
class Qwen3MoeConfig:
    """A dense model has 0 experts, and `moe_intermediate_size` is then the width of its MLP."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    num_experts: int
    num_experts_per_tok: int
    moe_intermediate_size: int
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    max_position_embeddings: int = 16384
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    pad_token_id: int | None = None


def read_config(folder: Path) -> Qwen3MoeConfig | None:
    """None unless the folder holds, in one file, a variant that we implement."""
    if not (folder / "model.safetensors").is_file():
        return None
    try:
        stored: dict[str, Any] = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {folder / 'config.json'}: {error}") from None
    rope = stored.get("rope_parameters") or stored.get("rope_scaling") or {}
    stored = {"num_experts": stored.get("num_local_experts")} | stored | rope
    plain = rope.get("rope_type", rope.get("type", "default")) == "default"
    variant = _DENSE if stored.get("model_type") == "qwen3" else _MOE
    if not plain or "head_dim" not in stored or any(stored.get(key) != value for key, value in variant.items()):
        return None
    if variant is _DENSE:
        stored |= zip(_MOE_SIZES, (0, 0, stored["intermediate_size"]), strict=True)
    return Qwen3MoeConfig(
        **{field.name: stored[field.name] for field in fields(Qwen3MoeConfig) if field.name in stored}
    )


def parameter_shapes(config: Qwen3MoeConfig) -> dict[str, tuple[int, ...]]:
    """transformers' parameter names, in the order that the compiled kernel reads them."""
    width, head, inner, experts = config.hidden_size, config.head_dim, config.moe_intermediate_size, config.num_experts
    query, key = config.num_attention_heads * head, config.num_key_value_heads * head
    routed = {
        "mlp.gate.weight": (experts, width),
        "mlp.experts.gate_up_proj": (experts, 2 * inner, width),
        "mlp.experts.down_proj": (experts, width, inner),
    }
    dense = {
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (width,),
        "self_attn.q_proj.weight": (query, width),
        "self_attn.k_proj.weight": (key, width),
        "self_attn.v_proj.weight": (key, width),
        "self_attn.o_proj.weight": (width, query),
        "self_attn.q_norm.weight": (head,),
        "self_attn.k_norm.weight": (head,),
        "post_attention_layernorm.weight": (width,),
        **(routed if experts else dense),
    }
    return {
        "model.embed_tokens.weight": (config.vocab_size, width),
        "model.norm.weight": (width,),
        "lm_head.weight": (config.vocab_size, width),
        **{f"model.layers.{i}.{name}": shape for i in range(config.num_hidden_layers) for name, shape in layer.items()},
    }


def random_weights(config: Qwen3MoeConfig, seed: int, std: float = 0.05) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.ones(shape) if len(shape) == 1 else std * torch.randn(shape, generator=generator)
        for name, shape in parameter_shapes(config).items()
    }


def per_expert(name: str, weight: Tensor, first: int = 0) -> dict[str, Tensor]:
    """A parameter as checkpoints store it: views of one matrix for each expert and projection."""
    stem, _, kind = name.rpartition(".")
    if not stem.endswith(".experts"):
        return {name: weight}
    parts = ("gate_proj", "up_proj") if kind == "gate_up_proj" else (kind,)
    return {
        f"{stem}.{expert}.{part}.weight": matrix
        for expert, fused in enumerate(weight, first)
        for part, matrix in zip(parts, fused.chunk(len(parts)), strict=True)
    }


def read_weights(config: Qwen3MoeConfig, folder: Path) -> dict[str, Tensor]:
    path = folder / "model.safetensors"
    try:
        stored = load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    weights = {name: torch.empty(shape) for name, shape in parameter_shapes(config).items()}
    for name, weight in weights.items():
        for part, view in ({name: weight} if name in stored else per_expert(name, weight)).items():
            if part not in stored or stored[part].shape != view.shape:
                raise UserError(f"{path} has no tensor {part} of shape {tuple(view.shape)}, as its config asks.")
            view.copy_(stored[part])
    return weights


def write_checkpoint(
    config: Qwen3MoeConfig, weights: Weights, folder: Path, tokenizer_from: Path | None = None
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        part: view.detach().cpu().clone()
        for name, weight in weights.items()
        for part, view in per_expert(name, weight).items()
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(_described(config), indent=2) + "\n")
    if tokenizer_from:
        copy_companions(tokenizer_from, folder)


def _described(config: Qwen3MoeConfig) -> dict[str, Any]:
    routed = bool(config.num_experts)
    return {
        "architectures": ["Qwen3MoeForCausalLM" if routed else "Qwen3ForCausalLM"],
        "dtype": "float32",
        "intermediate_size": config.moe_intermediate_size * max(config.num_experts_per_tok, 1),
        **(_MOE if routed else _DENSE),
        **{key: value for key, value in asdict(config).items() if routed or key not in _MOE_SIZES},
    }


def copy_companions(source: Path, folder: Path) -> None:
    """The tokenizer and whatever else describes a model, unless `folder` has its own."""
    for path in source.iterdir():
        describes_weights = "safetensors" in path.name or (folder / path.name).exists()
        if path.suffix in (".json", ".txt", ".jinja", ".model") and not describes_weights:
            shutil.copyfile(path, folder / path.name)

"""Qwen3 as a megatron-core model that stops before its output layer."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import (
    get_gpt_layer_local_spec,
    get_gpt_layer_with_transformer_engine_spec,
)
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe import moe_utils, token_dispatcher
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules, get_num_layers_to_build
from torch import Tensor, nn

from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.megatron import sums
from rlzoo.engine.cluster_settings import MegatronSettings

# megatron-core 0.16.1 reads this name even where Transformer Engine did not define it.
vars(moe_utils).setdefault("te_general_gemm", None)


class Body(GPTModel):
    def _postprocess(self, hidden_states: Tensor, **_: Any) -> Tensor:
        # The output layer is applied in chunks, since a long response's logits would not fit.
        return hidden_states

    @property
    def head(self) -> Tensor:
        tied = self.share_embeddings_and_output_weights
        return self.shared_embedding_or_output_weight() if tied else self.output_layer.weight


class Norm(nn.RMSNorm):
    """Megatron's own refuses sequence parallelism, which experts need under tensor parallelism."""

    def __init__(self, config: TransformerConfig, hidden_size: int, eps: float, **_: Any) -> None:
        super().__init__(hidden_size, eps)
        vars(self.weight)["sequence_parallel"] = config.sequence_parallel


class CausalAttention(nn.Module):
    """Megatron's own stores every pair of positions, which is gigabytes at 8K tokens."""

    def __init__(self, **_: Any) -> None:
        super().__init__()

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Tensor:
        repeats = query.shape[2] // key.shape[2]
        parts = (query, key.repeat_interleave(repeats, 2), value.repeat_interleave(repeats, 2))
        query, key, value = (each.permute(1, 2, 0, 3) for each in parts)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return attended.permute(2, 0, 1, 3).flatten(2)


def build(model: Architecture, settings: MegatronSettings, device: torch.device) -> Body:
    """With Transformer Engine's layers and kernels on a GPU that has it."""
    fused = device.type == "cuda" and find_spec("transformer_engine") is not None
    if not fused:
        token_dispatcher.permute, token_dispatcher.unpermute = partial(sums.permute, moe_utils.permute), sums.unpermute
    return _body(model, TransformerConfig(**configuration(model, settings, device, fused)), device, fused)


def configuration(model: Architecture, settings: MegatronSettings, device: torch.device, fused: bool) -> dict[str, Any]:
    dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32
    uneven = model.layers % settings.pipeline_parallel
    routing = {
        "num_moe_experts": model.experts,
        "moe_router_topk": model.active_experts,
        "moe_ffn_hidden_size": model.inner,
        "moe_router_pre_softmax": not model.renormalised_gates,
        "moe_router_dtype": "fp32",
        "moe_router_load_balancing_type": "none",
        "moe_grouped_gemm": fused,
        "moe_permute_fusion": fused,  # which also adds the experts' outputs in a fixed order
        "expert_model_parallel_size": settings.expert_parallel,
        "expert_tensor_parallel_size": 1,
    }
    recomputing = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
    return dict(
        num_layers=model.layers,
        hidden_size=model.width,
        num_attention_heads=model.heads,
        num_query_groups=model.kv_heads,
        kv_channels=model.head_size,
        ffn_hidden_size=model.inner,
        normalization="RMSNorm",
        layernorm_epsilon=model.norm_eps,
        qk_layernorm=model.kind != "qwen2",
        add_qkv_bias=model.kind == "qwen2",
        gated_linear_unit=True,
        activation_func=nn.functional.silu,
        add_bias_linear=False,
        apply_rope_fusion=fused,
        bias_activation_fusion=fused,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        tensor_model_parallel_size=settings.tensor_parallel,
        sequence_parallel=settings.tensor_parallel > 1,
        pipeline_model_parallel_size=settings.pipeline_parallel,
        num_layers_in_first_pipeline_stage=settings.first_stage_layers(model.layers) if uneven else None,
        variable_seq_lengths=True,
        moe_token_dispatcher_type="alltoall",
        bf16=dtype == torch.bfloat16,
        params_dtype=dtype,
        pipeline_dtype=dtype,
        use_cpu_initialization=device.type == "cpu",
        # Gradients are then summed and never averaged: the algorithm's loss already has the whole update's divisor.
        calculate_per_token_loss=True,
        **(routing if model.experts else {}),
        **(recomputing if settings.recompute else {}),
    )


def _body(model: Architecture, config: TransformerConfig, device: torch.device, fused: bool) -> Body:
    experts = model.experts or None
    body = Body(
        config,
        get_gpt_layer_with_transformer_engine_spec(
            experts, moe_grouped_gemm=bool(experts), qk_layernorm=config.qk_layernorm
        )
        if fused
        else _plain_layers(experts, config),
        vocab_size=model.vocabulary,
        max_sequence_length=1,  # rotary positions follow each batch's own length
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=model.tied,
        position_embedding_type="rope",
        rotary_base=model.rope_theta,
    )
    for name, parameter in body.named_parameters():
        if ".experts." in name:
            # Without expert parallelism Megatron takes experts for tensor-split weights, and would not add up the
            # gradients of the whole copies that each tensor rank holds.
            parameter.allreduce = False
    return body.to(device, config.params_dtype)


def _plain_layers(experts: int | None, config: TransformerConfig) -> TransformerBlockSubmodules:
    spec = get_gpt_layer_local_spec(experts, qk_layernorm=config.qk_layernorm, normalization="RMSNorm")
    layer, attention = spec.submodules, spec.submodules.self_attention.submodules
    layer.input_layernorm = layer.pre_mlp_layernorm = Norm
    if config.qk_layernorm:
        attention.q_layernorm = attention.k_layernorm = Norm
    attention.core_attention = CausalAttention
    return TransformerBlockSubmodules(layer_specs=[spec] * get_num_layers_to_build(config), layer_norm=Norm)

"""Lets a model of transformers run on a `Packing`'s tokens as one row. Only its attention sees the true rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rlzoo.engine.models.packing import Packing

# In these, plain causal attention is the only way in which one token affects another.
_FAMILIES = ("llama", "qwen2", "qwen3", "qwen2_moe", "qwen3_moe", "granitemoe", "mixtral", "olmoe", "glm4_moe")


def can_pack(config: Any) -> bool:
    return config.model_type in _FAMILIES and not getattr(config, "sliding_window", None)


@contextmanager
def attending_by(attend: Callable[..., Any], config: Any) -> Iterator[None]:
    """Within it, a pass hands its extra arguments on to `attend`."""
    from transformers import AttentionInterface

    AttentionInterface.register(name := f"rlzoo_{attend.__name__}", attend)
    usual, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = usual


def attend_packed(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *, packing: Packing, **named: Any
) -> tuple[Tensor, None]:
    """From [1, head, token, dim] to [1, token, head, dim]."""
    cells, tokens = packing
    if not query.is_cpu:
        # In fp32, a GPU's memory-saving attention needs as many keys as queries.
        key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
    rows = (each[0].transpose(0, 1).index_select(0, tokens.flatten()) for each in (query, key, value))
    query, key, value = (each.unflatten(0, tokens.shape).transpose(1, 2) for each in rows)
    attended = scaled_dot_product_attention(
        query, key, value, is_causal=True, scale=named.get("scaling"), enable_gqa=key.shape[1] != query.shape[1]
    )
    return attended.transpose(1, 2).flatten(0, 1).index_select(0, cells)[None], None

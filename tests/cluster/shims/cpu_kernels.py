"""The compiled operations that vLLM's CUDA wheel lacks on a CPU, in plain PyTorch. vLLM loads this as a plugin."""

import functools

import torch
from torch.nn import functional

SCALES = "float k_scale, float v_scale, str cache_dtype"
SCHEMAS = {
    "init_cpu_memory_env": "(int[] nodes) -> ()",
    "get_scheduler_metadata": "(int requests, int heads, int kv_heads, int size, Tensor lengths, ScalarType dtype, "
    "Tensor starts, bool causal, int window, str isa, bool split, Tensor? dynamic, str cache_dtype) -> Tensor",
    "prepack_moe_weight": "(Tensor weight, Tensor(a!) out, str isa) -> ()",
    "compute_slot_mapping_kernel_impl": "(Tensor starts, Tensor at, Tensor blocks, Tensor(a!) out, int size) -> ()",
    "cpu_attn_reshape_and_cache": "(Tensor key, Tensor value, Tensor(a!) keys, Tensor(b!) values, Tensor slots, "
    f"str isa, {SCALES}) -> ()",
    "cpu_attention_with_kv_cache": "(Tensor query, Tensor keys, Tensor values, Tensor(a!) out, Tensor starts, "
    "Tensor lengths, float scale, bool causal, Tensor? alibi, int window, Tensor blocks, float cap, Tensor plan, "
    f"Tensor? sinks, Tensor? dynamic, {SCALES}) -> ()",
    "cpu_fused_moe": "(Tensor(a!) out, Tensor input, Tensor gate_up, Tensor down, Tensor? gate_up_bias, "
    "Tensor? down_bias, Tensor gates, Tensor chosen, bool unweighted, str activation, str isa) -> ()",
}


def init_cpu_memory_env(nodes):
    """It would bind memory to NUMA nodes."""


def get_scheduler_metadata(*_):
    return torch.zeros(0)


def prepack_moe_weight(weight, out, _):
    out.copy_(weight)


def requests_of_tokens(starts):
    return torch.repeat_interleave(starts.diff().long())


def compute_slot_mapping_kernel_impl(starts, positions, blocks, out, size):
    owners = requests_of_tokens(starts)
    positions = positions[: len(owners)]
    out[: len(owners)] = blocks[owners, positions // size] * size + positions % size


def cpu_attn_reshape_and_cache(key, value, keys, values, slots, *_):
    used = (slots >= 0).nonzero()[:, 0]
    block, offset = slots[used] // keys.shape[2], slots[used] % keys.shape[2]
    keys[block, :, offset], values[block, :, offset] = key[used], value[used]


def cpu_attention_with_kv_cache(query, keys, values, out, starts, lengths, scale, _causal, _alibi, _window, blocks, *_):
    owners, counts = requests_of_tokens(starts), starts.diff()
    places = torch.arange(len(owners)) - starts[owners]
    queries = query.new_zeros(len(counts), int(counts.max()), *query.shape[1:])
    queries[owners, places] = query[: len(owners)]
    needed = blocks[: len(counts), : -(-int(lengths.max()) // keys.shape[2])].long()
    # Slots that were never written may hold anything.
    cached = [each[needed].transpose(1, 2).flatten(2, 3).float().nan_to_num(0, 0, 0) for each in (keys, values)]
    positions = (lengths - counts)[:, None] + torch.arange(queries.shape[1])
    visible = torch.arange(cached[0].shape[2]) <= positions[:, None, :, None]
    attended = functional.scaled_dot_product_attention(
        queries.transpose(1, 2).float(), *cached, visible, scale=scale, enable_gqa=True
    )
    out[: len(owners)] = attended[owners, :, places].to(out.dtype)


def cpu_fused_moe(out, hidden, gate_up, down, _gate_up_bias, _down_bias, gates, chosen, *_):
    total = torch.zeros(hidden.shape)
    for expert in chosen.unique().tolist():
        token, rank = (chosen == expert).nonzero(as_tuple=True)
        gate, up = functional.linear(hidden[token].float(), gate_up[expert].float()).chunk(2, -1)
        answer = functional.linear(functional.silu(gate) * up, down[expert].float())
        total.index_add_(0, token, answer * gates[token, rank, None])
    out.copy_(total)


@functools.cache
def register():
    library = torch.library.Library("_C", "FRAGMENT")
    for name, schema in SCHEMAS.items():
        library.define(name + schema)
        library.impl(name, globals()[name], "CompositeExplicitAutograd")
    return library

"""Qwen3, dense or MoE, in plain PyTorch. It needs no transformers, and the compiled kernel is tested against it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rlzoo.engine.models.decoding import decode
from rlzoo.engine.models.jitter import Jitter
from rlzoo.engine.models.model import Forward, Weights, route_dtype, used_inputs
from rlzoo.engine.models.packing import pack, unpacked
from rlzoo.engine.models.precision import round_to, wide
from rlzoo.engine.models.qwen3_files import Qwen3MoeConfig, write_checkpoint
from rlzoo.engine.models.qwen3_parts import paired, per_expert_linear, rms_norm, rotate
from rlzoo.engine.models.rollout import Request, Rollout

# Up to this many words, the first layer's projections are computed once for each and looked up.
_LOOKUP_WORDS = 512


class Qwen3Moe:
    kind = "pytorch"
    vocabulary_weights = frozenset({"model.embed_tokens.weight", "lm_head.weight"})

    def __init__(self, config: Qwen3MoeConfig, source: Path | None = None) -> None:
        self.config, self.source = config, source
        self.experts, self.vocabulary = config.num_experts, config.vocab_size

    def forward(self, weights: Weights, rollout: Rollout, replay: Tensor | None) -> Forward:
        ids = used_inputs(rollout)
        count, width = ids.shape
        replay = None if replay is None else replay[:, :width].expand(count, -1, -1, -1)
        cells, tokens = pack(ids, rollout.prompt_lengths + rollout.lengths - 1, replay)

        def attend(_: int, *projected: Tensor) -> Tensor:
            padded = (each.index_select(0, tokens.flatten()).unflatten(0, ids.shape) for each in projected)
            query, key, value = (each.transpose(1, 2) for each in padded)
            return _attention(query, key, value, None).index_select(0, cells)

        forced = None if replay is None else replay.flatten(0, 1)[cells]
        hidden, routes = Pass(self.config, weights).layers(ids.flatten()[cells], cells % width, attend, forced)
        return unpacked(rollout, tokens, hidden, routes)

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, weights["lm_head.weight"])

    def generate(self, weights: Weights, activations: str, request: Request, given: Rollout | None) -> Rollout:
        capacity = max(map(len, request.prompts)) + request.max_tokens
        with torch.inference_mode():
            jitter = Jitter(request, self.config.num_hidden_layers, self.experts) if request.route_jitter else None
            decoder = Pass(self.config, weights, activations, capacity, jitter)
            rollout = decode(decoder, activations, request, given, weights["lm_head.weight"].device)
        # Autograd refuses tensors that were made in inference mode.
        return Rollout(**{name: tensor.clone() for name, tensor in rollout.tensors().items()})

    def save(self, weights: Weights, folder: Path) -> None:
        write_checkpoint(self.config, weights, folder, tokenizer_from=self.source)


def rotary_angles(config: Qwen3MoeConfig, positions: Tensor) -> Tensor:
    """[..., head]: each position's cosines, then its sines."""
    steps = torch.arange(0, config.head_dim, 2, device=positions.device) / config.head_dim
    angles = positions[..., None] * (1 / config.rope_theta**steps)
    return torch.cat([angles.cos(), angles.sin()], -1)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """From [seq, head, pos, dim] to [seq * pos, head * dim]. Causal, unless there is a mask."""
    attended = functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, enable_gqa=key.shape[1] != query.shape[1]
    )
    return attended.transpose(1, 2).reshape(-1, query.shape[1] * query.shape[3])


class _Projection(NamedTuple):
    """Of queries and keys together, their heads `paired`."""

    matrix: Tensor  # [head * dim, width]
    norm: Tensor  # [head, dim]


class Pass:
    """The model's arithmetic with one set of weights. Given a capacity, it keeps a key-value cache."""

    def __init__(
        self,
        config: Qwen3MoeConfig,
        weights: Weights,
        activations: str = "exact",
        capacity: int = 0,
        jitter: Jitter | None = None,
    ) -> None:
        self.config, self.weights, self.activations, self.capacity = config, weights, activations, capacity
        self._jitter = jitter
        self.cache: dict[int, Tensor] = {}  # by layer, [key or value, seq, head, pos, dim]
        self._heads = (config.num_attention_heads, config.num_key_value_heads)
        self._projections = [self._joined(index) for index in range(config.num_hidden_layers)]
        self._embedding = weights["model.embed_tokens.weight"]
        self._words = self._project(0, self._embedding) if config.vocab_size <= _LOOKUP_WORDS else None

    def run(
        self, ids: Tensor, positions: Tensor, visible: Tensor | None = None, replay: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Final hidden states as [seq, pos, width], and routes as [seq, pos, layer, k]."""
        attend = partial(self._attend, ids.shape, None if visible is None else self._mask(visible, ids.shape[1]))
        forced = None if replay is None else replay.flatten(0, 1)
        noise = self._jitter.noise(ids, visible[:, -ids.shape[1] :]) if self._jitter and visible is not None else None
        hidden, routes = self.layers(ids.flatten(), positions.expand_as(ids).flatten(), attend, forced, noise)
        return hidden.unflatten(0, ids.shape), None if routes is None else routes.unflatten(0, ids.shape)

    def feed(self, ids: Tensor, positions: Tensor, visible: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden, routes = self.run(ids, positions, visible)
        last = round_to(hidden[:, -1], wide(self.activations))
        return functional.linear(last, self.weights["lm_head.weight"]), routes

    def select(self, rows: Tensor) -> None:
        self.cache = {layer: cached.index_select(1, rows) for layer, cached in self.cache.items()}
        if self._jitter:
            self._jitter.select(rows)

    def layers(
        self,
        ids: Tensor,
        positions: Tensor,
        attend: Callable[..., Tensor],
        replay: Tensor | None,
        noise: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Over a flat list of tokens. Only `attend(layer, query, key, value)` knows which belong together."""
        stream, routes = self._embedding.index_select(0, ids), []
        wide = torch.promote_types(stream.dtype, torch.float32)  # bf16 has no complex kind
        turns = torch.complex(*rotary_angles(self.config, positions)[:, None].to(wide).chunk(2, -1))
        for index in range(self.config.num_hidden_layers):
            layer = f"model.layers.{index}"
            if index == 0 and self._words:
                heads, value = (each.index_select(0, ids) for each in self._words)
            else:
                heads, value = self._project(index, stream)
            attended = round_to(attend(index, *rotate(heads, turns).split(self._heads, 1), value), self.activations)
            stream = torch.addmm(stream, attended, self.weights[f"{layer}.self_attn.o_proj.weight"].T)
            normed = self._norm(stream, f"{layer}.post_attention_layernorm")
            if self.config.num_experts:
                forced, shaken = (None if each is None else each[:, index] for each in (replay, noise))
                stream, chosen = self._mix(f"{layer}.mlp", stream, normed, forced, shaken)
                routes.append(chosen)
            else:
                stream = stream + self._dense(f"{layer}.mlp", normed)
        used = torch.stack(routes, 1).to(route_dtype(self.config.num_experts)) if routes else None
        return self._norm(stream, "model.norm"), used

    def _norm(self, values: Tensor, name: str) -> Tensor:
        return rms_norm(values, self.weights[f"{name}.weight"], self.config.rms_norm_eps)

    def _joined(self, index: int) -> _Projection:
        name, parts = f"model.layers.{index}.self_attn", list(zip("qk", self._heads, strict=True))
        matrix = torch.cat([self.weights[f"{name}.{part}_proj.weight"] for part, _ in parts])
        norm = torch.stack([self.weights[f"{name}.{part}_norm.weight"] for part, count in parts for _ in range(count)])
        return _Projection(paired(matrix.unflatten(0, norm.shape), 1).flatten(0, 1), paired(norm, 1))

    def _project(self, index: int, stream: Tensor) -> tuple[Tensor, Tensor]:
        """Queries and keys, normalised but not yet rotated, and values. Both are [token, head, dim]."""
        normed = round_to(self._norm(stream, f"model.layers.{index}.input_layernorm"), self.activations)
        matrix, norm = self._projections[index]
        heads = rms_norm(functional.linear(normed, matrix).view(-1, *norm.shape), None, self.config.rms_norm_eps)
        value = functional.linear(normed, self.weights[f"model.layers.{index}.self_attn.v_proj.weight"])
        return heads * norm, value.view(len(stream), -1, self.config.head_dim)

    def _mask(self, visible: Tensor, new: int) -> Tensor:
        """What to add to the scores of the last `new` positions."""
        allowed, end = visible[:, None, None], visible.shape[1]
        if new > 1:
            columns = torch.arange(end, device=visible.device)
            distance = columns[end - new :, None] - columns
            # Padding attends to itself, since a row with nothing to attend to gives NaN on some devices.
            allowed = (allowed & (distance >= 0)) | (distance == 0)
        return torch.where(allowed, 0.0, -torch.inf).to(self._embedding.dtype)

    def _attend(self, shape: torch.Size, mask: Tensor | None, layer: int, *projected: Tensor) -> Tensor:
        query, key, value = (each.view(*shape, *each.shape[1:]).transpose(1, 2) for each in projected)
        if mask is not None:
            if layer not in self.cache:
                self.cache[layer] = key.new_zeros(2, *key.shape[:2], self.capacity, key.shape[3])
            filled = self.cache[layer][:, :, :, : mask.shape[-1]]
            filled[:, :, :, -shape[1] :] = torch.stack([key, value])
            key, value = filled.unbind()
        return _attention(query, key, value, mask)

    def _dense(self, name: str, normed: Tensor) -> Tensor:
        gate, up, down = (self.weights[f"{name}.{part}_proj.weight"] for part in ("gate", "up", "down"))
        normed = round_to(normed, self.activations)
        inner = functional.silu(functional.linear(normed, gate)) * functional.linear(normed, up)
        return functional.linear(round_to(inner, self.activations), down)

    def _mix(
        self, name: str, stream: Tensor, normed: Tensor, forced: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The stream with the experts' outputs added, and the experts chosen. Their gates never see the noise."""
        top_k = self.config.num_experts_per_tok
        logits = functional.linear(round_to(normed, wide(self.activations)), self.weights[f"{name}.gate.weight"])
        ranked = logits if noise is None else logits + noise * logits.std(-1, correction=0, keepdim=True)
        chosen = ranked.detach().topk(top_k).indices if forced is None else forced.long()
        order = chosen.flatten().argsort(stable=True)
        gates = logits.gather(1, chosen).softmax(-1).flatten().index_select(0, order)
        tokens, sizes = order // top_k, chosen.flatten().bincount(minlength=self.config.num_experts)
        inputs = round_to(normed, self.activations).index_select(0, tokens)
        gate, up = per_expert_linear(inputs, self.weights[f"{name}.experts.gate_up_proj"], sizes).chunk(2, -1)
        inner = round_to(functional.silu(gate) * up, self.activations) * gates[:, None]
        outputs = per_expert_linear(inner, self.weights[f"{name}.experts.down_proj"], sizes)
        if stream.is_cpu:
            return stream.index_add(0, tokens, outputs), chosen
        # On a GPU, index_add sums in no fixed order.
        return stream + outputs.index_select(0, order.argsort()).unflatten(0, (-1, top_k)).sum(1), chosen

"""Qwen3-MoE in plain PyTorch. It needs no transformers, and is what the compiled kernel is tested against."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from rlzoo.models.decoding import decode
from rlzoo.models.model import Forward, Weights, at_responses, route_dtype, used_inputs
from rlzoo.models.precision import round_to, wide
from rlzoo.models.qwen3_files import Qwen3MoeConfig, write_checkpoint
from rlzoo.models.rollout import Request, Rollout


class Qwen3Moe:
    kind = "pytorch"
    vocabulary_weights = frozenset({"model.embed_tokens.weight", "lm_head.weight"})

    def __init__(self, config: Qwen3MoeConfig, source: Path | None = None) -> None:
        self.config, self.source = config, source
        self.experts, self.vocabulary = config.num_experts, config.vocab_size

    def forward(self, weights: Weights, rollout: Rollout, replay: Tensor | None) -> Forward:
        ids = used_inputs(rollout)
        positions = torch.arange(ids.shape[1], device=ids.device)[None]
        replay = None if replay is None else replay[:, : ids.shape[1]]
        return at_responses(rollout, *Pass(self.config, weights).run(ids, positions, replay=replay))

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, weights["lm_head.weight"])

    def generate(self, weights: Weights, activations: str, request: Request, given: Rollout | None) -> Rollout:
        capacity = max(map(len, request.prompts)) + request.max_tokens
        decoder = Pass(self.config, weights, activations, capacity)
        return decode(decoder, activations, request, given, weights["lm_head.weight"].device)

    def save(self, weights: Weights, folder: Path) -> None:
        write_checkpoint(self.config, weights, folder, tokenizer_from=self.source)


def rotary_angles(config: Qwen3MoeConfig, positions: Tensor) -> Tensor:
    """[..., head]: each position's cosines, then its sines."""
    steps = torch.arange(0, config.head_dim, 2, device=positions.device) / config.head_dim
    angles = positions[..., None] * (1 / config.rope_theta**steps)
    return torch.cat([angles.cos(), angles.sin()], -1)


class Pass:
    """The model's arithmetic with one set of weights. Given a capacity, it keeps a key-value cache."""

    def __init__(self, config: Qwen3MoeConfig, weights: Weights, activations: str = "exact", capacity: int = 0) -> None:
        self.config, self.weights, self.activations, self.capacity = config, weights, activations, capacity
        self.cache: dict[str, Tensor] = {}

    def run(
        self, ids: Tensor, positions: Tensor, visible: Tensor | None = None, replay: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Final hidden states as [seq, pos, width], and routes as [seq, pos, layer, k]."""
        stream = functional.embedding(ids, self.weights["model.embed_tokens.weight"])
        angles = rotary_angles(self.config, positions)[:, None].to(stream.dtype)
        routes = []
        for index in range(self.config.num_hidden_layers):
            layer = f"model.layers.{index}"
            normed = self._norm(stream, f"{layer}.input_layernorm")
            stream = stream + self._attend(f"{layer}.self_attn", normed, angles, visible)
            normed = self._norm(stream, f"{layer}.post_attention_layernorm").flatten(0, 1)
            if not self.config.num_experts:
                stream = stream + self._dense(f"{layer}.mlp", normed).view_as(stream)
                continue
            forced = None if replay is None else replay[:, :, index].flatten(0, 1).long()
            mixed, chosen = self._mix(f"{layer}.mlp", normed, forced)
            stream = stream + mixed.view_as(stream)
            routes.append(chosen.view(*ids.shape, -1).to(route_dtype(self.config.num_experts)))
        return self._norm(stream, "model.norm"), torch.stack(routes, 2) if routes else None

    def feed(self, ids: Tensor, positions: Tensor, visible: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden, routes = self.run(ids, positions, visible)
        last = round_to(hidden[:, -1], wide(self.activations))
        return functional.linear(last, self.weights["lm_head.weight"]), routes

    def select(self, rows: Tensor) -> None:
        self.cache = {name: cached[:, rows] for name, cached in self.cache.items()}

    def _norm(self, values: Tensor, name: str) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        return functional.rms_norm(values, weight.shape, weight, self.config.rms_norm_eps)

    def _attend(self, name: str, normed: Tensor, angles: Tensor, visible: Tensor | None) -> Tensor:
        normed = round_to(normed, self.activations)
        query, key, value = (
            functional.linear(normed, self.weights[f"{name}.{part}_proj.weight"])
            .unflatten(-1, (-1, self.config.head_dim))
            .transpose(1, 2)
            for part in "qkv"
        )
        query = _rotate(self._norm(query, f"{name}.q_norm"), angles)
        key = _rotate(self._norm(key, f"{name}.k_norm"), angles)
        allowed = None
        if visible is not None:
            new, end = key.shape[2], visible.shape[1]
            if name not in self.cache:
                self.cache[name] = key.new_zeros(2, *key.shape[:2], self.capacity, key.shape[3])
            self.cache[name][:, :, :, end - new : end] = torch.stack([key, value])
            key, value = self.cache[name][:, :, :, :end]
            distance = torch.arange(end - new, end, device=key.device)[:, None] - torch.arange(end, device=key.device)
            # Padding attends to itself, since a row with nothing to attend to gives NaN on some devices.
            allowed = (visible[:, None, None] & (distance >= 0)) | (distance == 0)
        attended = functional.scaled_dot_product_attention(
            query, key, value, allowed, is_causal=allowed is None, enable_gqa=key.shape[1] != query.shape[1]
        )
        attended = round_to(attended.transpose(1, 2).flatten(2), self.activations)
        return functional.linear(attended, self.weights[f"{name}.o_proj.weight"])

    def _dense(self, name: str, normed: Tensor) -> Tensor:
        gate, up, down = (self.weights[f"{name}.{part}_proj.weight"] for part in ("gate", "up", "down"))
        normed = round_to(normed, self.activations)
        inner = functional.silu(functional.linear(normed, gate)) * functional.linear(normed, up)
        return functional.linear(round_to(inner, self.activations), down)

    def _mix(self, name: str, normed: Tensor, chosen: Tensor | None) -> tuple[Tensor, Tensor]:
        top_k = self.config.num_experts_per_tok
        logits = functional.linear(round_to(normed, wide(self.activations)), self.weights[f"{name}.gate.weight"])
        if chosen is None:
            chosen = logits.topk(top_k).indices
        gates = logits.gather(1, chosen).softmax(-1)
        order = chosen.flatten().argsort(stable=True)
        sizes = chosen.flatten().bincount(minlength=self.config.num_experts).tolist()

        def per_expert(inputs: Tensor, matrices: str) -> Tensor:
            pairs = zip(inputs.split(sizes), self.weights[f"{name}.experts.{matrices}"].unbind(), strict=True)
            return torch.cat([functional.linear(rows, matrix) for rows, matrix in pairs])

        inputs = round_to(normed, self.activations).index_select(0, order // top_k)
        gate, up = per_expert(inputs, "gate_up_proj").chunk(2, -1)
        outputs = per_expert(round_to(functional.silu(gate) * up, self.activations), "down_proj")
        by_token = outputs.index_select(0, order.argsort()).unflatten(0, (-1, top_k))
        return (by_token * gates[..., None]).sum(1), chosen


def _rotate(heads: Tensor, angles: Tensor) -> Tensor:
    (first, second), (cos, sin) = heads.chunk(2, -1), angles.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

"""Qwen3, dense or MoE, through the compiled kernel. At this size, PyTorch's time goes between operations."""

import ctypes
import weakref
from ctypes import c_float, c_int32, c_int64, c_void_p
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlzoo.engine.models.jitter import group_keys, normal_quantiles
from rlzoo.engine.models.model import Forward, Weights
from rlzoo.engine.models.precision import grid, wide
from rlzoo.engine.models.qwen3_files import Qwen3MoeConfig, parameter_shapes
from rlzoo.engine.models.qwen3_moe import Qwen3Moe, rotary_angles
from rlzoo.engine.models.rollout import Request, Rollout, pad_right
from rlzoo.errors import UserError
from rlzoo.seeding import uniforms

# The kernel keeps every attention weight, so runs with longer sequences take the PyTorch path.
_MAX_POSITIONS, _PROMPT_ROOM = 512, 128
_TABLES_KEPT = 8


def fits_kernel(config: Qwen3MoeConfig) -> bool:
    sizes = (config.hidden_size, config.moe_intermediate_size, config.num_experts, config.head_dim // 2)
    small = max(sizes) <= 256 and config.vocab_size <= 4096 and config.num_attention_heads * config.head_dim <= 1024
    return small and all(size % 16 == 0 for size in (*sizes, config.vocab_size))


def fits_positions(max_tokens: int) -> bool:
    """Whether responses of this length leave room for a prompt."""
    return max_tokens + _PROMPT_ROOM <= _MAX_POSITIONS


def _require_room(width: int) -> None:
    """One run keeps to one path, since the two round differently."""
    if width > _MAX_POSITIONS:
        raise UserError(
            f"A prompt and its response may take {width} tokens, and the compiled kernel holds {_MAX_POSITIONS}. "
            "Add --set engine.compiled=false."
        )


def _pointers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names.split()]


class _Format(ctypes.Structure):
    _fields_ = (("mantissa_bits", c_int32), ("min_exponent", c_int32), ("largest", c_float))


class _Sequences(ctypes.Structure):
    _fields_ = (("count", c_int64), ("width", c_int64), *_pointers("ids prompt_lengths lengths angles replay routes"))


class _Generation(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("count", "width", "group_size", "max_tokens")),
        *_pointers("ids prompt_lengths lengths uniforms stops angles logp all_logp routes keys quantiles"),
        ("jitter", c_float),
        ("temperature", c_float),
        ("narrow", _Format),
        ("wide", _Format),
    )


class _Scoring(ctypes.Structure):
    _fields_ = (
        ("count", c_int64),
        ("columns", c_int64),
        *_pointers("head hidden wanted all_logp"),
        ("temperature", c_float),
    )


def _data(tensor: Tensor, dtype: torch.dtype = torch.float32) -> int:
    if not (tensor.dtype is dtype and tensor.is_contiguous() and tensor.is_cpu):
        raise TypeError(f"The kernel needs a contiguous {dtype} tensor on the CPU, not {tensor.dtype}.")
    return tensor.data_ptr()


def _address(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> c_void_p:
    return c_void_p(None if tensor is None else _data(tensor, dtype))


# In the order of `Fault` in exports.cpp.
_FAULTS = (
    "Token ids must lie within the model's vocabulary.",
    "Every prompt must have a token, and must fit in its row of ids together with its response.",
    "Replayed experts must lie within the model's experts.",
)


def _raise_for(fault: int) -> None:
    if fault:
        raise ValueError(_FAULTS[fault - 1])


@lru_cache(maxsize=8)
def _angles(config: Qwen3MoeConfig) -> Tensor:
    return rotary_angles(config, torch.arange(_MAX_POSITIONS))


class _Tape:
    """The activations of one forward pass, in the kernel's memory."""

    def __init__(self, kernel: ctypes.CDLL) -> None:
        kernel.new_tape.restype = c_void_p
        self.handle = c_void_p(kernel.new_tape())
        weakref.finalize(self, kernel.free_tape, self.handle)


class _Score(torch.autograd.Function):
    """The head, its softmax and the entropy, in one pass."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        head: Tensor,
        wanted: Tensor,
        kernel: Any,
        temperature: float,
        entropy: bool,
        keep: bool,
    ) -> tuple[Tensor, Tensor]:
        logp, spread = torch.empty(wanted.shape), torch.zeros(len(hidden))
        all_logp = torch.empty(len(hidden), len(head)) if keep else None
        job = _scoring(hidden, head, wanted, all_logp, temperature)
        _raise_for(kernel.score(ctypes.byref(job), _address(logp), _address(spread if entropy else None)))
        ctx.save_for_backward(hidden, head, wanted, all_logp, spread)
        ctx.kernel, ctx.temperature = kernel, temperature
        ctx.set_materialize_grads(False)
        if not entropy:
            ctx.mark_non_differentiable(spread)
        return logp, spread

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, head, wanted, all_logp, spread = ctx.saved_tensors
        dlogp, dspread = (None if each is None else each.contiguous() for each in given)
        dhidden, dhead = torch.empty_like(hidden), torch.zeros_like(head)
        job = _scoring(hidden, head, wanted, all_logp, ctx.temperature)
        ctx.kernel.score_gradient(ctypes.byref(job), *map(_address, (spread, dlogp, dspread, dhidden, dhead)))
        return dhidden, dhead, None, None, None, None, None


def _scoring(hidden: Tensor, head: Tensor, wanted: Tensor, all_logp: Tensor | None, temperature: float) -> _Scoring:
    pointers = (_address(head), _address(hidden), _address(wanted, torch.long), _address(all_logp))
    return _Scoring(*wanted.shape, *pointers, temperature)


class NativeQwen3Moe(Qwen3Moe):
    kind = "compiled"

    def __init__(self, config: Qwen3MoeConfig, kernel: ctypes.CDLL, source: Path | None = None) -> None:
        super().__init__(config, source)
        self._kernel, self._shapes = kernel, parameter_shapes(config)
        self._spare_tapes: list[_Tape] = []
        self._in_order = itemgetter(*self._shapes)
        self._tables: dict[tuple[int, ...], tuple[Any, tuple[Tensor, ...]]] = {}

    def forward(self, weights: Weights, rollout: Rollout, replay: Tensor | None) -> Forward:
        count, width = rollout.ids.shape
        _require_room(width)
        routes = self._empty_routes(count, width)
        if replay is not None:
            replay = replay.expand_as(routes).contiguous()
        integers = [each.contiguous() for each in (rollout.ids, rollout.prompt_lengths, rollout.lengths)]
        sequences = _Sequences(
            count,
            width,
            *(_address(each, torch.long) for each in integers),
            _address(_angles(self.config)),
            _address(replay, torch.uint8),
            _address(routes, torch.uint8),
        )
        hidden = torch.empty(int(rollout.lengths.sum()), self.config.hidden_size)
        tape = None
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in weights.values()):
            tape = self._spare_tapes.pop() if self._spare_tapes else _Tape(self._kernel)
        table = self._table(weights)
        _raise_for(self._kernel.forward(table, ctypes.byref(sequences), tape and tape.handle, _address(hidden)))
        if tape:
            # The kernel adds to each weight's `grad` itself, which spares autograd a copy of every one.
            hidden.requires_grad_().register_hook(lambda dhidden: self._backward(weights, tape, dhidden))
        return Forward(hidden, routes if self.experts else None)

    def _backward(self, weights: Weights, tape: _Tape, dhidden: Tensor) -> None:
        grads = {}
        for name, weight in weights.items():
            if (grad := weight.grad) is None:
                grad = torch.zeros_like(weight)
                if weight.requires_grad:
                    weight.grad = grad
            grads[name] = grad
        dhidden = dhidden.contiguous()
        angles = _address(_angles(self.config))
        self._kernel.backward(self._table(weights), self._table(grads), tape.handle, angles, _address(dhidden))
        self._spare_tapes = [tape]

    def fused_logprobs(
        self, weights: Weights, hidden: Tensor, wanted: Tensor, temperature: float, entropy: bool
    ) -> tuple[Tensor, Tensor]:
        """What `token_logprobs` returns."""
        head = weights["lm_head.weight"]
        if head.shape != self._shapes["lm_head.weight"] or hidden.shape != (len(wanted), head.shape[1]):
            raise ValueError(f"Cannot score {len(wanted)} tokens from {hidden.shape} with a head of {head.shape}.")
        keep = torch.is_grad_enabled() and (hidden.requires_grad or head.requires_grad)
        inputs = (hidden.contiguous(), head, wanted.long().contiguous())
        return _Score.apply(*inputs, self._kernel, temperature, entropy, keep)

    def generate(self, weights: Weights, activations: str, request: Request, given: Rollout | None) -> Rollout:
        group, limit = request.group_size, request.max_tokens
        ids = pad_right(request.prompts, extra=limit).repeat_interleave(group, 0)
        count, width = ids.shape
        _require_room(width)
        if request.top_k:
            return super().generate(weights, activations, request, given)
        starts = torch.tensor([len(prompt) for prompt in request.prompts]).repeat_interleave(group)
        lengths, draws = torch.zeros_like(starts), None
        if given is None:
            draws = torch.from_numpy(uniforms(request.seeds, limit)).view(count, limit)
        else:
            ids.scatter_(1, starts[:, None] + torch.arange(limit), given.tokens)
            lengths = given.lengths.clone()
        stops = torch.zeros(self.vocabulary, dtype=torch.bool)
        stops[list(request.stop_ids)] = True
        logp, routes = torch.zeros(count, limit), self._empty_routes(count, width)
        all_logp = torch.zeros(count, limit, self.vocabulary) if request.top_logprobs else None
        keys = torch.from_numpy(group_keys(request))
        job = _Generation(
            *(count, width, group, limit),
            *(_address(each, torch.long) for each in (ids, starts, lengths)),
            _address(draws),
            _address(stops, torch.bool),
            *(_address(each) for each in (_angles(self.config), logp, all_logp)),
            _address(routes, torch.uint8),
            _address(keys, torch.uint64),
            _address(normal_quantiles()),
            request.route_jitter,
            request.temperature,
            _Format(*grid(activations)),
            _Format(*grid(wide(activations))),
        )
        _raise_for(self._kernel.generate(self._table(weights), ctypes.byref(job)))
        truncated = ~stops[ids.gather(1, (starts + lengths - 1)[:, None])[:, 0]]
        top_ids = top_logp = None
        if all_logp is not None and request.top_logprobs >= self.vocabulary:
            top_ids, top_logp = torch.arange(self.vocabulary).expand_as(all_logp), all_logp
        elif all_logp is not None:
            top_logp, top_ids = all_logp.topk(request.top_logprobs)
        return Rollout(ids, starts, lengths, truncated, logp, routes if self.experts else None, top_ids, top_logp)

    def _empty_routes(self, count: int, width: int) -> Tensor:
        shape = (count, width, self.config.num_hidden_layers, self.config.num_experts_per_tok)
        return torch.zeros(shape, dtype=torch.uint8)

    def _table(self, tensors: Weights) -> Any:
        """The tensors' addresses, in the kernel's order."""
        ordered = self._in_order(tensors)
        key = (*map(id, ordered), *map(Tensor.data_ptr, ordered))
        if key not in self._tables:
            for (name, shape), tensor in zip(self._shapes.items(), ordered, strict=True):
                if tensor.shape != shape:
                    raise ValueError(f"{name} has shape {tuple(tensor.shape)}, not {shape}.")
            if len(self._tables) == _TABLES_KEPT:
                self._tables.clear()
            # Holding the tensors keeps their ids from passing to others.
            self._tables[key] = ((c_void_p * len(ordered))(*map(_data, ordered)), ordered)
        return self._tables[key][0]

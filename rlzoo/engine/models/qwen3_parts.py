"""The operations of `qwen3_moe.py`, each in as few PyTorch calls as it takes: at this size, calls are what costs."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def rms_norm(values: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    if not values.is_cpu:
        return functional.rms_norm(values, values.shape[-1:], weight, eps)
    if values.requires_grad:
        scaled: Tensor = _Normalise.apply(values, eps)
    else:
        scaled = values * _inverse_rms(values, eps)
    return scaled if weight is None else scaled * weight


@cache
def _constant(value: float) -> Tensor:
    return torch.tensor(value)


def _inverse_rms(values: Tensor, eps: float) -> Tensor:
    length = torch.linalg.vector_norm(values, dim=-1, keepdim=True)
    return torch.addcmul(_constant(eps), length, length, value=1 / values.shape[-1]).rsqrt_()


class _Normalise(torch.autograd.Function):
    """On a CPU, PyTorch's own takes a dozen steps backwards."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, eps: float) -> Tensor:
        inverse = _inverse_rms(values, eps)
        scaled = values * inverse
        ctx.save_for_backward(scaled, inverse)
        return scaled

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        (scaled, inverse), (grad,) = ctx.saved_tensors, grads
        along = (grad * scaled).sum(-1, keepdim=True)
        return torch.addcmul(grad, scaled, along, value=-1 / scaled.shape[-1]).mul_(inverse), None


def paired(heads: Tensor, dim: int) -> Tensor:
    """Puts each entry of a head next to the one that it rotates with. No dot product of two heads changes."""
    return heads.unflatten(dim, (2, -1)).transpose(dim, dim + 1).flatten(dim, dim + 1)


def rotate(heads: Tensor, turns: Tensor) -> Tensor:
    """`heads` are `paired`, so that a rotation is one complex product."""
    pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)).to(turns.dtype.to_real()))
    return torch.view_as_real(pairs * turns).flatten(-2).to(heads.dtype)


def per_expert_linear(rows: Tensor, matrices: Tensor, sizes: Tensor) -> Tensor:
    """`rows` are sorted by expert, and `sizes` counts each expert's."""
    # The grouped product needs rows of whole 16 bytes, and on a GPU it is made for bf16.
    if rows.is_cpu and rows.dtype == torch.float32 and all(size % 4 == 0 for size in matrices.shape[1:]):
        return functional.grouped_mm(rows, matrices.mT, offs=sizes.cumsum(0, dtype=torch.int32))
    pairs = zip(rows.split(sizes.tolist()), matrices.unbind(), strict=True)
    return torch.cat([functional.linear(part, matrix) for part, matrix in pairs])

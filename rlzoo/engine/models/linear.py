"""The linear layers of a model of transformers, in which nearly all of its time goes."""

from typing import Any

import torch
from torch import Tensor

from rlzoo.machine import is_portable

_GRADIENT_ROWS = 2048  # so that the output layer's gradient is never held twice
_TOKENS_TO_REPAY_A_COPY = 32


def _suits_onednn(weight: Tensor) -> bool:
    """PyTorch gives fp32 products to MKL, which takes twice oneDNN's time on AMD's CPUs. Only MKL can be portable."""
    is_plain = weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and torch.backends.mkl.is_available() and not is_portable()


def for_decoding(weight: Tensor, rows: int, tokens: int) -> Tensor:
    """Where it pays, a copy in the order in which oneDNN reads it, which spares a third of each token's time."""
    pays = tokens >= _TOKENS_TO_REPAY_A_COPY and _suits_onednn(weight)
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows) if pays else weight


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Where the weight already has a `grad`, as a learner's does, the backward pass adds into it in place."""
    if not torch.is_grad_enabled():
        outputs = _product(inputs, weight)
    elif weight.is_leaf and weight.grad is not None and not torch.is_autocast_enabled(weight.device.type):
        outputs = _Accumulating.apply(inputs, weight)
    else:
        return torch.nn.functional.linear(inputs, weight, bias)
    return outputs if bias is None else outputs + bias


def _product(inputs: Tensor, weight: Tensor) -> Tensor:
    if not (_suits_onednn(weight) and inputs.shape[-1]):
        return torch.nn.functional.linear(inputs, weight)
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")
    return outputs


class _Accumulating(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.weight = weight
        return _product(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None]:
        inputs, grad = ctx.saved_tensors[0].flatten(0, -2), grads[0].flatten(0, -2)
        for total, part in zip(ctx.weight.grad.split(_GRADIENT_ROWS), grad.split(_GRADIENT_ROWS, 1), strict=True):
            total += _product(part.contiguous().T, inputs.T)
        return _product(grads[0], ctx.weight.T) if ctx.needs_input_grad[0] else None, None

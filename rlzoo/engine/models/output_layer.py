"""The product with the output layer, whose weight is so large that a second copy of its gradient is dear."""

from typing import Any

import torch
from torch import Tensor


def project(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Where the weight already has a `grad`, as a learner's does, the backward pass adds into it in place."""
    if not (torch.is_grad_enabled() and weight.is_leaf and weight.grad is not None and hidden.dim() == 2):
        return torch.nn.functional.linear(hidden, weight, bias)
    logits: Tensor = _Accumulating.apply(hidden, weight)
    return logits if bias is None else logits + bias


class _Accumulating(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(hidden)
        ctx.weight = weight
        return hidden @ weight.T

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None]:
        (hidden,), (grad,) = ctx.saved_tensors, grads
        ctx.weight.grad.addmm_(grad.T, hidden)
        return grad @ ctx.weight if ctx.needs_input_grad[0] else None, None

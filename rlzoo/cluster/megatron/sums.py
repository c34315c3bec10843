"""Sums that Megatron would take in bf16, or in an order that varies on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def add_by_token(rows: Tensor, owners: Tensor, tokens: int) -> Tensor:
    """Every token owns equally many of the experts' `rows`. They are added in fp32, in a fixed order."""
    grouped = rows.index_select(0, owners.argsort(stable=True)).unflatten(0, (tokens, -1))
    return grouped.sum(1, dtype=torch.float32).to(rows.dtype)


class _CopyToExperts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tokens: Tensor, owners: Tensor) -> Tensor:
        context.owners, context.tokens = owners, len(tokens)
        return tokens.index_select(0, owners)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return add_by_token(gradient, context.owners, context.tokens), None


def permute(megatrons: Callable[..., Any], tokens: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
    _, gates, owners = megatrons(tokens.detach()[:, :0], *arguments, **options)
    return _CopyToExperts.apply(tokens, owners), gates, owners


def unpermute(rows: Tensor, owners: Tensor, restore_shape: torch.Size, **_: Any) -> Tensor:
    return add_by_token(rows, owners, restore_shape[0])


def chunked_head(head: Tensor) -> Callable[[Tensor], Tensor]:
    """Gives a chunk's logits. The chunks' gradients meet in an fp32 copy of the head, and are rounded once."""
    wide = head.float() if torch.is_grad_enabled() else head
    return lambda rows: torch.nn.functional.linear(rows, wide.to(rows.dtype)).float()

"""Low-precision arithmetic, as fp32 values rounded to a format's grid.

Most CPUs have no fast bf16 or fp8 products. Rounding the operands gives the same errors at fp32 speed.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_WIDE_WEIGHTS = ("embed", "wte.", "wpe.", "lm_head", ".gate.weight", "router", "norm")


class Grid(NamedTuple):
    """A format, as the compiled kernel reads it."""

    mantissa_bits: int
    min_exponent: int
    largest: float  # each row is scaled to reach it; 0 for no scaling


def grid(name: str) -> Grid:
    if name.startswith("levels"):
        return Grid(16, 16, (int(name[6:]) - 1) / 2)
    if name.startswith("int"):
        bits = int(name[3:])
        # Integers are the subnormals of a float whose exponent never moves.
        return Grid(bits, bits, 2 ** (bits - 1) - 1)
    return {"exact": Grid(23, 0, 0), "bf16": Grid(7, -100, 0), "fp16": Grid(10, -14, 0), "fp8": Grid(3, -6, 448)}[name]


def round_to(values: Tensor, name: str) -> Tensor:
    """fp8 (e4m3) and integers take one scale for each row: an output channel, or a token."""
    if name == "exact":
        return values
    if name in ("bf16", "fp16"):
        return values.to(torch.bfloat16 if name == "bf16" else torch.float16).to(values.dtype)
    if values.dtype == torch.bfloat16:
        return round_to(values.float(), name).bfloat16()
    scale = values.abs().amax(-1, keepdim=True).clamp_(min=1e-30) / grid(name).largest
    scaled = values / scale
    if grid(name).largest % 1:
        return scaled.floor_().add_(0.5).mul_(scale)  # an even number of levels has none at zero
    return (scaled.to(torch.float8_e4m3fn).to(values.dtype) if name == "fp8" else scaled.round_()).mul_(scale)


def wide(name: str) -> str:
    """The format of what real engines leave unquantised: embeddings, norms, routers and the head."""
    return name if name in ("exact", "fp16") else "bf16"


def is_spared(weight_name: str, weight: Tensor) -> bool:
    return weight.dim() < 2 or any(part in weight_name for part in _WIDE_WEIGHTS)

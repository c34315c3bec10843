"""Checksums that tell whether a sync put every value in its place."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from rlzoo.errors import UserError


class SyncFault(UserError):
    """The sampler did not get the learner's weights."""


def checksums(weights: Iterable[tuple[str, Tensor]]) -> dict[str, int]:
    return {name: hash(tuple(map(_of_part, weight.detach().flatten().split(2**22)))) for name, weight in weights}


def _of_part(values: Tensor) -> int:
    # At bf16, which is what a learner may keep of a wider file. A sum over ranks loses the sign of a zero.
    rounded = values.bfloat16()
    bits = rounded.where(rounded.abs() > 1e-30, 0).view(torch.int16).long()
    return int((bits * torch.arange(1, len(bits) + 1, device=bits.device)).sum())


def require_equal(loaded: Mapping[str, int], synced: Mapping[str, int]) -> None:
    if wrong := [name for name in loaded if synced.get(name) != loaded[name]]:
        raise SyncFault(
            f"After the first weight sync, {len(wrong)} of the sampler's tensors differ from the model's files, as "
            f"{wrong[0]}. That is a wiring fault. Check vllm.options, and that every node has the same model files."
        )

"""Routing flips: the sampler ranks a token's experts by its router's logits plus fresh noise.

A token's noise is keyed by its group's first seed and by every id up to its own. So it is new at each token and step,
and responses that begin alike share that beginning's experts, as they do behind an engine's prefix cache.
"""

from functools import cache
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from rlzoo.engine.models.rollout import Request
from rlzoo.seeding import Seeds, mix, streams

_QUANTILE_BITS = 12  # as in kernel/layers.h


@cache
def normal_quantiles() -> Tensor:
    """A draw's top bits pick one of these, which is quick and gives the same bits on every CPU."""
    count = 2**_QUANTILE_BITS
    return torch.tensor([NormalDist().inv_cdf((index + 0.5) / count) for index in range(count)], dtype=torch.float32)


def group_keys(request: Request) -> Seeds:
    return request.seeds[:: request.group_size].copy()


class Jitter:
    """Follows the rows of a decoder's cache, which at first are the prompts."""

    def __init__(self, request: Request, layers: int, experts: int) -> None:
        self._size, self._keys, self._shape = request.route_jitter, group_keys(request), (layers, experts)

    def noise(self, ids: Tensor, real: Tensor) -> Tensor:
        """For [seq, new] more tokens, as [seq * new, layer, expert], in units of the spread of a token's logits."""
        keys = []
        for column, counts in zip(ids.cpu().numpy().astype(np.uint64).T, real.cpu().numpy().T, strict=True):
            self._keys = np.where(counts, mix(mix(self._keys) + column), self._keys)
            keys.append(self._keys)
        draws = streams(np.stack(keys, 1).ravel(), self._shape[0] * self._shape[1]) >> np.uint64(64 - _QUANTILE_BITS)
        normals = normal_quantiles()[torch.from_numpy(draws.astype(np.int64))]
        return (self._size * normals).unflatten(1, self._shape).to(ids.device)

    def select(self, rows: Tensor) -> None:
        self._keys = self._keys[rows.cpu().numpy()]

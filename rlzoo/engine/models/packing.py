"""A batch's tokens without its padding, and without what a row repeats of the one above, such as a group's prompt."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlzoo.engine.models.model import Forward
from rlzoo.engine.models.rollout import Rollout


class Packing(NamedTuple):
    cells: Tensor  # [token]: where each lies in the flattened [seq, pos]
    tokens: Tensor  # [seq, pos]: which token each cell holds; any token, on padding


def pack(ids: Tensor, lengths: Tensor, replay: Tensor | None) -> Packing:
    """Rows that begin alike share tokens only as long as their replayed routes agree."""
    new = torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]
    repeats = (ids[1:] == ids[:-1]) & new[:-1]
    if replay is not None:
        repeats &= (replay[1:] == replay[:-1]).flatten(2).all(2)
    new[1:] &= ~repeats.cummin(1).values
    numbers = (new.flatten().cumsum(0).view_as(new) - 1) * new
    return Packing(new.flatten().nonzero()[:, 0], numbers.cummax(0).values)


def unpacked(rollout: Rollout, tokens: Tensor, hidden: Tensor, routes: Tensor | None) -> Forward:
    """From a pass over the packed tokens to what the learner reads."""
    width = tokens.shape[1]
    predictors = tokens.gather(1, rollout.predictors.clamp(max=width - 1))[rollout.mask]
    if routes is not None:
        routes = torch.nn.functional.pad(routes[tokens], (0, 0, 0, 0, 0, rollout.ids.shape[1] - width))
    return Forward(hidden.index_select(0, predictors), routes)

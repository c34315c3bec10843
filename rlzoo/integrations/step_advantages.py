"""A step's advantages in another trainer, whose groups may differ in size and hold responses without a reward."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlzoo.integrations.hosting import refuse
from rlzoo.integrations.limits import RESAMPLING, Host, unmet
from rlzoo.objective.advantages import over_batch_std
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.spec import build


def step_advantages(
    algorithm: Algorithm,
    host: Host,
    rewards: Tensor,
    groups: Sequence[Hashable],
    lengths: Tensor,
    max_length: int,
    trained_lengths: Tensor | None = None,
) -> Tensor:
    """An advantage for each response. One whose reward is NaN is left out of its group, and gets 0.

    `lengths` are set against the limit. `trained_lengths` leave out a tool's tokens, and weigh the responses.
    """
    refuse(algorithm, host, unmet(algorithm, host, (RESAMPLING,)))
    members, by_size = defaultdict(list), defaultdict(list)
    for row, (group, unscored) in enumerate(zip(groups, rewards.isnan().tolist(), strict=True)):
        if not unscored:
            members[group].append(row)
    for listed in members.values():
        by_size[len(listed)].append(listed)
    shaped, advantages = rewards.clone(), torch.zeros_like(rewards)
    if not members:
        return advantages
    over_step = len(by_size) > 1 and algorithm.objective.advantage == "batch_std"
    for equal in by_size.values():
        rows = torch.tensor(equal, device=rewards.device)
        shaped[rows] = algorithm.shape_rewards(rewards[rows], lengths[rows], max_length).to(shaped.dtype)
        own = (_centering(algorithm) if over_step else algorithm).group_advantages(shaped[rows])
        advantages[rows] = own.to(advantages.dtype)
    if over_step:
        advantages = over_batch_std(advantages, shaped[~rewards.isnan()])
    places = pad_sequence([torch.tensor(rows) for rows in members.values()], True, -1).to(rewards.device)
    weights = lengths if trained_lengths is None else trained_lengths
    advantages[places[places >= 0]] = _rescaled(algorithm, advantages[places], weights[places], places >= 0)
    return advantages


@cache
def _centering(algorithm: Algorithm) -> Algorithm:
    return build(replace(algorithm.description, settings={**algorithm.description.settings, "advantage": "centered"}))


def _rescaled(algorithm: Algorithm, advantages: Tensor, lengths: Tensor, real: Tensor) -> Tensor:
    """Smaller groups are filled up with responses of no tokens, which a hook that weighs by length ignores."""
    one, other = (algorithm.rescale_advantages(advantages.where(real, fill), lengths * real)[real] for fill in (0, 1))
    if not torch.allclose(one, other, atol=1e-5):
        # This one counts every response alike, so it gets the real ones alone, as one group.
        one = algorithm.rescale_advantages(advantages[real][None], lengths[real][None])[0]
    return one.to(advantages.dtype)

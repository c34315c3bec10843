"""An algorithm's expected gradient on the toy policy, for an update made of one group."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Totals
from rlzoo.objective.check import toy
from rlzoo.objective.check.trials import DISTANT_LIMIT
from rlzoo.objective.samples import gradient, uniform

GROUP, BLOCKS, BLOCK_GROUPS = 4, 32, 64

# All that the hooks see of a response is its kind: its reward, its length and whether it was cut off.
_KINDS, _KIND_OF = torch.stack([toy.REWARDS, toy.LENGTHS, toy.TRUNCATED], 1).unique(dim=0, return_inverse=True)
_MIXES = torch.tensor(list(combinations_with_replacement(range(len(_KINDS)), GROUP)))
_ORDERINGS = torch.tensor(
    [math.factorial(GROUP) / math.prod(map(math.factorial, Counter(mix).values())) for mix in _MIXES.tolist()]
)
_MEMBERS = (torch.arange(len(_KINDS))[:, None] == _KIND_OF).double()  # [kind, response]


@dataclass(frozen=True)
class Expectation:
    blocks: Tensor
    """[block, parameter]: independent estimates of the mean, or the one exact value."""
    variance: float
    """Of one group's gradient, summed over the parameters."""

    @property
    def mean(self) -> Tensor:
        return self.blocks.mean(0)


class Estimator:
    """A group is a mix of kinds. Given the mix, its advantages and divisors are fixed and its responses independent."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        rewards, lengths, truncated = _KINDS[_MIXES].unbind(-1)
        self._kept = algorithm.keep_groups(rewards)
        shaped = algorithm.shape_rewards(rewards, lengths.long(), DISTANT_LIMIT)
        self._scored = algorithm.keep_responses(truncated.bool().flatten()).view_as(rewards)
        if not self._kept.any():
            raise UserError(f"{algorithm.name} keeps no group of {GROUP} responses, so it has no gradient to audit.")
        groups = zip(shaped.split(1), lengths.long().split(1), strict=True)
        self._advantages = torch.cat([algorithm.advantages(*group) for group in groups]).double()
        self._tokens = (lengths * self._scored).sum(1).long()

    def _odds(self, world: toy.World) -> tuple[Tensor, Tensor]:
        """Each mix's probability once groups are filtered, and each response's within its kind."""
        of_kind = _MEMBERS @ world.chances
        of_mix = of_kind[_MIXES].prod(1) * _ORDERINGS * self._kept
        return of_mix / of_mix.sum(), _MEMBERS * world.chances / of_kind[:, None]

    def _gradients(self, world: toy.World, mix: Tensor, slot: Tensor, responses: Tensor, blocks: int = 0) -> Tensor:
        """[row, parameter]: what each response adds to the ascent direction of its group."""
        algorithm, mask = self._algorithm, toy.MASK[responses] & self._scored[mix, slot, None]
        batch, logits = world.batch(responses, mask, self._advantages[mix, slot], algorithm.needs_top_logprobs)
        batch = batch if algorithm.needs_entropy else replace(batch, entropy=None)
        if algorithm.prepares:
            # A block stands in for the mini-batch, so that a quota of one token stays a small share.
            pieces = enumerate(torch.arange(len(mix)).chunk(blocks))
            made = [algorithm.prepare(replace(batch[rows], totals=None), seed).extras for seed, rows in pieces]
            batch = replace(batch, extras={name: torch.cat([each[name] for each in made]) for name in made[0]})
        losses = [
            algorithm.loss(replace(batch[self._tokens[mix] == tokens], totals=Totals(GROUP, tokens))).loss
            for tokens in self._tokens[mix].unique().tolist()
        ]
        return toy.by_parameter(responses, -gradient(torch.stack(losses).sum(), logits))

    def exact(self, world: toy.World) -> Expectation:
        of_mix, within = self._odds(world)
        mix, slot, responses = _MEMBERS[_MIXES].nonzero().T
        values, chance = self._gradients(world, mix, slot, responses), within[_KIND_OF[responses], responses]
        means = values.new_zeros(_MIXES.numel(), values.shape[1])
        means = means.index_add_(0, mix * GROUP + slot, chance[:, None] * values).unflatten(0, (-1, GROUP))
        # The law of total variance: within each slot, and then between the mixes.
        inside = (of_mix[mix] * chance) @ values.square().sum(1) - of_mix @ means.square().sum((1, 2))
        mean = of_mix @ means.sum(1)
        return Expectation(mean[None], float(inside + of_mix @ (means.sum(1) - mean).square().sum(1)))

    def sampled(self, world: toy.World) -> Expectation:
        """Every algorithm and world gets the same uniform draws, so that their differences have little noise."""
        of_mix, within = self._odds(world)
        count = BLOCKS * BLOCK_GROUPS
        mix = _inverse(of_mix.expand(count, -1), "mixes").repeat_interleave(GROUP)
        slot = torch.arange(GROUP).repeat(count)
        values = self._gradients(world, mix, slot, _inverse(within[_MIXES[mix, slot]], "responses"), BLOCKS)
        groups = values.view(count, GROUP, -1).sum(1)
        return Expectation(groups.view(BLOCKS, BLOCK_GROUPS, -1).mean(1), float(groups.var(0).sum()))


def _inverse(chances: Tensor, name: str) -> Tensor:
    draws = uniform((len(chances), 1), "audit", name).double()
    return torch.searchsorted(chances.cumsum(1), draws, right=True)[:, 0]

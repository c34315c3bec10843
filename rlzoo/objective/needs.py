"""What an algorithm's loss reads, found by changing one input of fixed batches. Hosts use it to refuse early."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from rlzoo.objective.advantages import Advantage, group_advantages
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch
from rlzoo.objective.samples import GROUP, gradient, sample_batch, sample_rewards, uniform

_GROUPS, _LIMIT = 32, 2**20


def _rewards() -> Tensor:
    return torch.cat([sample_rewards(_GROUPS - 2, 0), torch.zeros(1, GROUP), torch.ones(1, GROUP)])


def _gradient(algorithm: Algorithm, batch: Batch) -> Tensor:
    with torch.enable_grad():
        batch = replace(batch, logp=batch.logp.clone().requires_grad_())
        return gradient(algorithm.loss(algorithm.prepare(batch, 0)).loss, batch.logp)


def _moves(algorithm: Algorithm, change: Callable[[Batch], Batch], expected: float = 1) -> bool:
    """Whether the change does anything but multiply the gradient by `expected`, or touches the rate."""
    advantages = group_advantages(_rewards(), "centered").double()
    # The widest spread passes any bound that `bounded_exp` leaves room for.
    for seed, spread in enumerate((0.03, 1.5, 30.0)):
        batch = replace(sample_batch(algorithm, advantages, seed, 0.3, spread), screened=True)
        other = change(batch)
        same = torch.allclose(expected * _gradient(algorithm, batch), _gradient(algorithm, other), 1e-5, 1e-12)
        if not same or algorithm.rate_scale(batch) != algorithm.rate_scale(other):
            return True
    return False


def reads_sampler(algorithm: Algorithm) -> bool:
    return _moves(algorithm, lambda batch: replace(batch, rollout_logp=batch.old_logp))


def scales_with_advantage(algorithm: Algorithm) -> bool:
    """Whether dividing the advantages divides the loss's gradient alike."""
    return not _moves(algorithm, lambda batch: replace(batch, advantages=batch.advantages / 1024), 1 / 1024)


def drops_groups(algorithm: Algorithm) -> bool:
    return not algorithm.keep_groups(_rewards()).all()


def drops_responses(algorithm: Algorithm) -> bool:
    return not algorithm.keep_responses(torch.tensor([False, True])).all()


def needs_groups(algorithm: Algorithm) -> bool:
    """Whether a response that is alone in its group gets no advantage."""
    return not algorithm.advantages(_rewards()[:, :1]).any()


def shapes_rewards(algorithm: Algorithm) -> bool:
    rewards = _rewards()
    return not algorithm.shape_rewards(rewards.clone(), torch.full_like(rewards, _LIMIT).long(), _LIMIT).equal(rewards)


def has_plain_advantages(algorithm: Algorithm, kind: Advantage) -> bool:
    """Whether its advantages are `kind` on the rewards as they are."""
    rewards, lengths = _rewards(), (uniform((_GROUPS, GROUP), "lengths") * _LIMIT).long() + 1
    own = algorithm.advantages(algorithm.shape_rewards(rewards.clone(), lengths, _LIMIT), lengths)
    return torch.allclose(own.float(), group_advantages(rewards, kind), atol=1e-5)

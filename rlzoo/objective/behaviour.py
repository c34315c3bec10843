"""A few numbers that move when an algorithm's behaviour does, and stay when only its text changes."""

from collections.abc import Sequence

import numpy as np

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.samples import GROUP, gradient, normal, sample_batch, sample_rewards, uniform

_GROUPS = 64


def behaviour(algorithm: Algorithm, max_length: int) -> tuple[float, ...]:
    """Each hook's output on fixed inputs, projected on a fixed direction. Stored runs hold it: keep the inputs."""
    objective, rewards = algorithm.objective, sample_rewards(_GROUPS, 0)
    lengths = (uniform((_GROUPS, GROUP), "lengths") * max_length).long() + 1
    with algorithm.authors_errors():
        advantages = algorithm.advantages(objective.shape_rewards(rewards.clone(), lengths, max_length))
        outputs = [advantages, objective.keep_groups(rewards), objective.keep_responses(lengths.flatten() % 4 == 0)]
    for seed, spread in enumerate((0.003, 0.03, 0.3, 1.5)):
        batch = sample_batch(algorithm, advantages.float(), seed, spread, spread)
        leaves = [each.requires_grad_() for each in (batch.logp, batch.top_logp) if each is not None]
        loss = algorithm.loss(algorithm.prepare(batch, seed)).loss
        outputs += [gradient(loss, leaf) for leaf in leaves]
    projections = ((each.double() * normal(tuple(each.shape), "direction")).sum() for each in outputs)
    return tuple(float(f"{float(each):.7g}") for each in projections)


def same_behaviour(stored: Sequence[float | None], now: Sequence[float]) -> bool:
    """Allowing for another CPU's rounding."""
    if len(stored) != len(now):
        return False
    return bool(np.allclose(np.array(stored, dtype=float), now, rtol=2e-4, atol=1e-7, equal_nan=True))

"""A few numbers that move when an algorithm's behaviour does, and stay when only its text changes."""

from dataclasses import replace

import torch

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.samples import GROUP, gradient, normal, sample_batch, sample_lines, sample_rewards, uniform

_GROUPS, _STEPS, _RATE_EVERY = 64, 100, 4


def behaviour(algorithm: Algorithm, max_length: int) -> tuple[float, ...]:
    """Each hook's output on fixed inputs, projected on a fixed direction. Stored runs hold it: keep the inputs."""
    rewards = sample_rewards(_GROUPS, 0)
    lengths = (uniform((_GROUPS, GROUP), "lengths") * max_length).long() + 1
    advantages = algorithm.advantages(algorithm.shape_rewards(rewards.clone(), lengths, max_length), lengths)
    outputs = [advantages, algorithm.keep_groups(rewards), algorithm.keep_responses(lengths.flatten() % 4 == 0)]
    state = algorithm.initial_state()
    for seed, spread in enumerate((0.003, 0.03, 0.3, 1.5)):
        batch = sample_batch(algorithm, advantages.float(), seed, spread, spread)
        leaves = [each.requires_grad_() for each in (batch.logp, batch.top_logp, batch.entropy) if each is not None]
        batch = algorithm.prepare(replace(batch, state=state, step=1 + seed * _STEPS), seed)
        loss = algorithm.loss(batch).loss
        outputs += [gradient(loss, leaf) for leaf in leaves]
        if algorithm.remembers or algorithm.scales_rate:
            rates = []
            for line in sample_lines(algorithm, batch, range(batch.step, batch.step + _STEPS)):
                if line["step"] % _RATE_EVERY == 0:
                    rates.append(algorithm.rate_scale(replace(batch, state=state, step=line["step"])))
                state = algorithm.next_state(state, line)
            outputs.append(torch.tensor(rates))
    projections = ((each.double() * normal(tuple(each.shape), "direction")).sum() for each in outputs)
    return tuple(float(f"{float(each):.7g}") for each in projections)

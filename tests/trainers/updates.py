"""One update's responses, and the gradient that the zoo gives them when it sees them whole."""

from dataclasses import replace

import torch

import rlzoo
from rlzoo.objective.samples import sample_batch

REWARDS = torch.tensor([[1.0, 0, 0, 1], [0, 0, 1, 0], [1, 1, 1, 0], [0.5, 0, 1, 0]])


def update(spec):
    algorithm = rlzoo.algorithm(spec)
    batch = sample_batch(algorithm, torch.zeros(16), 0, staleness=0.3, mismatch=0.5)
    lengths = batch.lengths.view(4, 4)
    advantages = algorithm.advantages(algorithm.shape_rewards(REWARDS, lengths, batch.max_length), lengths)
    batch = replace(batch, advantages=advantages.flatten())
    batch = replace(batch, **{name: each.float() for name, each in batch.tensors().items() if name != "mask"})
    batch.logp.requires_grad_()
    return batch


def gradient(loss, batch):
    return torch.autograd.grad(loss, batch.logp)[0]


def whole_gradient(spec, batch):
    return gradient(rlzoo.algorithm(spec).loss(batch).loss, batch)

"""Seeded batches with every field filled, for checking an algorithm without a model."""

import torch
from torch import Tensor

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch
from rlzoo.seeding import sequence_seeds, uniforms

GROUP, WIDTH, _VOCABULARY = 4, 12, 6


def uniform(shape: tuple[int, ...], *key: int | str) -> Tensor:
    """From our own generator, so that no library's release changes the values."""
    return torch.from_numpy(uniforms(sequence_seeds(1, *key), torch.Size(shape).numel())).view(shape)


def normal(shape: tuple[int, ...], *key: int | str) -> Tensor:
    return torch.special.ndtri(uniform(shape, *key).clamp(1e-6, 1 - 1e-6))


def sample_rewards(groups: int, seed: int) -> Tensor:
    return (uniform((groups, GROUP), seed, "rewards") < 0.5).float()


def sample_batch(algorithm: Algorithm, advantages: Tensor, seed: int, staleness: float, mismatch: float) -> Batch:
    """`staleness` and `mismatch` are the spreads of the logits about the old policy's."""
    shape = (advantages.numel(), WIDTH, _VOCABULARY)
    old = 2 * normal(shape, seed, "old")
    current, sampler, base = (
        (old + spread * normal(shape, seed, name)).log_softmax(-1)
        for name, spread in (("current", staleness), ("sampler", mismatch), ("base", 0.3))
    )
    tokens = (uniform((*shape[:2], 1), seed, "tokens") * _VOCABULARY).long()
    top = sampler.topk(min(algorithm.needs_top_logprobs, _VOCABULARY - 2) or 1).indices
    return Batch(
        logp=current.gather(2, tokens)[..., 0],
        old_logp=old.log_softmax(-1).gather(2, tokens)[..., 0],
        rollout_logp=sampler.gather(2, tokens)[..., 0],
        mask=torch.arange(WIDTH) <= uniform((shape[0], 1), seed, "lengths") * WIDTH,
        advantages=advantages.flatten(),
        ref_logp=base.gather(2, tokens)[..., 0],
        top_logp=current.gather(2, top),
        rollout_top_logp=sampler.gather(2, top),
        max_length=WIDTH,
    )


def gradient(loss: Tensor, wrt: Tensor | None) -> Tensor:
    """Zero where the loss does not depend on `wrt`."""
    assert wrt is not None
    if not loss.requires_grad:
        return torch.zeros_like(wrt)
    return torch.autograd.grad(loss, wrt, retain_graph=True, materialize_grads=True)[0]

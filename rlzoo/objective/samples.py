"""Seeded batches with every field filled, for checking an algorithm without a model."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch
from rlzoo.objective.discrepancy import discrepancy
from rlzoo.seeding import sequence_seeds, uniforms
from rlzoo.settings import flatten

GROUP, WIDTH, _VOCABULARY = 4, 12, 6
OCCASIONAL = {"mismatch_no_replay": 0.1}
"""Metrics that only some suites have, with a typical value."""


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
        entropy=-(current.exp() * current).sum(-1) if algorithm.needs_entropy else None,
        age=4,
    )


def sample_lines(algorithm: Algorithm, batch: Batch, steps: range) -> Iterator[dict[str, Any]]:
    """Lines of metrics for `next_state`, from a run whose length, entropy and more surge fourfold after step 40."""
    rising = {"length": 0.25 * WIDTH, "entropy": 0.8, "grad_norm": 0.5, "truncated": 0.01, "router_flips": 0.05}
    level = {"reward": 0.5, "flat_groups": 0.2, "loss": 0.01, "J": 1.0, "J_normalised": 0.01, "clip_fraction": 0.0}
    fixed = {
        **{"rounds": 1, "groups_trained": len(batch.mask) // GROUP, "grader_timeouts": 0, "updates": 4},
        **{"tokens_sampled": int(batch.mask.sum()), "kl_to_base": 0.02, "rate_scale": algorithm.rate_scale(batch)},
        **{name: value for name, value in flatten(batch.state, "state/", "/").items() if isinstance(value, Real)},
        **discrepancy(batch.old_logp, batch.rollout_logp, batch.mask),
        **algorithm.loss(batch).metrics,
    }
    for step, noise in zip(steps, (1 + 0.05 * normal((len(steps),), steps.start, "metrics")).tolist(), strict=True):
        surge = 4 ** min(1, max(0, step - 40) / 30)
        yield {
            "step": step,
            **{name: value * noise * surge for name, value in rising.items()},
            **{name: value * noise for name, value in (level | OCCASIONAL).items()},
            **fixed,
        }


def gradient(loss: Tensor, wrt: Tensor | None) -> Tensor:
    """Zero where the loss does not depend on `wrt`."""
    assert wrt is not None
    if not loss.requires_grad:
        return torch.zeros_like(wrt)
    return torch.autograd.grad(loss, wrt, retain_graph=True, materialize_grads=True)[0]

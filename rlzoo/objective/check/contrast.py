"""What two algorithms do to the same tokens, read from their gradients and not from what they log."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.samples import GROUP, WIDTH, gradient, sample_batch, sample_rewards
from rlzoo.objective.spec import widened

MISMATCHES, STALENESS = (0.1, 0.4, 0.8), 0.05
_GROUPS = 64


@dataclass(frozen=True)
class Contrast:
    mismatch: float
    dropped: tuple[float, float]
    """For each algorithm, the share of the tokens with an advantage that get no gradient."""
    dropped_alone: tuple[float, float]
    """The share that only this one drops."""
    logged: tuple[dict[str, float], dict[str, float]]
    """The shares that each reports of its own clips, masks and caps."""
    cosine: float | None
    """Between their gradients, over the tokens."""


def _token_gradients(algorithm: Algorithm, mismatch: float) -> tuple[Tensor, dict[str, float]]:
    rewards, lengths = sample_rewards(_GROUPS, 0), torch.full((_GROUPS, GROUP), WIDTH)
    batch = sample_batch(algorithm, algorithm.advantages(rewards, lengths), 0, STALENESS, mismatch)
    batch = algorithm.prepare(replace(batch, state=algorithm.initial_state()), 0)
    logp = batch.logp.clone().requires_grad_()
    out = algorithm.loss(replace(batch, logp=logp))
    informative = (rewards != rewards[:, :1]).any(1).repeat_interleave(GROUP)[:, None]
    shares = {name: value for name, value in out.metrics.items() if name.endswith("_fraction")}
    return gradient(out.loss, logp)[batch.mask & informative], shares


def other_settings(one: Algorithm, other: Algorithm) -> dict[str, list[object]]:
    """Each one's value, where they differ. An inherited default is easily overlooked."""
    sides = one.settings, other.settings
    pairs = {key: [each.get(key, "-") for each in sides] for key in sides[0] | sides[1]}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def contrast(one: Algorithm, other: Algorithm) -> list[Contrast]:
    pair, found = [widened(each, math.sqrt(8192 / WIDTH)) for each in (one, other)], []
    for mismatch in MISMATCHES:
        (first, own), (second, theirs) = (_token_gradients(each, mismatch) for each in pair)
        a, b, size = first == 0, second == 0, float(first.norm() * second.norm())
        shares = [float(each.double().mean()) for each in (a, b, a & ~b, b & ~a)]
        cosine = float(first @ second) / size if size else None
        found.append(Contrast(mismatch, (shares[0], shares[1]), (shares[2], shares[3]), (own, theirs), cosine))
    return found

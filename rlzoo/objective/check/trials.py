"""Seeded inputs for the rules, and what an algorithm makes of them."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import WITH_GRADIENT, Batch
from rlzoo.objective.parts import State
from rlzoo.objective.samples import GROUP, WIDTH, gradient, sample_batch, sample_lines, sample_rewards, uniform

SEEDS, GROUPS = 6, 4
DISTANT_LIMIT = 2**15
"""A generation limit that no sampled response comes near."""
_SPREADS, _STEPS_APART = (0.003, 0.1, 1.0), 20

Faults = Iterator[str]
Outcome = dict[str, Tensor]


def trial_lengths(seed: int) -> Tensor:
    return (uniform((GROUPS, GROUP), seed, "lengths") * WIDTH).long() + 1


def opening_batch(algorithm: Algorithm, seed: int, rewards: Tensor | None = None) -> Batch:
    """As at a run's first step. The seed also sets how far apart the policies are."""
    spread = _SPREADS[seed % len(_SPREADS)]
    advantages = algorithm.advantages(sample_rewards(GROUPS, seed) if rewards is None else rewards, trial_lengths(seed))
    if advantages.shape != (GROUPS, GROUP):
        raise UserError(f"advantages() turned {(GROUPS, GROUP)} rewards into shape {tuple(advantages.shape)}.")
    return replace(sample_batch(algorithm, advantages, seed, spread, spread), state=algorithm.initial_state())


@lru_cache(maxsize=1)
def _states(algorithm: Algorithm) -> list[State]:
    states = [algorithm.initial_state()]
    for seed in range(SEEDS - 1):
        batch = replace(opening_batch(algorithm, seed), state=states[-1], step=1 + seed * _STEPS_APART)
        state = states[-1]
        for line in sample_lines(algorithm, batch, range(batch.step, batch.step + _STEPS_APART)):
            state = algorithm.next_state(state, line)
        states.append(state)
    return states


def trial_batch(algorithm: Algorithm, seed: int, rewards: Tensor | None = None) -> Batch:
    """A later seed comes from later in a run, with the state that the algorithm has reached by then."""
    state = deepcopy(_states(algorithm)[seed % SEEDS]) if algorithm.remembers else {}
    return replace(opening_batch(algorithm, seed, rewards), state=state, step=1 + seed % SEEDS * _STEPS_APART)


def mapped(batch: Batch, change: Callable[[str, Tensor], Tensor]) -> Batch:
    return replace(batch, **{name: change(name, value) for name, value in batch.tensors().items()})  # type: ignore[arg-type]


def outcome(algorithm: Algorithm, batch: Batch, seed: int, cuts: tuple[int, ...] = ()) -> Outcome:
    """The rate, and the loss, gradients and metrics summed over the micro-batches that `cuts` makes."""
    batch = mapped(batch, lambda name, value: value.clone().requires_grad_(name in WITH_GRADIENT))
    whole = algorithm.prepare(batch, seed)
    rate = torch.tensor(algorithm.rate_scale(whole))
    outs = [algorithm.loss(whole[rows]) for rows in torch.arange(len(batch.mask)).tensor_split(cuts)]
    loss = torch.stack([out.loss for out in outs]).sum()
    metrics = {name: torch.tensor(sum(out.metrics.get(name, 0) for out in outs)) for name in outs[0].metrics}
    leaves = {"gradient": batch.logp, "top-k gradient": batch.top_logp, "entropy's gradient": batch.entropy}
    gradients = {name: gradient(loss, leaf) for name, leaf in leaves.items() if leaf is not None}
    return {**metrics, "rate": rate, **gradients, "loss": loss.detach()}


def differences(one: Outcome, other: Outcome, when: str) -> Faults:
    for name, value in reversed(one.items()):
        if name not in other:
            yield f"the {name} goes missing {when}"
        elif not torch.allclose(value, other[name], rtol=1e-3, atol=1e-5, equal_nan=True):
            yield f"the {name} changes by {float((value - other[name]).abs().max()):.3g} {when}"

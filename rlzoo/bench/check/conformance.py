"""Properties that the engine relies on, tried on seeded batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch
from rlzoo.objective.samples import GROUP, gradient, normal, sample_batch, sample_rewards

_SPREADS, _SEEDS, _GROUPS = (0.003, 0.1, 1.0), 6, 4
DISTANT_LIMIT = 2**15
"""A generation limit that no sampled response comes near."""

Faults = Iterator[str]


@dataclass(frozen=True)
class Finding:
    rule: str
    meaning: str
    passed: bool
    detail: str = ""


def _batch(algorithm: Algorithm, seed: int, rewards: Tensor | None = None) -> Batch:
    spread = _SPREADS[seed % len(_SPREADS)]
    advantages = algorithm.advantages(sample_rewards(_GROUPS, seed) if rewards is None else rewards)
    if advantages.shape != (_GROUPS, GROUP):
        raise UserError(f"advantages() turned {(_GROUPS, GROUP)} rewards into shape {tuple(advantages.shape)}.")
    return sample_batch(algorithm, advantages, seed, spread, spread)


def _mapped(batch: Batch, change: Callable[[str, Tensor], Tensor]) -> Batch:
    return replace(batch, **{name: change(name, value) for name, value in batch.tensors().items()})  # type: ignore[arg-type]


def _outcome(algorithm: Algorithm, batch: Batch, seed: int, cuts: tuple[int, ...] = ()) -> dict[str, Tensor]:
    """The loss, the gradients and the metrics, summed over the micro-batches that `cuts` makes."""
    batch = _mapped(batch, lambda name, value: value.clone().requires_grad_(name in ("logp", "top_logp")))
    whole = algorithm.prepare(batch, seed)
    outs = [algorithm.loss(whole[rows]) for rows in torch.arange(len(batch.mask)).tensor_split(cuts)]
    loss = torch.stack([out.loss for out in outs]).sum()
    metrics = {name: torch.tensor(sum(out.metrics.get(name, 0) for out in outs)) for name in outs[0].metrics}
    gradients = {"gradient": gradient(loss, batch.logp), "top-k gradient": gradient(loss, batch.top_logp)}
    return {**metrics, **gradients, "loss": loss.detach()}


def _differences(one: dict[str, Tensor], other: dict[str, Tensor], when: str) -> Faults:
    for name, value in reversed(one.items()):
        if not torch.allclose(value, other[name], rtol=1e-3, atol=1e-5, equal_nan=True):
            yield f"the {name} changes by {float((value - other[name]).abs().max()):.3g} {when}"


def _padded(value: Tensor) -> Tensor:
    return torch.cat([value, torch.zeros_like(value[:, :5])], 1) if value.dim() > 1 else value


def padding(algorithm: Algorithm, seed: int) -> Faults:
    """Padding is inert."""
    batch = _batch(algorithm, seed)
    wide = _mapped(batch, lambda _, value: _padded(value))
    for value in wide.tensors().values():
        if value.dim() > 1 and value.is_floating_point():
            value[~wide.mask] = math.nan if seed % 2 else 50.0
    plain = {name: _padded(value) for name, value in _outcome(algorithm, batch, seed).items()}
    advice = "when padding is added: use batch.response_mean and batch.response_sum"
    yield from _differences(plain, _outcome(algorithm, wide, seed), advice)


def micro_batches(algorithm: Algorithm, seed: int) -> Faults:
    """Micro-batch splits agree."""
    batch = _batch(algorithm, seed)
    advice = "when the batch is split: compute whatever spans responses in prepare()"
    yield from _differences(_outcome(algorithm, batch, seed), _outcome(algorithm, batch, seed, (1, 4 + seed)), advice)


def _not_finite(algorithm: Algorithm, batch: Batch, seed: int, when: str) -> Faults:
    for name, value in reversed(_outcome(algorithm, batch, seed).items()):
        if not value.isfinite().all():
            yield f"the {name} is not finite {when}"


def empty_masks(algorithm: Algorithm, seed: int) -> Faults:
    """Empty masks stay finite."""
    batch = _batch(algorithm, seed)
    some = batch.mask & (torch.arange(len(batch.mask)) % 3 > 0)[:, None]
    yield from _not_finite(algorithm, replace(batch, mask=some), seed, "when a response has no scored token")
    yield from _not_finite(algorithm, replace(batch, mask=some & False), seed, "when no token is scored")


def flat_groups(algorithm: Algorithm, seed: int) -> Faults:
    """Groups of equal rewards stay finite."""
    batch = _batch(algorithm, seed, torch.full((_GROUPS, GROUP), (0.0, 1.0, 0.35)[seed % 3]))
    yield from _not_finite(algorithm, batch, seed, "when a group's rewards are all equal")


def extreme_ratios(algorithm: Algorithm, seed: int) -> Faults:
    """Extreme ratios stay finite."""
    batch = _batch(algorithm, seed)
    for name in ("logp", "old_logp", "rollout_logp"):
        far = getattr(batch, name) - 100 * (normal(tuple(batch.mask.shape), seed, name) > 0.5)
        when = f"when {name} is 100 lower on some tokens: use rlzoo.bounded_exp"
        yield from _not_finite(algorithm, replace(batch, **{name: far}), seed, when)


def constant_inputs(algorithm: Algorithm, seed: int) -> Faults:
    """No gradient reaches the old or the rollout log-probs."""
    batch = _mapped(_batch(algorithm, seed), lambda _, value: value.clone().requires_grad_(value.is_floating_point()))
    loss = algorithm.loss(algorithm.prepare(batch, seed)).loss
    for name in ("old_logp", "rollout_logp", "ref_logp", "rollout_top_logp"):
        if gradient(loss, getattr(batch, name)).any():
            yield f"a gradient reaches {name}"


def untouched_inputs(algorithm: Algorithm, seed: int) -> Faults:
    """Inputs are not mutated."""
    rewards, objective = sample_rewards(_GROUPS, seed), algorithm.objective
    # The parts share one cleaned batch, so a change to it would reach the others.
    batch = algorithm.prepare(_batch(algorithm, seed), seed).cleaned()
    inputs = {"rewards": rewards, "lengths": torch.full((_GROUPS, GROUP), DISTANT_LIMIT), **batch.tensors()}
    before = {name: value.clone() for name, value in inputs.items()}
    with algorithm.authors_errors():
        algorithm.advantages(rewards)
        objective.keep_groups(rewards)
        objective.shape_rewards(rewards, inputs["lengths"], DISTANT_LIMIT)
        for part in algorithm.parts.values():
            part.prepare(batch, torch.Generator())
        for correction in algorithm.corrections:
            correction.weights(batch)
        objective.surrogate(batch)
    for name, value in inputs.items():
        if not torch.allclose(value, before[name], rtol=0, atol=0, equal_nan=True):
            yield f"{name} is changed in place"


def same_seed(algorithm: Algorithm, seed: int) -> Faults:
    """The same seed gives the same result."""
    first, second = (_outcome(algorithm, _batch(algorithm, seed), seed) for _ in range(2))
    yield from _differences(
        first, second, "between two calls: draw in prepare(), from its generator, and keep no state"
    )


def zero_advantage(algorithm: Algorithm, seed: int) -> Faults:
    """A promise of zero_advantage_is_inert holds."""
    batch = _batch(algorithm, seed)
    batch = replace(batch, advantages=torch.zeros_like(batch.advantages))
    if algorithm.may_skip_zero_advantage and _outcome(algorithm, batch, seed)["gradient"].abs().max() > 0:
        yield "there is a gradient where A = 0: remove zero_advantage_is_inert"


RULES = (
    *(padding, micro_batches, empty_masks, flat_groups, extreme_ratios),
    *(constant_inputs, untouched_inputs, same_seed, zero_advantage),
)


def conformance(algorithm: Algorithm) -> list[Finding]:
    # An error on ordinary input is the author's to fix first, and would fail every rule alike.
    _outcome(algorithm, _batch(algorithm, 1), 1)
    findings = []
    for rule in RULES:
        try:
            fault = next((fault for seed in range(_SEEDS) for fault in rule(algorithm, seed)), "")
        except (UserError, RuntimeError) as error:
            fault = str(error)
        findings.append(Finding(rule.__name__, rule.__doc__ or "", not fault, fault))
    return findings

"""Properties that the engine relies on, tried on seeded batches."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import WITH_GRADIENT, Batch
from rlzoo.objective.check.fresh import fresh_copy
from rlzoo.objective.check.state import awkward_steps, own_state
from rlzoo.objective.check.trials import DISTANT_LIMIT, GROUPS, SEEDS, Faults, differences, mapped, outcome, trial_batch
from rlzoo.objective.parts import Term
from rlzoo.objective.reach import reaches
from rlzoo.objective.samples import GROUP, normal, sample_rewards
from rlzoo.objective.traces import traces_undone

_NUDGE, _MOST_POWER = 1e-2, 1.2


@dataclass(frozen=True)
class Finding:
    rule: str
    meaning: str
    passed: bool
    detail: str = ""


def _padded(value: Tensor) -> Tensor:
    return torch.cat([value, torch.zeros_like(value[:, :5])], 1) if value.dim() > 1 else value


def padding(algorithm: Algorithm, seed: int) -> Faults:
    """Padding is inert."""
    batch = trial_batch(algorithm, seed)
    wide = mapped(batch, lambda _, value: _padded(value))
    for value in wide.tensors().values():
        if value.dim() > 1 and value.is_floating_point():
            value[~wide.mask] = math.nan if seed % 2 else 50.0
    plain = {name: _padded(value) for name, value in outcome(algorithm, batch, seed).items()}
    advice = "when padding is added: use batch.response_mean and batch.response_sum"
    yield from differences(plain, outcome(algorithm, wide, seed), advice)


def micro_batches(algorithm: Algorithm, seed: int) -> Faults:
    """Micro-batch splits agree."""
    batch = trial_batch(algorithm, seed)
    advice = "when the batch is split: compute whatever spans responses in prepare()"
    yield from differences(outcome(algorithm, batch, seed), outcome(algorithm, batch, seed, (1, 4 + seed)), advice)


def _not_finite(algorithm: Algorithm, batch: Batch, seed: int, when: str) -> Faults:
    for name, value in reversed(outcome(algorithm, batch, seed).items()):
        if not value.isfinite().all():
            yield f"the {name} is not finite {when}"


def empty_masks(algorithm: Algorithm, seed: int) -> Faults:
    """Empty masks stay finite."""
    batch = trial_batch(algorithm, seed)
    some = batch.mask & (torch.arange(len(batch.mask)) % 3 > 0)[:, None]
    yield from _not_finite(algorithm, replace(batch, mask=some), seed, "when a response has no scored token")
    yield from _not_finite(algorithm, replace(batch, mask=some & False), seed, "when no token is scored")


def flat_groups(algorithm: Algorithm, seed: int) -> Faults:
    """Groups of equal rewards stay finite."""
    batch = trial_batch(algorithm, seed, torch.full((GROUPS, GROUP), (0.0, 1.0, 0.35)[seed % 3]))
    yield from _not_finite(algorithm, batch, seed, "when a group's rewards are all equal")


def extreme_ratios(algorithm: Algorithm, seed: int) -> Faults:
    """Extreme ratios stay finite."""
    batch = trial_batch(algorithm, seed)
    for name in ("logp", "old_logp", "rollout_logp"):
        far = getattr(batch, name) - 100 * (normal(tuple(batch.mask.shape), seed, name) > 0.5)
        when = f"when {name} is 100 lower on some tokens: use rlzoo.bounded_exp"
        yield from _not_finite(algorithm, replace(batch, **{name: far}), seed, when)
    if batch.entropy is not None:
        certain = batch.entropy.masked_fill(normal(tuple(batch.mask.shape), seed, "entropy") > 0.5, 0)
        yield from _not_finite(algorithm, replace(batch, entropy=certain), seed, "when a token's entropy is 0")


def _leaves(value: Tensor) -> set[Tensor]:
    """The tensors that a backward pass from this one would reach."""
    nodes = [value.grad_fn] if value.grad_fn else []
    visited = set(nodes)
    for node in nodes:
        parents = {parent for parent, _ in node.next_functions if parent} - visited
        visited |= parents
        nodes += parents
    return {node.variable for node in nodes if hasattr(node, "variable")} or ({value} if value.requires_grad else set())


def constant_inputs(algorithm: Algorithm, seed: int) -> Faults:
    """The gradient reaches the learner, and nothing else."""
    if seed:
        return
    learns, unused = False, "but only the model is trained: it would be dropped"
    # All the seeds at once, since an algorithm may rightly sit out some steps.
    for each in range(SEEDS):
        batch = mapped(trial_batch(algorithm, each), lambda _, x: x.clone().requires_grad_(x.is_floating_point()))
        names = {value: name for name, value in batch.tensors().items()}
        batch = algorithm.prepare(batch, each)
        for leaf in _leaves(algorithm.loss(batch).loss):
            learns |= names.get(leaf) in WITH_GRADIENT
            if names.get(leaf) not in WITH_GRADIENT:
                yield f"a gradient reaches {names.get(leaf, 'a tensor of its own')}, {unused}"
        for correction in algorithm.corrections:
            with algorithm.authors_errors():
                weight = Term.of(correction.weights(batch.cleaned())).value
            if _leaves(weight) - names.keys():
                yield f"a weight carries a gradient to a tensor of its own, {unused}"
    if not learns:
        yield "no gradient reaches the learner: the surrogate must use batch.logp, and not detach it everywhere"


def untouched_inputs(algorithm: Algorithm, seed: int) -> Faults:
    """Inputs are not mutated."""
    rewards, lengths = sample_rewards(GROUPS, seed), torch.full((GROUPS, GROUP), DISTANT_LIMIT)
    # The parts share one cleaned batch, so a change to it would reach the others.
    batch = trial_batch(algorithm, seed)
    state = deepcopy(batch.state)
    batch = algorithm.prepare(batch, seed).cleaned()
    inputs = {"rewards": rewards, "lengths": lengths, **batch.extras, **batch.tensors()}
    before = {name: value.clone() for name, value in inputs.items()}
    algorithm.advantages(rewards, lengths)
    algorithm.keep_groups(rewards)
    algorithm.shape_rewards(rewards, lengths, DISTANT_LIMIT)
    with algorithm.authors_errors():
        for part in algorithm.parts.values():
            part.prepare(batch, torch.Generator())
            part.rate_scale(batch)
        for correction in algorithm.corrections:
            correction.weights(batch)
        algorithm.objective.surrogate(batch)
    if batch.state != state:
        yield "batch.state is changed in place, and the change would be lost: return the new state from next_state"
    for name, value in inputs.items():
        if not torch.allclose(value, before[name], rtol=0, atol=0, equal_nan=True):
            yield f"{name} is changed in place"


def same_seed(algorithm: Algorithm, seed: int) -> Faults:
    """The same seed gives the same result."""
    first, second = (outcome(algorithm, trial_batch(algorithm, seed), seed) for _ in range(2))
    yield from differences(
        first, second, "between two calls: draw in prepare(), from its generator, and remember only in the state"
    )


def zero_advantage(algorithm: Algorithm, seed: int) -> Faults:
    """A promise of zero_advantage_is_inert holds."""
    batch = trial_batch(algorithm, seed)
    batch = replace(batch, advantages=torch.zeros_like(batch.advantages))
    if algorithm.may_skip_zero_advantage and outcome(algorithm, batch, seed)["gradient"].abs().max() > 0:
        yield "there is a gradient where A = 0: remove zero_advantage_is_inert"


def rho_once(algorithm: Algorithm, seed: int) -> Faults:
    """No token is weighted by rho twice."""
    batch = trial_batch(algorithm, seed)
    batch = replace(batch, old_logp=batch.logp, rollout_logp=batch.logp)
    first = batch.mask & (batch.mask.cumsum(1) == 1)
    plain, nudged = (
        outcome(algorithm, replace(batch, rollout_logp=batch.logp - size * first), seed)["gradient"][first]
        for size in (0, _NUDGE)
    )
    # A weight of rho ^ k multiplies a token's gradient by exp(k log rho).
    powers = (nudged / plain).log()[plain != 0] / _NUDGE
    if len(powers) and (power := float(powers.nanmedian())) > _MOST_POWER:
        yield f"a token's gradient grows as rho ^ {power:.1f}, where correcting once gives at most 1: keep one weight"


def public_interface(algorithm: Algorithm, seed: int) -> Faults:
    """Only the public interface is used."""
    return map(str, () if seed else reaches(algorithm.texts))


RULES = (
    *(padding, micro_batches, empty_masks, flat_groups, extreme_ratios),
    *(constant_inputs, untouched_inputs, same_seed, zero_advantage, own_state, awkward_steps),
    *(rho_once, public_interface),
)


def _finding(rule: Callable[[Algorithm, int], Faults], algorithm: Algorithm) -> Finding:
    try:
        fault = next((fault for seed in range(SEEDS) for fault in rule(algorithm, seed)), "")
    except (UserError, RuntimeError) as error:
        fault = str(error)
    return Finding(rule.__name__, rule.__doc__ or "", not fault, fault)


def conformance(algorithm: Algorithm) -> list[Finding]:
    """Tries a copy, so that the algorithm passed in, and torch's generator, are left as they were."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        traces_undone() as changed,
        fresh_copy(algorithm) as copy,
    ):
        # An error on ordinary input is the author's to fix first, and would fail every rule alike.
        outcome(copy, trial_batch(copy, 1), 1)
        findings = [_finding(rule, copy) for rule in RULES]
    fault = f"it changes {changed[0]}" if changed else ""
    return [*findings, Finding("no_traces", "The engine and torch are left as they were.", not changed, fault)]

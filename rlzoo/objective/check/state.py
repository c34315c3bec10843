"""The rules about what an algorithm remembers from step to step."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.check.fresh import fresh_copy
from rlzoo.objective.check.holdings import holdings
from rlzoo.objective.check.trials import (
    GROUPS,
    Faults,
    Outcome,
    differences,
    opening_batch,
    outcome,
    trial_batch,
    trial_lengths,
)
from rlzoo.objective.samples import GROUP, OCCASIONAL, WIDTH, sample_lines, sample_rewards

# The leaps wake code that waits for a late step.
_STEPS = (*range(1, 13), 50, 100, 101, 1000, 1001, 10**4, 10**5, 10**6)
_COLLAPSED = {"reward": 0.0, "accuracy": 0.0, "flat_groups": 1.0, "clip_fraction": 0.0}
_ENDINGS = {
    "a run that has blown up": _COLLAPSED
    | {"mismatch": 100.0, "entropy": 8.0, "grad_norm": 1000.0, "length": 4096.0, "truncated": 1.0},
    "a run that has fallen silent": _COLLAPSED
    | {"mismatch": 1e-7, "entropy": 1e-4, "grad_norm": 1e-6, "length": 1.0, "truncated": 0.0},
}
_ADVICE = "return it from initial_state and next_state, and read it from batch.state"


def _rehearsal(algorithm: Algorithm) -> list[tuple[Outcome, str]]:
    """What every hook gives at each step of a short run that ends badly."""
    state, steps = algorithm.initial_state(), []
    for seed, step in enumerate(_STEPS):
        rewards, lengths = sample_rewards(GROUPS, seed), trial_lengths(seed)
        hooks = {
            "choice of groups": algorithm.keep_groups(rewards.clone()),
            "choice of responses": algorithm.keep_responses(lengths.flatten() == WIDTH),
            "shaped reward": algorithm.shape_rewards(rewards.clone(), lengths, WIDTH),
        }
        batch = replace(opening_batch(algorithm, seed), state=dict(state), step=step)
        results = {name: value.float() for name, value in hooks.items()} | outcome(algorithm, batch, seed)
        if algorithm.remembers:
            (line,) = sample_lines(algorithm, batch, range(step, step + 1))
            ending = list(_ENDINGS.values())[seed % len(_ENDINGS)] if step > 100 else {}
            with suppress(UserError):  # `awkward_steps` reports it
                state = algorithm.next_state(state, line | ending)
        steps.append((results | {"advantage": batch.advantages}, json.dumps(state, sort_keys=True)))
    return steps


def own_state(algorithm: Algorithm, seed: int) -> Faults:
    """Nothing is remembered outside the state."""
    if seed:
        return
    with fresh_copy(algorithm) as copy:
        before, first, after, second = holdings(copy), _rehearsal(copy), holdings(copy), _rehearsal(copy)
    for place in after | before:
        if before.get(place) != after.get(place):
            yield f"{place} changes as it runs, and a resumed run would lose it: {_ADVICE}"
    # What that search cannot reach, such as a file, shows when the same run gives other figures.
    again = "when the same run is repeated: remember only in the state, and draw only in prepare()"
    for (results, state), (later, later_state) in zip(first, second, strict=True):
        yield from differences(results, later, again)
        if state != later_state:
            yield f"the state changes {again}"


def awkward_steps(algorithm: Algorithm, seed: int) -> Faults:
    """The state survives missing and extreme metrics."""
    if not algorithm.remembers:
        return
    batch = trial_batch(algorithm, seed)
    (line,) = sample_lines(algorithm, batch, range(batch.step + 2, batch.step + 3))
    plain = {name: value for name, value in line.items() if name not in OCCASIONAL}
    lines: dict[str, dict[str, Any]] = {
        "a step that does not measure kl_to_base": plain
        | {"kl_to_base": line["kl_to_base"] if algorithm.needs_ref_logp else None},
        **{name: line | changes for name, changes in _ENDINGS.items()},
    }
    if not algorithm.keep_groups(torch.zeros(GROUPS, GROUP)).any():
        nothing = {"updates": 0, "groups_trained": 0, "loss": None, "grad_norm": None, "clip_fraction": None}
        of_updates = {"rate_scale", *algorithm.loss(batch).metrics}
        lines["a step that drops every group"] = {name: line[name] for name in line.keys() - of_updates} | nothing
    for name, awkward in lines.items():
        try:
            state = algorithm.next_state(dict(batch.state), awkward)
        except UserError as error:
            yield f"on {name}: {error}"
            continue
        for figure, value in outcome(algorithm, replace(batch, state=state), seed).items():
            if not value.isfinite().all():
                yield f"the {figure} is not finite after {name}"

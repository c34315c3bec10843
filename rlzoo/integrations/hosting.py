"""What the integrations share: refusing what a trainer cannot honour, and its rewards and tensors in our form."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.objective import needs
from rlzoo.objective.advantages import Advantage
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.parts import Objective
from rlzoo.objective.spec import algorithm as parse_spec

# Hosts name the spec at every micro-batch.
load = cache(parse_spec)
reads_sampler = cache(needs.reads_sampler)


class Need(NamedTuple):
    applies: Callable[[Algorithm], object]
    refusal: str


TOP_K = Need(
    lambda algorithm: algorithm.needs_top_logprobs,
    "it needs both sides' log-probs of the sampler's likeliest tokens, and {host} gives the sampled token's alone",
)
RESAMPLING = Need(
    needs.drops_groups,
    "it replaces some groups by sampling others, which {host} does not let a loss ask for "
    "(for DAPO, add dynamic_sampling=false to the spec)",
)
FILTERING = Need(
    needs.drops_responses,
    "it leaves out the responses that were cut off, and {host} does not tell a loss which those are",
)
WHOLE_BATCH = Need(
    lambda algorithm: algorithm.prepares,
    "it ranks or draws over a whole update, and {host} shows a loss one micro-batch at a time",
)
MEMORY = Need(
    lambda algorithm: algorithm.remembers,
    "it remembers earlier steps, and {host} neither shows a loss their metrics nor checkpoints its state",
)
RATE = Need(
    lambda algorithm: algorithm.scales_rate, "it changes the learning rate, which {host} keeps out of its reach"
)
ENTROPY = Need(lambda algorithm: algorithm.needs_entropy, "it needs each token's entropy, which {host} does not pass")
BASE_MODEL = Need(
    lambda algorithm: algorithm.needs_ref_logp,
    "it needs the base model's log-probs, which {host} does not pass (use its own KL term in place of kl_beta)",
)
BEYOND_A_LOSS = (TOP_K, RESAMPLING, FILTERING, WHOLE_BATCH, MEMORY, RATE)
"""What no function of one micro-batch can do."""


def refuse(algorithm: Algorithm, host: str, reasons: Iterable[str]) -> None:
    if listed := list(reasons):
        raise UserError(f"{algorithm.name} cannot run in {host}: {'; '.join(listed)}.")


@cache
def refuse_needs(algorithm: Algorithm, host: str, unmet: tuple[Need, ...]) -> None:
    refuse(algorithm, host, (need.refusal.format(host=host) for need in unmet if need.applies(algorithm)))


@cache
def refuse_other_advantages(algorithm: Algorithm, host: str, theirs: Advantage | None, settings: str) -> None:
    """For a host that works out the advantages itself. `settings` says how it chooses them."""
    own = algorithm.objective.advantage
    if not needs.has_plain_advantages(algorithm, own):
        reason = f"it shapes rewards or advantages in its own way, and {host} works those out itself"
        refuse(algorithm, host, [f"{reason} (for DAPO, add factor=0 to the spec)"])
    if own != theirs:
        other = f", or add advantage={theirs} to the spec" if theirs else ""
        refuse(algorithm, host, [f"its advantages are {own!r}, but those of {host} differ. Set {settings}{other}"])


def step_advantages(
    algorithm: Algorithm, host: str, rewards: Tensor, groups: Sequence[Hashable], lengths: Tensor, max_length: int
) -> Tensor:
    """An advantage for each response of a step. One whose reward is NaN is left out of its group, and gets 0."""
    members, by_size = defaultdict(list), defaultdict(list)
    for row, (group, unscored) in enumerate(zip(groups, rewards.isnan().tolist(), strict=True)):
        if not unscored:
            members[group].append(row)
    for listed in members.values():
        by_size[len(listed)].append(listed)
    objective = algorithm.objective
    rescales = type(objective).rescale_advantages is not Objective.rescale_advantages
    if len(by_size) > 1 and (rescales or objective.advantage == "batch_std"):
        sizes = ", ".join(map(str, sorted(by_size)))
        refuse(algorithm, host, [f"it normalises over a step's groups, which must be of one size, not of {sizes}"])
    advantages = torch.zeros_like(rewards)
    for equal in by_size.values():
        rows = torch.tensor(equal, device=rewards.device)
        if not algorithm.keep_groups(rewards[rows]).all():
            refuse(algorithm, host, [RESAMPLING.refusal.format(host=host)])
        shaped = algorithm.shape_rewards(rewards[rows], lengths[rows], max_length)
        advantages[rows] = algorithm.advantages(shaped, lengths[rows]).to(advantages.dtype)
    return advantages


def response_advantages(algorithm: Algorithm, host: str, advantages: Tensor, mask: Tensor) -> Tensor:
    """[seq, tok] to [seq]."""
    first = advantages.gather(1, mask.int().argmax(1, keepdim=True))
    if ((advantages - first).abs() > 1e-5 * first.abs())[mask].any():
        reason = "it takes one advantage for each response, but these vary by token, as GAE or a token's KL makes them"
        refuse(algorithm, host, [reason])
    return first[:, 0].where(mask.any(1), 0)

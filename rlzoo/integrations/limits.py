"""What an algorithm may need, and what it means for a trainer to lack it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from rlzoo.objective import needs
from rlzoo.objective.algorithm import Algorithm


class Need(NamedTuple):
    applies: Callable[[Algorithm], object]
    refusal: str


TOP_K = Need(
    lambda algorithm: algorithm.needs_top_logprobs,
    "it needs both sides' log-probs of the sampler's likeliest tokens, and {host} gives a loss the sampled token's "
    "alone (docs/other-trainers.md shows how to run score centering in each trainer)",
)
RESAMPLING = Need(
    needs.drops_groups,
    "it replaces some groups by sampling others, which {host} does not let a loss ask for "
    "(for DAPO, add dynamic_sampling=false to the spec{own_filter})",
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
AGE = Need(
    lambda algorithm: algorithm.needs_age, "it needs the age of the sampler's weights, which {host} does not pass"
)
BASE_MODEL = Need(
    lambda algorithm: algorithm.needs_ref_logp,
    "it needs the base model's log-probs, which {host} does not pass (use its own KL term in place of kl_beta)",
)
SIZE = Need(
    lambda algorithm: not needs.scales_with_advantage(algorithm),
    "a part of it does not scale with the advantages, into which {host} folds the loss's divisor",
)
BEYOND_A_LOSS = (TOP_K, RESAMPLING, FILTERING, WHOLE_BATCH, MEMORY, RATE, AGE)
"""What no function of one micro-batch can do."""


@dataclass(frozen=True)
class Host:
    """A trainer, which reads as its name."""

    name: str
    version: str
    """The one that rlzoo is tested with."""
    lacks: tuple[Need, ...] = ()
    own_filter: str = ""
    """Its setting that replaces flat groups."""
    replay: str = ""
    """Its settings for routing replay with Megatron."""
    never_with_lag: str = ""
    """Why no recipe works with a lagging sampler, if none does."""

    def __str__(self) -> str:
        return self.name


@cache
def unmet(algorithm: Algorithm, host: Host, only: tuple[Need, ...] = ()) -> tuple[str, ...]:
    """Why our plug-in for this host cannot run the algorithm, whatever the host's settings."""
    own_filter = f", and let {host} do it with {host.own_filter}" if host.own_filter else ""
    applying = (need for need in only or host.lacks if need.applies(algorithm))
    return tuple(need.refusal.format(host=host, own_filter=own_filter) for need in applying)

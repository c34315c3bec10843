"""What every learner does around an algorithm's loss."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from rlzoo.engine.experience import Experience
from rlzoo.models.rollout import Rollout
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch


def micro_batches(rollout: Rollout, budget: int) -> Iterator[slice]:
    """Runs of rows whose padded size fits the budget. A longer row goes alone."""
    start, longest = 0, 0
    for row, length in enumerate((rollout.prompt_lengths + rollout.lengths).tolist()):
        longest = max(longest, length)
        if row > start and longest * (row + 1 - start) > budget:
            yield slice(start, row)
            start, longest = row, length
    yield slice(start, len(rollout))


def whole_batch(
    experience: Experience, algorithm: Algorithm, seed: int, max_length: int, current_logp: Callable[[], Tensor]
) -> Batch:
    """The mini-batch, prepared and ready to slice. Its `logp` and `top_logp` are stand-ins without gradient."""
    rollout = experience.rollout
    whole = Batch(
        logp=current_logp() if algorithm.prepare_reads_logp else experience.old_logp,
        old_logp=experience.old_logp,
        rollout_logp=rollout.logp,
        mask=experience.mask,
        advantages=experience.advantages,
        ref_logp=experience.ref_logp if algorithm.needs_ref_logp else None,
        top_logp=rollout.top_logp,
        rollout_top_logp=rollout.top_logp,
        max_length=max_length,
    )
    return algorithm.prepare(whole, seed)


def wanted_ids(rollout: Rollout) -> Tensor:
    """[response token, 1 + k]: the sampled id, then the sampler's likeliest."""
    sampled = rollout.tokens[rollout.mask][:, None]
    return sampled if rollout.top_ids is None else torch.cat([sampled, rollout.top_ids[rollout.mask]], 1)


def with_logp(batch: Batch, places: tuple[Tensor, ...], logp: Tensor) -> Batch:
    """Put the log-probs of `wanted_ids` at these (row, column) places."""
    top_logp = None if batch.top_logp is None else batch.top_logp.index_put(places, logp[:, 1:])
    return replace(batch, logp=batch.logp.index_put(places, logp[:, 0]), top_logp=top_logp)

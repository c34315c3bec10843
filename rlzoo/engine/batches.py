"""What every learner does around an algorithm's loss."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.models.logprobs import TokenLogProbs
from rlzoo.engine.models.rollout import Rollout
from rlzoo.engine.protocols import Learner
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch


def micro_batches(rollout: Rollout, budget: int) -> Iterator[slice]:
    """Runs of rows whose padded size fits the budget. A longer row goes alone."""
    if rollout.ids.numel() <= budget:
        yield slice(0, len(rollout))
        return
    start, longest = 0, 0
    for row, length in enumerate((rollout.prompt_lengths + rollout.lengths).tolist()):
        longest = max(longest, length)
        if row > start and longest * (row + 1 - start) > budget:
            yield slice(start, row)
            start, longest = row, length
    yield slice(start, len(rollout))


def needing_gradient(algorithm: Algorithm, mask: Tensor, advantages: Tensor) -> Tensor:
    """[seq]: the responses that can add to the gradient."""
    return mask.any(1) & (advantages != 0) if algorithm.may_skip_zero_advantage else mask.any(1)


def embedded_passes(rollout: Rollout, mini_batches: Sequence[Tensor], live: Tensor, budget: int) -> list[Tensor]:
    """The rows that the embedded learner's updates pass through the model together."""
    cuts = (rows[cut] for rows in mini_batches for cut in micro_batches(rollout[rows], budget))
    return [rows[live[rows]] for rows in cuts]


def logprobs_in_passes(learner: Learner, rollout: Rollout, replay: Tensor | None, passes: Sequence[Tensor]) -> LogProbs:
    """Each of `passes` is scored by itself, and then the rows that none of them holds."""
    if not passes:
        return learner.logprobs(rollout, replay)
    left = torch.ones(len(rollout), dtype=torch.bool)
    for rows in passes:
        left[rows] = False
    parts = [rows for rows in (*passes, left.nonzero()[:, 0]) if len(rows)]
    scored = [learner.logprobs(rollout[rows], None if replay is None else replay[rows]) for rows in parts]
    order = torch.cat(parts).argsort()

    def joined(name: str) -> Any:
        columns = [getattr(each, name) for each in scored]
        return None if columns[0] is None else torch.cat(columns)[order]

    return LogProbs(joined("logp"), joined("entropy"), joined("routes"))


def whole_batch(
    experience: Experience,
    algorithm: Algorithm,
    seed: int,
    max_length: int,
    current_logp: Callable[[], LogProbs | Tensor],
) -> Batch:
    """The mini-batch, prepared and ready to slice. What would carry a gradient is a stand-in without one."""
    rollout, logp, entropy = experience.rollout, experience.old_logp, experience.old_entropy
    if algorithm.reads_whole_logp:
        current = current_logp()
        logp, entropy = (current, entropy) if isinstance(current, Tensor) else (current.logp, current.entropy)
    whole = Batch(
        logp=logp,
        old_logp=experience.old_logp,
        rollout_logp=rollout.logp,
        mask=experience.mask & rollout.scored,
        advantages=experience.advantages,
        ref_logp=experience.ref_logp if algorithm.needs_ref_logp else None,
        top_logp=rollout.top_logp,
        rollout_top_logp=rollout.top_logp,
        max_length=max_length,
        entropy=(torch.zeros_like(logp) if entropy is None else entropy) if algorithm.needs_entropy else None,
        state=experience.state,
        step=experience.step,
        age=experience.age,
        screened=True,
    )
    return algorithm.prepare(whole, seed)


def rate_metric(algorithm: Algorithm, whole: Batch) -> dict[str, float]:
    return {"rate_scale": algorithm.rate_scale(whole)} if algorithm.scales_rate or algorithm.remembers else {}


def wanted_ids(rollout: Rollout, likeliest: bool = True) -> Tensor:
    """[response token, 1 + k]: the sampled id, then those that the sampler kept, or else its likeliest."""
    sampled = rollout.tokens.masked_select(rollout.mask)[:, None]
    others = rollout.kept_ids if rollout.kept_ids is not None or not likeliest else rollout.top_ids
    return sampled if others is None else torch.cat([sampled, others[rollout.mask].clamp(min=0)], 1)


def over_kept(rollout: Rollout, read: TokenLogProbs) -> TokenLogProbs:
    """Normalises the log-probs of `wanted_ids` over the set that the sampler drew from. Entropy stays that of all."""
    if rollout.kept_ids is None:
        return read
    kept = read.logp[:, 1:].masked_fill(rollout.kept_ids[rollout.mask] < 0, -torch.inf)
    return TokenLogProbs(read.logp[:, :1] - kept.logsumexp(1, keepdim=True), read.entropy)


def with_logp(batch: Batch, places: tuple[Tensor, ...], logp: Tensor, entropy: Tensor | None = None) -> Batch:
    """Put the log-probs of `wanted_ids`, and their positions' entropy, at these (row, column) places."""
    return replace(
        batch,
        logp=batch.logp.index_put(places, logp[:, 0]),
        top_logp=None if batch.top_logp is None else batch.top_logp.index_put(places, logp[:, 1:]),
        entropy=batch.entropy if batch.entropy is None or entropy is None else batch.entropy.index_put(places, entropy),
    )

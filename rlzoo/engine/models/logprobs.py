"""Log-probs and entropy from hidden states, without ever holding a response's full logits."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlzoo.engine.models.model import Model, Weights

CHUNK_LOGITS = 2**24  # 64 MB of them


class TokenLogProbs(NamedTuple):
    logp: Tensor  # [token, wanted]
    entropy: Tensor  # [token]; zeros unless asked for, and differentiable like `logp`


def token_logprobs(
    model: Model, weights: Weights, hidden: Tensor, wanted: Tensor, temperature: float, entropy: bool = False
) -> TokenLogProbs:
    """`wanted` is [token, any]: the ids to score at each position."""
    if fused := getattr(model, "fused_logprobs", None):
        return TokenLogProbs(*fused(weights, hidden, wanted, temperature, entropy))

    def score(rows: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        logits = model.logits(weights, rows)
        logp = (logits if temperature == 1 else logits / temperature).log_softmax(-1)
        if not entropy:
            return logp.gather(1, ids), logp.new_zeros(len(rows))
        # Without a gradient the logits' memory can be used again, which spares two more such tensors.
        terms = logp.exp() * logp if logp.requires_grad else torch.exp(logp, out=logits).mul_(logp)
        return logp.gather(1, ids), -terms.sum(-1)

    return in_chunks(score, hidden, wanted, model.vocabulary)


def in_chunks(
    score: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], hidden: Tensor, wanted: Tensor, vocabulary: int
) -> TokenLogProbs:
    size = max(1, CHUNK_LOGITS // vocabulary)
    if len(hidden) <= size:
        return TokenLogProbs(*score(hidden, wanted))
    # Results go into tensors made beforehand: small ones made between the chunks would fragment the heap.
    read = TokenLogProbs(*(torch.empty(shape, device=hidden.device) for shape in (wanted.shape, (len(hidden),))))
    for start, rows in zip(range(0, len(hidden), size), hidden.split(size), strict=True):
        span = slice(start, start + size)
        # The backward pass computes each chunk's logits again, in place of keeping them.
        chunk = checkpoint(score, rows, wanted[span], use_reentrant=False) if torch.is_grad_enabled() else None
        read.logp[span], read.entropy[span] = chunk or score(rows, wanted[span])
    return read

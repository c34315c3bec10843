"""From per-token values to one number. Divisors count the whole update, so micro-batches add up."""

from typing import Literal

from torch import Tensor

from rlzoo.objective.batch import Batch

Aggregation = Literal["seq-mean-token-mean", "token-mean", "seq-mean-token-sum", "seq-mean-token-sum-norm"]

# For a plain Batch that names no generation limit. Any constant is unbiased; the padded width is not constant.
DEFAULT_NORM_LENGTH = 8192


def aggregate(values: Tensor, batch: Batch, kind: Aggregation, norm_length: int | None = None) -> Tensor:
    sums = batch.response_sum(values)
    sequences, tokens = (max(count, 1) for count in batch.counts)
    if kind == "seq-mean-token-mean":
        return (sums / batch.lengths).sum() / sequences
    if kind == "seq-mean-token-sum-norm":
        return sums.sum() / (sequences * (norm_length or batch.max_length or DEFAULT_NORM_LENGTH))
    return sums.sum() / (tokens if kind == "token-mean" else sequences)

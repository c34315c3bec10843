from rlzoo.algorithms.grpo import GRPO

from rlzoo import Advantage, Aggregation


class DrGRPO(GRPO):
    """GRPO without its two normalisers: the group's standard deviation and the response's length.

    On a plain `Batch` with neither `max_length` nor `norm_length`, the divisor is 8192.
    """

    paper = "arXiv 2503.20783"
    formula = "u as GRPO, A = R - group mean, summed and divided by B norm_length"
    zero_advantage_is_inert = True

    advantage: Advantage = "centered"
    aggregation: Aggregation = "seq-mean-token-sum-norm"

"""Log-probs and entropy where each tensor-parallel rank holds a part of the vocabulary."""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.tensor_parallel import reduce_from_tensor_model_parallel_region as summed
from torch import Tensor

from rlzoo.models.logprobs import TokenLogProbs, in_chunks


def sharded_logprobs(head: Tensor, hidden: Tensor, wanted: Tensor, temperature: float) -> TokenLogProbs:
    group = parallel_state.get_tensor_model_parallel_group()

    def score(rows: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        logits = torch.nn.functional.linear(rows, head).float() / temperature
        peak = logits.detach().amax(-1, keepdim=True)
        dist.all_reduce(peak, dist.ReduceOp.MAX, group)
        logits = logits - peak
        local = ids - group.rank() * len(head)
        picked = logits.gather(1, local.clamp(0, len(head) - 1)).where((local >= 0) & (local < len(head)), 0)
        weights = logits.exp()
        moment = (weights.detach() * logits.detach()).sum(-1, keepdim=True)
        # Every rank goes on to the same loss, so the sum's backward pass hands each its gradient unchanged.
        sums = summed(torch.cat([weights.sum(-1, keepdim=True), moment, picked], 1))
        total = sums[:, :1]
        return sums[:, 2:] - total.log(), (total.log() - sums[:, 1:2] / total).detach()[:, 0]

    return in_chunks(score, hidden, wanted, len(head))

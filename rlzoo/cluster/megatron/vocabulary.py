"""Log-probs and entropy where each tensor-parallel rank holds a part of the vocabulary."""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.tensor_parallel import reduce_from_tensor_model_parallel_region as summed
from torch import Tensor

from rlzoo.cluster.megatron.sums import chunked_head
from rlzoo.engine.models.logprobs import TokenLogProbs, in_chunks

_GPU_CHUNK_FACTOR = 4  # each chunk makes a gradient of the whole head, so a GPU takes fewer and larger ones


def sharded_logprobs(
    head: Tensor, hidden: Tensor, wanted: Tensor, temperature: float, entropy_gradient: bool = False
) -> TokenLogProbs:
    group, logits_of = parallel_state.get_tensor_model_parallel_group(), chunked_head(head)

    def score(rows: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        logits = logits_of(rows) / temperature
        peak = logits.detach().amax(-1, keepdim=True)
        dist.all_reduce(peak, dist.ReduceOp.MAX, group)
        logits = logits - peak
        local = ids - group.rank() * len(head)
        picked = logits.gather(1, local.clamp(0, len(head) - 1)).where((local >= 0) & (local < len(head)), 0)
        weights = logits.exp()
        moment = weights * logits if entropy_gradient else weights.detach() * logits.detach()
        # Every rank goes on to the same loss, so the sum's backward pass hands each its gradient unchanged.
        sums = summed(torch.cat([weights.sum(-1, keepdim=True), moment.sum(-1, keepdim=True), picked], 1))
        total = sums[:, :1]
        entropy = (total.log() - sums[:, 1:2] / total)[:, 0]
        return sums[:, 2:] - total.log(), entropy if entropy_gradient else entropy.detach()

    return in_chunks(score, hidden, wanted, max(1, len(head) // _GPU_CHUNK_FACTOR) if head.is_cuda else len(head))

"""The gap that real 16-bit arithmetic leaves between cached decoding and the full pass. The sampler only rounds."""

import torch

from rlzoo.engine.models.load_model import Loaded
from rlzoo.engine.models.model import Weights
from rlzoo.engine.models.rollout import Request
from rlzoo.objective.discrepancy import discrepancy


@torch.no_grad()
def native_gap(loaded: Loaded, dtype: torch.dtype, request: Request) -> dict[str, dict[str, float | None]]:
    """Decoding in `dtype`, against a full pass in the same and against one in fp32. The model must run in PyTorch."""
    model, narrow = loaded.model, {name: weight.to(dtype) for name, weight in loaded.weights.items()}
    rollout = model.generate(narrow, "exact", request, None)

    def against(weights: Weights) -> dict[str, float | None]:
        logits = model.logits(weights, model.forward(weights, rollout, None).hidden).float()
        sampled = logits.log_softmax(-1).gather(1, rollout.tokens[rollout.mask][:, None])
        return discrepancy(rollout.logp.masked_scatter(rollout.mask, sampled), rollout.logp, rollout.mask)

    return {"against_itself": against(narrow), "against_fp32": against(loaded.weights)}

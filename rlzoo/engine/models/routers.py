"""The routers of transformers' mixtures of experts: which ones rlzoo can read, and their gates under replay."""

import re
from typing import Any

from torch import Tensor, nn

# Families by how a router turns its logits into gates, which replay must recompute for the experts that it forces.
_SOFTMAX = ("qwen3_moe", "qwen2_moe", "qwen3_next", "qwen3_5_moe_text", "granitemoe", "mixtral", "olmoe", "gpt_oss")
_SIGMOID = ("deepseek_v3", "glm4_moe", "glm4_moe_lite")


def readable_routers(module: Any) -> list[Any]:
    known = module.config.get_text_config().model_type in _SOFTMAX + _SIGMOID
    return [each for each in module.modules() if known and type(each).__name__.endswith("Router")]


def has_experts(module: nn.Module) -> bool:
    """Judged by the parts, since configs have many names for the number of experts, and dense ones may set it too."""
    return any(
        "expert" in name or re.search("(Experts?|Router|Gating|MoE|MoeBlock)$", type(part).__name__)
        for name, part in module.named_modules()
    )


def replayed(router: nn.Module, output: tuple[Tensor, ...], forced: Tensor) -> tuple[Tensor, ...]:
    # The members' order differs between versions of transformers, so each is known by its dtype and width.
    logits = max((member for member in output if member.is_floating_point()), key=lambda member: member.shape[-1])
    gates = _gates(router, logits, forced)
    return tuple(
        logits if member is logits else gates.to(member.dtype) if member.is_floating_point() else forced
        for member in output
    )


def _gates(router: Any, logits: Tensor, forced: Tensor) -> Tensor:
    renormalised = getattr(router, "norm_topk_prob", True)
    if not hasattr(router, "e_score_correction_bias"):
        return logits.gather(1, forced).softmax(-1) if renormalised else logits.softmax(-1).gather(1, forced)
    # A sigmoid router's bias and groups only choose the experts. Neither enters a gate.
    gates = logits.gather(1, forced).sigmoid()
    return router.routed_scaling_factor * (gates / (gates.sum(-1, keepdim=True) + 1e-20) if renormalised else gates)

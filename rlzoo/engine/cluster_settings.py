"""The settings that apply when the sampler is vLLM or the learner is Megatron."""

from itertools import pairwise
from typing import ClassVar, Literal

from pydantic import Field, JsonValue

from rlzoo.settings import Settings


class ClusterSettings(Settings):
    outside_identity: ClassVar[set[str]] = {
        "nodes",
        "gpus_per_node",
        "sampler_gpus",
        "offload",
        "gpu_memory_gb",
        "bucket_mb",
        "check_sync",
        "max_start_gap",
        "restarts",
        "timeout_minutes",
        "stall_minutes",
    }
    """What may change when a run resumes, since it alters results by rounding at most."""

    nodes: int = Field(default=1, ge=1)
    """Machines that one run takes."""
    gpus_per_node: int = Field(default=1, ge=1)
    """GPUs that it takes on each; cores, where engine.device is cpu."""
    sampler_gpus: int = Field(default=0, ge=0)
    """GPUs kept for the sampler alone. With 0, sampler and learner take turns on all of them."""
    offload: bool = False
    """On shared GPUs, move the learner's weights and optimiser to host memory while the sampler works."""
    gpu_memory_gb: float = Field(default=80, gt=0)
    """The memory of one card, for --dry-run."""
    bucket_mb: float = Field(default=512, gt=0)
    """Weights travel in buckets of this size. A larger tensor travels alone."""
    check_sync: bool = True
    """Compare the first sync with the model's files by checksum, which makes every engine read those files."""
    max_start_gap: float = Field(default=0.2, gt=0)
    """Stop before training if 16-bit log-probs differ between the sides by more than this, on average."""
    restarts: int = Field(default=2, ge=0)
    """Times that a run resumes by itself after losing a worker. Each checkpoint renews them."""
    timeout_minutes: float = Field(default=120, gt=0)
    """The longest wait for free GPUs, or for a worker's answer."""
    stall_minutes: float = Field(default=20, gt=0)
    """The longest wait for a worker to start, or for the other members of a collective."""

    @property
    def short_minutes(self) -> float:
        return min(self.stall_minutes, self.timeout_minutes)


class VllmSettings(Settings):
    outside_identity: ClassVar[set[str]] = {"tensor_parallel", "memory_share", "sleep_level"}

    tensor_parallel: int = Field(default=1, ge=1)
    """GPUs of one engine. The sampler's GPUs hold as many engines as fit."""
    memory_share: float = Field(default=0.5, gt=0, le=1)
    """The share of each card for vLLM's weights and key-value cache."""
    sleep_level: int = Field(default=1, ge=1, le=2)
    """On shared GPUs, 1 parks vLLM's weights in host memory. 2 drops them, and takes the learner's on waking."""
    routed_experts: bool = True
    """Report the experts used, for `router_flips`. R3 turns it on."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments of vllm.LLM."""


class MegatronSettings(Settings):
    outside_identity: ClassVar[set[str]] = {"tensor_parallel", "pipeline_parallel", "expert_parallel", "recompute"}

    tensor_parallel: int = Field(default=1, ge=1)
    """Splits attention, dense layers and the vocabulary. The remaining GPUs are data parallel."""
    pipeline_parallel: int = Field(default=1, ge=1)
    """Splits the layers."""
    expert_parallel: int = Field(default=1, ge=1)
    """Splits the experts, across the tensor- and data-parallel ranks."""
    precision: Literal["bf16", "fp32"] = "bf16"
    """`bf16` or `fp32`, for weights and activations. Gradients and the optimiser are fp32."""
    recompute: bool = True
    """Keep only each layer's input, and compute the layer again in the backward pass."""

    def first_stage_layers(self, layers: int) -> int:
        """It takes what does not divide, since the last stage has the output layer too."""
        return layers // self.pipeline_parallel + layers % self.pipeline_parallel

    def stages(self, layers: int) -> list[range]:
        """The layers of each pipeline stage."""
        size = layers // self.pipeline_parallel
        ends = [self.first_stage_layers(layers) + size * stage for stage in range(self.pipeline_parallel)]
        return [range(start, end) for start, end in pairwise([0, *ends])]

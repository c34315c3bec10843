"""Which worker goes on which GPU, and whether the settings can work at all. It needs no GPU and no Ray."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.vllm.arguments import engine_arguments
from rlzoo.engine.settings import RunSettings
from rlzoo.errors import UserError


class Slot(NamedTuple):
    node: int
    gpu: int


@dataclass(frozen=True)
class Plan:
    learners: tuple[Slot, ...]
    """By rank."""
    samplers: tuple[tuple[Slot, ...], ...]
    """The GPUs of each engine."""
    shared: bool


def plan(settings: RunSettings, model: Architecture) -> Plan:
    cluster, engine = settings.cluster, settings.engine
    slots = tuple(Slot(node, gpu) for node in range(cluster.nodes) for gpu in range(cluster.gpus_per_node))
    if cluster.sampler_gpus >= len(slots):
        raise UserError(
            f"cluster.sampler_gpus is {cluster.sampler_gpus} of {len(slots)} GPUs, which leaves the learner none. "
            "With 0, the two share them."
        )
    learners, sampling = slots[: len(slots) - cluster.sampler_gpus], slots[-cluster.sampler_gpus :]
    if engine.replay != "off" and not model.experts:
        raise UserError(f"Routing replay needs a mixture of experts, but {settings.model.source} is dense.")
    if engine.learner == "megatron":
        _check_megatron(settings, model, len(learners))
    elif len(learners) > 1:
        raise UserError(
            f"The embedded learner takes one GPU, but is given {len(learners)}. "
            f"Set cluster.sampler_gpus={len(slots) - 1}, or engine.learner=megatron."
        )
    size = settings.vllm.tensor_parallel if engine.sampler == "vllm" else 1
    if engine.sampler == "vllm":
        _check_vllm(settings, model, len(sampling))
        engine_arguments(Path(), settings, model)
    engines = tuple(sampling[start : start + size] for start in range(0, len(sampling), size))
    return Plan(learners, engines, not cluster.sampler_gpus)


def _require_divides(setting: str, parts: int, wholes: dict[str, int]) -> None:
    for what, whole in wholes.items():
        if whole % parts:
            raise UserError(f"{setting} is {parts}, which does not divide {what} ({whole}).")


def _check_megatron(settings: RunSettings, model: Architecture, ranks: int) -> None:
    megatron = settings.megatron
    if model.kind not in ("qwen2", "qwen3", "qwen3_moe") or model.unusual:
        found = model.kind + "".join(f" with its own {option}" for option in model.unusual[:1])
        raise UserError(
            f"The Megatron learner trains Qwen2, Qwen3 and Qwen3-MoE, not {found}. Set engine.learner=embedded."
        )
    if settings.model.trainable != ("*",):
        raise UserError("The Megatron learner trains every weight. Remove model.trainable.")
    if megatron.expert_parallel > 1 and not model.experts:
        raise UserError(f"megatron.expert_parallel needs experts, but {settings.model.source} is dense.")
    stages = megatron.pipeline_parallel
    _require_divides("megatron.pipeline_parallel", stages, {"the learner's GPUs": ranks})
    if stages > model.layers:
        raise UserError(f"megatron.pipeline_parallel is {stages}, but the model has only {model.layers} layers.")
    stage = {"the GPUs of a pipeline stage": ranks // stages}
    split = {"the key-value heads": model.kv_heads, "the vocabulary": model.vocabulary, "the inner width": model.inner}
    _require_divides("megatron.tensor_parallel", megatron.tensor_parallel, stage | split)
    _require_divides("megatron.expert_parallel", megatron.expert_parallel, stage | {"the experts": model.experts})


def _check_vllm(settings: RunSettings, model: Architecture, gpus: int) -> None:
    track = settings.sampler
    wholes = {"the sampler's GPUs": gpus, "a node's GPUs": settings.cluster.gpus_per_node, "the heads": model.heads}
    _require_divides("vllm.tensor_parallel", settings.vllm.tensor_parallel, wholes)
    if track.rounded != "exact":
        raise UserError(
            "vLLM keeps no start weights, so it cannot add their rounding error. Use weight_offset instead."
        )
    if track.route_jitter:
        raise UserError("vLLM cannot add route_jitter. Remove it: a real engine's own arithmetic flips routes.")
    if track.activations.startswith("int"):
        raise UserError(f"vLLM has no {track.activations} activations. Choose exact, bf16, fp16 or fp8.")
    if track.activations == "fp8" and track.weights != "fp8":
        raise UserError("vLLM computes in fp8 only with fp8 weights. Set the track's weights to fp8.")
    if track.weights == "exact" and track.activations != "exact":
        raise UserError(f"vLLM stores weights as it computes. Set the track's weights to {track.activations}.")
    if settings.evaluation.every and settings.evaluation.probes and settings.rollout.temperature != 1:
        raise UserError("vLLM scores given text at temperature 1 only. Set evaluation.probes=0.")

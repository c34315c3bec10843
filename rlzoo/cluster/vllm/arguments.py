"""vLLM's arguments, from a run's settings. It needs no vLLM."""

from pathlib import Path
from typing import Any

from rlzoo.cluster.architecture import Architecture
from rlzoo.engine.settings import RunSettings, Track
from rlzoo.errors import UserError

_DTYPES = {"exact": "float32", "bf16": "bfloat16", "fp16": "float16", "fp8": "bfloat16"}


def applied_on_arrival(track: Track) -> Track:
    """The faults that are neither vLLM's own number format nor a matter of when weights are sent."""
    weights = "exact" if track.weights == track.activations else track.weights
    return track.model_copy(update={"weights": weights, "activations": "exact", "lag": 0, "sync_every": 1})


def engine_arguments(folder: Path, settings: RunSettings, model: Architecture) -> dict[str, Any]:
    track, own = settings.sampler, settings.vllm
    routes = bool(model.experts) and (own.routed_experts or settings.engine.replay == "r3")
    fixed = {
        "model": str(folder),
        "load_format": "auto" if checks_sync(settings) else "dummy",
        "dtype": _DTYPES[track.activations],
        # A scale for each output channel and each token, as the embedded sampler has.
        "quantization": "fp8_per_channel" if track.activations == "fp8" else None,
        "logprobs_mode": "processed_logprobs",  # the default ignores the temperature
        "generation_config": "vllm",  # a model's own may truncate the sampling
        "max_logprobs": -1,
        "tensor_parallel_size": own.tensor_parallel,
        "enable_return_routed_experts": routes,
        "worker_extension_cls": "rlzoo.cluster.vllm.extension.WeightLoader",
    }
    if routes:
        # A step scheduled ahead stays in flight after a stop token, and the route recorder then fails an assertion.
        fixed["async_scheduling"] = False
    if clashing := sorted(fixed.keys() & own.options.keys()):
        raise UserError(f"vllm.options cannot set {clashing[0]}: it follows from the suite's other settings.")
    defaults = {
        "skip_tokenizer_init": True,
        "max_model_len": settings.longest_sequence + 1,
        "gpu_memory_utilization": own.memory_share,
        "enable_prefix_caching": True,
        "distributed_executor_backend": "mp" if own.tensor_parallel > 1 else "uni",
    }
    return defaults | own.options | fixed


def checks_sync(settings: RunSettings) -> bool:
    """Rounding to bf16 and then to fp16 differs from rounding once, so those two cannot be compared."""
    engine = settings.engine
    narrowed = (engine.learner, settings.megatron.precision) == ("megatron", "bf16")
    twice = narrowed and (engine.sampler, settings.sampler.activations) == ("vllm", "fp16")
    return settings.cluster.check_sync and not twice

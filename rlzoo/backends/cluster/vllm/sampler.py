"""One vLLM engine, in a process of its own."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlzoo.backends.cluster.architecture import Architecture, parameter_shapes
from rlzoo.backends.cluster.transfer import Address, Entries
from rlzoo.config.run import RunSettings
from rlzoo.errors import UserError
from rlzoo.models.model import route_dtype
from rlzoo.models.rollout import Request, Rollout

_DTYPES = {"exact": "float32", "bf16": "bfloat16", "fp16": "float16", "fp8": "bfloat16"}
_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "HF_HUB_OFFLINE": "1",
}


class VllmSampler:
    def __init__(self, folder: Path, settings: RunSettings) -> None:
        os.environ.update(_ENVIRONMENT | dict(os.environ))
        self._vllm, self._folder = import_module("vllm"), folder
        self._model, track, own = Architecture.read(folder / "config.json"), settings.sampler, settings.vllm
        self._rounding = "exact" if track.weights == track.activations else track.weights
        self._routes = bool(self._model.experts) and (own.routed_experts or settings.engine.replay == "r3")
        fixed = {
            "model": str(folder),
            # Random until the first sync, so that the start's check covers the sync too.
            "load_format": "dummy",
            "dtype": _DTYPES[track.activations],
            "quantization": "fp8" if track.activations == "fp8" else None,
            "logprobs_mode": "processed_logprobs",  # the default ignores the temperature
            "generation_config": "vllm",  # a model's own may truncate the sampling
            "max_logprobs": -1,
            "tensor_parallel_size": own.tensor_parallel,
            "enable_return_routed_experts": self._routes,
            "worker_extension_cls": "rlzoo.backends.cluster.vllm.extension.WeightLoader",
        }
        if clashing := sorted(fixed.keys() & own.options.keys()):
            raise UserError(f"vllm.options cannot set {clashing[0]}: it follows from the suite's other settings.")
        defaults = {
            "skip_tokenizer_init": True,
            "max_model_len": settings.task.max_prompt_tokens + settings.rollout.max_tokens + 1,
            "gpu_memory_utilization": own.memory_share,
            "enable_prefix_caching": True,
            "enable_sleep_mode": not settings.cluster.sampler_gpus and torch.cuda.device_count() > 0,
            "distributed_executor_backend": "mp" if own.tensor_parallel > 1 else "uni",
        }
        self._engine = self._vllm.LLM(**defaults | own.options | fixed)

    def _run(self, prompts: Sequence[Sequence[int]], sampling: Any) -> list[Any]:
        return self._engine.generate([{"prompt_token_ids": list(ids)} for ids in prompts], sampling, use_tqdm=False)

    def generate(self, request: Request) -> Rollout:
        top = min(request.top_logprobs, self._model.vocabulary)
        prompts = [prompt for prompt in request.prompts for _ in range(request.group_size)]
        # A request for each response: with n, vLLM counts up from one seed, and neighbouring seeds share samples.
        sampling = [
            self._vllm.SamplingParams(
                seed=int(seed) >> 1,
                temperature=request.temperature,
                max_tokens=request.max_tokens,
                stop_token_ids=list(request.stop_ids),
                ignore_eos=True,
                logprobs=top,
                detokenize=False,
            )
            for seed in request.seeds
        ]
        outputs = [each.outputs[0] for each in self._run(prompts, sampling)]
        rollout = Rollout.of(prompts, [output.token_ids for output in outputs])
        steps = [pair for output in outputs for pair in zip(output.token_ids, output.logprobs, strict=True)]
        rollout.logp[rollout.mask] = torch.tensor([listed[token].logprob for token, listed in steps])
        rollout.truncated[:] = torch.tensor([output.token_ids[-1] not in request.stop_ids for output in outputs])
        if top:
            likeliest = [sorted(listed.items(), key=lambda item: -item[1].logprob)[:top] for _, listed in steps]
            top_logp = torch.zeros(*rollout.mask.shape, top)
            top_ids = top_logp.long()
            top_ids[rollout.mask] = torch.tensor([[token for token, _ in each] for each in likeliest])
            top_logp[rollout.mask] = torch.tensor([[entry.logprob for _, entry in each] for each in likeliest])
            rollout = replace(rollout, top_ids=top_ids, top_logp=top_logp)
        return replace(rollout, routes=self._padded_routes(rollout, outputs)) if self._routes else rollout

    evaluate = generate

    def _padded_routes(self, rollout: Rollout, outputs: list[Any]) -> Tensor:
        shape = (*rollout.ids.shape, self._model.layers, self._model.active_experts)
        routes = torch.zeros(shape, dtype=route_dtype(self._model.experts))
        for row, inputs in enumerate((rollout.prompt_lengths + rollout.lengths - 1).tolist()):
            routes[row, :inputs] = torch.tensor(outputs[row].routed_experts.astype("int16"))
        return routes

    def logprobs(self, rollout: Rollout, temperature: float) -> Tensor:
        if temperature != 1:
            raise ValueError("vLLM scores given text at temperature 1 only.")
        starts, ends = rollout.prompt_lengths.tolist(), (rollout.prompt_lengths + rollout.lengths).tolist()
        texts = [ids[:end] for ids, end in zip(rollout.ids.tolist(), ends, strict=True)]
        outputs = self._run(texts, self._vllm.SamplingParams(max_tokens=1, prompt_logprobs=0, detokenize=False))
        values = [
            output.prompt_logprobs[position][text[position]].logprob
            for output, text, start in zip(outputs, texts, starts, strict=True)
            for position in range(start, len(text))
        ]
        return torch.zeros_like(rollout.logp).masked_scatter(rollout.mask, torch.tensor(values))

    def open_buckets(self, addresses: list[Address]) -> None:
        self._engine.collective_rpc("rlzoo_open", args=(addresses, parameter_shapes(self._folder)))

    def begin_sync(self, rounded: bool) -> None:
        self._format = self._rounding if rounded else "exact"
        self._engine.collective_rpc("rlzoo_begin")

    def receive(self, entries: Entries) -> None:
        self._engine.collective_rpc("rlzoo_receive", args=(entries, self._format))

    def finish_sync(self) -> None:
        self._engine.collective_rpc("rlzoo_finish")
        # Loading weights leaves the cache as it is, full of the old weights' keys and values.
        if not self._engine.reset_prefix_cache():
            raise RuntimeError("vLLM did not clear its prefix cache after the weight sync.")

    def sleep(self) -> None:
        """Level 1 parks the weights in host memory, so that waking never depends on a sync."""
        self._engine.sleep(level=1)

    def wake(self) -> None:
        self._engine.wake_up()

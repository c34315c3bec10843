"""One vLLM engine, in a process of its own."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlzoo.cluster.architecture import Architecture, parameter_shapes
from rlzoo.cluster.node import fp8_fault
from rlzoo.cluster.transfer import Address, Entries
from rlzoo.cluster.vllm.arguments import applied_on_arrival, engine_arguments
from rlzoo.engine.models.model import route_dtype
from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.settings import RunSettings, Track
from rlzoo.errors import UserError

_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "HF_HUB_OFFLINE": "1",
}
MOST_CANDIDATES = 2**26  # vLLM holds them in Python lists until a response ends: about 6 GB for this many
_TIES = 8  # top-k also keeps the tokens that tie with the last, which is common in bf16


class _Response(NamedTuple):
    token_ids: list[int]
    logp: Tensor  # [tok, 1 + top]: the sampled token's, and then the likeliest in their order
    ids: Tensor
    routed_experts: Any


class VllmSampler:
    def __init__(self, folder: Path, settings: RunSettings) -> None:
        os.environ.update(_ENVIRONMENT | dict(os.environ))
        self._folder, self._settings, self._model = folder, settings, Architecture.read(folder / "config.json")
        for gpu in range(torch.cuda.device_count() if settings.sampler.activations == "fp8" else 0):
            if fault := fp8_fault(torch.cuda.get_device_name(gpu), torch.cuda.get_device_capability(gpu)):
                raise UserError(fault)
        sleeps = not settings.cluster.sampler_gpus and torch.cuda.device_count() > 0
        arguments = {"enable_sleep_mode": sleeps} | engine_arguments(folder, settings, self._model)
        self._vllm, self._routes = import_module("vllm"), arguments["enable_return_routed_experts"]
        self._engine = self._vllm.LLM(**arguments)

    def _run(self, prompts: Sequence[Sequence[int]], sampling: Any) -> list[Any]:
        return self._engine.generate([{"prompt_token_ids": list(ids)} for ids in prompts], sampling, use_tqdm=False)

    def generate(self, request: Request) -> Rollout:
        # What an earlier call left in the cache would round differently, and a resumed run lacks it.
        self._clear_cache()
        top = min(request.top_k + _TIES if request.top_k else request.top_logprobs, self._model.vocabulary)
        prompts = [prompt for prompt in request.prompts for _ in range(request.group_size)]
        most = max(1, MOST_CANDIDATES // (request.max_tokens * (1 + top)))
        responses = dict(self._responses(request, prompts, top, most))
        outputs = [responses.pop(row) for row in range(len(prompts))]
        rollout = Rollout.of(prompts, [output.token_ids for output in outputs])
        rollout.truncated[:] = torch.tensor([output.token_ids[-1] not in request.stop_ids for output in outputs])
        logp, ids = (pad_sequence([getattr(each, name) for each in outputs], True) for name in ("logp", "ids"))
        rollout = replace(rollout, logp=logp[..., 0].clone())
        if request.top_k:
            kept = ids[..., 1:].where(logp[..., 1:].isfinite(), -1)
            # With still more ties, the sampled token may be past the end of the list.
            kept[..., -1] = kept[..., -1].where((kept == ids[..., :1]).any(-1), ids[..., 0])
            rollout = replace(rollout, kept_ids=kept)
        elif top:
            rollout = replace(rollout, top_ids=ids[..., 1:].clone(), top_logp=logp[..., 1:].clone())
        return replace(rollout, routes=self._padded_routes(rollout, outputs)) if self._routes else rollout

    evaluate = generate

    def _responses(
        self, request: Request, prompts: Sequence[Sequence[int]], top: int, most: int
    ) -> Iterator[tuple[int, _Response]]:
        """With at most `most` under way. The next begins as one ends, so none waits for another's length."""
        engine, waiting, running = self._engine.llm_engine, deque(range(len(prompts))), 0
        while waiting or running:
            while waiting and running < most:
                row, running = waiting.popleft(), running + 1
                prompt = {"prompt_token_ids": list(prompts[row])}
                engine.add_request(str(row), prompt, self._sampling(request, row, top))
            for finished in (each for each in engine.step() if each.finished):
                output, running = finished.outputs[0], running - 1
                logp = torch.tensor(output.logprobs.logprobs).view(-1, 1 + top)
                ids = torch.tensor(output.logprobs.token_ids, dtype=torch.int32).view(-1, 1 + top)
                yield int(finished.request_id), _Response(list(output.token_ids), logp, ids, output.routed_experts)

    def _sampling(self, request: Request, row: int, top: int) -> Any:
        # A request for each response: with n, vLLM counts up from one seed, and neighbouring seeds share samples.
        return self._vllm.SamplingParams(
            seed=int(request.seeds[row]) >> 1,
            temperature=request.temperature,
            top_k=request.top_k,
            top_p=request.top_p,
            max_tokens=request.max_tokens,
            stop_token_ids=list(request.stop_ids),
            ignore_eos=True,
            logprobs=top,
            flat_logprobs=True,
            detokenize=False,
            output_kind=self._vllm.sampling_params.RequestOutputKind.FINAL_ONLY,
        )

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

    def begin_sync(self, distorted: bool, step: int | None = None) -> None:
        track = applied_on_arrival(self._settings.sampler) if distorted else Track()
        self._faults = (track.weights, track.model_dump(), (self._settings.seed, step or 0))
        self._engine.collective_rpc("rlzoo_begin")

    def receive(self, entries: Entries) -> None:
        self._engine.collective_rpc("rlzoo_receive", args=(entries, *self._faults))

    def finish_sync(self) -> None:
        self._engine.collective_rpc("rlzoo_finish")
        # Loading weights leaves the cache as it is, full of the old weights' keys and values.
        self._clear_cache()

    def _clear_cache(self) -> None:
        if not self._engine.reset_prefix_cache():
            raise RuntimeError("vLLM did not clear its prefix cache.")

    def checksums(self) -> dict[str, int]:
        by_gpu = enumerate(self._engine.collective_rpc("rlzoo_checksums"))
        return {f"{name} on its GPU {gpu}": value for gpu, each in by_gpu for name, value in each.items()}

    def blank(self) -> None:
        self._engine.collective_rpc("rlzoo_blank")

    def peak_gb(self) -> float | None:
        return max(filter(None, self._engine.collective_rpc("rlzoo_peak_gb")), default=None)

    def sleep(self) -> None:
        self._engine.sleep(level=self._settings.vllm.sleep_level)

    def wake(self) -> None:
        self._engine.wake_up()

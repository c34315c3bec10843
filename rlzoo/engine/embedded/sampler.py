"""The embedded sampler: its own copy of the weights, rounded or lagging, and its own decoding path."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rlzoo.engine.faults import NamedTensors, SamplerWeights
from rlzoo.engine.models.load_model import Loaded
from rlzoo.engine.models.model import Model
from rlzoo.engine.models.pretrained import Pretrained
from rlzoo.engine.models.qwen3_moe import Qwen3Moe
from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.settings import EngineSettings, Track
from rlzoo.errors import UserError


def _require_jitter(model: Model) -> None:
    if not (isinstance(model, Qwen3Moe) and model.experts):
        cause = "runs through transformers, whose routers it cannot reach" if model.experts else "has no experts"
        raise UserError(
            f"route_jitter changes the sampler's choice of experts, but this model {cause}. Choose another track."
        )


class EmbeddedSampler:
    def __init__(
        self,
        loaded: Loaded,
        track: Track,
        synced: Collection[str] = (),
        engine: EngineSettings | None = None,
        seed: int = 0,
        beside_learner: bool = False,
    ) -> None:
        """`synced` names the weights that every `sync` brings. The rest keep their loaded values.

        `beside_learner` promises that those are the learner's own tensors, and that a sync follows every change.
        """
        if track.route_jitter:
            _require_jitter(loaded.model)
        self._model, self._device, self._track = loaded.model, loaded.device, track
        self._engine, self._shapes = engine or EngineSettings(), {name: loaded.weights[name].shape for name in synced}
        borrows = beside_learner and not track.staleness
        self._weights, self._step = SamplerWeights(track, seed, loaded.model.vocabulary_weights, borrows), 0
        self._bf16_bytes = 2 * sum(weight.numel() for weight in loaded.weights.values())
        self._fixed = {
            name: self._weights.distorted(name, weight.detach(), 0)
            for name, weight in loaded.weights.items()
            if name not in self._shapes
        }
        self.sync(((name, loaded.weights[name]) for name in synced), 0)

    @torch.no_grad()
    def sync(self, weights: NamedTensors, step: int | None = None) -> None:
        """A missing or unknown name is an error."""
        sent = dict(weights)
        for name, weight in sent.items():
            if self._shapes.get(name) != weight.shape:
                raise ValueError(f"The sampler takes no weight {name} of shape {tuple(weight.shape)}.")
        if missing := self._shapes.keys() - sent.keys():
            raise ValueError(f"The weight sync left out {', '.join(sorted(missing))}.")
        self._step = self._step + 1 if step is None else step
        self._weights.send(sent.items(), self._step, self._device)

    @torch.no_grad()
    def generate(self, request: Request) -> Rollout:
        weights = self._fixed | self._weights.arrived
        parts = [self._model.generate(weights, self._track.activations, part, None) for _, part in self._split(request)]
        return Rollout.join([part.to("cpu") for part in parts])

    @torch.no_grad()
    def logprobs(self, rollout: Rollout, temperature: float) -> Tensor:
        weights = self._fixed | self._weights.newest
        prompts = [
            ids[:length] for ids, length in zip(rollout.ids.tolist(), rollout.prompt_lengths.tolist(), strict=True)
        ]
        request = Request(prompts, 1, np.zeros(len(rollout), np.uint64), rollout.logp.shape[1], (), temperature)
        parts = [
            self._model.generate(weights, self._track.activations, part, rollout[rows].to(self._device))
            for rows, part in self._split(request)
        ]
        return torch.cat([part.logp.cpu() for part in parts])

    def _room_for(self, length: int) -> int:
        """How many sequences of this length."""
        if self._device.type != "cuda" or not isinstance(self._model, Pretrained):
            return self._engine.decode_tokens // length
        torch.cuda.empty_cache()  # or what the learner has finished with would count as taken
        free = torch.cuda.mem_get_info(self._device)[0] - self._model.in_bf16 * self._bf16_bytes
        return int(free * self._engine.cache_share) // self._model.decoding_bytes(length)

    def _split(self, request: Request) -> Iterator[tuple[slice, Request]]:
        """Whole groups, as many at a time as the cache's budget holds."""
        group, request = request.group_size, replace(request, route_jitter=self._track.route_jitter)
        stride = max(1, self._room_for(max(map(len, request.prompts)) + request.max_tokens) // group)
        for start in range(0, len(request.prompts), stride):
            rows = slice(start * group, (start + stride) * group)
            yield rows, replace(request, prompts=request.prompts[start : start + stride], seeds=request.seeds[rows])

    def state_dict(self) -> dict[str, Tensor]:
        return self._weights.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._weights.load_state_dict(state, self._device)

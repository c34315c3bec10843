"""The Sampler and Learner that the loop sees. Each passes its work on to workers."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlzoo.cluster.shards import Shards
from rlzoo.cluster.sides import Sides
from rlzoo.cluster.vllm.arguments import applied_on_arrival
from rlzoo.engine.batches import embedded_passes
from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.faults import SamplerWeights
from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.protocols import NamedTensors
from rlzoo.engine.settings import RunSettings, Track
from rlzoo.objective.algorithm import Algorithm

if TYPE_CHECKING:
    from rlzoo.cluster.workers import Pending

_CPU = torch.device("cpu")


class WeightsOnWorkers:
    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        raise TypeError("These weights stay on the cluster's workers. Pass them to its sampler, or export them.")


class RemoteSampler:
    """For workers that hold embedded samplers, which apply a track's faults themselves."""

    def __init__(self, sides: Sides, settings: RunSettings, folder: Path) -> None:
        self._sides, self._shards = sides, Shards(sides.samplers, folder, alike=True)

    def generate(self, request: Request) -> Rollout:
        return self._gather(self._submit("generate", request))

    def evaluate(self, request: Request) -> Rollout:
        return self._gather(self._submit("evaluate", request))

    def _submit(self, method: str, request: Request) -> "Pending":
        """Whole groups go to one engine, which then reads their prompt once."""
        self._sides.turn(sampling=True)
        seeds = request.seeds.reshape(-1, request.group_size)
        parts = [
            (replace(request, prompts=[request.prompts[row] for row in rows], seeds=seeds[rows].flatten()),)
            for rows in self._shares(len(request.prompts))
        ]
        return self._sides.samplers.submit(method, parts)

    def _gather(self, pending: "Pending") -> Rollout:
        return Rollout.join(self._sides.samplers.reservation.wait(pending))

    def logprobs(self, rollout: Rollout, temperature: float) -> Tensor:
        self._sides.turn(sampling=True)
        parts = [(rollout[torch.from_numpy(rows)], temperature) for rows in self._shares(len(rollout))]
        return torch.cat(self._sides.samplers.each("logprobs", parts))

    def _shares(self, count: int) -> list[Any]:
        return np.array_split(np.arange(count), min(count, len(self._sides.samplers)))

    def sync(self, weights: NamedTensors, step: int | None = None) -> None:
        if not isinstance(weights, WeightsOnWorkers):
            raise TypeError("A cluster's sampler takes weights only from its own learner.")
        self._take(step)

    def _take(self, step: int | None) -> None:
        self._sides.sync(True, step)

    def state_dict(self) -> dict[str, Tensor]:
        return self._shards.save()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._sides.sync(distorted=True)
        self._shards.load(state)


class _Steps(SamplerWeights):
    """The embedded sampler's queue, holding step numbers in place of weights."""

    def distorted(self, name: str, weight: Tensor, step: int) -> Tensor:
        return weight

    def add(self, step: int) -> None:
        self.send([("step", torch.tensor(step))], step, _CPU)


class RemoteVllm(RemoteSampler):
    """vLLM holds one set of weights, so it is sent whichever a call needs. The learner's workers keep older ones."""

    def __init__(self, sides: Sides, settings: RunSettings, folder: Path) -> None:
        self._sides, self._shards, track = sides, Shards(sides.learners, folder, "kept"), settings.sampler
        self._steps, self._stale = _Steps(track, settings.seed), bool(track.staleness)
        self._distorts = applied_on_arrival(track) != Track()
        self._steps.add(0)
        self._early: tuple[Any, Pending] | None = None

    @property
    def _arrived(self) -> int:
        return int(self._steps.arrived["step"])

    @property
    def _newest(self) -> int:
        return int(self._steps.newest["step"])

    @property
    def _needed(self) -> list[int]:
        return sorted({int(step) for step in self._steps.state_dict().values()})

    def _hold(self, step: int, distorted: bool) -> None:
        if self._sides.held != (distorted, step):
            if self._early:
                # The learner would otherwise wait in a collective for an engine that is still sampling.
                self._sides.samplers.reservation.wait(self._early[1])
            self._sides.sync(distorted, step)

    def generate(self, request: Request) -> Rollout:
        if self._early:
            (asked, pending), self._early = self._early, None
            rollout = self._gather(pending)
            if asked == _key(request, self._arrived):
                return rollout
        self._hold(self._arrived, self._distorts)
        return super().generate(request)

    def sample_ahead(self, request: Request) -> None:
        """Begin the next step's responses now, if the weights that they are due to come from exist already."""
        later = deepcopy(self._steps)
        later.add(self._newest + 1)
        if (step := int(later.arrived["step"])) <= self._newest:
            self._hold(step, self._distorts)
            self._early = (_key(request, step), self._submit("generate", request))

    def evaluate(self, request: Request) -> Rollout:
        self._hold(self._newest, False)
        return super().evaluate(request)

    def logprobs(self, rollout: Rollout, temperature: float) -> Tensor:
        self._hold(self._newest, self._distorts)
        return super().logprobs(rollout, temperature)

    def _take(self, step: int | None) -> None:
        step = self._newest + 1 if step is None else step
        if step <= self._newest:
            self._forget()
        self._steps.add(step)
        if self._stale:
            self._sides.learners.all("keep", step, self._needed)
        self._hold(self._arrived, self._distorts)

    def _forget(self) -> None:
        """The run starts afresh or goes back, so a step's number may now mean other weights."""
        if self._early:
            self._gather(self._early[1])
        self._early = self._sides.held = None

    def state_dict(self) -> dict[str, Tensor]:
        newest = {"newest": torch.tensor(self._newest)}
        return self._steps.state_dict() | newest | (self._shards.save() if self._stale else {})

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._forget()
        if steps := {name: value for name, value in state.items() if name.endswith("/step")}:
            self._steps.load_state_dict(steps, _CPU)
            self._steps.newest = {"step": state["newest"]}
        if self._stale:
            self._shards.load(state, self._needed)
        self._hold(self._arrived, self._distorts)


def _key(request: Request, step: int) -> tuple[Any, ...]:
    plain = {"prompts": [list(prompt) for prompt in request.prompts], "seeds": request.seeds.tolist()}
    return step, vars(request) | plain


class RemoteEvaluator:
    def __init__(self, sampler: RemoteSampler) -> None:
        self._sampler = sampler

    def generate(self, request: Request) -> Rollout:
        return self._sampler.evaluate(request)


class RemoteLearner:
    """One worker, which holds an embedded learner."""

    def __init__(self, sides: Sides, settings: RunSettings, folder: Path) -> None:
        self.sides, self.settings, self._shards = sides, settings, Shards(sides.learners, folder)

    def _call(self, method: str, *arguments: Any) -> Any:
        self.sides.turn(sampling=False)
        return self.sides.learners.all("learner", method, *arguments)[0]

    def passes(self, rollout: Rollout, mini_batches: Sequence[Tensor], live: Tensor) -> list[Tensor]:
        return embedded_passes(rollout, mini_batches, live, self.settings.engine.micro_batch_tokens)

    def logprobs(self, rollout: Rollout, replay: Tensor | None = None) -> LogProbs:
        return self._call("logprobs", rollout, replay)

    def base_logp(self, rollout: Rollout, replay: Tensor | None = None) -> Tensor:
        return self._call("base_logp", rollout, replay)

    def update(self, experience: Experience, algorithm: Algorithm, seed: int) -> dict[str, float]:
        return self._call("update", experience, algorithm, seed)

    def weights(self) -> NamedTensors:
        return WeightsOnWorkers()

    def export(self, folder: Path) -> None:
        self._call("export", folder.resolve())

    def state_dict(self) -> dict[str, Tensor]:
        self.sides.recall_learner()
        return self._shards.save()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.sides.recall_learner()
        self._shards.load(state)

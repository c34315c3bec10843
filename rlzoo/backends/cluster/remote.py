"""The Sampler and Learner that the loop sees. Each passes its work on to workers."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlzoo.backends.cluster.plan import Plan
from rlzoo.backends.cluster.shards import Shards
from rlzoo.backends.cluster.transfer import Address, buckets, size_of
from rlzoo.backends.cluster.workers import Workers
from rlzoo.config.run import RunSettings
from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.protocols import NamedTensors
from rlzoo.models.rollout import Request, Rollout
from rlzoo.objective.algorithm import Algorithm


class Sides:
    """Both sets of workers: the sync between them, and their turns on shared GPUs."""

    def __init__(self, learners: Workers, samplers: Workers, plan: Plan, settings: RunSettings, folder: Path) -> None:
        self.learners, self.samplers, self._shared, self._sampling = learners, samplers, plan.shared, True
        self._wait = learners.reservation.wait
        shapes, dtype, self.device_name = learners.all("describe")[0]
        self.buckets = buckets(shapes, settings.cluster.bucket_mb * 1e6 / dtype.itemsize)
        size, gpus = max(map(size_of, self.buckets)), [slot for slots in plan.samplers for slot in slots]
        linking = {}
        if plan.shared:
            addresses: list[Address] = learners.all("share_bucket", size)
        else:
            store = str(folder / f"sync-{uuid.uuid4().hex}")
            link = {"store": store, "members": 1 + len(gpus), "minutes": settings.cluster.timeout_minutes}
            first, *addresses = (link | {"rank": rank} for rank in range(1 + len(gpus)))
            linking = learners.submit("link_bucket", [(size, first), *[(size, None)] * (len(learners) - 1)])
        common = {"size": size, "dtype": str(dtype).removeprefix("torch.")}
        by_engine = [([addresses[gpus.index(slot)] | common for slot in slots],) for slots in plan.samplers]
        self._wait(linking | samplers.submit("open_buckets", by_engine))

    def turn(self, sampling: bool) -> None:
        if self._shared and sampling != self._sampling:
            if sampling:
                self.learners.all("release")
            self.samplers.all("wake" if sampling else "sleep")
            self._sampling = sampling

    def sync(self, rounded: bool) -> None:
        self.turn(sampling=True)
        self.samplers.all("begin_sync", rounded)
        for entries in self.buckets:
            sending = self.learners.submit("send", [(entries,)] * len(self.learners))
            if self._shared:
                self._wait(sending)
            self._wait(sending | self.samplers.submit("receive", [(entries,)] * len(self.samplers)))
        self.samplers.all("finish_sync")


class WeightsOnWorkers:
    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        raise TypeError("These weights stay on the cluster's workers. Pass them to its sampler, or export them.")


class RemoteSampler:
    def __init__(self, sides: Sides, settings: RunSettings, folder: Path) -> None:
        self._sides, self._shards, track = sides, Shards(sides.samplers, folder), settings.sampler
        self._embedded = settings.engine.sampler == "embedded"
        # vLLM holds one set of weights, so where those are rounded it is lent the learner's own to evaluate.
        self._borrows = not self._embedded and track.weights != track.activations

    def generate(self, request: Request) -> Rollout:
        return self._spread("generate", request)

    def evaluate(self, request: Request) -> Rollout:
        if self._borrows:
            self._sides.sync(rounded=False)
        rollout = self._spread("evaluate", request)
        if self._borrows:
            self._sides.sync(rounded=True)
        return rollout

    def _spread(self, method: str, request: Request) -> Rollout:
        """Whole groups go to one engine, which then reads their prompt once."""
        self._sides.turn(sampling=True)
        seeds = request.seeds.reshape(-1, request.group_size)
        parts = [
            (replace(request, prompts=[request.prompts[row] for row in rows], seeds=seeds[rows].flatten()),)
            for rows in self._shares(len(request.prompts))
        ]
        return Rollout.join(self._sides.samplers.each(method, parts))

    def logprobs(self, rollout: Rollout, temperature: float) -> Tensor:
        self._sides.turn(sampling=True)
        parts = [(rollout[torch.from_numpy(rows)], temperature) for rows in self._shares(len(rollout))]
        return torch.cat(self._sides.samplers.each("logprobs", parts))

    def _shares(self, count: int) -> list[Any]:
        return np.array_split(np.arange(count), min(count, len(self._sides.samplers)))

    def sync(self, weights: NamedTensors, step: int | None = None) -> None:
        if not isinstance(weights, WeightsOnWorkers):
            raise TypeError("A cluster's sampler takes weights only from its own learner.")
        self._sides.sync(rounded=True)

    def state_dict(self) -> dict[str, Tensor]:
        return self._shards.save() if self._embedded else {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._sides.sync(rounded=True)
        if self._embedded:
            self._shards.load(state)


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
        return self._shards.save()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._shards.load(state)

"""The embedded sampler and learner as workers, to pair with Megatron or vLLM."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlzoo.cluster.checksums import checksums
from rlzoo.cluster.host_memory import Keeper
from rlzoo.cluster.shards import Stateful, read_shard
from rlzoo.cluster.transfer import Address, Entries, Receiver, Sender
from rlzoo.engine.embedded.backend import embedded_learner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.load_model import Loaded, load_model
from rlzoo.engine.phases import peak_gb
from rlzoo.engine.settings import RunSettings, Track
from rlzoo.files.tensors import save_tensors


def _load(folder: Path, settings: RunSettings) -> Loaded:
    torch.set_num_threads(settings.engine.thread_count)
    return load_model(folder, settings.engine, settings.longest_response)


class LearnerWorker(Sender, Keeper, Stateful):
    def __init__(self, folder: Path, settings: RunSettings) -> None:
        super().__init__()
        self._loaded = loaded = _load(folder, settings)
        self._learner = embedded_learner(loaded, settings)
        self.device, self.dtype = loaded.device, torch.float32
        self.shapes = {name: tuple(weight.shape) for name, weight in loaded.weights.items()}

    def learner(self, method: str, *arguments: Any) -> Any:
        return getattr(self._learner, method)(*arguments)

    def parameters(self) -> dict[str, Tensor]:
        return self._learner.current

    def on_device(self) -> tuple[list[Tensor], list[Tensor]]:
        return [*self._loaded.weights.values(), *self.state_dict().values()], [self._learner.gradient]

    def fill(self, tensors: dict[str, Tensor], bucket: Tensor, step: int | None = None) -> None:
        weights = self.weights_after(step)
        for name, tensor in tensors.items():
            tensor.copy_(weights[name])

    def save_kept(self, path: Path) -> None:
        save_tensors(path, {f"{step}/{name}": each[name] for step, each in self.kept.items() for name in each})

    def load_kept(self, path: Path, steps: Collection[int]) -> None:
        stored = read_shard(path)
        self.kept = {step: {name: stored[f"{step}/{name}"] for name in self.shapes} for step in steps}

    def state_dict(self) -> dict[str, Tensor]:
        return self._learner.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._learner.load_state_dict(state)


class SamplerWorker(Stateful):
    def __init__(self, folder: Path, settings: RunSettings) -> None:
        self._loaded = loaded = _load(folder, settings)
        self._sampler, self._evaluator = (
            EmbeddedSampler(loaded, track, list(loaded.weights), settings.engine, settings.seed)
            for track in (settings.sampler, Track())
        )
        self.generate, self.logprobs = self._sampler.generate, self._sampler.logprobs
        self.evaluate = self._evaluator.generate
        self._arrived: dict[str, Tensor] = {}
        self._checksums = checksums(loaded.weights.items())

    def open_buckets(self, addresses: list[Address]) -> None:
        expected = {name: weight.shape for name, weight in self._loaded.weights.items()}
        self._receiver = Receiver(addresses[0], expected, self._loaded.device)

    def begin_sync(self, distorted: bool, step: int | None = None) -> None:
        """Both forms are kept, so an undistorted sync is for the evaluator alone."""
        self._takers = (self._evaluator, self._sampler) if distorted else (self._evaluator,)
        self._step = step

    def receive(self, entries: Entries) -> None:
        self._arrived |= {name: weight.float() for name, weight in self._receiver.receive(entries).items()}

    def finish_sync(self) -> None:
        self._receiver.finish()
        for taker in self._takers:
            taker.sync(self._arrived.items(), self._step)
        self._checksums = self._checksums or checksums(self._arrived.items())
        self._arrived = {}

    def checksums(self) -> dict[str, int]:
        return self._checksums

    def blank(self) -> None:
        """A sync replaces every weight, so only the checksums need go."""
        self._checksums = {}

    def peak_gb(self) -> float | None:
        return peak_gb(self._loaded.device)

    def sleep(self) -> None:
        torch.cuda.empty_cache()

    def wake(self) -> None:
        """Its weights never left the GPU."""

    def state_dict(self) -> dict[str, Tensor]:
        return self._sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._sampler.load_state_dict(state)

"""The workers' ends of a weight sync. Only names and shapes pass through the driver.

On separate GPUs, the learner's first rank broadcasts each bucket. On shared ones, where NCCL cannot link two
processes, the sampler reads the bucket in the learner's own memory. On CPUs these are gloo and a mapped file.
"""

import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rlzoo.cluster.rendezvous import side_group
from rlzoo.errors import UserError

Entries = Sequence[tuple[str, Sequence[int]]]
Address = dict[str, Any]
"""Where to find the buckets, in plain values, since vLLM refuses to pickle."""


def buckets(shapes: Mapping[str, Sequence[int]], most: float) -> list[Entries]:
    """Runs of tensors of at most `most` values. A larger tensor goes alone."""
    made: list[list[tuple[str, Sequence[int]]]] = []
    filled = math.inf
    for name, shape in shapes.items():
        filled += math.prod(shape)
        if filled > most:
            made.append([])
            filled = math.prod(shape)
        made[-1].append((name, shape))
    return list(made)


def size_of(entries: Entries) -> int:
    return sum(math.prod(shape) for _, shape in entries)


def laid_out(buffer: Tensor, entries: Entries) -> dict[str, Tensor]:
    parts = buffer[: size_of(entries)].split([math.prod(shape) for _, shape in entries])
    return {name: part.view(*shape) for (name, shape), part in zip(entries, parts, strict=True)}


@contextmanager
def shareable_memory() -> Iterator[None]:
    """Sharing an expandable segment takes a system call that containers often deny."""
    settings = torch._C._accelerator_getAllocatorSettings()
    plain = re.sub(r"expandable_segments\s*:\s*True", "expandable_segments:False", settings)
    if plain == settings:
        yield
        return
    torch.cuda.empty_cache()
    torch._C._accelerator_setAllocatorSettings(plain)
    try:
        yield
    finally:
        torch._C._accelerator_setAllocatorSettings(settings)


def _broadcast(group: Any, values: Tensor) -> None:
    options = dist.BroadcastOptions()
    options.rootRank = 0
    group.broadcast([values], options).wait()


def _settle(buffer: Tensor) -> None:
    """The other process must not touch the bucket while a kernel of this one still does."""
    if buffer.is_cuda:
        torch.cuda.synchronize(buffer.device)


class Sender:
    """The base of a learner's worker."""

    device: torch.device
    dtype: torch.dtype
    shapes: Mapping[str, tuple[int, ...]]
    _link: Any = None

    def fill(self, tensors: dict[str, Tensor], bucket: Tensor, step: int | None = None) -> None:
        """Write these weights whole, as they were after `step`. `tensors` are views of `bucket`."""
        raise NotImplementedError

    def describe(self) -> tuple[Mapping[str, tuple[int, ...]], torch.dtype, str]:
        on_gpu = self.device.type == "cuda"
        return self.shapes, self.dtype, torch.cuda.get_device_name(self.device) if on_gpu else "CPU"

    def share_bucket(self, size: int) -> Address:
        if self.device.type == "cuda":
            with shareable_memory():
                self.bucket = torch.empty(size, dtype=self.dtype, device=self.device)
            return {"ipc": self.bucket.untyped_storage()._share_cuda_()[1:]}
        handle, path = tempfile.mkstemp(prefix="rlzoo-bucket-")
        os.close(handle)
        self.bucket = torch.from_file(path, shared=True, size=size, dtype=self.dtype)
        return {"file": path}

    def link_bucket(self, size: int, address: Address | None) -> None:
        self.bucket = torch.empty(size, dtype=self.dtype, device=self.device)
        self._link = side_group(address, self.device) if address else None

    @torch.no_grad()
    def send(self, entries: Entries, step: int | None = None) -> None:
        filled = self.bucket[: size_of(entries)]
        self.fill(laid_out(filled, entries), filled, step)
        if self._link:
            _broadcast(self._link, filled)
        _settle(filled)


class Receiver:
    """One GPU's end. It hands out copies, and accounts for every tensor."""

    def __init__(self, address: Address, expected: Mapping[str, Sequence[int]], device: torch.device) -> None:
        self._expected = {name: tuple(shape) for name, shape in expected.items()}
        self._missing = set(expected)
        dtype, size = getattr(torch, address["dtype"]), address["size"]
        self._link = side_group(address, device) if "store" in address else None
        if "file" in address:
            self._bucket = torch.from_file(address["file"], shared=True, size=size, dtype=dtype)
            Path(address["file"]).unlink()
        else:
            self._bucket = torch.empty(0 if "ipc" in address else size, dtype=dtype, device=device)
        if "ipc" in address:
            storage = torch.UntypedStorage._new_shared_cuda(self._bucket.device.index, *address["ipc"])
            self._bucket.set_(storage, 0, (size,), (1,))

    def receive(self, entries: Entries) -> dict[str, Tensor]:
        filled = self._bucket[: size_of(entries)]
        if self._link:
            _broadcast(self._link, filled)
        for name, shape in entries:
            if self._expected.get(name) != tuple(shape):
                raise UserError(f"The weight sync brought {name} of shape {tuple(shape)}, which the sampler lacks.")
            self._missing.discard(name)
        copies = {name: tensor.clone() for name, tensor in laid_out(filled, entries).items()}
        _settle(filled)
        return copies

    def finish(self) -> None:
        missing, self._missing = sorted(self._missing), set(self._expected)
        if missing:
            raise UserError(f"The weight sync left out {len(missing)} of the sampler's tensors, as {missing[0]}.")

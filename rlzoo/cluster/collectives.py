"""A worker that tries collectives with other GPUs, before any model is loaded."""

import time

import torch

from rlzoo.cluster.rendezvous import side_group
from rlzoo.cluster.transfer import Address
from rlzoo.errors import UserError


class Exchanger:
    def __init__(self, gpu: int) -> None:
        self._device = torch.device("cuda", gpu) if torch.cuda.is_available() else torch.device("cpu")
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)

    def exchange(self, address: Address | None) -> float | None:
        """The speed of a sum over the group, in GB a second. Without an address, this worker sits out."""
        if address is None:
            return None
        group, rank, members = side_group(address, self._device), address["rank"], address["members"]
        ranks = torch.arange(members, device=self._device)
        arrived = torch.zeros_like(ranks)
        group.alltoall_base(arrived, rank * members + ranks, [], []).wait()
        if wrong := (arrived != ranks * members + rank).nonzero().flatten().tolist():
            raise UserError(f"What member {wrong[0]} of the group sent arrived altered.")
        for _ in range(2):  # the first sets up the links
            values = torch.full((2**26 if self._device.type == "cuda" else 2**18,), rank + 1.0, device=self._device)
            began = time.perf_counter()
            group.allreduce([values]).wait()
            if not bool((values == members * (members + 1) / 2).all()):
                raise UserError("A sum over the group came out wrong.")
        speed = values.nbytes / 1e9 / (time.perf_counter() - began)
        group.shutdown()
        return speed

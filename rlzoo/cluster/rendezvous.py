"""Where the members of a process group find each other: a file on one machine, and a TCP port across several.

A file's lock often does not hold across machines.
"""

import socket
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

_TCP = "tcp://"


def serve(address: str) -> tuple[str, Any]:
    """A place at this address, and the store that must stay alive there."""
    # Our own socket, since torch's would listen on every interface.
    listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = listener.getsockname()[1]
    store = dist.TCPStore(address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    return f"{_TCP}{address}:{port}", store


def meet(place: str | Path, members: int, timeout: timedelta) -> Any:
    if str(place).startswith(_TCP):
        address, _, port = str(place).removeprefix(_TCP).rpartition(":")
        return dist.TCPStore(address, int(port), timeout=timeout)
    store = dist.FileStore(str(place), members)
    store.set_timeout(timeout)
    return store


def side_group(address: dict[str, Any], device: torch.device) -> Any:
    """A group beside the default one, which Megatron and vLLM each own."""
    timeout = timedelta(minutes=address["minutes"])
    kind: Any = dist.ProcessGroupNCCL if device.type == "cuda" else dist.ProcessGroupGloo
    return kind(meet(address["store"], address["members"], timeout), address["rank"], address["members"], timeout)

"""What one machine has. It runs on that machine, and needs no Ray."""

import contextlib
import os
import platform
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import rlzoo
from rlzoo.errors import UserError

_LEAST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
_PACKAGES = ("torch", "transformers", "ray", "vllm", "megatron-core", "transformer-engine")
FP8_CAPABILITY = (8, 9)


class Card(NamedTuple):
    name: str
    memory_gb: float
    capability: tuple[int, int]


@dataclass(frozen=True)
class Facts:
    host: str
    versions: dict[str, str]
    driver: str | None
    cuda_fault: str | None
    cards: tuple[Card, ...]
    memory_gb: float | None
    disk_gb: float | None
    """Free, where the runs go."""
    unseen: tuple[str, ...]
    """Paths that the command sees, and this machine does not."""


def facts(on_gpus: bool, sign: Path, needed: Sequence[Path]) -> Facts:
    """It writes the file `sign`, by which the command learns whether the folder is shared."""
    import torch

    disk = None
    with contextlib.suppress(OSError):
        sign.write_text(platform.node())
        disk = shutil.disk_usage(sign).free / 1e9
    fault = cuda_fault() if on_gpus else None
    found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if on_gpus and not fault else 0))
    cards = tuple(Card(each.name, each.total_memory / 1e9, (each.major, each.minor)) for each in found)
    unseen = tuple(str(path) for path in needed if not path.exists())
    return Facts(platform.node(), versions(), driver(), fault, cards, _memory_gb(), disk, unseen)


def versions() -> dict[str, str]:
    found = {"rlzoo": rlzoo.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def driver() -> str | None:
    listing = Path("/proc/driver/nvidia/version")
    found = re.search(r"\b\d{3,}\.\d+(\.\d+)?", listing.read_text()) if listing.exists() else None
    return found[0] if found else None


def cuda_fault() -> str | None:
    """Why this process cannot use CUDA, with the fix."""
    import torch

    if torch.cuda.is_available():
        return None
    if (built_for := torch.version.cuda) is None:
        return f"PyTorch {torch.__version__} was built without CUDA. Install the `cluster` extra in a new environment."
    least, installed = _LEAST_DRIVER.get(int(built_for.partition(".")[0]), 0), driver()
    if installed and int(installed.partition(".")[0]) < least:
        return f"The NVIDIA driver is {installed}, but PyTorch's CUDA {built_for} needs {least} or later. Upgrade it."
    return "CUDA does not start. Run nvidia-smi there, and check that the job or container was given the GPUs."


def require_cuda() -> None:
    if fault := cuda_fault():
        raise UserError(f"{platform.node()} cannot use the GPUs that were reserved. {fault}")


def fp8_fault(name: str, capability: tuple[int, int]) -> str | None:
    """vLLM would go on with fp8 weights alone, and the track would not be what it says."""
    if capability >= FP8_CAPABILITY:
        return None
    return (
        f"{name} has compute capability {capability[0]}.{capability[1]}, and fp8 arithmetic needs 8.9. "
        "Set the track's activations to bf16, which keeps its fp8 weights."
    )


def in_mask_order(ids: Sequence[str | int], mask: Sequence[str] | None) -> list[str]:
    """Ray lists a worker's GPUs in any order. Neighbours in the node's own order share links."""
    return sorted(map(str, ids), key=[*map(str, mask)].index if mask else int)


def _memory_gb() -> float | None:
    """A scheduler or a container may grant less than the machine has."""
    if not hasattr(os, "sysconf"):
        return None
    limits, membership = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")], Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for each in (group, *group.parents):
            for limit in (Path(each, "memory.max"), Path("memory", each, "memory.limit_in_bytes")):
                with contextlib.suppress(OSError, ValueError):
                    limits.append(int(("/sys/fs/cgroup" / limit).read_text()))
    return min(limits) / 1e9

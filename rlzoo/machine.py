"""What this machine has."""

import os
import platform
import re
from pathlib import Path

PORTABLE = "portable"
_made_portable: set[int] = set()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_be_portable() -> bool:
    listing = Path("/proc/cpuinfo")
    return listing.exists() and {"avx2", "fma"} <= set(listing.read_text().split())


def use_portable_arithmetic() -> None:
    """Holds PyTorch and MKL to code that gives the same bits on every x86-64 CPU with AVX2.

    Each reads its choice once, when it first computes, and keeps it. So this is only for a process of rlzoo's own.
    """
    if can_be_portable():
        os.environ.update(ATEN_CPU_CAPABILITY="avx2", MKL_CBWR="COMPATIBLE")
        _made_portable.add(os.getpid())


def is_portable() -> bool:
    return os.getpid() in _made_portable


def arithmetic(capability: str) -> str:
    """What this process really uses, given the instructions that PyTorch chose."""
    return PORTABLE if is_portable() and capability == "AVX2" else capability


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)$", listing.read_text(), re.MULTILINE) if listing.exists() else None
    return found[1] if found else platform.processor() or platform.machine()

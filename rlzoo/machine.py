"""What this machine has."""

import os
import platform
import re
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)$", listing.read_text(), re.MULTILINE) if listing.exists() else None
    return found[1] if found else platform.processor() or platform.machine()

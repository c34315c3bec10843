"""The time, speed and memory of each phase of a step."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch

from rlzoo.engine.measure import Metrics


class Phases:
    def __init__(self, peak_memory: Callable[[str], float | None] | None) -> None:
        self._peak_memory = peak_memory
        self.seconds: dict[str, float] = defaultdict(float)
        """Over the whole run."""
        self._taken: dict[str, float] = defaultdict(float)
        self._memory: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        taken = time.perf_counter() - began
        self.seconds[name] += taken
        self._taken[name] += taken
        if self._peak_memory and (peak := self._peak_memory(name)) is not None:
            self._memory[name] = max(self._memory[name], peak)

    def take(self, tokens: Mapping[str, int]) -> Metrics:
        """The figures since the last call, given the response tokens that each phase went through."""
        figures: Metrics = {f"seconds/{name}": taken for name, taken in self._taken.items()}
        figures |= {f"tokens_per_second/{name}": tokens[name] / self._taken[name] for name in tokens if tokens[name]}
        figures |= {f"memory_gb/{name}": peak for name, peak in self._memory.items()}
        self._taken.clear()
        self._memory.clear()
        return figures


def peak_gb(device: torch.device) -> float | None:
    """The most that this process held on the device since the last call. For a CPU, only Linux tells."""
    if device.type == "cuda":
        peak = torch.cuda.max_memory_reserved(device)
        torch.cuda.reset_peak_memory_stats(device)
        return peak / 1e9
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        Path("/proc/self/clear_refs").write_text("5")  # which resets that figure
    except OSError:
        return None
    return int(found[1]) * 1024 / 1e9 if found else None

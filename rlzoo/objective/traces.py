"""Finds and undoes what an algorithm's code changes in rlzoo and in torch, which its rivals and its scores rely on."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

_ONEDNN: Any = torch.backends.mkldnn
_LIBRARIES = ("builtins", "math", "statistics", "torch", "torch.nn.functional")
_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "default device": (torch.get_default_device, torch.set_default_device),
    "number of threads": (torch.get_num_threads, torch.set_num_threads),
    "seed": (torch.initial_seed, torch.manual_seed),
    "gradient mode": (torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "choice of deterministic kernels": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "autocast": (partial(torch.is_autocast_enabled, "cpu"), partial(torch.set_autocast_enabled, "cpu")),
    "use of oneDNN": (lambda: _ONEDNN.enabled, partial(setattr, _ONEDNN, "enabled")),
    "precision of products": (
        lambda: _ONEDNN.matmul.fp32_precision,
        partial(setattr, _ONEDNN.matmul, "fp32_precision"),
    ),
}
_TORCH, _ABSENT = str(Path(torch.__file__).parent), object()


@contextmanager
def traces_undone() -> Iterator[list[str]]:
    """When the block ends, the list names what it had changed."""
    settings = {name: read() for name, (read, _) in _SETTINGS.items()}
    spaces, changed = [(owner, dict(vars(owner))) for owner in _owners()], list[str]()
    try:
        yield changed
    finally:
        for owner, before in spaces:
            for name in _altered(owner, before):
                changed.append(f"{owner.__name__}.{name}")
                setattr(owner, name, before[name]) if name in before else delattr(owner, name)
        for name, (read, write) in _SETTINGS.items():
            if read() != settings[name]:
                changed.insert(0, f"torch's {name}")
                write(settings[name])


def _owners() -> Iterator[Any]:
    yield torch.Tensor
    for name, module in list(sys.modules.items()):
        if name in _LIBRARIES:
            yield module
        elif name.partition(".")[0] == "rlzoo":
            yield module
            yield from (each for each in vars(module).values() if isinstance(each, type) and each.__module__ == name)


def _altered(owner: Any, before: Mapping[str, object]) -> list[str]:
    now = vars(owner)
    altered = [name for name, value in now.items() if before.get(name, _ABSENT) is not value]
    return [name for name in altered if not _is_routine(owner, name, before)] + list(before.keys() - now.keys())


def _is_routine(owner: Any, name: str, before: Mapping[str, object]) -> bool:
    """Imports, pydantic and torch itself fill in names as they go."""
    value = vars(owner)[name]
    from_torch = getattr(getattr(value, "__code__", None), "co_filename", "").startswith(_TORCH)
    filled_in = name.startswith("__") or owner.__name__ in _LIBRARIES
    is_submodule = isinstance(value, ModuleType) and value.__name__ == f"{owner.__name__}.{name}"
    return from_torch or is_submodule or name.startswith("__pydantic") or (name not in before and filled_in)

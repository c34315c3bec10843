"""Lets megatron-core, which takes CUDA for granted, run on a CPU."""

import contextlib
import functools
import sys

import torch
import torch.distributed as dist
from torch.utils._device import _device_constructors

CPU = torch.device("cpu")


class Stream:
    def __init__(self, *_, **__):
        self.wait_stream = self.wait_event = self.record_event = self.synchronize = lambda *_: self


def on_cpu(factory):
    @functools.wraps(factory)
    def make(*arguments, **options):
        cuda = str(options.get("device")).startswith("cuda")
        return factory(*arguments, **options | ({"device": CPU} if cuda else {}))

    return make


def apply():
    # torch must list its own factories first, or `with torch.device(...)` stops applying to them.
    _device_constructors()
    for name in ("zeros", "ones", "tensor", "empty"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    cuda = torch.cuda
    cuda.current_device = lambda: CPU
    cuda.get_rng_state = cuda.random.get_rng_state = lambda *_, **__: torch.get_rng_state()
    cuda.Stream = cuda.current_stream = Stream
    cuda.stream = lambda _: contextlib.nullcontext()
    cuda.synchronize = lambda *_: None
    torch.Tensor.cuda = lambda self, *_, **__: self

    plain_type, plain_exchange = torch.Tensor.type, dist.all_to_all_single

    def type_name(self, *arguments, **options):
        found = plain_type(self, *arguments, **options)
        asked_by_megatron = sys._getframe(1).f_globals["__name__"].startswith("megatron.")
        return found.replace("torch.", "torch.cuda.") if asked_by_megatron and isinstance(found, str) else found

    def exchange(output, given, output_split_sizes=None, input_split_sizes=None, **options):
        sizes = (each.tolist() if hasattr(each, "tolist") else each for each in (output_split_sizes, input_split_sizes))
        return plain_exchange(output, given, *sizes, **options)

    torch.Tensor.type, dist.all_to_all_single = type_name, exchange

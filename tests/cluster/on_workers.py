"""Functions that the tests run inside workers."""

import os
import signal
import sys
from unittest.mock import patch

import torch
import torch.distributed as dist

from rlzoo.cluster.collectives import Exchanger

FAULTY_EXCHANGER = "on_workers:CutOff"


class CutOff(Exchanger):
    def exchange(self, address):
        if address["rank"] == 1:
            os.write(2, b"no route to the other node\n")
            raise ConnectionError("cut off")
        return super().exchange(address)


def megatron_gradient(host):
    """Whole, under transformers' names. The distributed optimiser leaves each rank only its share."""
    from rlzoo.cluster.megatron import weights

    rank = host._worker
    for buffer in (*rank.optimiser.model.buffers, *rank.optimiser.model.expert_parallel_buffers):
        group = buffer.data_parallel_group
        for bucket in buffer.buckets:
            share = bucket.grad_data.chunk(group.size())[group.rank()].clone()
            dist.all_gather_into_tensor(bucket.grad_data, share, group)
    gradients = [(name, parameter.main_grad) for name, parameter in rank.body.named_parameters()]
    whole = {name: torch.zeros(shape, device=rank.device) for name, shape in rank.shapes.items()}
    weights.write_owned(weights.pieces(gradients, rank._model, rank.position), whole)
    for tensor in whole.values():
        dist.all_reduce(tensor)
    return {name: tensor.cpu() for name, tensor in whole.items()}


def scale_weight(host, name, place, factor):
    host._worker._learner.current[name].data[place] *= factor


def bytes_on_device(host):
    return sum(each.untyped_storage().nbytes() for part in host._worker.on_device() for each in part)


def fusions(host):
    """Those that would be on with Transformer Engine, and that Megatron knows."""
    from rlzoo.cluster.megatron.model import configuration

    rank = host._worker
    given = configuration(rank._model, rank._settings.megatron, torch.device("cuda"), True)
    return {
        name for name, on in given.items() if name.endswith("_fusion") and on and not getattr(rank.body.config, name)
    }


def network(host):
    from megatron.core import parallel_state

    return os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS"), parallel_state._DATA_PARALLEL_GROUP_GLOO


def exchange_experts_on_arrival(host):
    """In the next sync only."""
    receiver = host._worker._engine.llm_engine.model_executor.driver_worker.worker.rlzoo_receiver

    def receive(entries):
        arrived = type(receiver).receive(receiver, entries)
        for name in arrived.keys() & {f"model.layers.1.mlp.experts.{part}_proj" for part in ("gate_up", "down")}:
            arrived[name][[0, 1]] = arrived[name][[1, 0]]
        return arrived

    receiver.receive, finish = receive, receiver.finish
    receiver.finish = lambda: (vars(receiver).pop("receive", None), finish())


def limit_candidates(host, most):
    sys.modules[type(host._worker).__module__].MOST_CANDIDATES = most


def engine_steps(host, request):
    """How many steps the engine takes over a request, and the responses' lengths."""
    engine = host._worker._engine.llm_engine
    with patch.object(engine, "step", wraps=engine.step) as step:
        lengths = host._worker.generate(request).lengths
    return step.call_count, lengths


def current_weights(host):
    return {name: weight.detach().clone() for name, weight in host._worker.weights_after(None).items()}


def is_asleep(host):
    return host._worker._engine.llm_engine.is_sleeping()


def whereabouts(host):
    import ray

    return ray.get_runtime_context().get_node_id(), os.environ["CUDA_VISIBLE_DEVICES"]


def die(host):
    os.kill(os.getpid(), signal.SIGKILL)

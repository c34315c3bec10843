"""Functions that the tests run inside workers."""

import os
import signal

import torch
import torch.distributed as dist


def megatron_gradient(host):
    """Whole, under transformers' names. The distributed optimiser leaves each rank only its share."""
    from rlzoo.backends.cluster.megatron import weights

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


def is_asleep(host):
    return host._worker._engine.llm_engine.is_sleeping()


def whereabouts(host):
    import ray

    return ray.get_runtime_context().get_node_id(), os.environ["CUDA_VISIBLE_DEVICES"]


def die(host):
    os.kill(os.getpid(), signal.SIGKILL)

"""The values that other trainers computed, and batches to go with them."""

import json
from pathlib import Path

import torch

import rlzoo

REFERENCE = json.loads((Path(__file__).parent / "reference" / "objectives.json").read_text())
BATCHES = list(REFERENCE["batches"])


def tensor(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype)


def rewards_of(name, dtype=torch.float64):
    stored = REFERENCE["batches"][name]
    return tensor(stored["rewards"], dtype).view(-1, stored["group_size"])


def reference_batch(name, advantages, dtype=torch.float64, **more):
    stored = REFERENCE["batches"][name]
    fields = {key: tensor(stored[key], dtype) for key in ("logp", "old_logp", "rollout_logp", "ref_logp")}
    fields["logp"].requires_grad_()
    return rlzoo.Batch(**fields, mask=tensor(stored["mask"]).bool(), advantages=advantages.flatten(), **more)


def small_batch(log_ratio, advantages, log_rho=None, mask=None):
    """A batch with the given log r and log rho, whose old policy gives every token log-prob -3."""
    log_ratio = tensor(log_ratio)
    old = torch.full_like(log_ratio, -3.0)
    return rlzoo.Batch(
        logp=(old + log_ratio).requires_grad_(),
        old_logp=old,
        rollout_logp=old if log_rho is None else old - tensor(log_rho),
        mask=torch.ones_like(old, dtype=torch.bool) if mask is None else tensor(mask).bool(),
        advantages=tensor(advantages),
    )


def loss_and_gradient(algorithm, batch):
    loss = algorithm.loss(batch).loss
    return loss.item(), torch.autograd.grad(loss, batch.logp)[0]

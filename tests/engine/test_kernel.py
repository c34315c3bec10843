"""The compiled kernel on awkward inputs, against plain PyTorch."""

import random
from dataclasses import replace

import pytest
import torch
from support import assert_near, request, start_model

from rlzoo.engine.models.logprobs import token_logprobs
from rlzoo.engine.models.rollout import Rollout


def trainable(loaded):
    return {name: weight.clone().requires_grad_() for name, weight in loaded.weights.items()}


def tangled_rollout(rows):
    """Over two tokens, so that prompts and responses repeat, extend each other and part at every position."""
    rng = random.Random(rows)
    prompts, responses = ([rng.choices((7, 30), k=rng.randint(1, longest)) for _ in range(rows)] for longest in (3, 40))
    return Rollout.of(prompts, responses)


@pytest.mark.parametrize("rows", [1, 130])
@pytest.mark.parametrize("replayed", [False, True])
def test_shared_beginnings_change_nothing(rows, replayed):
    rollout, results = tangled_rollout(rows), []
    generator = torch.Generator().manual_seed(0)
    # Rows that begin alike may still be told to use different experts.
    replay = (torch.randint(2, (*rollout.ids.shape, 1, 1), generator=generator) + torch.tensor([0, 5])).byte()
    replay = replay.expand(-1, -1, 3, -1) if replayed else None
    slopes = torch.randn(int(rollout.lengths.sum()), 64, generator=generator)
    for loaded in (start_model(True), start_model(False)):
        weights = trainable(loaded)
        hidden, routes = loaded.model.forward(weights, rollout, replay)
        (hidden * slopes).sum().backward()
        inputs = torch.arange(rollout.ids.shape[1]) < (rollout.prompt_lengths + rollout.lengths - 1)[:, None]
        del weights["lm_head.weight"]
        results.append([hidden, routes[inputs].float(), *(weight.grad for weight in weights.values())])
    for got, wanted in zip(*results, strict=True):
        assert_near(got, wanted)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("used", [(1.0, 0.0), (0.0, 1.0), (1.0, -2.0)])
def test_log_probs_and_entropy_carry_their_gradients(compiled, used):
    loaded, generator = start_model(compiled), torch.Generator().manual_seed(0)
    hidden, wanted = torch.randn(101, 64, generator=generator), torch.randint(112, (101, 3), generator=generator)
    weights, slopes = trainable(loaded), torch.randn(101, 1, generator=generator)
    inputs = (hidden.requires_grad_(), weights["lm_head.weight"])
    literal = torch.distributions.Categorical(logits=hidden @ inputs[1].T / 0.7)
    results = []
    for read in (
        token_logprobs(loaded.model, weights, hidden, wanted, 0.7, entropy=True),
        (literal.logits.gather(1, wanted), literal.entropy()),
    ):
        loss = sum(scale * (slopes * part.view(101, -1)).sum() for scale, part in zip(used, read, strict=True) if scale)
        results.append([*read, *torch.autograd.grad(loss, inputs)])
    for got, expected in zip(*results, strict=True):
        assert_near(got, expected)


def test_what_would_index_past_memory_is_refused():
    loaded, rollout = start_model(), tangled_rollout(4)
    model, weights = loaded.model, loaded.weights
    replay = torch.full((*rollout.ids.shape, 3, 2), 16, dtype=torch.uint8)
    for message, call in (
        ("Token ids", lambda: model.forward(weights, replace(rollout, ids=rollout.ids + 82), None)),
        ("Token ids", lambda: model.generate(weights, "exact", replace(request(prompts=1), prompts=[[-1]]), None)),
        ("Token ids", lambda: token_logprobs(model, weights, torch.zeros(1, 64), torch.tensor([[112]]), 1.0)),
        ("must fit", lambda: model.forward(weights, replace(rollout, ids=rollout.ids[:, :-1]), None)),
        ("Replayed experts", lambda: model.forward(weights, rollout, replay)),
        ("has shape", lambda: model.forward(weights | {"model.norm.weight": torch.ones(3)}, rollout, None)),
    ):
        with pytest.raises(ValueError, match=message):
            call()

"""Fresh noise on the sampler's choice of experts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from support import request, start_model, trainer

import rlzoo
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.jitter import Jitter
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.settings import EngineSettings, Track
from rlzoo.seeding import sequence_seeds

JITTER = ("tracks.exact.route_jitter=0.4", "evaluation.every=2", "steps=4")


def sampled(asked, compiled=True, jitter=0.4, **settings):
    return EmbeddedSampler(start_model(compiled), Track(route_jitter=jitter), **settings).generate(asked)


@pytest.mark.parametrize(("prompts", "group"), [(3, 1), (18, 8)])
def test_the_kernel_and_pytorch_flip_the_same_experts(prompts, group):
    kernel, plain = (sampled(request(prompts, group), compiled) for compiled in (True, False))
    assert torch.equal(kernel.ids, plain.ids)
    assert torch.equal(kernel.routes, plain.routes)
    torch.testing.assert_close(kernel.logp, plain.logp, atol=1e-4, rtol=0)
    assert not torch.equal(kernel.routes[:, :3], sampled(request(prompts, group), jitter=0).routes[:, :3])


def test_the_first_router_ranks_its_logits_plus_noise_in_units_of_their_spread():
    from transformers import AutoModelForCausalLM

    asked = request(40, 1, route_jitter=0.4)
    ids = torch.tensor([prompt[:4] for prompt in asked.prompts])
    model = AutoModelForCausalLM.from_pretrained(model_folder("start"))
    logits = model(ids, output_router_logits=True).router_logits[0].detach().numpy()
    noise = Jitter(asked, 3, 16).noise(ids, torch.ones_like(ids, dtype=bool))[:, 0].numpy()
    wanted = np.argsort(-(logits + noise * logits.std(1, keepdims=True)))[:, :2]
    assert sampled(asked).routes[:, :4, 0].flatten(0, 1).tolist() == wanted.tolist()


def test_the_noise_is_gaussian_and_new_for_each_token_layer_expert_and_step():
    ids = torch.full((200, 30), 7)
    one, other = (
        Jitter(request(200, 1, route_jitter=0.4, seeds=sequence_seeds(200, step)), 3, 16)
        .noise(ids, ids > 0)
        .view(200, 30, 3, 16)
        for step in (1, 2)
    )
    assert stats.kstest(one.flatten(), "norm", (0, 0.4)).pvalue > 0.001
    for neighbour in (other, *(one.roll(1, axis) for axis in range(4))):
        assert abs(np.corrcoef(one.flatten(), neighbour.flatten())[0, 1]) < 0.01


def test_a_group_is_sampled_alike_whatever_is_decoded_beside_it():
    asked = request(6, 4)
    whole, apart = sampled(asked), sampled(asked, engine=EngineSettings(decode_tokens=1))
    assert torch.equal(whole.logp, apart.logp)
    assert not torch.equal(whole.routes[:, :3], sampled(replace(asked, seeds=asked.seeds + 1)).routes[:, :3])


def test_a_resumed_run_repeats_bit_for_bit():
    unbroken, first, second = (trainer("grpo", "exact", *JITTER) for _ in range(3))
    wanted = [unbroken.step() for _ in range(4)]
    got = [first.step() for _ in range(2)]
    second.load_state_dict(first.state_dict())
    assert got + [second.step() for _ in range(2)] == wanted
    assert all(line["router_flips"] > 0.15 and line["k3_kl"] > 1e-3 for line in wanted)


def test_replaying_the_samplers_routes_removes_it_exactly():
    replayed = trainer("grpo", "exact", *JITTER, "engine.replay=r3")
    for line in (replayed.step() for _ in range(3)):
        assert line["logp_abs_diff_max"] < 2e-5  # the rounding of fp32, as with no fault at all
        assert line["mismatch_no_replay"] > 0.05


def test_it_never_reaches_the_evaluator():
    wild, calm = (trainer("grpo", "exact", f"tracks.exact.route_jitter={size}") for size in (5, 0))
    assert torch.equal(*(each.backend.evaluator.generate(request()).logp for each in (wild, calm)))
    assert wild.step()["start_accuracy"] == calm.step()["start_accuracy"]


def test_a_back_end_that_cannot_add_it_refuses(cli):
    with pytest.raises(rlzoo.UserError, match="no experts"):
        EmbeddedSampler(load_model(model_folder("start-dense"), EngineSettings()), Track(route_jitter=0.4))
    refusal = cli.refusal("train", "--suite", "standard", "--track", "routing", "--set", "engine.sampler=vllm")
    assert "vLLM cannot add route_jitter" in refusal

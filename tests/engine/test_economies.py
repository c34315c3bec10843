"""What the embedded back end does on a GPU to save memory and time, counted on a CPU."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from support import assert_near, experience, request
from tiny_models import tiny_model

import rlzoo
from rlzoo.engine.embedded.backend import economise, embedded_backend
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models import cached_attention
from rlzoo.engine.models.load_model import Loaded, load_model
from rlzoo.engine.models.pretrained import Pretrained
from rlzoo.engine.models.rollout import Request
from rlzoo.engine.settings import EngineSettings, RunSettings, Track

BF16 = RunSettings(engine=EngineSettings(precision="bf16"), sampler=Track(weights="bf16", activations="bf16"))


def backend_of(kind, folder, settings=None, **sizes):
    tiny_model(kind, folder, **sizes)
    loaded = load_model(folder, EngineSettings(device="cpu"))
    return loaded.model, embedded_backend(loaded, settings or RunSettings())


@pytest.mark.parametrize(("free_gb", "waves"), [(50, 3), (10, 19), (1, 128)])
def test_waves_follow_the_cards_free_memory(free_gb, waves, monkeypatch):
    """Qwen3-1.7B at 4,200 tokens: 499 MB of cache and 5 MB of logits a sequence, beside 3.4 GB of bf16 weights."""
    sizes = {"num_hidden_layers": 28, "hidden_size": 2048, "intermediate_size": 6144, "tie_word_embeddings": True}
    with torch.device("meta"):
        config = transformers.Qwen3Config(num_attention_heads=16, num_key_value_heads=8, head_dim=128, **sizes)
        model = Pretrained(transformers.AutoModelForCausalLM.from_config(config))
    economise(model, BF16)
    sampler = EmbeddedSampler(Loaded(model, model.own_weights(), SimpleNamespace(type="cuda")), Track())
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gb * 1e9, 80e9))
    asked = Request([[5] * 104] * 128, 1, np.zeros(128, np.uint64), 4096, (), 1.0)
    room = max(1, int(0.6 * (free_gb - 3.44) / 0.504))
    assert len(list(sampler._split(asked))) == -(-128 // room) == waves


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "gpt_oss", "gpt2"])
def test_recomputation_keeps_the_gradient_and_saves_one_input_a_layer(kind, tmp_path):
    model, backend = backend_of(kind, tmp_path, num_hidden_layers=6)
    learner, rollout = backend.learner, backend.sampler.generate(request(max_tokens=20, stop_ids=()))
    learner.update(given := experience(learner, rollout), rlzoo.algorithm("grpo"), 0)
    given = replace(given, replay=rollout.routes)  # the weights have moved, so these are not its own routes
    weights, gradients, saved = {each.data_ptr() for each in learner.current.values()}, [], [{}, {}]
    for model.recomputes, sizes in zip((False, True), saved, strict=True):

        def count(tensor, sizes=sizes):
            sizes[tensor.data_ptr()] = 0 if tensor.data_ptr() in weights else tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            kept = model.forward(learner.current, rollout, given.replay)
        learner.backward(given, rlzoo.algorithm("grpo"), 0)
        gradients.append(learner.gradient.clone())
    assert_near(*gradients, 1e-6)
    whole, recomputed = (sum(each.values()) for each in saved)
    assert recomputed < 4 * 32 * (6 + 4) * rollout.ids.numel() < whole / 5
    assert kept.hidden.requires_grad


@pytest.mark.parametrize("kind", ["qwen3", "granitemoe"])
def test_bf16_halves_the_cache_and_moves_log_probs_by_its_rounding(kind, tmp_path, monkeypatch):
    model, backend = backend_of(kind, tmp_path, BF16, initializer_range=0.05)
    rollout = backend.evaluator.generate(request(max_tokens=6))
    given, layers, update = experience(backend.learner, rollout), set(), cached_attention.RoomyLayer.update
    backend.learner.backward(given, rlzoo.algorithm("rloo"), 0)
    exact = backend.learner.gradient.clone()
    economise(model, BF16)
    monkeypatch.setattr(
        cached_attention.RoomyLayer, "update", lambda *given, **_: layers.add(given[1].dtype) or update(*given)
    )
    for logp in (backend.sampler.logprobs(rollout, 1.0), backend.learner.logprobs(rollout).logp):
        assert 1e-5 < (logp - rollout.logp)[rollout.mask].abs().mean() < 0.02
    backend.learner.backward(given, rlzoo.algorithm("rloo"), 0)
    assert (layers, backend.learner.gradient.dtype) == ({torch.bfloat16}, torch.float32)
    assert torch.cosine_similarity(backend.learner.gradient, exact, 0) > 0.99


@pytest.mark.parametrize(("activations", "in_bf16"), [("exact", False), ("fp16", False), ("bf16", True), ("fp8", True)])
def test_bf16_adds_no_error_to_a_track_that_is_finer(activations, in_bf16):
    economise(model := SimpleNamespace(), BF16.model_copy(update={"sampler": Track(activations=activations)}))
    assert model.in_bf16 == in_bf16


def test_a_cache_that_outgrows_its_room_and_drops_rows_stays_right(tmp_path, monkeypatch):
    monkeypatch.setattr(cached_attention, "SPARE_TOKENS", 3)
    _, backend = backend_of("qwen3", tmp_path)
    rollout = backend.sampler.generate(request(max_tokens=20, stop_ids=range(25)))
    assert rollout.lengths.min() < 5 < 15 < rollout.lengths.max()
    assert_near(rollout.logp, backend.learner.logprobs(rollout).logp, 1e-4)

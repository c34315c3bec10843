"""Megatron on other models than the start checkpoint, and in bf16."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from on_workers import bytes_on_device
from pairs import pair
from support import ROOT, assert_near, experience
from test_megatron import ALL_KINDS, COMMON, TWO, assert_same_gradient, assert_trains_alike, sampled
from tiny_models import tiny_model

import rlzoo
from rlzoo.cluster.backend import require_agreement
from rlzoo.engine.loop import Trainer
from rlzoo.engine.models.rollout import Rollout
from rlzoo.errors import UserError
from rlzoo.files.tensors import load_tensors, save_tensors
from rlzoo.tasks.wordy import WordyTask

# transformers gives a pad token's embedding no gradient, and these prompts use every low id.
SIZES = {"pad_token_id": None, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SGD = ("optimiser.kind=sgd", "optimiser.learning_rate=0.1", "optimiser.warmup_updates=0")


@pytest.mark.parametrize(
    ("kind", "config", "changes"),
    [
        ("qwen3", {"tie_word_embeddings": True}, (*ALL_KINDS, "megatron.expert_parallel=1", "engine.replay=off")),
        ("qwen2", {}, (*ALL_KINDS, "megatron.expert_parallel=1", "engine.replay=off")),
        ("qwen3_moe", {"norm_topk_prob": False, "router_aux_loss_coef": 0.1}, (*SGD, "cluster.offload=true")),
    ],
    ids=["dense-and-tied", "biased-attention", "gates-not-renormalised-sgd-offloaded"],
)
def test_other_models(two_nodes, tmp_path, kind, config, changes):
    tiny_model(kind, tmp_path / "model", **SIZES, **config)
    with pair(tmp_path, *COMMON, *changes, model=tmp_path / "model") as both:
        assert_same_gradient(both, experience(both.local.learner, sampled(both)), "grpo")
        assert_trains_alike(both, tmp_path / "exported")


def test_the_relative_clip_cuts_a_spike_as_the_embedded_learner_does_also_after_a_checkpoint(two_nodes, tmp_path):
    with pair(tmp_path, *COMMON, *SGD, "optimiser.learning_rate=0.001", "optimiser.max_grad_ratio=3") as both:
        learner, local, algorithm = both.remote.learner, both.local.learner, rlzoo.algorithm("grpo")
        batch = experience(local, sampled(both))
        spike, start = replace(batch, advantages=50 * batch.advantages), local.base_logp(batch.rollout)
        for each in (learner, local):
            assert each.update(batch, algorithm, 0)["grad_clipped"] == 0
        saved = learner.state_dict()
        learner.update(spike, algorithm, 0)
        learner.load_state_dict(saved)
        for each in (learner, local):
            assert each.update(spike, algorithm, 0)["grad_clipped"] == 1
        assert_near(learner.logprobs(batch.rollout).logp - start, local.logprobs(batch.rollout).logp - start, 0.005)


def test_bf16_stays_near_fp32_and_resumes_exactly(two_nodes, tmp_path):
    changes = (TWO, "megatron.expert_parallel=2", "megatron.precision=bf16", "cluster.offload=true")
    with pair(tmp_path, *COMMON, *changes) as both:
        assert 1e-4 < require_agreement(both.remote, WordyTask(), both.settings) < 0.1
        learner, algorithm = both.remote.learner, rlzoo.algorithm("grpo:eps_low=0.99,eps_high=9")
        batch = experience(both.local.learner, sampled(both))
        wanted = both.local.learner.update(batch, algorithm, 0)["grad_norm"]
        assert learner.update(batch, algorithm, 0)["grad_norm"] == pytest.approx(wanted, rel=0.2)
        saved, unbroken = learner.state_dict(), [learner.update(batch, algorithm, 0) for _ in range(2)]
        assert min(both.inside("learners", bytes_on_device)) > 0
        both.remote.sampler.sync(learner.weights())
        assert both.inside("learners", bytes_on_device) == [0, 0]
        assert require_agreement(both.remote, WordyTask(), both.settings) < 0.1
        learner.load_state_dict(saved)
        first = learner.update(batch, algorithm, 0)
        both.remote.sampler.sync(learner.weights())
        assert [first, learner.update(batch, algorithm, 0)] == unbroken

        (data,) = tmp_path.glob("checkpoint-shards/learner/1/exp_avg/__1_*")
        data.write_bytes(data.read_bytes()[:1000])
        with pytest.raises(UserError, match="exp_avg is damaged"):
            learner.load_state_dict(saved)


def test_in_bf16_the_first_updates_ratio_is_exactly_1(two_nodes, tmp_path):
    changes = ("engine.sampler=embedded", "megatron.precision=bf16", "evaluation.every=0", "optimiser.updates=4")
    with pair(tmp_path, *changes, "optimiser.learning_rate=1e-30", "rollout.prompts=8") as both:
        # With no room between its bounds, it clips every response whose ratio has moved its advantage's way.
        metrics = Trainer(rlzoo.algorithm("gspo:eps_low=0,eps_high=0"), WordyTask(), both.remote, both.settings).step()
    assert metrics["grad_norm"] > 0
    assert metrics["clip_fraction"] == 0


def test_a_stored_checkpoint_of_format_1_goes_on_as_it_would_have(two_nodes, tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1/megatron", tmp_path, dirs_exist_ok=True)
    rollout = Rollout.of([[3, 4, 5]] * 3, [[6, 7, 8, 9], [9, 9, 2, 6], [7, 3, 6, 2]])
    with pair(tmp_path, *COMMON, "optimiser.warmup_updates=2", model=tmp_path / "model") as both:
        learner = both.remote.learner
        learner.load_state_dict({"shards": torch.tensor(1)})
        learner.update(experience(learner, rollout), rlzoo.algorithm("grpo"), 0)
        wanted = torch.tensor(json.loads((tmp_path / "logp-after-the-next-update.json").read_text()))
        torch.testing.assert_close(learner.logprobs(rollout).logp, wanted, atol=1e-4, rtol=0)
        assert (learner.base_logp(rollout) - wanted).abs().max() > 0.01

        shard = tmp_path / "checkpoint-shards/learner/1/0.safetensors"
        save_tensors(shard, {name: value[1:] if value.dim() else value for name, value in load_tensors(shard).items()})
        with pytest.raises(UserError, match="needs the parallel layout that wrote it"):
            learner.load_state_dict({"shards": torch.tensor(1)})

"""vLLM against the learners. Its scheduler, cache, model code and loaders are real; two kernels are ours."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from on_workers import (
    current_weights,
    engine_steps,
    exchange_experts_on_arrival,
    is_asleep,
    limit_candidates,
    scale_weight,
    whereabouts,
)
from pairs import pair
from support import START, experience, request
from tiny_models import tiny_model

import rlzoo
from rlzoo.cluster.backend import require_agreement
from rlzoo.cluster.checksums import SyncFault
from rlzoo.errors import UserError
from rlzoo.tasks.wordy import EOS, WordyTask

FAST = ("optimiser.learning_rate=1e-3", "optimiser.warmup_updates=0")
EMBEDDED = ("engine.learner=embedded", *FAST)
TWO = "cluster.gpus_per_node=2"
LAYOUTS = {
    "shared-embedded": (*EMBEDDED, "cluster.offload=true"),
    "shared-megatron-tensor": (TWO, "vllm.tensor_parallel=2", "megatron.expert_parallel=2", *FAST),
    "separate-megatron-two-engines": (TWO, "cluster.nodes=2", "cluster.sampler_gpus=2", *FAST),
}


def gap(both, asked):
    rollout = both.remote.sampler.generate(asked)
    return float((both.remote.learner.logprobs(rollout).logp - rollout.logp).abs().max())


def long_prompts():
    """Longer than a cache block, so that a second request hits the prefix cache."""
    asked = request(3, 2, max_tokens=6)
    return replace(asked, prompts=[(prompt * 9)[:50] for prompt in asked.prompts])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_log_probs_follow_the_learner_after_a_sync_and_only_then(two_nodes, tmp_path, layout):
    model = START
    if "tensor" in layout:
        # On a CPU, vLLM cannot reload experts whose share is under 32 wide, as the start checkpoint's would be.
        model = tmp_path / "model"
        tiny_model("qwen3_moe", model, hidden_size=64, head_dim=32, num_key_value_heads=2, moe_intermediate_size=64)
    with pair(tmp_path, *LAYOUTS[layout], model=model) as both:
        sampler, learner = both.remote.sampler, both.remote.learner
        assert len(both.sides.buckets) > 3
        assert max(gap(both, request()), gap(both, long_prompts())) < 1e-4
        learner.update(experience(learner, sampler.generate(request())), rlzoo.algorithm("grpo"), 0)
        assert both.inside("samplers", is_asleep)[0] == layout.startswith("shared")
        assert gap(both, request()) > 0.05
        with pytest.raises(UserError, match="wiring fault"):
            require_agreement(both.remote, WordyTask(), both.settings)
        sampler.sync(learner.weights())
        assert max(gap(both, request()), gap(both, long_prompts())) < 1e-4

        learners, samplers = (both.inside(side, whereabouts) for side in ("learners", "samplers"))
        if layout.startswith("shared"):
            assert set(learners) == set(samplers)
        else:
            assert {node for node, _ in learners}.isdisjoint(node for node, _ in samplers)
            assert sorted(gpus for _, gpus in samplers) == ["0", "1"]


class TestOneEngine:
    @pytest.fixture(scope="class")
    @staticmethod
    def both(two_nodes, tmp_path_factory):
        changes = (*EMBEDDED, "rollout.temperature=0.7", "evaluation.probes=0")
        with pair(tmp_path_factory.mktemp("run"), *changes) as made:
            yield made

    def test_temperature_and_top_log_probs(self, both):
        asked = request(temperature=0.7, top_logprobs=5)
        assert gap(both, asked) < 1e-4
        got, wanted = both.remote.sampler.generate(asked), both.local.sampler.generate(asked)
        assert torch.equal(got.top_ids[:, 0].long(), wanted.top_ids[:, 0])
        torch.testing.assert_close(got.top_logp[:, 0], wanted.top_logp[:, 0], atol=1e-4, rtol=0)

    def test_top_p_keeps_the_embedded_samplers_set_and_rho_stays_1(self, both):
        asked = request(temperature=0.7, top_k=6, top_p=0.8)
        assert gap(both, asked) < 1e-4
        got, wanted = both.remote.sampler.generate(asked), both.local.sampler.generate(asked)
        assert torch.equal(got.kept_ids[:, 0, :6], wanted.kept_ids[:, 0])
        assert (got.kept_ids[:, 0, 6:] == -1).all()

    def test_stops_and_truncation(self, both):
        rollout = both.remote.sampler.generate(request(8, 4, max_tokens=18))
        last = rollout.tokens.gather(1, rollout.lengths[:, None] - 1)[:, 0]
        assert torch.equal(rollout.truncated, last != EOS)
        assert set(rollout.lengths[rollout.truncated].tolist()) == {18}
        assert not rollout.truncated.all()

    def test_a_response_depends_on_its_own_seed_alone(self, both):
        def drawn(seeds):
            rollout = both.remote.sampler.generate(request(1, len(seeds), seeds=np.array(seeds, np.uint64)))
            return [tuple(row[:length]) for row, length in zip(rollout.tokens.tolist(), rollout.lengths, strict=True)]

        seeds = request(1, 8).seeds.tolist()
        assert len(set(drawn(seeds))) > 4
        assert drawn(seeds[:2:-1]) == drawn(seeds)[:2:-1]

    def test_a_bound_on_the_candidates_changes_nothing_and_no_response_waits_for_a_wave(self, both):
        asked = request(temperature=0.7, top_logprobs=5)
        whole = both.remote.sampler.generate(asked)
        both.inside("samplers", limit_candidates, 5 * 40 * 6)
        torch.testing.assert_close(both.remote.sampler.generate(asked).tensors(), whole.tensors(), atol=1e-4, rtol=0)
        assert whole.top_ids.element_size() == 4
        steps, lengths = both.inside("samplers", engine_steps, asked)[0]
        assert lengths.sum() / 5 <= steps < sum(wave.max() for wave in lengths.split(5))

    def test_one_experts_up_projection_arrives(self, both):
        for layer in range(3):
            name = f"model.layers.{layer}.mlp.experts.gate_up_proj"
            both.inside("learners", scale_weight, name, (1, slice(32, None)), 3.0)
        assert gap(both, request(temperature=0.7)) > 0.01
        both.remote.sampler.sync(both.remote.learner.weights())
        assert gap(both, request(temperature=0.7)) < 1e-4

    def test_two_experts_that_change_places_fail_the_checksums(self, both):
        both.sides.check_sync()
        both.inside("samplers", exchange_experts_on_arrival)
        with pytest.raises(SyncFault, match=r"engine 0 on node 0.* 2 of the sampler's .*layers\.1\.mlp\.experts"):
            both.sides.check_sync()

    def test_a_missing_or_unknown_tensor_is_an_error(self, both):
        *_, lost = both.sides.buckets.pop()
        with pytest.raises(UserError, match="left out"):
            both.sides.sync(distorted=True)
        with pytest.raises(UserError, match=r"brought model\.extra"):
            both.sides.samplers.all("receive", [("model.extra", lost[1])])


def test_every_fault_matches_the_embedded_samplers_and_evaluation_has_none(two_nodes, tmp_path):
    faults = ("weights=levels9", "weight_noise=0.05", "weight_offset=0.05", "lag=1", "sync_every=2")
    changes = (*EMBEDDED, "vllm.sleep_level=2", *(f"tracks.quantized.{fault}" for fault in faults))
    with pair(tmp_path, *changes, track="quantized") as both:
        remote, local, asked = both.remote, both.local, request(max_tokens=12)
        # Synced as vLLM is, so that both round the very same numbers.
        history, states = [both.inside("learners", current_weights)[0]], []
        for step, due in enumerate([0, 0, 0, 2], 1):
            rollout = remote.sampler.generate(asked)
            local.sampler.sync(history[due].items(), due)
            torch.testing.assert_close(rollout.logp, local.sampler.logprobs(rollout, 1), atol=1e-3, rtol=0)
            assert (rollout.logp - remote.learner.logprobs(rollout).logp).abs().max() > 0.1
            remote.learner.update(experience(remote.learner, rollout), rlzoo.algorithm("grpo"), 0)
            remote.sampler.sync(remote.learner.weights(), step)
            history += both.inside("learners", current_weights)
            states += [remote.sampler.state_dict()]
        tested = remote.evaluator.generate(asked)
        torch.testing.assert_close(tested.logp, remote.learner.logprobs(tested).logp, atol=1e-4, rtol=0)
        local.sampler.sync(history[4].items(), 4)
        torch.testing.assert_close(*(each.sampler.logprobs(tested, 1) for each in (remote, local)), atol=1e-3, rtol=0)
        remote.sampler.load_state_dict(states[2])
        assert torch.equal(remote.sampler.generate(asked).logp, rollout.logp)


def test_granite_with_tied_and_frozen_weights(two_nodes, tmp_path):
    tiny_model("granitemoe", tmp_path / "model", hidden_size=64, intermediate_size=32, tie_word_embeddings=True)
    with pair(tmp_path, *EMBEDDED, "model.trainable=*experts*,*embed*,*q_proj*", model=tmp_path / "model") as both:
        sampler, learner, asked = both.remote.sampler, both.remote.learner, request(max_tokens=8)
        learner.update(experience(learner, sampler.generate(asked)), rlzoo.algorithm("grpo"), 0)
        assert gap(both, asked) > 0.01
        sampler.sync(learner.weights())
        assert gap(both, asked) < 1e-4


def test_the_runner_that_a_gpu_takes_reports_routes_and_top_tokens_scores_and_syncs(two_nodes, tmp_path, monkeypatch):
    """vLLM's newer model runner has sampling code of its own. On a CPU its kernels must be interpreted."""
    from rlzoo.cluster import workers

    interpreted = workers.inherited() | {"VLLM_USE_V2_MODEL_RUNNER": "1", "TRITON_INTERPRET": "1"}
    monkeypatch.setattr(workers, "inherited", lambda: interpreted)
    changes = ("engine.device=cpu", "engine.replay=r3", "vllm.options.kernel_config.enable_jit_warmup=false", *FAST)
    with pair(tmp_path, *changes) as both:
        rollout = both.remote.sampler.generate(request(2, 2, max_tokens=5))
        inputs = torch.arange(rollout.ids.shape[1]) < (rollout.prompt_lengths + rollout.lengths - 1)[:, None]
        wanted = both.local.learner.logprobs(rollout).routes
        assert torch.equal(rollout.routes[inputs].sort().values, wanted[inputs].sort().values)
        replayed = both.remote.learner.logprobs(rollout, rollout.routes).logp
        torch.testing.assert_close(replayed, rollout.logp, atol=1e-4, rtol=0)

        sampler, learner, few = both.remote.sampler, both.remote.learner, request(1, 2, max_tokens=3)
        torch.testing.assert_close(sampler.logprobs(rollout, 1), rollout.logp, atol=1e-4, rtol=0)
        # Top-p is left out: Triton's interpreter cannot run its kernel.
        got, wanted = (each.generate(replace(few, top_logprobs=5)) for each in (sampler, both.local.sampler))
        assert torch.equal(got.top_ids[:, 0].long(), wanted.top_ids[:, 0])
        torch.testing.assert_close(got.top_logp[:, 0], wanted.top_logp[:, 0], atol=1e-4, rtol=0)
        learner.update(experience(learner, rollout), rlzoo.algorithm("grpo"), 0)
        assert gap(both, few) > 0.01
        sampler.sync(learner.weights())
        assert gap(both, few) < 1e-4

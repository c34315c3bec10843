"""Models that run through transformers."""

import json
from dataclasses import replace

import pytest
import torch
import transformers
from peers import REFERENCE, tensor
from support import assert_near, experience, request, trainer
from tiny_models import KINDS, tiny_model

import rlzoo
from rlzoo.backends.embedded.learner import EmbeddedLearner
from rlzoo.backends.embedded.sampler import EmbeddedSampler
from rlzoo.config.run import EngineSettings, OptimiserSettings, RolloutSettings, Track
from rlzoo.models.load_model import load_model, model_folder
from rlzoo.models.pretrained import replayed

SHORT = request(max_tokens=6)


def pair(folder, track=None):
    loaded = load_model(folder, EngineSettings(device="cpu"))
    assert loaded.model.kind == "transformers"
    return EmbeddedSampler(loaded, track or Track()), EmbeddedLearner(loaded, OptimiserSettings(), RolloutSettings())


@pytest.mark.parametrize("kind", KINDS)
def test_sampler_and_learner_equal_the_plain_model(kind, tmp_path):
    """The prompts differ in length, and GPT-2's absolute positions would show a shift from their padding."""
    model = tiny_model(kind, tmp_path)
    sampler, learner = pair(tmp_path)
    rollout = sampler.generate(SHORT)
    everything = model(rollout.ids).logits.log_softmax(-1)
    wanted = everything[torch.arange(len(rollout))[:, None], rollout.predictors, rollout.tokens]
    for got in (rollout.logp, learner.logprobs(rollout).logp):
        torch.testing.assert_close(got[rollout.mask], wanted[rollout.mask], atol=1e-4, rtol=0)
    given = experience(learner, rollout)
    learner.backward(given, rlzoo.algorithm("rloo"), 0)
    (-(wanted * rollout.mask).sum(1) @ given.advantages / len(rollout)).backward()
    assert_near(learner.gradient, torch.cat([each.grad.flatten() for each in model.parameters()]))


@pytest.mark.parametrize("kind", ["granitemoe", "qwen3_moe"])
def test_replay(kind, tmp_path):
    tiny_model(kind, tmp_path)
    sampler, learner = pair(tmp_path, Track(weights="int3", activations="int8"))
    rollout = sampler.generate(SHORT)
    free, forced = learner.logprobs(rollout), learner.logprobs(rollout, rollout.routes)
    torch.testing.assert_close(learner.logprobs(rollout, free.routes).logp, free.logp)
    assert torch.equal(forced.routes[:, :6], rollout.routes[:, :6])
    assert (forced.logp - free.logp).abs().max() > 1e-3
    learner.backward(experience(learner, rollout, rollout.routes), rlzoo.algorithm("grpo"), 0)
    routers = [weight for name, weight in learner.current.items() if name.endswith(("router.weight", "gate.weight"))]
    assert [bool(weight.grad.any()) for weight in routers] == [True, True]


@pytest.mark.parametrize("case", ["replay_renormalised", "replay_full_softmax"])
def test_replayed_gates_equal_verls(case):
    stored = REFERENCE["routing_replay"]
    logits, forced = tensor(stored["router_logits"]).requires_grad_(), torch.tensor(stored["replayed_experts"])
    router = torch.nn.Module()
    router.norm_topk_prob = case == "replay_renormalised"
    gates = torch.zeros_like(logits).scatter(1, forced, replayed(router, (logits, *logits.topk(2)), forced)[1])
    (gates * tensor(stored["upstream"])).sum().backward()
    for got, name in ((gates, "gates"), (logits.grad, "grad")):
        torch.testing.assert_close(got, tensor(stored["results"][case][name]), rtol=1e-5, atol=1e-6)


def test_replay_on_a_dense_model_is_refused(tmp_path):
    tiny_model("llama", tmp_path)
    with pytest.raises(rlzoo.UserError, match="dense"):
        trainer("grpo", "exact", "engine.replay=r3", loaded=load_model(tmp_path, EngineSettings()))


def test_no_router_loss_leaks_in(tmp_path):
    tiny_model("qwen3_moe", tmp_path, router_aux_loss_coef=1.0, output_router_logits=True)
    sampler, learner = pair(tmp_path)
    given = experience(learner, sampler.generate(SHORT))
    learner.backward(replace(given, advantages=0 * given.advantages), rlzoo.algorithm("kl-cov", coef=0), 0)
    assert not learner.gradient.any()


def test_pickled_weights_are_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(rlzoo.UserError, match="never loaded"):
        model_folder(str(tmp_path))


def sums(path):
    path.write_text("".join(json.dumps({"question": f"What is {n} + 1?", "answer": n + 1}) + "\n" for n in range(10)))
    return path


def test_train_and_eval_on_problems_in_words(cli, tmp_path):
    tiny_model("granitemoe", tmp_path / "model")
    (tmp_path / "model" / "generation_config.json").write_text(
        '{"eos_token_id": [1, 9], "top_k": 2, "do_sample": true}'
    )
    named = ("--model", "model", "--data", sums(tmp_path / "sums.jsonl"))
    sizes = ("--steps", 2, "--set", "rollout.max_tokens=4", "engine.threads=1")
    result = cli.json("train", "tis", *named, "--track", "exact", "--out", "run", *sizes)
    assert result["test_set"] == "held-out tenth of sums.jsonl"
    assert result["last"]["mismatch"] < 1e-4, "the model's top_k must not reach one side alone"
    assert transformers.AutoModelForCausalLM.from_pretrained("run/model").config.model_type == "granitemoe"
    scored = cli.json("eval", "--model", "run/model", *named[2:], "--max-tokens", 4)
    assert scored["avg_at_k"] == pytest.approx({"value": 0, "low": 0, "high": 0.3085}, abs=1e-4)


@pytest.mark.download
def test_a_model_from_the_hub_trains(cli, tmp_path):
    named = ("--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--data", sums(tmp_path / "sums.jsonl"))
    sizes = ("rollout.max_tokens=16", "rollout.prompts=2", "rollout.group_size=2", "evaluation.every=0")
    last = cli.json("train", "tis", *named, "--steps", 1, "--set", *sizes)["last"]
    assert 1e-3 < last["mismatch"] < 1
    assert 0.1 < last["entropy"] < 4
    assert last["router_flips"] is None

"""Models that run through transformers."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
import transformers
from peers import REFERENCE, tensor
from support import assert_near, experience, request, trainer
from tiny_models import ENDS, FAMILIES, READ_MOES, SIZES, UNREAD_MOES, tiny_model

import rlzoo
from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.models.pretrained import replayed
from rlzoo.engine.settings import EngineSettings, OptimiserSettings, RolloutSettings, Track

SHORT = request(max_tokens=6)


def pair(folder, track=None):
    loaded = load_model(folder, EngineSettings(device="cpu"))
    assert loaded.model.kind.startswith("transformers")
    return EmbeddedSampler(loaded, track or Track()), EmbeddedLearner(loaded, OptimiserSettings(), RolloutSettings())


@pytest.mark.parametrize("tokens", [6, 32])  # the longer one decodes with reordered weights
@pytest.mark.parametrize("kind", FAMILIES)
def test_sampler_and_learner_equal_the_plain_model(kind, tokens, tmp_path):
    """The prompts differ in length, and GPT-2's absolute positions would show a shift from their padding."""
    model = tiny_model(kind, tmp_path)
    sampler, learner = pair(tmp_path)
    rollout = sampler.generate(request(max_tokens=tokens))
    everything = model(rollout.ids).logits.log_softmax(-1)
    wanted = everything[torch.arange(len(rollout))[:, None], rollout.predictors, rollout.tokens]
    for got in (rollout.logp, learner.logprobs(rollout).logp):
        torch.testing.assert_close(got[rollout.mask], wanted[rollout.mask], atol=1e-4, rtol=0)
    given = experience(learner, rollout)
    learner.backward(given, rlzoo.algorithm("rloo"), 0)
    (-(wanted * rollout.mask).sum(1) @ given.advantages / len(rollout)).backward()
    assert_near(learner.gradient, torch.cat([each.grad.flatten() for each in model.parameters()]))


@pytest.mark.parametrize("kind", READ_MOES)
def test_replay(kind, tmp_path):
    tiny_model(kind, tmp_path)
    sampler, learner = pair(tmp_path, Track(weights="int3", activations="int8"))
    rollout = sampler.generate(SHORT)
    free, forced = learner.logprobs(rollout), learner.logprobs(rollout, rollout.routes)
    torch.testing.assert_close(learner.logprobs(rollout, free.routes).logp, free.logp, atol=1e-4, rtol=0)
    assert torch.equal(forced.routes[:, :6], rollout.routes[:, :6])
    assert (forced.logp - free.logp).abs().max() > 1e-3
    learner.backward(experience(learner, rollout, rollout.routes), rlzoo.algorithm("grpo"), 0)
    routers = [weight for name, weight in learner.current.items() if name.endswith(("router.weight", ".gate.weight"))]
    assert [bool(weight.grad.any()) for weight in routers] == [True, True]


@pytest.mark.parametrize("kind", READ_MOES)
def test_replaying_a_routers_own_choice_gives_its_own_gates_and_gradient(kind, tmp_path):
    router = next(part for part in tiny_model(kind, tmp_path).modules() if type(part).__name__.endswith("Router"))
    own = router(torch.randn(9, SIZES["hidden_size"]))
    chosen = next(member for member in own if not member.is_floating_point())
    forced, upstream = replayed(router, own, chosen), torch.randn(9, 2)
    torch.testing.assert_close(forced, own)
    at = next(i for i, member in enumerate(own) if member.is_floating_point() and member.shape == chosen.shape)
    gradients = [torch.autograd.grad(each[at], router.weight, upstream, retain_graph=True) for each in (forced, own)]
    torch.testing.assert_close(*gradients)


def assert_export_keeps_the_log_probs(folder):
    """After every weight has moved, as in training."""
    loaded, ids = load_model(folder, EngineSettings(device="cpu")), torch.arange(2, 30)[None]
    moved = {name: weight + 0.05 * torch.randn_like(weight) for name, weight in loaded.weights.items()}
    ours = loaded.model.logits(moved, loaded.model.run(moved, ids, None, use_cache=False)[0].last_hidden_state)
    loaded.model.save(moved, folder / "export")
    exported, report = transformers.AutoModelForCausalLM.from_pretrained(folder / "export", output_loading_info=True)
    assert not report["missing_keys"]
    torch.testing.assert_close(exported(ids).logits.log_softmax(-1), ours.log_softmax(-1), atol=1e-4, rtol=0)
    return loaded.model


@pytest.mark.parametrize("kind", FAMILIES)
def test_an_export_keeps_the_log_probs_and_only_an_unread_moe_warns(kind, tmp_path, caplog):
    tiny_model(kind, tmp_path)
    model, unread = assert_export_keeps_the_log_probs(tmp_path), kind in UNREAD_MOES
    assert model.experts == (6 if kind in READ_MOES else 0)
    assert model.kind == ("transformers (MoE, routers not read)" if unread else "transformers")
    warnings = [record.getMessage() for record in caplog.records if record.name == "rlzoo"]
    assert [f"{kind} is a mixture of experts" in warning for warning in warnings] == [True] * unread


def test_qwen3_5_as_published_with_its_vision_tower(tmp_path):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    text = SIZES | ENDS | FAMILIES["qwen3_5_moe_text"]
    config = transformers.AutoConfig.for_model("qwen3_5_moe", text_config=text, vision_config=vision)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    assert assert_export_keeps_the_log_probs(tmp_path).experts == 6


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


def always_says(text, folder):
    """A model without working layers, whose head maps each token to the next one of `text`."""
    model = tiny_model("llama", folder, tie_word_embeddings=False)
    chain = [*transformers.AutoTokenizer.from_pretrained(folder).encode(f">{text}"), ENDS["eos_token_id"]]
    assert len(set(chain)) == len(chain)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        for place, (token, following) in enumerate(pairwise(chain)):
            model.model.embed_tokens.weight[token, place] = 1
            model.lm_head.weight[following, place] = 10
    model.save_pretrained(folder)


def test_eval_counts_the_right_answers(cli, tmp_path):
    """One of the ten sums is 7."""
    always_says(r"\boxed{7}", tmp_path / "model")
    result = cli.json("eval", "--model", "model", "--data", sums(tmp_path / "sums.jsonl"), "--max-tokens", 12)
    assert (result["avg_at_k"]["value"], result["truncated"]) == pytest.approx((0.1, 0))


def test_an_integer_sampler_spares_gpt2s_embeddings(tmp_path):
    """Their names, wte and wpe, do not say what they are."""
    tiny_model("gpt2", tmp_path)
    loaded = load_model(tmp_path, EngineSettings(device="cpu"))
    held = EmbeddedSampler(loaded, Track(weights="int3"), synced=list(loaded.weights)).state_dict()
    for name in ("transformer.wte.weight", "transformer.wpe.weight"):
        assert torch.equal(held[f"0/{name}"], loaded.weights[name].bfloat16().float())
    assert len(held["0/transformer.h.0.mlp.c_fc.weight"][0].unique()) <= 7


@pytest.mark.download
def test_a_model_from_the_hub_trains(cli, tmp_path):
    named = ("--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--data", sums(tmp_path / "sums.jsonl"))
    sizes = ("rollout.max_tokens=16", "rollout.prompts=2", "rollout.group_size=2", "evaluation.every=0")
    last = cli.json("train", "tis", *named, "--steps", 1, "--set", *sizes)["last"]
    assert 1e-3 < last["mismatch"] < 1
    assert 0.1 < last["entropy"] < 4
    assert last["router_flips"] is None

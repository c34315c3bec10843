"""The compiled kernel against plain PyTorch, and plain PyTorch against transformers."""

from dataclasses import replace

import pytest
import torch
import transformers
from support import START, assert_near, experience, request, start_model

import rlzoo
from rlzoo.engine.batches import micro_batches
from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models import compiler, logprobs
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.models.precision import round_to
from rlzoo.engine.models.qwen3_files import Qwen3MoeConfig, random_weights
from rlzoo.engine.models.qwen3_moe import Qwen3Moe
from rlzoo.engine.models.rollout import Request
from rlzoo.engine.settings import EngineSettings, OptimiserSettings, RolloutSettings, Track
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.wordy import EOS, TASKS

BOTH = pytest.mark.parametrize("compiled", [True, False])


def learner(compiled=True, temperature=1.0, **options):
    sampling = RolloutSettings(temperature=temperature)
    return EmbeddedLearner(start_model(compiled), OptimiserSettings(), sampling, **options)


def sample(compiled=True, track=None, **changes):
    return EmbeddedSampler(start_model(compiled), track or Track()).generate(request(**changes))


def gradient(of, given, spec="grpo"):
    metrics = of.backward(given, rlzoo.algorithm(spec), 0)
    return of.gradient.clone(), metrics


def shipped(source, compiled=True):
    return load_model(model_folder(source), EngineSettings(compiled=compiled, device="cpu"))


@pytest.mark.parametrize(
    ("source", "task", "accuracy", "length"),
    [
        ("start", "wordy", 0.42, 19),
        ("start-dense", "wordy", 0.42, 19),
        ("start-long", "wordy-long", 0.4, 59),
        ("start-long-dense", "wordy-long", 0.4, 59),
    ],
)
def test_a_checkpoint_is_small_compiles_and_has_room_to_learn(source, task, accuracy, length):
    assert sum(path.stat().st_size for path in model_folder(source).glob("*.*")) < 2_000_000
    loaded, task = shipped(source), TASKS[task]()
    assert loaded.model.kind == "compiled"
    prompts = task.test_prompts(1000)
    asked = Request(
        [prompt.ids for prompt in prompts], 1, sequence_seeds(1000, 0), task.longest_demonstration + 2, [EOS]
    )
    rollout = EmbeddedSampler(loaded, Track()).generate(asked)
    graded = task.grade([prompt.answer for prompt in prompts], rollout.tokens.numpy(), rollout.lengths.numpy())
    assert graded.correct.mean() == pytest.approx(accuracy, abs=0.06)
    assert rollout.lengths.float().mean() == pytest.approx(length, rel=0.1)


@pytest.mark.parametrize("source", ["start", "start-long"])
def test_the_dense_twin_has_the_active_parameters_of_the_moe_without_its_routers(source):
    moe, dense = shipped(source).weights, shipped(f"{source}-dense").weights
    active = sum(weight.numel() * (2 / 16 if ".experts." in name else 1) for name, weight in moe.items())
    assert sum(weight.numel() for weight in dense.values()) == active - 3 * 16 * 64


@BOTH
def test_the_dense_twin_samples_as_it_scores_and_exports(compiled, tmp_path):
    loaded = shipped("start-dense", compiled)
    rollout = EmbeddedSampler(loaded, Track()).generate(request())
    dense = EmbeddedLearner(loaded, OptimiserSettings(learning_rate=1e-2), RolloutSettings())
    read = dense.logprobs(rollout)
    assert (loaded.model.experts, rollout.routes, read.routes) == (0, None, None)
    torch.testing.assert_close(read.logp, rollout.logp, atol=2e-4, rtol=0)
    dense.update(experience(dense, rollout), rlzoo.algorithm("grpo"), 0)
    dense.export(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert type(theirs).__name__ == "Qwen3ForCausalLM"
    torch.testing.assert_close(dict(theirs.named_parameters()), dense.current, atol=0, rtol=0)
    assert not torch.equal(theirs.lm_head.weight, loaded.weights["lm_head.weight"])
    assert load_model(tmp_path, EngineSettings(device="cpu")).model.kind == "compiled"


@pytest.mark.parametrize("experts", [0, 3])
def test_the_plain_path_equals_transformers_at_odd_sizes(experts, tmp_path):
    config = Qwen3MoeConfig(600, 18, 2, 4, 2, 6, experts, min(experts, 2), 7)
    model, weights = Qwen3Moe(config), random_weights(config, 0, std=0.3)
    weights = {name: weight + torch.linspace(0, 0.5, weight.shape[-1]) for name, weight in weights.items()}
    model.save(weights, tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="eager")
    rollout = model.generate(weights, "exact", request(max_tokens=5), None)
    wanted = theirs(rollout.ids).logits[torch.arange(len(rollout))[:, None], rollout.predictors][rollout.mask]
    got = model.logits(weights, model.forward(weights, rollout, None).hidden)
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=0)
    sampled = wanted.log_softmax(-1).gather(1, rollout.tokens[rollout.mask][:, None])[:, 0]
    torch.testing.assert_close(rollout.logp[rollout.mask], sampled, atol=1e-4, rtol=0)


@BOTH
@pytest.mark.parametrize("source", ["start", "start-dense"])
def test_logits_and_gradients_equal_transformers(compiled, source):
    theirs, rollout = transformers.AutoModelForCausalLM.from_pretrained(model_folder(source)), sample()
    wanted = theirs(rollout.ids).logits[torch.arange(len(rollout))[:, None], rollout.predictors][rollout.mask]
    loaded = shipped(source, compiled)
    weights = {name: weight.requires_grad_() for name, weight in loaded.weights.items()}
    got = loaded.model.logits(weights, loaded.model.forward(weights, rollout, None).hidden)
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=0)
    for logits in (got, wanted):
        torch.nn.functional.cross_entropy(logits, rollout.tokens[rollout.mask]).backward()
    for name, parameter in theirs.named_parameters():
        assert_near(weights[name].grad, parameter.grad)


@BOTH
@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_an_exact_sampler_agrees_with_the_learner(compiled, temperature):
    rollout = sample(compiled, temperature=temperature, top_logprobs=3)
    read = learner(compiled, temperature).logprobs(rollout)
    torch.testing.assert_close(read.logp[rollout.mask], rollout.logp[rollout.mask], atol=2e-4, rtol=0)
    # Reporting the top 3 must not confine sampling to them.
    assert (rollout.top_ids != rollout.tokens[..., None]).all(-1)[rollout.mask].any()


@pytest.mark.parametrize(
    ("weights", "activations"),
    [("exact", "exact"), ("int3", "bf16"), ("fp16", "fp16"), ("fp8", "fp8"), ("int8", "int8")],
)
def test_both_decoders_round_alike(weights, activations):
    track, rollout = Track(weights=weights, activations=activations), sample()
    fast, plain = (
        EmbeddedSampler(start_model(each), track).logprobs(rollout, 1.0)[rollout.mask] for each in (True, False)
    )
    # One operand that rounds the other way changes all that follows it, so most tokens agree and not all.
    error = (plain - rollout.logp[rollout.mask]).abs().median()
    assert (fast - plain).abs().median() < 1e-5 + 0.2 * error
    assert (error > 1e-5) == (weights != "exact")


def test_both_decoders_sample_alike():
    fast, plain = sample(True), sample(False)
    torch.testing.assert_close(fast.tensors(), plain.tensors(), atol=2e-4, rtol=0)


@BOTH
def test_samples_follow_the_model(compiled):
    rollout = sample(compiled, prompts=1, group=4000, max_tokens=1, top_logprobs=3)
    shares = (rollout.tokens == rollout.top_ids[0]).float().mean(0)
    torch.testing.assert_close(shares, rollout.top_logp[0, 0].exp(), atol=0.025, rtol=0)


@BOTH
def test_a_response_does_not_depend_on_its_neighbours(compiled):
    together = EmbeddedSampler(start_model(compiled), Track()).generate(request())
    alone = EmbeddedSampler(start_model(compiled), Track(), engine=EngineSettings(decode_tokens=1)).generate(request())
    assert together.tokens[together.mask].tolist() == alone.tokens[alone.mask].tolist()


@BOTH
def test_any_stop_token_ends_a_response(compiled):
    equals = 4
    rollout = sample(compiled, stop_ids=(EOS, equals))
    last = rollout.tokens.gather(1, rollout.lengths[:, None] - 1)[:, 0]
    assert (last == equals).any()
    assert not rollout.truncated[last == equals].any()
    assert sample(compiled, max_tokens=3).truncated.all()


@pytest.mark.parametrize(
    "spec", ["grpo", "dapo", "gspo+tis", "gmpo", "noise", "kl-cov", "grpo:kl_beta=0.1", "score-centering"]
)
def test_fast_paths_leave_the_gradient_alone(spec, monkeypatch):
    plain = learner(False, skip_zero_advantage=False)
    given = experience(plain, sample(track=Track(weights="int8"), top_logprobs=4))
    wanted, metrics = gradient(plain, given, spec)
    monkeypatch.setattr(logprobs, "CHUNK_LOGITS", 2000)
    for fast in (learner(True), learner(True, micro_batch_tokens=100), learner(False, micro_batch_tokens=200)):
        got, reported = gradient(fast, given, spec)
        assert_near(got, wanted)
        assert reported == pytest.approx(metrics, abs=1e-5)


def test_chunked_entropy_is_the_whole_vocabularys(monkeypatch):
    rollout, theirs = sample(), transformers.AutoModelForCausalLM.from_pretrained(START)
    logits = theirs(rollout.ids).logits[torch.arange(len(rollout))[:, None], rollout.predictors][rollout.mask]
    monkeypatch.setattr(logprobs, "CHUNK_LOGITS", 2000)
    got = learner(temperature=0.7).logprobs(rollout).entropy[rollout.mask]
    torch.testing.assert_close(got, torch.distributions.Categorical(logits=logits / 0.7).entropy(), atol=1e-4, rtol=0)


def test_micro_batches_keep_to_their_budget():
    rollout = sample()
    parts = list(micro_batches(rollout, 100))
    assert [row for part in parts for row in range(part.start, part.stop)] == list(range(len(rollout)))
    assert all(len(rollout[part]) * (rollout.prompt_lengths + rollout.lengths)[part].max() <= 100 for part in parts)


def test_replayed_routes_are_used_forwards_and_backwards():
    rollout = sample(track=Track(weights="int3"))
    fast, plain = learner(True), learner(False)
    given = experience(plain, rollout, rollout.routes)
    forced = gradient(plain, given)[0]
    assert_near(gradient(fast, given)[0], forced)
    assert (gradient(plain, replace(given, replay=None))[0] - forced).norm() > 0.05 * forced.norm()


def test_rounding_by_hand():
    row = torch.tensor([[3.0, 1.4, -1.6, 0.4]])
    assert round_to(row, "int3").tolist() == [[3, 1, -2, 0]]
    assert round_to(torch.tensor([[448.0, 17.1, 1.06]]), "fp8").tolist() == [[448, 18, 1]]
    assert round_to(torch.tensor([1 + 2**-9]), "bf16").item() == 1


def test_without_a_compiler_the_plain_path_runs(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr("rlzoo.engine.models.load_model.load_kernel", compiler.load_kernel.__wrapped__)
    assert start_model().model.kind == "pytorch"
    assert "Install a C++ compiler" in caplog.text

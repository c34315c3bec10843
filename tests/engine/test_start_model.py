"""The compiled kernel against plain PyTorch, and plain PyTorch against transformers."""

from dataclasses import replace

import pytest
import torch
import transformers
from support import START, assert_near, experience, request, start_model

import rlzoo
from rlzoo.backends.embedded import compiler, logprobs
from rlzoo.backends.embedded.learner import EmbeddedLearner
from rlzoo.backends.embedded.sampler import EmbeddedSampler
from rlzoo.config.run import OptimiserSettings, RolloutSettings, Track
from rlzoo.engine.batches import micro_batches
from rlzoo.models.precision import round_to
from rlzoo.tasks.wordy import EOS

BOTH = pytest.mark.parametrize("compiled", [True, False])


def learner(compiled=True, temperature=1.0, **options):
    sampling = RolloutSettings(temperature=temperature)
    return EmbeddedLearner(start_model(compiled), OptimiserSettings(), sampling, **options)


def sample(compiled=True, track=None, **changes):
    return EmbeddedSampler(start_model(compiled), track or Track()).generate(request(**changes))


def gradient(of, given, spec="grpo"):
    metrics = of.backward(given, rlzoo.algorithm(spec), 0)
    return of.gradient.clone(), metrics


def test_the_checkpoint_is_small_and_compiles():
    assert sum(path.stat().st_size for path in START.glob("*.*")) < 2_000_000
    assert start_model().model.kind == "compiled"


@BOTH
def test_logits_and_gradients_equal_transformers(compiled):
    theirs, rollout = transformers.AutoModelForCausalLM.from_pretrained(START), sample()
    wanted = theirs(rollout.ids).logits[torch.arange(len(rollout))[:, None], rollout.predictors][rollout.mask]
    loaded = start_model(compiled)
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
    assert fast.tokens[fast.mask].tolist() == plain.tokens[plain.mask].tolist()


@BOTH
def test_samples_follow_the_model(compiled):
    rollout = sample(compiled, prompts=1, group=4000, max_tokens=1, top_logprobs=3)
    shares = (rollout.tokens == rollout.top_ids[0]).float().mean(0)
    torch.testing.assert_close(shares, rollout.top_logp[0, 0].exp(), atol=0.025, rtol=0)


@BOTH
def test_a_response_does_not_depend_on_its_neighbours(compiled):
    together = EmbeddedSampler(start_model(compiled), Track()).generate(request())
    alone = EmbeddedSampler(start_model(compiled), Track(), decode_tokens=1).generate(request())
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
    monkeypatch.setattr("rlzoo.models.load_model.load_kernel", compiler.load_kernel.__wrapped__)
    assert start_model().model.kind == "pytorch"
    assert "Install a C++ compiler" in caplog.text

"""The embedded back end on one GPU, with only what requirements.txt lists. Each test runs on the CPU too."""

import pytest
import torch
from support import START, assert_near, experience, request, trainer

import rlzoo
from benchmark.speed.native_gap import native_gap
from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.load_model import load_model
from rlzoo.engine.settings import EngineSettings, OptimiserSettings, RolloutSettings, Track
from rlzoo.files.tensors import load_tensors, save_tensors
from rlzoo.runs.suite import load_suite

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def on(device):
    return load_model(START, EngineSettings(device=device, compiled=False))


def test_real_bf16_leaves_a_gap_between_cached_decoding_and_the_full_pass(device):
    exact, narrow = (native_gap(on(device), dtype, request(8)) for dtype in (torch.float32, torch.bfloat16))
    assert exact["against_fp32"]["logp_abs_diff_mean"] < 1e-4
    assert 1e-3 < narrow["against_fp32"]["logp_abs_diff_mean"] < 0.1
    # A CPU may round both paths alike. A GPU picks its kernels by shape.
    assert (1e-5 if device == "cuda" else 0) <= narrow["against_itself"]["logp_abs_diff_mean"] < 0.1


def gradients(device, spec, prompts, weights):
    """The device's, and the compiled kernel's."""
    algorithm, reference = rlzoo.algorithm(spec), load_model(START, EngineSettings(device="cpu"))
    asked = request(prompts, top_logprobs=algorithm.needs_top_logprobs)
    rollout = EmbeddedSampler(reference, Track(weights=weights)).generate(asked)
    wanted, got = (EmbeddedLearner(each, OptimiserSettings(), RolloutSettings()) for each in (reference, on(device)))
    # The routes are replayed, since rounding may break a router's tie the other way.
    given = experience(wanted, rollout, wanted.logprobs(rollout).routes)
    for learner in (wanted, got):
        learner.backward(given, algorithm, 0)
    return got.gradient.cpu(), wanted.gradient


@pytest.mark.parametrize("spec", ["gspo+tis", "score-centering", "m2po"])
def test_gradients_equal_the_compiled_kernels(device, spec):
    assert_near(*gradients(device, spec, 4, "int4"), 1e-3)


def test_every_algorithm_has_the_kernels_gradient(device):
    for spec in load_suite("standard").algorithms:
        got, wanted = gradients(device, spec, 2, "int8")
        assert (got - wanted).norm() <= 1e-3 * wanted.norm(), spec


def run_on(device, spec, track):
    return trainer(spec, track, f"engine.device={device}", "engine.compiled=false", "rollout.prompts=8")


def test_a_resumed_run_follows_an_unbroken_one(device, tmp_path):
    whole, resumed = (run_on(device, "surge-decay", "stale") for _ in range(2))
    for _ in range(2):
        whole.step()
    save_tensors(tmp_path / "checkpoint.safetensors", whole.state_dict())
    resumed.load_state_dict(load_tensors(tmp_path / "checkpoint.safetensors"))
    for _ in range(2):
        got, wanted = resumed.step(), whole.step()
        # A GPU adds in no fixed order, so its runs agree closely and not bit for bit.
        for key in ("step", "entropy", "grad_norm", "mismatch"):
            assert got[key] == pytest.approx(wanted[key], rel=0.02)


def test_a_quantized_sampler_leaves_its_mismatch_and_the_first_ratio_is_1(device):
    run = trainer(
        "gspo:eps_low=0,eps_high=0",
        "quantized",
        f"engine.device={device}",
        "engine.compiled=false",
        "optimiser.updates=1",
    )
    metrics = run.step()
    assert metrics["grad_norm"] > 0
    assert metrics["mismatch"] > 0.05
    assert metrics["clip_fraction"] == 0

"""The errors that last, and the clip that treats every loss alike."""

import pytest
import torch
from support import trainer

import rlzoo
from rlzoo.engine.embedded.optimiser import FlatOptimiser
from rlzoo.engine.faults import SamplerWeights
from rlzoo.engine.settings import OptimiserSettings, Track
from rlzoo.runs.suite import load_suite

NAME = "model.layers.0.self_attn.q_proj.weight"
LASTING = ("tracks.exact.weight_offset=0.2", "tracks.exact.rounded=int4", "tracks.exact.lag=1")


def weights(seed):
    return torch.randn(64, 256, generator=torch.Generator().manual_seed(seed)) * torch.arange(1, 65)[:, None]


def test_the_offset_has_its_size_and_is_the_same_draw_at_every_step():
    def draw(seed, weight, step):
        error = SamplerWeights(Track(weight_offset=0.1), seed).distorted(NAME, weight, step) - weight
        return error / (0.1 * weight.square().mean(1, keepdim=True).sqrt())

    first = draw(1, weights(0), 0)
    assert float(first.std()) == pytest.approx(1, abs=0.02)
    torch.testing.assert_close(draw(1, weights(1), 700), first, atol=1e-4, rtol=0)
    assert abs(float((draw(2, weights(0), 0) * first).mean())) < 0.03


def test_a_run_can_have_another_seeds_offset():
    def sent(seed, **own):
        return SamplerWeights(Track(weight_offset=0.1, **own), seed).distorted(NAME, weights(0), 0)

    assert torch.equal(sent(7, offset_seed=0), sent(0))
    assert not torch.equal(sent(7), sent(0))


def test_the_rounding_error_of_the_start_weights_stays_as_they_move():
    faults, start, later = SamplerWeights(Track(rounded="int4"), 0), weights(0), weights(1)
    step = start.abs().amax(1, keepdim=True) / 7
    error = (start / step).round() * step - start
    torch.testing.assert_close(faults.distorted(NAME, start, 0) - start, error, atol=1e-4, rtol=0)
    torch.testing.assert_close(faults.distorted(NAME, later, 9) - later, error, atol=1e-4, rtol=0)


def test_the_offset_reaches_the_sampler_and_never_the_evaluator():
    changes = ("evaluation.problems=128", "evaluation.every=1", "optimiser.learning_rate=0")
    exact, offset = (trainer("grpo", "exact", *changes, f"tracks.exact.weight_offset={each}").step() for each in (0, 2))
    assert exact["k3_kl"] < 1e-8 < 0.1 < offset["k3_kl"]
    assert [offset[key] for key in ("start_accuracy", "accuracy")] == [exact["start_accuracy"], exact["accuracy"]]
    assert offset["reward"] < 0.1 < offset["accuracy"]


def test_a_resumed_run_has_the_same_errors_and_the_same_clip():
    unbroken, resumed = (trainer("grpo", "exact", *LASTING, "optimiser.max_grad_ratio=1.01") for _ in range(2))
    for _ in range(2):
        unbroken.step()
    resumed.load_state_dict({name: value.clone() for name, value in unbroken.state_dict().items()})
    later = [unbroken.step() for _ in range(3)]
    assert [resumed.step() for _ in range(3)] == later
    assert any(line["grad_clipped"] for line in later)


def sgd_moves(norms):
    weight, gradient = torch.zeros(1, dtype=torch.float64), torch.zeros(1, dtype=torch.float64)
    optimiser = FlatOptimiser(weight, gradient, OptimiserSettings(kind="sgd", learning_rate=1, max_grad_ratio=3))
    moves = []
    for norm in norms:
        weight.zero_(), gradient.fill_(norm), optimiser.step(1)
        moves.append(-float(weight))
    return moves


@pytest.mark.parametrize("scale", [1e-3, 1, 500])
def test_the_relative_clip_cuts_the_same_spikes_at_any_scale(scale):
    # The recent norm is 2, and then moves a hundredth of the way to the clipped 6. An empty update leaves it.
    moves = sgd_moves([scale * norm for norm in (2, 2, 100, 0, 100, 1)])
    assert moves == pytest.approx([scale * move for move in (2, 2, 6, 0, 3 * 2.04, 1)])


def test_the_four_conditions_make_updates_of_the_sizes_that_the_rules_state():
    runs = [load_suite("standard").run_settings(track, 0) for track in load_suite("standard").conditions]
    sizes = [(run.total_updates, run.rollout.prompts / run.optimiser.updates) for run in runs]
    assert sizes == [(4800, 4), *[(2400, 8)] * 3]
    assert [run.sampler.staleness * run.optimiser.updates for run in runs] == [0, 0, 14, 0]


def test_parts_that_refine_each_others_base_run_on_the_refined_one():
    assert list(rlzoo.algorithm("ess-rate+opsm").parts) == ["pg", "ess-rate", "opsm"]
    with pytest.raises(rlzoo.UserError, match="Name one"):
        rlzoo.algorithm("distortion+tis")

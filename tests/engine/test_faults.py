"""Each sampler fault and optimiser, against the rule written out by hand."""

import pytest
import torch
from support import SUITE, request, start_model, trainer

from rlzoo.engine.embedded.optimiser import FlatOptimiser
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.faults import SamplerWeights
from rlzoo.engine.models.precision import round_to
from rlzoo.engine.settings import OptimiserSettings, Track
from rlzoo.errors import UserError
from rlzoo.runs.suite import load_suite

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("track", "wanted"),
    [
        (Track(), [0, 1, 2, 3, 4, 5, 6, 7]),
        (Track(lag=2), [0, 0, 0, 1, 2, 3, 4, 5]),
        (Track(sync_every=3), [0, 0, 0, 3, 3, 3, 6, 6]),
        (Track(sync_every=3, lag=1), [0, 0, 0, 0, 3, 3, 3, 6]),
    ],
)
def test_whose_weights_the_sampler_holds_after_each_step(track, wanted):
    weights, held = SamplerWeights(track, 0), []
    for step in range(8):
        weights.send([("w", torch.full((1, 1), float(step)))], step, CPU)
        held.append(int(weights.arrived["w"]))
        assert int(weights.newest["w"]) == step
    assert held == wanted
    assert track.staleness == max(step - each for step, each in enumerate(held))


def test_weight_noise_has_its_size_and_is_keyed_by_seed_and_step():
    weight = torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0)) * torch.tensor([[1.0], [10.0]])

    def noisy(seed, step, name="proj.weight"):
        return SamplerWeights(Track(weight_noise=0.1), seed).distorted(name, weight, step)

    assert (noisy(0, 1) - weight).std(1).tolist() == pytest.approx([0.1, 1], rel=0.03)
    assert [torch.equal(noisy(0, 1), each) for each in (noisy(0, 1), noisy(0, 2), noisy(1, 1))] == [True, False, False]
    assert torch.equal(noisy(0, 1, "embed_tokens.weight"), weight)


@pytest.mark.parametrize("levels", [2, 3, 4, 5, 6, 7, 100])
def test_levels_round_to_the_nearest_of_an_even_grid(levels):
    rows = torch.randn(4, 300, generator=torch.Generator().manual_seed(levels))
    grid = rows.abs().amax(1)[:, None] * torch.linspace(-1, 1, levels)
    nearest = grid.gather(1, (rows[:, :, None] - grid[:, None]).abs().argmin(2))
    torch.testing.assert_close(round_to(rows, f"levels{levels}"), nearest)


def test_seven_levels_are_int3():
    tracks = (Track(weights=name) for name in ("Levels7", "int3"))
    seven, int3 = (EmbeddedSampler(start_model(), track).generate(request()) for track in tracks)
    assert torch.equal(seven.logp, int3.logp)


@pytest.mark.parametrize(("kind", "peer"), [("adamw", torch.optim.AdamW), ("sgd", torch.optim.SGD)])
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1), (0.01, 0.1, 0.03), (1e-8, 1e-9, 1e-8), (0, 0, 0), (1, 0, 0.01)],
    ids=["clipped", "under the clip", "near Adam's epsilon", "zero", "zero after momentum"],
)
def test_the_optimisers_move_as_torchs_do(kind, peer, sizes):
    settings = OptimiserSettings(kind=kind, learning_rate=0.1, weight_decay=0.2, warmup_updates=1, rate_factor=2)
    ours, gradient = torch.ones(5), torch.zeros(5)
    optimiser, theirs = FlatOptimiser(ours, gradient, settings), torch.ones(5, requires_grad=True)
    reference = peer([theirs], 0.1, weight_decay=0.2)
    for rate, scale, size in zip((0.1, 0.2, 0.2), (1, 0.5, 3), sizes, strict=True):
        theirs.grad = gradient.copy_(size * (torch.arange(5.0) - 7 * rate)).clone()
        torch.nn.utils.clip_grad_norm_([theirs], 1)
        reference.param_groups[0]["lr"] = rate * scale
        reference.step()
        optimiser.step(scale)
        state, optimiser = optimiser.state_dict(), FlatOptimiser(ours, gradient, settings)
        optimiser.load_state_dict(state)
    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.parametrize(("ratio", "alike"), [(3, True), (None, False)])
def test_only_a_relative_clip_lets_adam_ignore_the_scale_of_a_loss(ratio, alike):
    gradients = torch.randn(20, 5, generator=torch.Generator().manual_seed(0))
    gradients[10] *= 50

    def trained(scale):
        weights, gradient = torch.ones(5), torch.zeros(5)
        optimiser = FlatOptimiser(weights, gradient, OptimiserSettings(learning_rate=0.1, max_grad_ratio=ratio))
        for each in gradients:
            gradient.copy_(scale * each)
            optimiser.step(1)
        return weights

    assert torch.allclose(trained(1e-3), trained(1e3), atol=1e-3) is alike


def test_each_epoch_takes_every_response_once_in_a_new_order(monkeypatch):
    running, seen = trainer("grpo", "quantized", "optimiser.epochs=3"), []
    monkeypatch.setattr(running.backend.learner, "update", lambda given, *_: seen.append(given.old_logp) or {})
    assert running.step()["updates"] == 12
    first, *later = torch.cat(seen).chunk(3)
    assert all(torch.equal(each.unique(dim=0), first.unique(dim=0)) for each in later)
    assert not all(torch.equal(each, first) for each in later)


def test_a_track_overrides_the_optimiser():
    suite = load_suite(SUITE, ["tracks.exact.optimiser.updates=8", "tracks.exact.optimiser.kind=SGD"])
    own, other = (suite.run_settings(track, 0).optimiser for track in ("exact", "stale"))
    assert (own.updates, own.kind, own.learning_rate, other.updates) == (8, "sgd", 6.5e-4, 4)
    with pytest.raises(UserError, match=r"track exact.*Did you mean 'epochs'"):
        load_suite(SUITE, ["tracks.exact.optimiser.epoch=2"])


@pytest.mark.parametrize("replay", ["off", "r2", "r3"])
def test_equal_weights_are_at_no_distance_from_the_start(replay):
    running = trainer("frozen:kl_beta=0.1", "quantized", f"engine.replay={replay}")
    assert [running.step()["kl_to_base"] for _ in range(2)] == pytest.approx([0, 0], abs=1e-8)


def test_the_distance_from_the_start_is_measured_on_schedule():
    running = trainer("grpo", "exact", "evaluation.base_every=3")
    assert [running.step()["kl_to_base"] is not None for _ in range(4)] == [True, False, True, False]

import math

import numpy as np
import pytest
import torch
from support import request, start_model, trainer

from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.rollout import Rollout
from rlzoo.engine.settings import Track
from rlzoo.objective.discrepancy import KEYS


def run(of, steps):
    return [of.step() for _ in range(steps)]


def test_a_step_records_every_measure():
    metrics = trainer("icepop", "quantized", "steps=1").step()
    ours = "reward length truncated entropy grad_norm kl_to_base J J_normalised router_flips accuracy probe_gap"
    assert all(math.isfinite(metrics[key]) for key in (*KEYS, *ours.split(), "clip_fraction"))
    assert 0 < metrics["router_flips"] < 1
    assert 0 < metrics["is_masked_fraction"] < 1
    assert metrics["kl_to_base"] == pytest.approx(0, abs=1e-8)


def test_an_exact_sampler_has_no_mismatch_and_learns():
    sizes = ("rollout.prompts=32", "evaluation.problems=256", "steps=20", "optimiser.learning_rate=3e-4")
    lines = run(trainer("grpo", "exact", *sizes), 20)
    assert np.median([line["mismatch"] for line in lines]) < 1e-4
    assert lines[-1]["accuracy"] > lines[0]["start_accuracy"] + 0.1


@pytest.mark.parametrize("track", ["quantized", "stale"])
def test_without_learning_mismatch_has_no_trend(track):
    running = trainer("grpo", track, "optimiser.learning_rate=0", "rollout.prompts=16")
    lines = run(running, 40)
    # The mean gap, since one rare token can multiply a step's k3.
    early, late = np.median(np.reshape([line["logp_abs_diff_mean"] for line in lines], (2, 20)), axis=1)
    assert late / early == pytest.approx(1, abs=0.04)
    # Put back to the first step, it draws the same responses, so only a drift could change their k3.
    running.steps_done = 0
    assert running.step()["k3_kl"] == lines[0]["k3_kl"] > 0
    assert len({line["probe_gap"] for line in lines if "probe_gap" in line}) == 1


def test_a_seed_repeats_and_another_differs():
    first, again, other = (run(trainer("noise", seed=seed), 2) for seed in (1, 1, 2))
    assert first == again
    assert first[0]["length"] != other[0]["length"]


def test_the_responses_of_a_group_differ():
    rollout = EmbeddedSampler(start_model(), Track()).generate(request(prompts=1, group=8))
    assert len(rollout.tokens.unique(dim=0)) == 8


def test_a_stale_sampler_uses_the_weights_of_lag_steps_ago():
    running, seen = trainer("grpo", "stale", "tracks.stale.lag=2"), []
    for _ in range(5):
        seen.append({name: weight.clone() for name, weight in running.backend.learner.weights()})
        running.step()
    fresh = EmbeddedSampler(start_model(), Track(weights="bf16", activations="bf16"), list(seen[0]))
    fresh.sync(seen[-2].items())
    assert torch.equal(running.backend.sampler.generate(request()).logp, fresh.generate(request()).logp)


@pytest.mark.parametrize(("spec", "track"), [("dapo", "stale"), ("noise", "quantized")])
def test_resuming_changes_nothing(spec, track):
    whole, first, second = (trainer(spec, track, "evaluation.every=2") for _ in range(3))
    wanted, begun = run(whole, 6), run(first, 3)
    second.load_state_dict({name: value.clone() for name, value in first.state_dict().items()})
    assert begun + run(second, 3) == wanted
    assert torch.equal(second.state_dict()["learner/weights"], whole.state_dict()["learner/weights"])


def test_dynamic_sampling_fills_the_batch_and_leaves_the_measures_alone():
    plain, dynamic = (trainer(spec, "quantized", "rollout.prompts=16").step() for spec in ("grpo", "dapo"))
    assert plain["flat_groups"] > 0
    assert dynamic["rounds"] > 1
    assert dynamic["groups_trained"] == 16
    assert [dynamic[key] for key in ("reward", "mismatch")] == pytest.approx([plain["reward"], plain["mismatch"]])


def trained_on(monkeypatch, spec, *changes):
    """What the learner is given in the one update of a first step."""
    running, seen = trainer(spec, "quantized", "rollout.prompts=16", "optimiser.updates=1", *changes), []
    monkeypatch.setattr(running.backend.learner, "update", lambda given, *_: seen.append(given) or {})
    running.step()
    return seen[0]


def groups_of(given):
    """Each group's responses, and whether its rewards differ."""
    rollout = given.rollout
    responses = [row[:length] for row, length in zip(rollout.tokens.tolist(), rollout.lengths.tolist(), strict=True)]
    return [(responses[at : at + 8], bool(given.advantages[at : at + 8].any())) for at in range(0, len(responses), 8)]


def test_dropped_groups_never_reach_the_learner_and_the_others_do(monkeypatch):
    plain, dynamic = (groups_of(trained_on(monkeypatch, spec)) for spec in ("grpo", "dapo:factor=0"))
    mixed = [(responses, differs) for responses, differs in plain if differs]
    assert 0 < len(mixed) < len(plain) == 16
    assert dynamic[: len(mixed)] == mixed
    assert [differs for _, differs in dynamic] == [True] * 16


@pytest.mark.parametrize("filtered", [True, False])
def test_the_tokens_of_a_dropped_response_are_masked(filtered, monkeypatch):
    given = trained_on(monkeypatch, f"dapo:dynamic_sampling=false,overlong_filter={filtered}", "rollout.max_tokens=16")
    cut, lengths = given.rollout.truncated, given.rollout.lengths
    assert 0 < cut.sum() < len(cut)
    assert given.mask.sum(1).tolist() == lengths.masked_fill(cut & filtered, 0).tolist()


def test_updates_take_disjoint_mini_batches(monkeypatch):
    running, seen = trainer(), []
    monkeypatch.setattr(running.backend.learner, "update", lambda given, *_: seen.append(given.old_logp) or {})
    running.step()
    assert [len(each) for each in seen] == [8] * 4
    assert len(torch.cat(seen).unique(dim=0)) == 32


def test_routing_replay():
    off, r2, r3 = (trainer("grpo", "quantized", f"engine.replay={mode}").step() for mode in ("off", "r2", "r3"))
    assert r2["mismatch"] == off["mismatch"] == r3["mismatch_no_replay"] != r3["mismatch"]
    assert r2["grad_norm"] != off["grad_norm"]
    assert r3["router_flips"] == off["router_flips"]


def test_the_mask_comes_from_lengths_even_where_padding_is_the_stop_token():
    assert Rollout.of([[7], [7]], [[5, 0], [5, 6, 6, 0]]).mask.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]


def test_more_tokens_than_log_probs_is_an_error():
    with pytest.raises(ValueError, match="sampled ids"):
        Rollout(torch.zeros(1, 3), torch.tensor([1]), torch.tensor([2]), torch.tensor([False]), torch.zeros(1, 1))


def test_a_sync_must_bring_every_weight_and_no_other():
    running = trainer()
    weights = list(running.backend.learner.weights())
    with pytest.raises(ValueError, match=f"left out {weights[0][0]}"):
        running.backend.sampler.sync(weights[1:])
    with pytest.raises(ValueError, match="no weight stray"):
        running.backend.sampler.sync([*weights, ("stray", torch.zeros(1))])


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu():
    cpu, cuda = (trainer("gspo+tis", "exact", f"engine.device={device}").step() for device in ("cpu", "cuda"))
    for key in ("reward", "entropy", "grad_norm"):
        assert cuda[key] == pytest.approx(cpu[key], rel=0.02)


SPY = """
import rlzoo
SEEN, AGES = set(), []
class Spy(rlzoo.RateRule):
    def next_state(self, state, metrics):
        SEEN.update(metrics)
        return state
    def rate_scale(self, batch):
        AGES.append(batch.age)
        return 1.0
"""


def spied(folder, steps, *changes):
    (folder / "spy.py").write_text(SPY)
    run = trainer(str(folder / "spy.py"), "exact", *changes)
    return [run.step() for _ in range(steps)], run.algorithm.parts["spy"].next_state.__globals__


def test_an_algorithm_sees_nothing_that_is_measured_on_held_out_problems(tmp_path):
    lines, spy = spied(tmp_path, 2, "evaluation.every=1")
    assert set(lines[0]) - spy["SEEN"] == {"accuracy", "start_accuracy", "probe_gap", "start_probe_gap"}


def test_an_update_knows_how_many_updates_old_its_responses_are(tmp_path):
    _, spy = spied(tmp_path, 6, "optimiser.updates=2", "tracks.exact.lag=1", "tracks.exact.sync_every=2")
    # Weights are sent after steps 2 and 4, and are first used in steps 4 and 6.
    assert spy["AGES"] == [0, 1, 2, 3, 4, 5, 2, 3, 4, 5, 2, 3]


def test_every_round_of_sampling_counts_towards_the_tokens():
    plain, resampled = (trainer(spec, "exact", "rollout.group_size=2").step() for spec in ("grpo", "dapo"))
    assert plain["tokens_sampled"] == 8 * plain["length"]
    assert resampled["rounds"] > 1
    assert resampled["tokens_sampled"] == pytest.approx(resampled["rounds"] * plain["tokens_sampled"], rel=0.25)

"""The audit, held to theory and to a literal sum over every group."""

from itertools import product

import pytest
import torch

import rlzoo
from rlzoo.objective.check import toy
from rlzoo.objective.check.audit import audit
from rlzoo.objective.check.expectation import Estimator


def with_advantage(folder, parent, advantage, corrections=""):
    module, name = parent.split(".")
    (folder / "fixed.py").write_text(
        f"from rlzoo.algorithms.{module} import {name}\n"
        f"class Fixed({name}):\n    def advantages(self, rewards): return {advantage}\n"
    )
    return rlzoo.algorithm(f"{folder / 'fixed.py'}{corrections}")


def mismatched(algorithm):
    return [each for each in audit(algorithm) if each.sweep == "mismatch" and each.mismatch]


def test_the_toy_policy_is_whole():
    assert toy.World(0.4, 0).chances.sum().item() == pytest.approx(1)
    assert (toy.World(0, 0).old.softmax(1) < 0.1).any()


@pytest.mark.parametrize("spec", ["dapo+tis", "gspo+mis", "reinforce-pp"])
def test_the_expectation_equals_a_sum_over_every_group(spec):
    algorithm, world, responses = rlzoo.algorithm(spec), toy.World(0.5, 0.02), [0, 1, 4, 5, 9]
    chances = torch.zeros_like(world.chances)
    chances[responses] = world.chances[responses] / world.chances[responses].sum()
    vars(world)["chances"] = chances + 1e-30  # few enough responses to list their groups
    weights, gradients = [], []
    for group in map(torch.tensor, product(responses, repeat=4)):
        if algorithm.objective.keep_groups(toy.REWARDS[group][None]):
            advantages = algorithm.advantages(toy.REWARDS[group][None], toy.LENGTHS[group][None])[0]
            batch, logits = world.batch(group, toy.MASK[group], advantages, 0)
            gradients.append(
                -toy.by_parameter(group, torch.autograd.grad(algorithm.loss(batch).loss, logits)[0]).sum(0)
            )
            weights.append(chances[group].prod())
    weights, gradients = torch.stack(weights) / sum(weights), torch.stack(gradients)
    got = Estimator(algorithm).exact(world)
    torch.testing.assert_close(got.mean, weights @ gradients)
    assert got.variance == pytest.approx(weights @ (gradients - got.mean).square().sum(1))


def test_sampling_agrees_with_the_exact_value_within_its_error():
    estimator, world = Estimator(rlzoo.algorithm("dapo+tis")), toy.World(0.4, 0.01)
    exact, sampled = estimator.exact(world), estimator.sampled(world)
    error = (sampled.blocks.var(0).sum() / len(sampled.blocks)).sqrt()
    assert 0 < (sampled.mean - exact.mean).norm() < 2 * error
    assert sampled.variance == pytest.approx(exact.variance, rel=0.1)


@pytest.mark.parametrize("spec", ["tis", "icepop", "mis", "geo-mis"])
def test_without_mismatch_a_correction_changes_nothing(spec):
    points = audit(rlzoo.algorithm(spec))
    assert points[0].bias["own"].norm == points[0].bias["base"].norm == 0
    assert points[4].bias["own"].relative_norm > 0.05


def test_rloo_is_the_true_gradient_until_there_is_mismatch():
    errors = [each.bias["true"].relative_norm for each in audit(rlzoo.algorithm("rloo"))[:5]]
    assert errors[0] < 1e-12
    assert 0.01 < errors[1] < errors[2] < errors[3] < errors[4]


def test_untruncated_sequence_weights_remove_the_bias(tmp_path):
    whole = with_advantage(tmp_path, "rloo.RLOO", "rewards - 0.3", "+tis:is_level=sequence,is_high=none")
    assert all(each.bias[name].relative_norm < 1e-12 for each in mismatched(whole) for name in ("own", "true"))
    by_token = with_advantage(tmp_path, "rloo.RLOO", "rewards - 0.3", "+tis:is_high=none")
    assert all(each.bias["true"].relative_norm > 1e-3 for each in mismatched(by_token))


def test_noise_adds_variance_and_no_bias():
    for each in audit(rlzoo.algorithm("noise")):
        assert 0 < each.bias["base"].relative_norm < 2.5 * each.bias["base"].standard_error < 0.05
        assert each.variance > 1.01 * each.base_variance


def test_distortions_bias_is_proportional_to_delta_less_one():
    sweeps = {delta: audit(rlzoo.algorithm("distortion", delta=delta)) for delta in (2, 0, 1.2, 3)}
    unit = [each.bias["base"].relative_norm for each in sweeps[2]]
    assert min(unit) > 0.05
    for delta, points in sweeps.items():
        assert [each.bias["base"].relative_norm for each in points] == pytest.approx([abs(delta - 1) * u for u in unit])


def test_a_constant_advantage_drifts_unless_the_score_is_centred(tmp_path):
    assert all(
        each.bias["own"].norm > 0.01 for each in mismatched(with_advantage(tmp_path, "rloo.RLOO", "0 * rewards + 1"))
    )
    for corrections in ("", "+tis"):
        settings = f"{corrections}:aggregation=seq-mean-token-sum"
        centred = Estimator(with_advantage(tmp_path, "score_centering.ScoreCentering", "0 * rewards + 1", settings))
        assert centred.exact(toy.World(0.8, 0.05)).mean.norm() < 1e-12


def test_an_entropy_bonus_adds_the_entropys_gradient(tmp_path):
    (tmp_path / "bonus.py").write_text(
        "import rlzoo\nclass Bonus(rlzoo.Objective):\n    needs_entropy = True\n"
        "    def initial_state(self): return {'weight': 0.5}\n"
        "    def surrogate(self, b): return b.state['weight'] * b.entropy\n"
    )
    world = toy.World(0.3, 0.02)
    logits = world.current.clone().requires_grad_()
    entropy = torch.distributions.Categorical(logits=logits).entropy()
    expected = world.chances @ ((entropy[toy.STATES] * toy.MASK).sum(1) / toy.LENGTHS)
    got = Estimator(rlzoo.algorithm(tmp_path / "bonus.py")).exact(world).mean
    torch.testing.assert_close(got, 0.5 * torch.autograd.grad(expected, logits)[0].flatten())


def test_a_rate_is_not_in_the_audit_which_says_so(cli):
    frozen, plain = cli.json("check", "frozen"), cli.json("check", "grpo")
    assert (frozen["audit"], plain["audit_notes"]) == (plain["audit"], [])
    assert "learning rate is not in the audit" in frozen["audit_notes"][0]

"""Losses, gradients and measures against the values of verl, TRL and other peers."""

import pytest
import torch
from peers import BATCHES, REFERENCE, loss_and_gradient, reference_batch, rewards_of, tensor

import rlzoo
from rlzoo.engine.measure import hacking_signal
from rlzoo.objective.discrepancy import BIN_KEYS, k3

# Each is spelt as a user would, so the defaults are under test too.
SPECS = {
    "grpo": "grpo",
    "grpo_clip_high_mid": "grpo:eps_high=0.24",
    "grpo_clip_high_wide": "grpo:eps_high=0.28",
    "grpo_token_mean": "grpo:aggregation=token-mean",
    "grpo_kl": "grpo:kl_beta=0.04",
    "grpo_kl_ratio_weighted": "grpo:kl_beta=0.04,kl_ratio_weighted=true",
    "grpo_rollout_anchor": "grpo:anchor=rollout",
    "dapo": "dapo",
    "dr_grpo": "dr-grpo:norm_length=16",
    "dual_clip": "grpo:dual_clip=3,aggregation=token-mean",
    "gspo": "gspo",
    "gspo_token": "gspo",
    "gspo_wide": "gspo:eps_low=0.05,eps_high=0.1",
    "luspo": "gspo:eps_low=2e-3,eps_high=2.5e-3,aggregation=seq-mean-token-sum",
    "gspo_token_tis_token": "gspo+tis",
    "gspo_tis_sequence": "gspo+tis:is_level=sequence",
    "tis_token": "tis",
    "tis_token_two_sided": "tis:is_low=0.5",
    "tis_sequence": "tis:is_level=sequence",
    "dapo_tis_token": "dapo+tis",
    "icepop": "icepop",
    "mis_sequence": "mis",
    "mis_sequence_band": "mis:is_low=0.5",
    "mis_geometric": "geo-mis",
    "mis_geometric_token_is": "geo-mis+tis:is_high=none",
    "mis_geometric_token_tis": "geo-mis+tis",
    "gmpo": "gmpo",
    "gmpo_tis_token": "gmpo+tis",
    "probe_low_prob_mild": "distortion:delta=1.2",
    "probe_low_prob_mid": "distortion",
    "probe_low_prob_strong": "distortion:delta=3",
    "probe_low_prob_down": "distortion:delta=0",
    "probe_gaussian": "noise",
    "minirl": "minirl",
    "minirl_no_is": "minirl:rollout_is=false",
    "minirl_length_norm": "minirl:aggregation=seq-mean-token-mean",
    "minirl_no_clip": "minirl:eps_low=none,eps_high=none",
    "reinforce_rloo": "rloo",
    "rloo_sequence_clip": "rloo:eps_low=0.2,eps_high=0.2,aggregation=seq-mean-token-mean",
    "cispo": "cispo",
    "cispo_two_sided": "cispo:w_low=0.8,w_high=1.2",
    "sapo": "sapo",
    "clip_cov": "clip-cov:fraction=1",
    "kl_cov": "kl-cov",
    "kl_cov_large": "kl-cov:fraction=0.1,coef=1",
    "opsm": "opsm:opsm_delta=0.1",
    "dppo_tv": "dppo-tv:anchor=old,norm_length=16,cap=20",
    "dppo_tv_rollout_anchor": "dppo-tv:norm_length=16,cap=20",
    "dppo_kl": "dppo-kl:anchor=old,norm_length=16,cap=20",
    "dppo_tv_capped": "dppo-tv:anchor=old,norm_length=16,cap=3",
}
SEQUENCE_FORM = {"gspo_tis_token": "gspo+tis", "probe_low_prob_plain_gspo": "distortion"}
TOLERANCES = {torch.float64: {"rtol": 1e-6, "atol": 1e-7}, torch.float32: {"rtol": 1e-4, "atol": 1e-5}}


def test_every_case_is_used():
    assert SPECS.keys() | SEQUENCE_FORM.keys() == REFERENCE["objectives"].keys()


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("case", SPECS)
def test_loss_and_gradient(case, dtype):
    algorithm = rlzoo.algorithm(SPECS[case])
    for name, wanted in REFERENCE["objectives"][case]["results"].items():
        draws = {"noise": tensor(REFERENCE["batches"][name]["noise"], dtype)} if case == "probe_gaussian" else {}
        batch = reference_batch(name, algorithm.advantages(rewards_of(name, dtype)), dtype, extras=draws)
        out = algorithm.loss(batch)
        out.loss.backward()
        torch.testing.assert_close(out.loss.detach(), tensor(wanted["loss"], dtype), **TOLERANCES[dtype])
        torch.testing.assert_close(batch.logp.grad, tensor(wanted["grad"], dtype), **TOLERANCES[dtype])
        if "clip_fraction" in wanted:
            assert out.metrics["clip_fraction"] == pytest.approx(wanted["clip_fraction"], abs=1e-6)


@pytest.mark.parametrize("case", SEQUENCE_FORM)
def test_gspo_is_the_token_form(case):
    algorithm, wanted = rlzoo.algorithm(SEQUENCE_FORM[case]), REFERENCE["objectives"][case]["results"]["on_policy"]
    batch = reference_batch("on_policy", algorithm.advantages(rewards_of("on_policy")))
    loss, gradient = loss_and_gradient(algorithm, batch)
    assert loss == pytest.approx(wanted["loss"], abs=1e-7)
    assert (gradient - tensor(wanted["grad"])).norm() > 0.2 * gradient.norm()


@pytest.mark.parametrize("kind", REFERENCE["advantages"])
def test_advantages(kind):
    for name, wanted in REFERENCE["advantages"][kind].items():
        got = rlzoo.algorithm("grpo", advantage=kind).advantages(rewards_of(name))
        torch.testing.assert_close(got.flatten(), tensor(wanted), **TOLERANCES[torch.float64])


@pytest.mark.parametrize("name", BATCHES)
def test_measures(name):
    batch = reference_batch(name, rlzoo.algorithm("grpo").advantages(rewards_of(name)))
    got = rlzoo.discrepancy(batch.old_logp, batch.rollout_logp, batch.mask)
    got["kl_to_base"] = k3((batch.ref_logp - batch.logp.detach())[batch.mask].numpy())
    for metric, wanted in REFERENCE["diagnostics"].items():
        assert got[metric] == pytest.approx(wanted[name], rel=1e-6, abs=1e-7), metric
    wanted = REFERENCE["formula_only"][name]
    assert [got[key] for key in BIN_KEYS] == pytest.approx(wanted["bin_rho_mean"])
    signal = hacking_signal(batch.old_logp, batch.mask, batch.advantages)
    assert signal == pytest.approx({key: wanted[key] for key in ("J", "J_normalised")})


def test_dapo_data_rules():
    dapo, overlong = rlzoo.algorithm("dapo", buffer=8).objective, REFERENCE["overlong_penalty"]
    lengths = tensor([overlong["lengths"]])
    assert dapo.shape_rewards(torch.zeros_like(lengths), lengths, 20)[0].tolist() == pytest.approx(overlong["penalty"])
    for name in BATCHES:
        assert dapo.keep_groups(rewards_of(name)).tolist() == REFERENCE["formula_only"][name]["dynamic_sampling_keep"]

"""Gradients and rates against their sources' code, and against a literal reading of each formula."""

import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import literal
import pytest
import torch
from peers import BATCHES, loss_and_gradient, reference_batch, rewards_of, small_batch, tensor

import rlzoo
from rlzoo.files.tolerance import same_behaviour
from rlzoo.objective.behaviour import behaviour
from rlzoo.objective.samples import sample_batch, sample_rewards

SOURCES = json.loads((Path(__file__).parents[1] / "reference" / "more-objectives.json").read_text())
FORMULAS = {
    "veto": literal.veto,
    "veto:veto_low=0.2,veto_high=none": partial(literal.veto, low=0.2, high=math.inf),
    "ipo": literal.ipo,
    "ipo:eps=0.1,cap=2": partial(literal.ipo, eps=0.1, cap=2),
    "kpop": literal.kpop,
    "cis": literal.cis,
    "topr": literal.topr,
    "m2po": literal.m2po,
    "ess-rate": literal.ess_rate,
    "reinforce-pp": literal.reinforce_pp,
    "reinforce-pp:baseline=false": partial(literal.reinforce_pp, field="reward"),
    "vespo": literal.vespo,
    "vespo+tis": partial(literal.vespo, correction=lambda tokens: math.prod(min(t.rho, 2) for t in tokens)),
    "vespo+tis:is_level=sequence": partial(
        literal.vespo, correction=lambda tokens: min(2, math.prod(t.rho for t in tokens))
    ),
    "vespo+distortion": partial(literal.vespo, probe=lambda token: 2 if token.old < 0.1 else 1),
    "dppo-tv": literal.dppo_tv,
    "dppo-tv:cap=none": partial(literal.dppo_tv, cap=math.inf),
}


def gradient_on(algorithm, batch, rewards):
    advantages = algorithm.advantages(rewards, batch.mask.sum(1).view_as(rewards)).flatten()
    return loss_and_gradient(algorithm, replace(batch, advantages=advantages))[1]


@pytest.mark.parametrize("spec", SOURCES["gradients"])
def test_the_gradient_is_the_sources(spec):
    for name, wanted in SOURCES["gradients"][spec].items():
        rewards = rewards_of(name)
        got = gradient_on(rlzoo.algorithm(spec), reference_batch(name, rewards), rewards)
        torch.testing.assert_close(got, tensor(wanted), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("spec", FORMULAS)
def test_the_gradient_is_the_formulas(spec):
    algorithm = rlzoo.algorithm(spec)
    for seed, (staleness, mismatch) in enumerate([(0.02, 0.05), (0.2, 0.2), (0.1, 1.0), (0.5, 2.5)]):
        rewards = sample_rewards(8, seed).double()
        batch = sample_batch(algorithm, rewards, seed, staleness, mismatch)
        batch = replace(batch, logp=batch.logp.double().requires_grad_())
        got = -gradient_on(algorithm, batch, rewards)[batch.mask]
        wanted = tensor(FORMULAS[spec](literal.responses_of(batch, rewards)))
        torch.testing.assert_close(got, wanted, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("name", BATCHES)
def test_the_ess_rate_is_the_sources(name):
    rate = rlzoo.algorithm("ess-rate").rate_scale(reference_batch(name, rewards_of(name)))
    assert rate == pytest.approx(SOURCES["ess_rate"][name], rel=1e-6)


def test_the_ess_rate_uses_uncapped_weights_and_leaves_out_empty_responses():
    batch = small_batch([[0]] * 3, [1, 1, 1], log_rho=[[0], [math.log(99)], [0]], mask=[[1], [1], [0]])
    assert rlzoo.algorithm("ess-rate").rate_scale(batch) == pytest.approx(math.sqrt(100**2 / (1 + 99**2) / 2))


def test_the_rate_halves_at_multiples_of_a_period_that_the_first_surge_sets():
    algorithm, batch, rates = rlzoo.algorithm("surge-decay"), small_batch([[0]], [1]), {}
    state = algorithm.initial_state()
    for step in range(1, 200):
        rates[step] = algorithm.rate_scale(replace(batch, state=state, step=step))
        length = {1: 30, 2: 10, 15: 29, 20: 31, 50: 90}.get(step, 20)  # it opens at 20, and surges at step 20
        state = algorithm.next_state(state, {"step": step, "length": length})
    changes = {step: rate for step, rate in rates.items() if rate != rates.get(step - 1)}
    assert changes == {1: 1, 36: 0.5, 72: 0.25, 108: 0.125, 144: 0.1}


@pytest.mark.parametrize("changed", ["period_factor=2", "rate_floor=0.2", "surge_factor=2"])
def test_behaviour_shows_a_change_in_a_rate_rule(changed):
    before = behaviour(rlzoo.algorithm("surge-decay"), 40)
    assert not same_behaviour(before, behaviour(rlzoo.algorithm(f"surge-decay:{changed}"), 40))


@pytest.mark.parametrize(("spec", "rate"), [("frozen", 0), ("slow", 0.1), ("slow:rate_factor=0.5", 0.5)])
def test_a_control_changes_the_rate_and_not_the_gradient(spec, rate):
    control, batch = rlzoo.algorithm(spec), small_batch([[0.1, 0.5]], [1])
    assert (control.rate_scale(batch), control.is_control, control.reads_whole_logp) == (rate, True, False)
    assert torch.equal(loss_and_gradient(control, batch)[1], loss_and_gradient(rlzoo.algorithm("grpo"), batch)[1])


def test_gmpo_takes_a_probe_as_its_geometric_mean():
    batch = small_batch([[0, 0]], [1])
    batch = replace(batch, old_logp=tensor([[-3, -1]]), logp=tensor([[-3, -1]]).requires_grad_())
    assert loss_and_gradient(rlzoo.algorithm("gmpo+distortion:delta=4"), batch)[1].tolist() == [[-1, -1]]
    wide = small_batch([[0] * 50], [1])
    assert loss_and_gradient(rlzoo.algorithm("gmpo+noise:sigma=5"), wide)[1].isfinite().all()


@pytest.mark.parametrize("objective", ["gmpo", "grpo", "vespo", "minirl", "score-centering"])
def test_a_default_base_decides_no_conflict(objective, tmp_path):
    (tmp_path / "half.py").write_text(
        "import rlzoo\nclass Half(rlzoo.Correction):\n    base = 'gspo'\n"
        "    def weights(self, b): return 0 * b.log_rho + 0.5\n"
    )
    assert list(rlzoo.algorithm(f"{objective}+{tmp_path / 'half.py'}").parts) == [objective, "half"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        *((spec, "count twice") for spec in ("cis+tis", "kpop+cis", "minirl+kpop", "ipo+cis", "topr+tis", "m2po+tis")),
        ("ess-rate+tis", "count twice"),
        ("gmpo+kpop", "silence its whole response"),
        ("score-centering+cis", "rho alone"),
        ("reinforce-pp:baseline=false,advantage=rloo", "no effect"),
    ],
)
def test_an_unsound_pairing_is_refused(spec, message):
    with pytest.raises(rlzoo.UserError, match=message):
        rlzoo.algorithm(spec)

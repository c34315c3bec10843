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
from rlzoo.objective.samples import normal, sample_batch, sample_rewards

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
    "cis:eps_high=0.28,aggregation=token-mean": literal.cis_as_published,
    "ess-rate": literal.ess_rate,
    "ess-rate:eps_low=none,eps_high=none": literal.ess_rate,
    "ess-rate:is_high=4": partial(literal.ess_rate, cap=4),
    "grpo+ess-rate": literal.ess_rate_on_grpo,
    "pg": literal.pg,
    "pg:eps_low=0.2,eps_high=0.2,dual_clip=1.5": literal.pg_with_bounds,
    "pg+tis:is_high=none": partial(literal.pg, weight=lambda _, t: t.p / t.q),
    "pg+distortion": partial(literal.pg, weight=lambda _, t: 2 if t.old < 0.1 else 1),
    "runaway-mask": partial(literal.weighted_grpo, weight=lambda each, t: each.A >= 0 or t.rho >= 0.5),
    "odds": literal.odds,
    "tis:is_high=none": partial(literal.weighted_grpo, weight=lambda _, t: t.rho),
    "reinforce-pp": literal.reinforce_pp,
    "reinforce-pp:baseline=false": partial(literal.reinforce_pp, field="reward"),
    "vespo": literal.vespo,
    "vespo:anchor=rollout": literal.vespo_asynchronous,
    "vespo+icepop": partial(
        literal.vespo, correction=lambda tokens: math.prod(t.rho * (0.5 <= t.rho <= 5) for t in tokens)
    ),
    "vespo+tis": partial(literal.vespo, correction=lambda tokens: math.prod(min(t.rho, 2) for t in tokens)),
    "vespo+tis:is_level=sequence": partial(
        literal.vespo, correction=lambda tokens: min(2, math.prod(t.rho for t in tokens))
    ),
    "vespo+distortion": partial(literal.vespo, probe=lambda token: 2 if token.old < 0.1 else 1),
    "dppo-tv": literal.dppo_tv,
    "dppo-tv:cap=none": partial(literal.dppo_tv, cap=math.inf),
    "dppo-min": literal.dppo_min,
    "drpo": literal.drpo,
    "drpo:eps=0.2": partial(literal.drpo, eps=0.2),
    "flash-reinforce": literal.flash_reinforce,
    "flash-reinforce:max_kl=0.05": partial(literal.flash_reinforce, bound=0.05),
    # So wide a clip that only a token for which it is drawn in meets it.
    "sat:eps_low=0.9,eps_high=9": literal.sat,
    "sat:eps_low=0.9,eps_high=9,level=sequence": partial(literal.sat, by_response=True),
    "triage": literal.triage,
    "triage:gate_size=3,repair_size=5,repair=2": partial(literal.triage, gate_size=3, repair_size=5, repair=2),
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
    batch = reference_batch(name, rewards_of(name))
    # The stored values have each batch's `old_logp` as the current policy.
    rate = rlzoo.algorithm("ess-rate").rate_scale(replace(batch, logp=batch.old_logp, old_logp=batch.ref_logp))
    assert rate == pytest.approx(SOURCES["ess_rate"][name], rel=1e-6)


@pytest.mark.parametrize(
    ("spec", "square"),
    [("ess-rate", 0.8), ("gspo+ess-rate", 0.8), ("ess-rate:ess_base=0.9", 0.8 / 0.9), ("ess-rate:ess_base=0.55", 1)],
)
def test_the_ess_rate_falls_as_the_policy_moves_within_a_step(spec, square):
    algorithm, batch = rlzoo.algorithm(spec), small_batch([[0], [math.log(3)]], [1, -1])  # 4^2 / (2 * 10) = 0.8
    assert algorithm.rate_scale(batch) == pytest.approx(math.sqrt(square))
    assert algorithm.reads_whole_logp


def test_pg_logs_what_its_weight_did():
    metrics = rlzoo.algorithm("ess-rate").loss(small_batch([[0], [math.log(9)]], [1, -1])).metrics
    assert (metrics["current_is_truncated_fraction"], metrics["is_truncated_fraction"]) == (0.5, 0)


def test_the_ess_rate_uses_uncapped_weights_and_leaves_out_empty_responses():
    batch = small_batch([[0]] * 3, [1, 1, 1], log_rho=[[0], [math.log(99)], [0]], mask=[[1], [1], [0]])
    assert rlzoo.algorithm("ess-rate").rate_scale(batch) == pytest.approx(math.sqrt(100**2 / (1 + 99**2) / 2))


@pytest.mark.parametrize(
    ("spec", "weight", "max_kl"),
    [
        ("score-centering", lambda _: 1, math.inf),
        ("score-centering+tis", lambda x: min(x, 2), math.inf),
        ("score-centering+icepop", lambda x: x * (0.5 <= x <= 5), math.inf),
        ("sc-kl-mask", lambda _: 1, 0.3),
    ],
)
def test_score_centering_models_the_tail_beyond_the_top_k(spec, weight, max_kl):
    """The top 3 of 8 tokens. Each token is sampled in turn, and the sampler's tail has a shape of its own."""
    logits = normal((1, 64, 8), "learner").double().requires_grad_()
    logp, logq = logits.log_softmax(2), (logits.detach() + normal((1, 64, 8), "sampler")).log_softmax(2)
    tokens, top = (torch.arange(64) % 8).view(1, 64, 1), logq.topk(3).indices
    batch = rlzoo.Batch(
        *(each.gather(2, tokens)[..., 0] for each in (logp, logq, logq)),
        mask=torch.ones(1, 64, dtype=bool),
        advantages=tensor([1]),
        top_logp=logp.gather(2, top),
        rollout_top_logp=logq.gather(2, top),
    )
    got = -64 * torch.autograd.grad(rlzoo.algorithm(spec, top_k=3).loss(batch).loss, logits)[0][0]
    positions = zip(logp[0].exp().tolist(), logq[0].exp().tolist(), tokens.flatten().tolist(), strict=True)
    torch.testing.assert_close(got, tensor([literal.score_centering(*each, 3, weight, max_kl) for each in positions]))
    assert 16 < got.any(1).sum() < (48 if max_kl < 1 else 65)


@pytest.mark.parametrize(("age", "weight"), [(0, 0), (1, 0.3), (9, 0.1)])
def test_the_penalty_is_the_gradient_of_the_whole_divergence_and_fades_with_age(age, weight):
    logits = normal((1, 5, 8), "learner").double().requires_grad_()
    logp, logq = logits.log_softmax(2), normal((1, 5, 8), "sampler").double().log_softmax(2)
    sampled = (each[..., 0] for each in (logp, logq, logq))
    batch = rlzoo.Batch(*sampled, torch.ones(1, 5), tensor([0.7]), top_logp=logp, rollout_top_logp=logq, age=age)
    divergence = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (logq, logp)))
    penalised, plain = (rlzoo.algorithm(name).loss(batch).loss for name in ("sc-kl-penalty", "score-centering"))
    got, wanted = (
        torch.autograd.grad(each, logits, retain_graph=True) for each in (penalised, plain + weight * divergence.mean())
    )
    torch.testing.assert_close(got, wanted)


def test_the_minimal_mask_drops_only_a_penalised_token_far_below_the_sampler():
    p, q = tensor([[0.3, 0.5, 0.9]] * 2), tensor([[0.9, 0.9, 0.1]] * 2)
    batch = rlzoo.Batch(p.log().requires_grad_(), p.log(), q.log(), torch.ones(2, 3, dtype=bool), tensor([-1, 1]))
    gradient = loss_and_gradient(rlzoo.algorithm("dppo-min:norm_length=1"), batch)[1]
    torch.testing.assert_close(-2 * gradient, tensor([[0, -5 / 9, -9], [1 / 3, 5 / 9, 9]]))


@pytest.mark.parametrize(("deep", "gate"), [(0, 1), (1, 0.55), (2, 0.1), (3, 0.1)])
def test_triage_gates_a_segment_for_its_deep_tokens_though_its_mean_is_mild(deep, gate):
    gaps = [-0.01] * (64 - deep) + [-7] * deep + [-0.01]
    gradient = loss_and_gradient(rlzoo.algorithm("triage"), small_batch([[0] * 65], [-1], log_rho=[gaps]))[1][0]
    assert (gradient[0] / gradient[64]).item() == pytest.approx(gate)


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
        *((spec, "count twice") for spec in ("pg+ess-rate+tis", "drpo+tis", "flash-reinforce+tis", "triage+tis")),
        ("pg:anchor=rollout", "no effect"),
        ("gmpo+kpop", "silence its whole response"),
        ("score-centering+cis", "rho alone"),
        ("reinforce-pp:baseline=false,advantage=rloo", "no effect"),
        ("odds+tis", "count twice"),
    ],
)
def test_an_unsound_pairing_is_refused(spec, message):
    with pytest.raises(rlzoo.UserError, match=message):
        rlzoo.algorithm(spec)


def drift(spec, p, q):
    """The expected gradient on the logit of a choice between two tokens, when both have the same advantage."""
    logit = torch.tensor(p, dtype=torch.float64).logit().requires_grad_()
    total = 0
    for sign, chance in ((1, q), (-1, 1 - q)):
        logp = torch.nn.functional.logsigmoid(sign * logit).view(1, 1)
        batch = rlzoo.Batch(logp, logp.detach(), tensor([[chance]]).log(), torch.ones(1, 1).bool(), tensor([1.0]))
        total += chance * rlzoo.algorithm(spec).loss(batch).loss
    return -torch.autograd.grad(total, logit)[0].item()


def test_odds_has_no_drift_between_two_tokens_where_a_capped_ratio_has():
    for p, q in (0.01 + 0.98 * torch.rand(50, 2, generator=torch.Generator().manual_seed(0))).tolist():
        assert drift("odds", p, q) == pytest.approx(0, abs=2e-5)
    # The first token weighs 2 in place of 5, and the other 5/9: 0.1 * 2 * 0.5 - 0.9 * 5/9 * 0.5.
    assert drift("pg+tis", 0.5, 0.1) == pytest.approx(-0.15)

"""Every built-in algorithm conforms, and each rule catches an algorithm that breaks it."""

import pytest

import rlzoo
from rlzoo.files.tolerance import same_behaviour
from rlzoo.objective.behaviour import behaviour
from rlzoo.objective.check.conformance import RULES, conformance
from rlzoo.objective.spec import catalogue

COMPOSED = [
    "gspo+tis",
    "vespo+tis",
    "gmpo+noise",
    "dapo+ess-rate+surge-decay",
    "gmpo+mis",
    "dapo+icepop+opsm",
    "score-centering+tis",
    "grpo:kl_beta=0.1,dual_clip=3",
]
RIGHT = "rlzoo.bounded_exp(b.logp - b.old_logp) * b.advantage"
FAULTY = {
    "padding": f"def surrogate(self, b): return {RIGHT} / b.logp.shape[1]",
    "micro_batches": f"def surrogate(self, b): return {RIGHT} * len(b.logp)",
    "empty_masks": f"def surrogate(self, b): return {RIGHT} * b.old_logp[b.mask].max().isfinite()",
    "flat_groups": f"def surrogate(self, b): return {RIGHT}\n"
    "    def advantages(self, r): return (r - r.mean()) / r.std()",
    "extreme_ratios": "def surrogate(self, b): return (b.logp - b.old_logp).exp() * b.advantage",
    "constant_inputs": "def surrogate(self, b): return b.old_logp * b.advantage",
    "untouched_inputs": f"def surrogate(self, b): b.rollout_logp.clamp_(min=-1); return {RIGHT}",
    "same_seed": f"def surrogate(self, b): return {RIGHT} * torch.rand(())",
    "zero_advantage": f"zero_advantage_is_inert = True\n    def surrogate(self, b): return {RIGHT} - 0.01 * b.logp",
    "own_state": f"_calls: int = 0\n    def surrogate(self, b): self._calls += 1; return {RIGHT}",
    "awkward_steps": f"def surrogate(self, b): return {RIGHT}\n"
    "    def next_state(self, state, metrics): return {'best': 2 * metrics['kl_to_base']}",
    "rho_once": f"def surrogate(self, b): return {RIGHT} * rlzoo.bounded_exp(2 * b.log_rho)",
    "public_interface": f"def surrogate(self, b): import os; return {RIGHT}",
    "no_traces": f"def surrogate(self, b): torch.set_num_threads(2); return {RIGHT}",
}
WITH_ENTROPY = f"needs_entropy = True\n    def surrogate(self, b): return {RIGHT} + "
WITH_RATE = f"def surrogate(self, b): return {RIGHT}\n    def rate_scale(self, b): "
# The loss is the same in the first two, and only the entropy's gradient is wrong.
OTHER_FAULTS = [
    ("padding", WITH_ENTROPY + "(b.entropy - b.entropy.detach()) / b.logp.shape[1]"),
    ("micro_batches", WITH_ENTROPY + "(b.entropy - b.entropy.detach()) / len(b.logp)"),
    ("extreme_ratios", WITH_ENTROPY + "b.entropy.sqrt()"),
    ("padding", WITH_RATE + "return 1 / (1 + b.log_rho.abs().mean())"),
    ("empty_masks", WITH_RATE + "return 1 / (1 + b.log_rho[b.mask].abs().mean())"),
    ("untouched_inputs", WITH_RATE + "b.state['seen'] = True; return 1"),
    (
        "untouched_inputs",
        WITH_RATE + "b.state['seen'].append(1); return 1\n    def initial_state(s): return {'seen': []}",
    ),
    ("constant_inputs", f"def surrogate(self, b): return {RIGHT} * torch.ones(1, requires_grad=True)"),
    ("extreme_ratios", WITH_RATE + "return (b.log_rho if b.step > 50 else 0 * b.log_rho).sum().abs().exp()"),
    (
        "awkward_steps",
        f"def surrogate(self, b): return {RIGHT}\n    def keep_groups(self, r): return r.std(1) > 0\n"
        "    def next_state(self, state, metrics): return {'norm': 0.9 * metrics['grad_norm']}",
    ),
    (
        "awkward_steps",
        f"def surrogate(self, b): return {RIGHT} / b.state['reward']\n"
        "    def initial_state(self): return {'reward': 1}\n"
        "    def next_state(self, state, metrics): return {'reward': metrics['reward']}",
    ),
]


def failed(algorithm):
    return {each.rule for each in conformance(algorithm) if not each.passed}


@pytest.mark.parametrize("spec", [*catalogue(), *COMPOSED])
def test_built_in_algorithms_pass(spec):
    assert failed(rlzoo.algorithm(spec)) == set()


def test_every_rule_has_a_fault_to_catch():
    assert list(FAULTY) == [*(rule.__name__ for rule in RULES), "no_traces"]


@pytest.mark.parametrize(("rule", "body"), [*FAULTY.items(), *OTHER_FAULTS])
def test_each_rule_catches_its_fault(rule, body, tmp_path):
    (tmp_path / "faulty.py").write_text(f"import rlzoo, torch\nclass Faulty(rlzoo.Objective):\n    {body}\n")
    # Unseeded draws differ between any two calls, so other comparisons fail with them.
    also = {"padding", "micro_batches", "own_state"} if rule == "same_seed" else set()
    by_chance = {"rho_once"} if rule == "same_seed" else set()
    assert failed(rlzoo.algorithm(tmp_path / "faulty.py")) - by_chance == {rule} | also


@pytest.mark.parametrize(
    ("weight", "faults"),
    [("torch.ones(1, requires_grad=True) + 0 * b.log_rho", {"constant_inputs"}), ("b.logp.exp()", set())],
)
def test_a_weight_may_read_the_learner_but_cannot_be_learned(weight, faults, tmp_path):
    text = f"import rlzoo, torch\nclass W(rlzoo.Correction):\n    def weights(self, b): return {weight}\n"
    (tmp_path / "weight.py").write_text(text)
    assert failed(rlzoo.algorithm(tmp_path / "weight.py")) == faults


def test_a_gradient_into_the_old_log_probs_is_caught():
    class Leaky(rlzoo.Algorithm):
        def loss(self, batch):
            out = super().loss(batch)
            leak = (batch.old_logp - batch.old_logp.detach())[batch.mask].sum()
            return rlzoo.Loss(out.loss + leak, out.metrics)

    grpo = rlzoo.algorithm("grpo")
    assert failed(Leaky(grpo.description, grpo.parts)) == {"constant_inputs"}


@pytest.mark.parametrize(
    "changed",
    ["dapo:eps_high=0.29", "dapo:factor=0.9", "dapo:dynamic_sampling=false", "dapo:overlong_filter=true", "dapo+tis"],
)
def test_behaviour_shows_a_small_change(changed):
    before = behaviour(rlzoo.algorithm("dapo"), 40)
    assert same_behaviour(before, behaviour(rlzoo.algorithm("dapo:eps_high=0.28"), 40))
    assert not same_behaviour(before, behaviour(rlzoo.algorithm(changed), 40))

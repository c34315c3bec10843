"""Every built-in algorithm conforms, and each rule catches an algorithm that breaks it."""

import pytest

import rlzoo
from rlzoo.bench.check.conformance import RULES, conformance
from rlzoo.objective.behaviour import behaviour, same_behaviour
from rlzoo.objective.spec import catalogue

COMPOSED = ["gspo+tis", "gmpo+mis", "dapo+icepop+opsm", "score-centering+tis", "grpo:kl_beta=0.1,dual_clip=3"]
RIGHT = "rlzoo.bounded_exp(b.logp - b.old_logp) * b.advantage"
FAULTY = {
    "padding": f"def surrogate(self, b): return {RIGHT} / b.logp.shape[1]",
    "micro_batches": f"def surrogate(self, b): return {RIGHT} * len(b.logp)",
    "empty_masks": f"def surrogate(self, b): return {RIGHT} * b.old_logp[b.mask].max().isfinite()",
    "flat_groups": f"def surrogate(self, b): return {RIGHT}\n"
    "    def advantages(self, r): return (r - r.mean()) / r.std()",
    "extreme_ratios": "def surrogate(self, b): return (b.logp - b.old_logp).exp() * b.advantage",
    "untouched_inputs": f"def surrogate(self, b): b.rollout_logp.clamp_(min=-1); return {RIGHT}",
    "same_seed": f"def surrogate(self, b): return {RIGHT} * torch.rand(())",
    "zero_advantage": f"zero_advantage_is_inert = True\n    def surrogate(self, b): return {RIGHT} - 0.01 * b.logp",
}


def failed(algorithm):
    return {each.rule for each in conformance(algorithm) if not each.passed}


@pytest.mark.parametrize("spec", [*catalogue(), *COMPOSED])
def test_built_in_algorithms_pass(spec, cli):
    result = cli.json("check", spec)
    assert [each["rule"] for each in result["conformance"] if each["passed"]] == [rule.__name__ for rule in RULES]
    assert len(result["audit"]) == 10
    assert result["audit"][0]["bias"]["true"]["angle_degrees"] < 45


@pytest.mark.parametrize("rule", FAULTY)
def test_each_rule_catches_its_fault(rule, tmp_path):
    (tmp_path / "faulty.py").write_text(f"import rlzoo, torch\nclass Faulty(rlzoo.Objective):\n    {FAULTY[rule]}\n")
    # Unseeded draws differ between any two calls, so other comparisons fail with them.
    also = {"padding", "micro_batches"} if rule == "same_seed" else set()
    assert failed(rlzoo.algorithm(tmp_path / "faulty.py")) == {rule} | also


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

"""Top-p and top-k: the learner normalises over the set that the sampler drew from."""

import pytest
import torch
import transformers
from support import START, assert_near, experience, request, start_model, trainer
from transformers import TopKLogitsWarper, TopPLogitsWarper

import rlzoo
from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.settings import OptimiserSettings, RolloutSettings, Track


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("top_k", "top_p"), [(3, 1.0), (64, 0.8), (5, 0.9), (500, 0.5)])
def test_both_sides_and_the_gradient_equal_transformers_with_its_own_filters(compiled, top_k, top_p):
    loaded, theirs = start_model(compiled), transformers.AutoModelForCausalLM.from_pretrained(START)
    rollout = EmbeddedSampler(loaded, Track()).generate(request(temperature=1.3, top_k=top_k, top_p=top_p))
    logits = theirs(rollout.ids).logits[torch.arange(len(rollout))[:, None], rollout.predictors][rollout.mask] / 1.3
    left = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, logits)).log_softmax(-1)
    wanted = left.gather(1, rollout.tokens[rollout.mask][:, None])[:, 0]
    learner = EmbeddedLearner(loaded, OptimiserSettings(), RolloutSettings(temperature=1.3))
    for got in (rollout.logp, learner.logprobs(rollout).logp, learner.base_logp(rollout)):
        torch.testing.assert_close(got[rollout.mask], wanted.detach(), atol=2e-4, rtol=0)

    given = experience(learner, rollout)
    learner.backward(given, rlzoo.algorithm("grpo:eps_low=none,eps_high=none,aggregation=token-mean"), 0)
    ratio = (wanted - given.old_logp[rollout.mask]).exp()
    (-(ratio * given.advantages.repeat_interleave(rollout.lengths)).mean()).backward()
    assert_near(learner.current["lm_head.weight"].grad, theirs.lm_head.weight.grad, 1e-3)


def test_truncation_alone_is_no_mismatch():
    plain, cut = (trainer("dapo", "exact", f"rollout.top_p={share}", "steps=1").step() for share in (1, 0.6))
    assert cut["mismatch"] < 1e-4
    assert cut["probe_gap"] == pytest.approx(plain["probe_gap"], abs=1e-6)
    assert cut["length"] < plain["length"]


def test_evaluation_may_be_truncated_alone():
    sizes = ("evaluation.problems=128", "steps=1")
    plain, cut = (trainer("grpo", "exact", f"evaluation.top_p={share}", *sizes).step() for share in (1, 0.1))
    assert cut["reward"] == plain["reward"]
    assert cut["start_accuracy"] > plain["start_accuracy"] + 0.1  # the start model's slips are its unlikely tokens


def test_an_algorithm_that_needs_the_whole_distribution_is_refused(cli):
    assert "top_p" in cli.refusal("train", "score-centering", "--set", "rollout.top_p=0.9")

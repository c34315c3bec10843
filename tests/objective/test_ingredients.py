"""The right choice of ingredients gives the gradient of an algorithm that has its own file, and its own tests."""

from dataclasses import replace

import pytest
import torch

import rlzoo
from rlzoo.objective.samples import gradient, sample_batch, sample_rewards
from rlzoo.objective.spec import widened

BARE = "eps_low=none,eps_high=none"
AS_DPPO = "advantage=centered,aggregation=seq-mean-token-sum-norm"
SAME = {
    f"grpo+trust:{BARE},region=ppo": "grpo",
    f"grpo+trust:{BARE},region=ppo,region_scale=0.5": "grpo:eps_low=0.1,eps_high=0.1",
    f"grpo+tis+trust:{BARE},region=ppo": "tis",
    f"grpo+icepop+trust:{BARE},region=ppo": "icepop",
    f"grpo+mis+trust:{BARE},region=ppo": "mis",
    f"grpo+tis+trust:{BARE},is_high=none,region=ppo-sampler": "grpo:anchor=rollout",
    f"grpo+tis+trust:{BARE},is_high=none,{AS_DPPO}": "dppo-tv:cap=none",
    f"pg+tis+trust:is_high=5,{AS_DPPO}": "dppo-tv",
    "pg+tis+trust:is_high=5,region=ppo,advantage=centered,aggregation=seq-mean-token-sum": "minirl:eps_high=0.2",
    "score-centering+trust:region=kl": "sc-kl-mask",
    "score-centering+tis+trust:region=kl": "sc-kl-mask+tis",
}


def gradients(algorithm, seed=0):
    advantages = algorithm.advantages(sample_rewards(16, seed))
    batch = sample_batch(algorithm, advantages, seed, staleness=0.4, mismatch=0.8)
    batch = replace(batch, logp=batch.logp.requires_grad_(), top_logp=batch.top_logp.requires_grad_())
    loss = algorithm.loss(batch).loss
    return gradient(loss, batch.logp), gradient(loss, batch.top_logp)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("composed", "known"), SAME.items())
def test_the_right_ingredients_give_a_known_gradient(composed, known, seed):
    made = gradients(rlzoo.algorithm(composed), seed)
    torch.testing.assert_close(made, gradients(rlzoo.algorithm(known), seed))
    boundless = rlzoo.algorithm(composed.replace(",region_scale=0.5", ""), region_scale=1e9)
    assert not torch.allclose(made[0], gradients(boundless, seed)[0])


def test_only_gspos_region_is_widened_and_it_drops_the_same_responses():
    composed, known = (widened(rlzoo.algorithm(spec), 100) for spec in ("pg+trust:region=gspo", "gspo"))
    kept = gradients(composed)[0] != 0
    assert kept.equal(gradients(known)[0] != 0)
    assert kept.sum() > gradients(rlzoo.algorithm("gspo"))[0].count_nonzero()
    assert widened(rlzoo.algorithm("trust"), 100).settings["region_scale"] == 1


def test_a_borrowed_kl_mask_asks_for_the_samplers_likeliest_tokens():
    assert [rlzoo.algorithm(f"trust:region={each}").needs_top_logprobs for each in ("kl", "dppo")] == [128, 0]

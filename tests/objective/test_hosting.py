"""What the plug-ins do without their trainers: a step's advantages, and slime's check of a job."""

from argparse import Namespace
from statistics import stdev

import pytest
import torch

import rlzoo
from rlzoo.integrations import slime
from rlzoo.integrations.limits import Host
from rlzoo.integrations.step_advantages import step_advantages

REWARDS, CENTERED = [1, 0, 1, 0, 1, torch.nan], [1 / 3, -2 / 3, 1 / 3, -1 / 2, 1 / 2]
LENGTHS = [1, 2, 3, 4, 5, 6]


def advantages(spec, rewards=REWARDS):
    given = torch.tensor(rewards), "aaabbb", torch.tensor(LENGTHS), 9
    return step_advantages(rlzoo.algorithm(spec), Host("a trainer", "version 1"), *given).tolist()


def test_reinforce_pp_is_normalised_over_the_scored_responses_tokens():
    tokens = torch.tensor(CENTERED).repeat_interleave(torch.tensor(LENGTHS[:5]))
    wanted = [float((each - tokens.mean()) / tokens.std()) for each in CENTERED]
    assert advantages("reinforce-pp") == pytest.approx([*wanted, 0], abs=1e-5)


def test_batch_std_divides_by_the_spread_of_the_scored_rewards():
    wanted = [each / (stdev(REWARDS[:5]) + 1e-4) for each in CENTERED]
    assert advantages("grpo:advantage=batch_std") == pytest.approx([*wanted, 0])


def test_a_hook_that_ignores_lengths_never_sees_a_missing_response(tmp_path):
    (path := tmp_path / "whitened.py").write_text(
        "import rlzoo\nclass Whitened(rlzoo.RatioObjective):\n"
        "    advantage: rlzoo.Advantage = 'centered'\n    def surrogate(self, batch): return batch.logp\n"
        "    def rescale_advantages(self, advantages, lengths): return advantages / advantages.std()\n"
    )
    assert advantages(path) == pytest.approx([*(each / stdev(CENTERED) for each in CENTERED), 0])


@pytest.mark.parametrize("spec", ["grpo", "reinforce-pp", "grpo:advantage=batch_std"])
@pytest.mark.parametrize("scored", [0, 1])
def test_a_step_with_hardly_any_reward_has_no_advantage(spec, scored):
    assert advantages(spec, [1.0] * scored + [torch.nan] * (6 - scored)) == [0] * 6


SLIME = {
    **{"loss_type": "custom_loss", "custom_loss_function_path": "rlzoo.integrations.slime.loss"},
    **{"advantage_estimator": "grpo", "rewards_normalization": True, "grpo_std_normalization": True},
    **{"normalize_advantages": False, "calculate_per_token_loss": False, "context_parallel_size": 1},
    **{"eps_clip": 0.2, "eps_clip_high": 0.28, "eps_clip_c": None, "use_kl_loss": True, "kl_loss_coef": 0.0},
    "n_samples_per_prompt": 8,
}


def test_slimes_stock_settings_pass_where_they_agree_with_the_spec():
    assert slime.check(Namespace(**SLIME, rlzoo="tis:eps_high=0.28")) is None


def test_slime_gives_every_reason_at_its_start():
    changes = {"kl_loss_coef": 0.1, "n_samples_per_prompt": 1, "loss_type": "policy_loss"}
    with pytest.raises(rlzoo.UserError) as refusal:
        slime.check(Namespace(**SLIME | changes, rlzoo="dapo:eps_high=0.3"))
    fixes = ("--use-kl-loss", "--eps-clip", "--n-samples-per-prompt", "--loss-type", "--calculate-per-token-loss")
    assert all(each in str(refusal.value) for each in (*fixes, "--dynamic-sampling-filter-path", "factor=0"))

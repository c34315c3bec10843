import sys
import typing
from unittest.mock import patch

import cloudpickle
import pytest
import typing_extensions
from support import assert_near
from updates import gradient, update, whole_gradient

from rlzoo import UserError
from rlzoo.integrations.skyrl import policy_loss

# SkyRL is written for Python 3.12, before which pydantic refuses typing's TypedDict.
with patch.object(typing, "TypedDict", (typing if sys.version_info >= (3, 12) else typing_extensions).TypedDict):
    from skyrl.backends.skyrl_train.utils import ppo_utils
    from skyrl.train.config import AlgorithmConfig, OffPolicyCorrectionConfig


def through_skyrl(loss, batch, has_sampler=True, **settings):
    config = AlgorithmConfig(**{"loss_reduction": "sequence_mean", "grpo_norm_by_std": True} | settings)
    mask = batch.mask.float()
    scaled = ppo_utils.apply_loss_reduction_to_advantages_minibatch(
        batch.advantage * mask, mask, config.loss_reduction, 4, batch.max_length
    )
    total = 0
    for rows in (slice(start, start + 4) for start in range(0, 16, 4)):
        named = {"loss_mask": mask[rows], "rollout_logprobs": batch.rollout_logp[rows] if has_sampler else None}
        total = total + loss(batch.logp[rows], batch.old_logp[rows], scaled[rows], config=config, **named)[0]
    return gradient(total, batch)


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("gspo+icepop:eps_low=0.1,eps_high=0.1", {}),
        ("gmpo", {}),
        ("vespo+tis", {"loss_reduction": "token_mean"}),
        ("dppo-tv", {"loss_reduction": "seq_mean_token_sum_norm", "grpo_norm_by_std": False}),
    ],
)
def test_micro_batches_add_up_to_the_whole_update(spec, settings):
    # The registry ships a loss to the workers by cloudpickle.
    ppo_utils.PolicyLossRegistry.register(spec, cloudpickle.loads(cloudpickle.dumps(policy_loss(spec))))
    batch = update(spec)
    assert_near(through_skyrl(ppo_utils.PolicyLossRegistry.get(spec), batch, **settings), whole_gradient(spec, batch))


def test_tis_equals_skyrls_own():
    batch, own = update("tis"), OffPolicyCorrectionConfig(tis_ratio_type="token")
    theirs = through_skyrl(ppo_utils.ppo_policy_loss, batch, policy_loss_type="regular", off_policy_correction=own)
    assert_near(through_skyrl(policy_loss("tis"), batch), theirs, 1e-5)


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ("tis", {"has_sampler": False}, "logprobs=1"),
        ("tis", {"loss_reduction": "token_mean"}, "loss_reduction=sequence_mean"),
        ("tis", {"grpo_norm_by_std": False}, "advantage=centered"),
        ("tis", {"off_policy_correction": OffPolicyCorrectionConfig(tis_ratio_type="token")}, "no effect"),
        ("reinforce-pp", {"loss_reduction": "token_mean"}, "its own way"),
        ("kl-cov", {}, "does not scale with the advantages"),
    ],
)
def test_what_cannot_be_honoured_is_refused(spec, settings, message):
    with pytest.raises(UserError, match=message):
        through_skyrl(policy_loss(spec), update("grpo"), **settings)

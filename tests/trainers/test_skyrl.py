import shlex
import sys
import typing
from unittest.mock import patch

import cloudpickle
import pytest
import torch
import typing_extensions
from advised import advised
from recipes import block, recipe
from support import assert_near
from updates import gradient, update, whole_gradient

import rlzoo
from rlzoo import UserError
from rlzoo.board.advice import recommend
from rlzoo.board.setup import Setup
from rlzoo.integrations.skyrl import check, policy_loss
from rlzoo.integrations.skyrl.recipe import centering_settings

# SkyRL is written for Python 3.12, before which pydantic refuses typing's TypedDict.
with patch.object(typing, "TypedDict", (typing if sys.version_info >= (3, 12) else typing_extensions).TypedDict):
    from skyrl.backends.skyrl_train.utils import ppo_utils, sample_support_replay
    from skyrl.backends.skyrl_train.utils.packed_ragged_tensor import PackedRaggedTensor
    from skyrl.train.config import AlgorithmConfig, OffPolicyCorrectionConfig, SkyRLTrainConfig
    from skyrl.train.utils.utils import validate_cfg


def through_skyrl(loss, batch, has_sampler=True, config=None, **settings):
    plain = {"loss_reduction": "sequence_mean", "grpo_norm_by_std": True, "use_kl_loss": False}
    config = config or AlgorithmConfig(**plain | settings)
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


def job(*overrides):
    """SkyRL's own configuration, with nothing else changed."""
    return SkyRLTrainConfig.from_cli_overrides(list(overrides))


def test_the_recipe_runs_on_skyrls_defaults():
    config, batch = job(*recipe("SkyRL")), update("gspo+tis")
    exec(block("SkyRL", "python"), {"cfg": config})
    loss = ppo_utils.PolicyLossRegistry.get(config.trainer.algorithm.policy_loss_type)
    assert_near(through_skyrl(loss, batch, config=config.trainer.algorithm), whole_gradient("gspo+tis", batch))


def test_every_reason_is_given_before_training():
    with pytest.raises(UserError) as refusal:
        check("gspo+ess-rate", job("generator.n_samples_per_prompt=1", "generator.sampling_params.logprobs=null"))
    fixes = ("loss_reduction=sequence_mean", "grpo_norm_by_std=true", "use_kl_loss=false", "logprobs=1", "2 or more")
    assert all(each in str(refusal.value) for each in (*fixes, "learning rate", "policy_loss_type"))


def test_skyrls_kl_term_is_never_added_in_silence():
    config = job(*recipe("SkyRL"), "trainer.algorithm.use_kl_loss=true")
    with pytest.raises(UserError, match="KL term"):
        check("gspo+tis", config)
    check("gspo+tis", config, keep_kl=True)
    with pytest.warns(UserWarning, match="KL term"):
        through_skyrl(policy_loss("tis"), update("tis"), use_kl_loss=True)


@pytest.mark.parametrize("correction", ["", "+tis", "+icepop"])
def test_the_settings_that_a_refusal_hands_over_give_score_centerings_gradient(correction):
    spec, shape = f"score-centering{correction}:top_k=5", (4, 6)
    with pytest.raises(UserError, match="own score centering") as refusal:
        policy_loss(spec)
    config = job(*str(refusal.value).split("centering: ")[-1].rstrip(").").split()).trainer.algorithm
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(*shape, 9, generator=generator).requires_grad_()
    # SkyRL samples from the top k alone, and renormalises both sides over them.
    sampler, kept = (logits.detach() + torch.randn(*shape, 9, generator=generator)).topk(5)
    sampler, learner = sampler.log_softmax(-1), logits.gather(2, kept).log_softmax(-1)
    drawn, advantages = torch.randint(5, (*shape, 1), generator=generator), torch.tensor([1.0, -1, 0.5, -0.5])
    logp, rollout_logp, ids = (each.gather(2, drawn)[..., 0] for each in (learner, sampler, kept))
    tops = {"top_logp": learner, "rollout_top_logp": sampler}
    ours = rlzoo.algorithm(spec).loss(rlzoo.Batch(logp, logp, rollout_logp, torch.ones(shape), advantages, **tops))

    offsets = torch.arange(25, dtype=torch.int32) * 5, torch.arange(5, dtype=torch.int32) * 6
    scores = sample_support_replay.sample_support_scores(
        logits,
        ids,
        PackedRaggedTensor((kept.flatten().int(), sampler.flatten()), *offsets),
        torch.arange(24).view(shape),
        vocab_start_index=0,
        vocab_end_index=9,
        tp_group=None,
        centering_weight=ppo_utils.score_centering_weight(config.policy_loss_type, config),
    )
    mask = torch.ones(shape)
    scaled = ppo_utils.apply_loss_reduction_to_advantages_minibatch(
        advantages[:, None] * mask, mask, config.loss_reduction, 4, 6
    )
    inputs = sample_support_replay.score_centering_loss_inputs(scores, slice(None), rollout_logp, scaled)
    theirs, _ = ppo_utils.PolicyLossRegistry.get(config.policy_loss_type)(
        scores.logprobs, logp.detach(), scaled, config, mask, inputs.sampler_logprobs, **inputs.loss_kwargs()
    )
    assert (config.enable_score_centering, config.grpo_norm_by_std, config.use_kl_loss) == (True, False, False)
    assert_near(*(torch.autograd.grad(each, logits)[0] for each in (theirs, ours.loss)), 1e-5)


@pytest.mark.parametrize("spec", ["sc-kl-mask", "score-centering+veto", "score-centering:kl_beta=0.1"])
def test_no_settings_are_offered_for_what_skyrl_lacks(spec):
    assert centering_settings(rlzoo.algorithm(spec)) is None


ADVISED = advised("skyrl", True) | advised("skyrl", False)


@pytest.mark.parametrize("spec", [spec for spec in ADVISED if "score-centering" not in spec])
def test_advised_lines_give_the_specs_gradient(spec):
    advice, batch = ADVISED[spec], update(spec)
    config = job(*shlex.split(advice["paste"].replace("\\\n", " ")))
    settings = config.trainer.algorithm
    on_sampler = settings.policy_loss_type not in ppo_utils.LOSSES_WITH_OLD_LOGPROBS  # as its async trainer asks
    assert on_sampler != bool(advice["not_with_lag"])
    assert settings.grpo_norm_by_std == (rlzoo.algorithm(spec).objective.advantage == "grpo")
    if not advice["native"]:
        check(spec, config)
    loss = ppo_utils.PolicyLossRegistry.get(settings.policy_loss_type) if advice["native"] else policy_loss(spec)
    assert_near(through_skyrl(loss, batch, config=settings), whole_gradient(spec, batch), 1e-5)


# The settings of SkyRL's DAPO example that touch the loss.
DAPO = ("policy_loss_type=dual_clip", "eps_clip_high=0.28", "clip_ratio_c=10.0", "loss_reduction=token_mean")


@pytest.mark.parametrize("before", [(), (*DAPO, "use_kl_loss=false")], ids=["defaults", "dapo"])
@pytest.mark.parametrize("spec", ADVISED)
def test_advised_lines_pass_skyrls_own_validation(spec, before):
    lines = shlex.split(ADVISED[spec]["paste"].replace("\\\n", " "))
    config = job("trainer.logger=console", *(f"trainer.algorithm.{each}" for each in before), *lines)
    with patch.dict(ppo_utils.PolicyLossRegistry._functions, rlzoo=policy_loss("grpo")):
        validate_cfg(config)
    if not ADVISED[spec]["native"]:
        check(spec, config)


def test_the_advised_routing_replay_is_among_skyrls_settings():
    config = job(*recommend(Setup(trainer="skyrl")).routing_replay.partition("add: ")[2].split())
    assert config.trainer.policy.megatron_config.moe_enable_routing_replay
    assert config.generator.inference_engine.enable_return_routed_experts

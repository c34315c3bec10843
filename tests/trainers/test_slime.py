"""slime has no package. These run where a checkout of it is on PYTHONPATH, and megatron-core is installed."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from importlib import import_module
from unittest.mock import MagicMock

import pytest
import torch
from advised import advised
from recipes import recipe
from support import assert_near
from updates import update

import rlzoo

theirs = pytest.importorskip("slime.backends.megatron_utils.loss")

ARGS = {
    **{"loss_type": "custom_loss", "custom_loss_function_path": "rlzoo.integrations.slime.loss"},
    **{"advantage_estimator": "grpo", "rewards_normalization": True, "grpo_std_normalization": True},
    **{"eps_clip": 0.2, "eps_clip_high": 0.2, "eps_clip_c": None, "entropy_coef": 0, "tis_clip": 2, "tis_clip_low": 0},
    **{"rollout_top_p": 1.0, "rollout_temperature": 0.7, "rollout_max_response_len": 12, "log_probs_chunk_size": -1},
    **{"context_parallel_size": 1, "custom_tis_function_path": None},
    **dict.fromkeys(("use_tis", "use_opsm", "use_kl_loss", "get_mismatch_metrics", "use_rollout_logprobs"), False),
    **dict.fromkeys(("calculate_per_token_loss", "recompute_loss_function", "allgather_cp"), False),
    "normalize_advantages": False,
}


@pytest.fixture(scope="module", autouse=True)
def one_rank(tmp_path_factory):
    torch.distributed.init_process_group(
        "gloo", f"file://{tmp_path_factory.mktemp('slime')}/meet", rank=0, world_size=1
    )
    theirs.mpu.initialize_model_parallel()
    yield
    theirs.mpu.destroy_model_parallel()
    torch.distributed.destroy_process_group()


def logits_of(batch):
    """Over two tokens, of which the first was sampled."""
    return (0.7 * torch.stack([batch.logp, (-batch.logp.expm1()).log()], -1)).detach().requires_grad_()


def through_slime(batch, has_sampler=True, **changes):
    """Four packed micro-batches with prompts of one token, reduced as Megatron reduces them."""
    args, logits, total, tokens = Namespace(**ARGS | changes), logits_of(batch), 0, 0
    columns = {"log_probs": batch.old_logp, "advantages": batch.advantage * batch.mask, "loss_masks": batch.mask.int()}
    columns |= {"rollout_log_probs": batch.rollout_logp} if has_sampler else {}
    for rows in torch.arange(16).split(4):
        spans = [(row, int(batch.lengths[row])) for row in rows]
        part = {name: [each[row, :length] for row, length in spans] for name, each in columns.items()}
        part |= {"response_lengths": [n for _, n in spans], "total_lengths": [n + 1 for _, n in spans]}
        part["unconcat_tokens"] = [torch.zeros(n + 1, dtype=torch.long) for _, n in spans]
        part["rollout_mask_sums"] = batch.lengths[rows, 0].float()
        packed = torch.cat([each for row, length in spans for each in (logits[row, :length], torch.zeros(1, 2))])
        loss, count, _ = theirs.loss_function(args, part, 4, 16, packed[None])
        total, tokens = total + loss, tokens + count
    return torch.autograd.grad(total / tokens, logits)[0]


@pytest.mark.parametrize(
    ("spec", "changes"),
    [
        ("gspo+icepop:eps_low=0.1,eps_high=0.1", {}),
        ("vespo+tis", {"calculate_per_token_loss": True}),
        ("dppo-tv", {"grpo_std_normalization": False}),
        ("minirl", {"grpo_std_normalization": False}),
    ],
)
def test_micro_batches_add_up_to_the_whole_update(spec, changes):
    batch = update(spec)
    logits = logits_of(batch)
    loss = rlzoo.algorithm(spec).loss(replace(batch, logp=(logits / 0.7).log_softmax(-1)[..., 0])).loss
    assert_near(through_slime(batch, rlzoo=spec, **changes), torch.autograd.grad(loss, logits)[0])


def test_tis_equals_slimes_own():
    batch = update("tis")
    assert_near(through_slime(batch, rlzoo="tis"), through_slime(batch, loss_type="policy_loss", use_tis=True), 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "rlzoo: SPEC"),
        ({"rlzoo": "tis", "has_sampler": False}, "sampler's log-probs"),
        ({"rlzoo": "grpo", "use_tis": True}, "--use-tis"),
        ({"rlzoo": "cispo"}, "add --calculate-per-token-loss"),
        ({"rlzoo": "dr-grpo"}, "--disable-grpo-std-normalization"),
    ],
)
def test_what_cannot_be_honoured_is_refused(changes, message):
    with pytest.raises(rlzoo.UserError, match=message):
        through_slime(update("grpo"), **changes)


def test_a_placeholder_is_left_out():
    batch = update("tis")
    place = tuple((batch.mask & (batch.lengths > 1)).nonzero()[:1].T)
    spoilt = replace(batch, rollout_logp=batch.rollout_logp.index_put(place, torch.tensor(torch.nan)))
    logits = logits_of(batch)
    masked = replace(batch, mask=batch.mask.index_put(place, torch.tensor(False)))
    loss = rlzoo.algorithm("tis").loss(replace(masked, logp=(logits / 0.7).log_softmax(-1)[..., 0])).loss
    assert_near(through_slime(spoilt, rlzoo="tis"), torch.autograd.grad(loss, logits)[0])


@pytest.fixture
def parser(monkeypatch):
    for name in ("arguments", "external"):  # they import SGLang, and hold none of the loss's flags
        monkeypatch.setitem(sys.modules, f"slime.backends.sglang_utils.{name}", MagicMock())
    for name in ("observability", "utils"):  # it imports W&B, and moved after 0.3.1
        monkeypatch.setitem(sys.modules, f"slime.{name}.logging_utils", MagicMock())
    return import_module("slime.utils.arguments").get_slime_extra_args_provider()(ArgumentParser())


ADVISED = advised("slime", True) | advised("slime", False)


@pytest.mark.parametrize("spec", [spec for spec in ADVISED if "score-centering" not in spec])
def test_advised_flags_give_the_specs_gradient(parser, spec):
    args = parser.parse_args([*shlex.split(ADVISED[spec]["paste"].replace("\\\n", " ")), "--rollout-batch-size", "4"])
    settings = {name: value for name, value in vars(args).items() if name in ARGS and "rollout" not in name}
    assert args.grpo_std_normalization == (rlzoo.algorithm(spec).objective.advantage == "grpo")
    batch = update(spec)
    logits = logits_of(batch)
    loss = rlzoo.algorithm(spec).loss(replace(batch, logp=(logits / 0.7).log_softmax(-1)[..., 0])).loss
    assert_near(through_slime(batch, rlzoo=spec, **settings), torch.autograd.grad(loss, logits)[0], 1e-5)


def test_the_recipe_runs_on_slimes_defaults(parser):
    args = parser.parse_args([*recipe("slime"), "--rollout-batch-size", "4"])
    vars(args).update(rlzoo="gspo+tis", context_parallel_size=1)
    theirs.load_function(args.custom_megatron_init_path)(args)
    settings = {name: value for name, value in vars(args).items() if name in ARGS and "rollout" not in name}
    batch = update("gspo+tis")
    assert through_slime(batch, rlzoo=args.rlzoo, **settings).equal(through_slime(batch, rlzoo=args.rlzoo))

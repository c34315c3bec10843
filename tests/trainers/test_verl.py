"""Nothing here imports the plug-in: verl finds it through the entry point."""

import logging
import runpy
import shlex
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import verl
from advised import advised
from hydra import compose, initialize_config_dir
from recipes import recipe
from support import assert_near
from tensordict import TensorDict
from updates import REWARDS, gradient, update, whole_gradient
from verl.trainer.ppo import core_algos
from verl.trainer.ppo.ray_trainer import compute_advantage
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.metric import Metric
from verl.workers.config import ActorConfig, PolicyLossConfig
from verl.workers.utils.losses import ppo_loss

import rlzoo
from rlzoo.board.advice import recommend
from rlzoo.board.setup import Setup
from rlzoo.integrations.verl.settings import check_job
from rlzoo.objective.sources import installed

ACTOR = "actor_rollout_ref.actor"
REFUSED = {
    **dict.fromkeys(("clip-cov", "kl-cov", "m2po", "noise", "sat", "triage"), "one micro-batch at a time"),
    **dict.fromkeys(("ess-rate", "frozen", "slow"), "learning rate"),
    **dict.fromkeys(("score-centering", "sc-kl-mask", "sc-kl-penalty"), "likeliest tokens"),
    **{"surge-decay": "remembers", "dapo": "dynamic_sampling=false"},
    "dapo:dynamic_sampling=false,overlong_filter=true": "cut off",
}


def jagged(rows):
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)


def micro_batch(batch, rows, ranks, fields):
    """As verl's engine hands it over: jagged, with the model's output at every position of prompt and response."""
    lengths = batch.lengths[rows, 0].tolist()

    def cut(tensor):
        return [row[:length] for row, length in zip(tensor[rows], lengths, strict=True)]

    data = {name: jagged(cut(each)) for name, each in fields.items() if each is not None}
    data |= {"prompts": jagged(torch.ones(2) for _ in lengths), "responses": data["response_mask"]}
    data = TensorDict(data, batch_size=len(lengths))
    counts = {"dp_size": ranks, "batch_num_tokens": int(batch.mask.sum()), "global_batch_size": len(batch.mask)}
    tensordict_utils.assign_non_tensor(data, **counts)
    read = {"log_probs": batch.logp, "entropy": batch.entropy}
    padded = {
        name: [torch.nn.functional.pad(row, (1, 1)) for row in cut(x)] for name, x in read.items() if x is not None
    }
    return {name: torch.cat(rows) for name, rows in padded.items()}, data


def through_verl(mode, batch, ranks=2, size=4, fields=None, config=None, **actor):
    """The gradient as verl reduces it, a sum over micro-batches and a mean over ranks; and the metrics likewise."""
    policy_loss = PolicyLossConfig(loss_mode=mode)
    config = config or ActorConfig(strategy="fsdp", rollout_n=4, use_dynamic_bsz=True, policy_loss=policy_loss, **actor)
    fields = {
        "response_mask": batch.mask.long(),
        "old_log_probs": batch.old_logp,
        "rollout_log_probs": batch.rollout_logp,
        "ref_log_prob": batch.ref_logp,
        "advantages": batch.advantage * batch.mask,
    } | (fields or {})
    total, metrics = 0, {}
    for rank, own in enumerate(torch.arange(len(batch.mask)).chunk(ranks)):
        for rows in own.split(size):
            output, data = micro_batch(batch, rows, ranks, fields)
            loss, measured = ppo_loss(config=config, model_output=output, data=data)
            total = total + loss / ranks
            for name, each in measured.items():
                if isinstance(each, Metric):
                    metrics.setdefault(name, [each.init_list() for _ in range(ranks)])[rank].append(each)
    return gradient(total, batch), {name: Metric.aggregate_dp(each) for name, each in metrics.items()}


@pytest.mark.parametrize("name", sorted(installed().keys() - REFUSED.keys()))
def test_micro_batches_and_ranks_add_up_to_the_whole_update(name):
    assert f"rlzoo:{name}" in list(core_algos.POLICY_LOSS_REGISTRY)
    wider = {"geo-mis": "geo-mis:geo_low=0.9,geo_high=1.1", "flash-reinforce": "flash-reinforce:max_kl=0.02"}
    spec = wider.get(name, name)
    batch = update(spec)
    assert_near(through_verl(f"rlzoo:{spec}", batch, loss_scale_factor=12)[0], whole_gradient(spec, batch), 1e-5)


@pytest.mark.parametrize(
    ("spec", "mode", "actor", "correction"),
    [
        ("grpo:dual_clip=3,aggregation=token-mean", "vanilla", {}, None),
        ("dr-grpo:dual_clip=3,norm_length=9", "vanilla", {"loss_agg_mode": "seq-mean-token-sum-norm"}, None),
        ("gspo+tis:eps_low=0.2,eps_high=0.2", "gspo", {"loss_agg_mode": "seq-mean-token-mean"}, "token"),
        ("sapo+tis:is_level=sequence", "sapo", {"loss_agg_mode": "seq-mean-token-mean"}, "sequence"),
        ("cispo+tis:w_low=0.8,w_high=1.2", "cispo", {}, "token"),
    ],
)
def test_gradients_equal_verls_own(spec, mode, actor, correction):
    batch, fields = update(spec), {}
    if correction:
        sides = {"old_log_probs": batch.old_logp, "rollout_log_probs": batch.rollout_logp}
        data = verl.DataProto.from_dict(sides | {"response_mask": batch.mask.long()})
        corrected, _ = compute_rollout_correction_and_add_to_batch(data, {"rollout_is": correction})
        fields = {"rollout_is_weights": corrected.batch["rollout_is_weights"]}
    theirs, _ = through_verl(mode, batch, fields=fields, loss_scale_factor=9, **actor)
    assert_near(through_verl(f"rlzoo:{spec}", batch, ranks=4, size=3)[0], theirs, 1e-5)


def test_the_base_model_and_the_entropy_reach_the_loss(tmp_path):
    (tmp_path / "bonus.py").write_text(
        "import rlzoo\nclass Bonus(rlzoo.RatioObjective):\n    needs_entropy = True\n"
        "    def surrogate(self, batch):\n        return self.ratio(batch) * batch.advantage + batch.entropy\n"
    )
    spec = f"{tmp_path}/bonus.py:kl_beta=0.5"
    batch = update(spec)
    with_entropy = [replace(batch, entropy=batch.logp.square()) for _ in range(2)]
    got, _ = through_verl(f"rlzoo:{spec}", with_entropy[0], use_kl_loss=True, kl_loss_coef=0, calculate_entropy=True)
    assert_near(got, whole_gradient(spec, with_entropy[1]), 1e-5)


def test_measurements_and_the_dump_cover_the_update_under_verls_own_loss_too(cli, tmp_path, monkeypatch):
    batch = update("grpo")
    monkeypatch.setenv("RLZOO_DUMP", str(tmp_path / "dumps"))
    rho = batch.log_rho[batch.mask].exp()
    assert through_verl("vanilla", batch)[1]["rlzoo/chi2_token"] == pytest.approx(float(rho.square().mean() - 1), 1e-5)
    through_verl("vanilla", batch, ranks=1)
    result = cli.json("inspect", tmp_path / "dumps" / "rank-0.safetensors")
    assert (result["tokens"], result["mismatch"]) == (len(rho), pytest.approx(float(rho.std(correction=0)), 1e-5))


@pytest.mark.parametrize(("spec", "message"), REFUSED.items())
def test_what_a_micro_batch_cannot_give_is_refused(spec, message):
    with pytest.raises(rlzoo.UserError, match=message):
        through_verl(f"rlzoo:{spec}", update("grpo"))


@pytest.mark.parametrize("spec", ["tis", "geo-mis", "veto", "opsm", "minirl", "topr", "grpo:anchor=rollout"])
def test_nothing_runs_uncorrected(spec):
    batch = update(spec)
    with pytest.raises(rlzoo.UserError, match="calculate_log_probs=True"):
        through_verl(f"rlzoo:{spec}", batch, fields={"rollout_log_probs": None})
    config = ActorConfig(strategy="fsdp", rollout_n=4, use_dynamic_bsz=True)
    arguments = batch.old_logp, batch.logp, batch.advantage * batch.mask, batch.mask, "token-mean", config
    with pytest.raises(rlzoo.UserError, match="sampler's log-probs"):
        core_algos.get_policy_loss_fn(f"rlzoo:{spec}")(*arguments)


def test_a_loss_that_ignores_the_sampler_runs_without_it_but_never_drops_verls_weights():
    batch = update("gspo")
    assert_near(through_verl("rlzoo:gspo", batch, fields={"rollout_log_probs": None})[0], whole_gradient("gspo", batch))
    with pytest.raises(rlzoo.UserError, match="rollout_is"):
        through_verl("rlzoo:gspo", batch, fields={"rollout_is_weights": batch.log_rho.exp()})
    with pytest.raises(rlzoo.UserError, match="vary by token"):
        through_verl("rlzoo:gspo", batch, fields={"advantages": batch.log_rho})


DAPO_SCRIPT = (f"{ACTOR}.clip_ratio_high=0.28", f"{ACTOR}.clip_ratio_c=10.0", "algorithm.filter_groups.enable=True")


def job(spec, *overrides, trainer="trainer/config/ppo_trainer"):
    """verl's own configuration, from the overrides that docs/other-trainers.md gives."""
    sizes = (f"{ACTOR}.use_dynamic_bsz=True", "actor_rollout_ref.rollout.name=vllm", "data.max_response_length=10")
    named = [word.replace("gspo+tis", spec) for word in recipe("verl")] if spec else []
    file = Path(verl.__file__).parent / trainer
    # The asynchronous trainer's file finds the others from the folder that holds verl.
    with initialize_config_dir(str(file.parent), version_base=None), chdir(Path(verl.__file__).parents[1]):
        return compose(file.name, [*sizes, *named, *overrides])


def test_a_sound_job_passes_verls_validation(capsys):
    validate_config(config=job("gspo+tis:is_high=3,eps_low=0.01"), use_reference_policy=False, use_critic=False)
    assert "passed" in capsys.readouterr().out


def test_a_job_that_would_change_the_algorithm_is_refused_before_it_starts():
    mistakes = {
        "algorithm.adv_estimator=grpo": "adv_estimator is grpo",
        "actor_rollout_ref.rollout.calculate_log_probs=False": "calculate_log_probs=True",
        "algorithm.rollout_correction.rollout_rs=seq_mean_k1": "rollout_rs to null",
        "algorithm.rollout_correction.bypass_mode=True": "anchor=rollout",
        f"{ACTOR}.clip_ratio_high=0.28": "set eps_high",
        f"{ACTOR}.loss_agg_mode=seq-mean-token-sum": "make them agree",
        "actor_rollout_ref.rollout.n=1": "rollout.n to 2 or more",
        "algorithm.norm_adv_by_std_in_grpo=False": "advantage=centered",
    }
    with pytest.raises(rlzoo.UserError) as refusal:
        validate_config(job("dr-grpo+ess-rate:kl_beta=0.1,advantage=grpo", *mistakes), False, False)
    for message in (*mistakes.values(), "loss_scale_factor", "kl_loss_coef=0", "learning rate"):
        assert message in str(refusal.value)


def test_the_advantages_are_the_algorithms_whatever_the_order_and_the_filler_rows():
    config = job("dapo:dynamic_sampling=false,advantage=centered").algorithm
    lengths, rewards = torch.tensor([10, 3, 9, 3, 0, 3]), torch.tensor([1.0, 1, 1, 0, 0, 0.5])
    mask = (torch.arange(12) < lengths[:, None]).long()
    got, _ = core_algos.get_adv_estimator_fn(config.adv_estimator)(
        token_level_rewards=rewards[:, None] * (torch.arange(12) == lengths[:, None] - 1),
        response_mask=mask,
        config=config,
        index=np.array(["a", "b", "a", "b", "pad", "b"], dtype=object),
    )
    # The penalty runs from 8 tokens to the limit of 10, so group a's rewards become 0 and 0.5.
    assert got.equal(torch.tensor([-0.25, 0.5, 0.25, -0.5, 0, 0])[:, None] * mask)


def test_the_advantages_equal_verls_own():
    mask = update("grpo").mask.long()
    given = {"response_mask": mask, "index": np.repeat(list("abcd"), 4), "config": job("grpo").algorithm}
    for ours, theirs in {"grpo": "grpo", "rloo": "rloo", "reinforce-pp": "reinforce_plus_plus_baseline"}.items():
        got, wanted = (
            core_algos.get_adv_estimator_fn(name)(REWARDS.view(16, 1) * (torch.arange(12) == 0), **given)[0]
            for name in (f"rlzoo:{ours}", theirs)
        )
        assert_near(got, wanted, 1e-5)


def test_groups_of_one_suit_only_an_algorithm_without_a_groups_baseline():
    alone = "actor_rollout_ref.rollout.n=1"
    validate_config(job("reinforce-pp:baseline=false", alone), False, False)
    with pytest.raises(rlzoo.UserError, match="nothing would be learnt"):
        estimate(job("gspo+tis", alone), [1.0, 0.0], "ab")


def test_dapo_is_told_of_verls_own_dynamic_sampling():
    with pytest.raises(rlzoo.UserError, match=r"algorithm\.filter_groups\.enable=True"):
        validate_config(job("dapo"), False, False)
    validate_config(job("dapo:dynamic_sampling=false", "algorithm.filter_groups.enable=True"), False, False)


def test_the_fully_asynchronous_trainers_bypass_is_refused_at_its_start_in_its_estimator_and_in_the_loss(monkeypatch):
    from verl.trainer import main_ppo

    def start(**_):
        raise InterruptedError("Ray would start here.")

    monkeypatch.setattr(main_ppo.ray, "init", start)
    file = "experimental/fully_async_policy/config/fully_async_ppo_trainer"
    untouched, batch = job("gspo+tis", trainer=file), update("gspo+tis")
    for attempt in (
        lambda: main_ppo.run_ppo(untouched, task_runner_class=None),
        lambda: estimate(untouched, [1.0, 0.0], "aa"),
        lambda: through_verl("rlzoo:gspo+tis", batch, fields={"old_log_probs": batch.rollout_logp}),
    ):
        with pytest.raises(rlzoo.UserError, match="bypass_mode=False"):
            attempt()
    with pytest.raises(InterruptedError):
        main_ppo.run_ppo(job("gspo+tis", "algorithm.rollout_correction.bypass_mode=False", trainer=file), None)


def estimate(config, rewards, groups):
    given = torch.tensor(rewards)[:, None], torch.ones(len(rewards), 1), np.array(list(groups))
    return core_algos.get_adv_estimator_fn(config.algorithm.adv_estimator)(*given, config.algorithm)[0][:, 0]


def test_unequal_groups_and_a_missing_reward_give_verls_own_reinforce_pp():
    config = job("reinforce-pp")
    got = estimate(config, [1, 0, 1, 0, 1, torch.nan], "aaabbb")
    config.algorithm.adv_estimator = "reinforce_plus_plus_baseline"
    wanted, _ = core_algos.get_adv_estimator_fn(config.algorithm.adv_estimator)(
        torch.tensor([[1.0], [0], [1], [0], [1]]), torch.ones(5, 1), np.array(list("aaabb"))
    )
    assert_near(got, torch.cat([wanted[:, 0], torch.zeros(1)]), 1e-5)


def test_a_session_of_several_outputs_counts_once_as_in_verls_own_grpo():
    from verl.trainer.ppo.v1.utils import compute_advantage_for_multi_trajectories

    def through(estimator):
        tensors = {"token_level_rewards": torch.tensor([[1.0], [0], [0], [1]]), "response_mask": torch.ones(4, 1)}
        data = verl.DataProto.from_dict(tensors, {"uid": np.array(["a"] * 4, dtype=object)})
        keys, config = ["a_0_10", "a_1_0", "a_0_0", "a_0_2"], job("grpo").algorithm
        out = compute_advantage_for_multi_trajectories(data, batch_keys=keys, adv_estimator=estimator, config=config)
        return out.batch["advantages"][:, 0]

    assert_near(through("rlzoo:grpo"), through("grpo"), 1e-5)
    assert through("rlzoo:grpo").tolist() == pytest.approx([0.7071, -0.7071, 0.7071, 0.7071], abs=1e-4)


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, -9999.0, 0.0])
def test_a_placeholder_is_left_out_and_counted(value):
    batch = update("gspo+tis")
    place = tuple((batch.mask & (batch.old_logp < -1) & (batch.lengths > 1)).nonzero()[:1].T)
    spoilt = {"rollout_log_probs": batch.rollout_logp.index_put(place, torch.tensor(value))}
    got, metrics = through_verl("rlzoo:gspo+tis", batch, fields=spoilt)
    masked = replace(batch, mask=batch.mask.index_put(place, torch.tensor(False)))
    assert_near(got, whole_gradient("gspo+tis", masked), 1e-5)
    assert metrics["rlzoo/unscored_tokens"] == 1
    k3 = rlzoo.discrepancy(masked.old_logp, masked.rollout_logp, masked.mask)["k3_kl"]
    assert metrics["rlzoo/k3_kl"] == pytest.approx(k3, rel=0.02)


def test_a_failure_to_load_is_shown(monkeypatch, caplog):
    monkeypatch.delattr("verl.workers.utils.losses.ppo_loss")
    with pytest.raises(AttributeError), caplog.at_level(logging.WARNING):
        runpy.run_path(str(Path(rlzoo.__file__).parent / "integrations" / "verl" / "plugin.py"))
    assert "not registered with verl" in caplog.text


ADVISED = advised("verl", True) | advised("verl", False)


@pytest.mark.parametrize("spec", ADVISED)
def test_advised_lines_give_the_specs_gradient_from_verls_own_configuration(spec):
    advice, batch = ADVISED[spec], update(spec)
    pasted = shlex.split(advice["paste"].replace("\\\n", " "))
    config = job(None, f"data.max_response_length={batch.max_length}", *DAPO_SCRIPT, *pasted)
    check_job(config)
    validate_config(config, False, False)
    assert ("rlzoo" in advice["paste"]) != advice["native"]
    assert config.algorithm.filter_groups.enable == spec.startswith("dapo")
    mask, settings = batch.mask.long(), config.algorithm
    rewards = REWARDS.view(16, 1) * (torch.arange(12) == batch.lengths - 1)
    data = verl.DataProto.from_dict(
        {"token_level_rewards": rewards, "response_mask": mask}
        | {"old_log_probs": batch.old_logp, "rollout_log_probs": batch.rollout_logp},
        {"uid": np.repeat(list("abcd"), 4).astype(object)},
    )
    data, _ = compute_rollout_correction_and_add_to_batch(data, settings.rollout_correction)
    by_std = settings.norm_adv_by_std_in_grpo
    data = compute_advantage(data, settings.adv_estimator, norm_adv_by_std_in_grpo=by_std, config=settings)
    fields = {name: data.batch.get(name, None) for name in ("advantages", "response_mask", "rollout_is_weights")}
    actor = omega_conf_to_dataclass(config.actor_rollout_ref.actor)
    assert_near(through_verl("", batch, fields=fields, config=actor)[0], whole_gradient(spec, batch), 1e-5)


@pytest.mark.parametrize(
    ("override", "cause"),
    [("+reward.reward_kwargs.overlong_buffer_cfg.enable=True", "twice"), ("trainer.use_v1=False", "use_v1")],
)
def test_what_would_make_dapo_another_algorithm_is_refused(override, cause):
    pasted = shlex.split(ADVISED["dapo+tis"]["paste"].replace("\\\n", " "))
    check_job(job(None, *pasted, f"{ACTOR}.clip_ratio_high=0.28"))
    with pytest.raises(rlzoo.UserError, match=cause):
        check_job(job(None, *pasted, override))


def test_verl_is_advised_its_own_settings_for_the_usual_remedies():
    assert advised("verl", True).keys() >= {"grpo", "tis", "icepop", "mis", "gspo+tis", "cispo", "sapo", "dr-grpo"}


def test_the_advised_routing_replay_is_among_verls_settings():
    lines = recommend(Setup(trainer="verl")).routing_replay.partition("add: ")[2].split()
    config = job(None, *lines, trainer="trainer/config/ppo_megatron_trainer").actor_rollout_ref
    assert (config.actor.megatron.router_replay.mode, config.rollout.enable_rollout_routing_replay) == ("R3", True)
